//! Tests of the `weir` binary that need no server: `weir try`, `weir check` and `weir plugin`.

mod authors;
mod cases;
mod files;
mod plugins;

use std::{fs, process::Command};

use anyhow::Result;
use tempfile::TempDir;

/// A folder to run `weir` in.
struct Desk(TempDir);

#[derive(Debug, PartialEq)]
struct Outcome {
    succeeded: bool,
    out: String,
    err: String,
}

impl Desk {
    fn with(files: &[(&str, &str)]) -> Result<Self> {
        let desk = Self(tempfile::tempdir()?);
        files.iter().try_for_each(|(name, text)| fs::write(desk.0.path().join(name), text))?;
        Ok(desk)
    }

    fn weir(&self, arguments: &[&str]) -> Command {
        let mut weir = Command::new(env!("CARGO_BIN_EXE_weir"));
        weir.current_dir(&self.0).args(arguments).env("WEIR_PLUGINS", weir_rig::plugins::for_tests());
        weir
    }
}

fn outcome(command: &mut Command) -> Result<Outcome> {
    let output = command.output()?;
    assert!(matches!(output.status.code(), Some(0 | 1)), "weir crashed: {output:?}");
    Ok(Outcome {
        succeeded: output.status.success(),
        out: String::from_utf8(output.stdout)?,
        err: String::from_utf8(output.stderr)?,
    })
}

impl Outcome {
    #[track_caller]
    fn assert_failed_with(&self, parts: &[&str]) {
        assert!(
            !self.succeeded && parts.iter().all(|part| self.err.contains(part)),
            "expected {parts:?} in:\n{}",
            self.err
        );
    }
}

fn pipeline(operators: &str) -> String {
    format!("name: p\nsource: {{topics: [in]}}\nsinks: [{{kafka: {{topic: out}}}}]\noperators: [{operators}]\n")
}
