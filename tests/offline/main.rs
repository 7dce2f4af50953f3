//! Tests of the `weir` binary that need no server: `weir try`, `weir check` and `weir plugin`.

mod authors;
mod case_runner;
mod cases;
mod changes;
mod files;
mod hostile;
mod outputs;
mod plugins;
mod tables;
mod windows;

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
        files.iter().try_for_each(|(name, text)| desk.write(name, text))?;
        Ok(desk)
    }

    fn write(&self, name: &str, text: &str) -> std::io::Result<()> {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        fs::write(path, text)
    }

    fn read(&self, name: &str) -> std::io::Result<String> {
        fs::read_to_string(self.0.path().join(name))
    }

    /// The words of the line are the arguments.
    fn run(&self, line: &str) -> Result<Outcome> {
        outcome(&mut self.weir(&Vec::from_iter(line.split(' '))))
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

    /// For `weir plugin test`, which reports on standard output.
    #[track_caller]
    fn assert_reports(&self, succeeded: bool, parts: &[&str]) {
        let Self { out, err, .. } = self;
        assert!(
            self.succeeded == succeeded && parts.iter().all(|part| out.contains(part)),
            "expected {parts:?} in:\n{out}{err}"
        );
    }
}

fn pipeline(operators: &str) -> String {
    format!("name: p\nsource: {{topics: [in]}}\nsinks: [{{kafka: {{topic: out}}}}]\noperators: [{operators}]\n")
}
