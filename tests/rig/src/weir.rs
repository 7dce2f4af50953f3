//! A `weir` process, seen from outside.

use std::{
    fs,
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::{tools, wait_for};

/// Dropping it is a SIGKILL.
pub struct Weir {
    process: Child,
    log: NamedTempFile,
}

/// Sends a signal, such as `KILL`, to a process that the caller started.
pub fn signal(id: u32, name: &str) -> Result<()> {
    tools::run(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &id.to_string()])).map(drop)
}

impl Weir {
    pub fn start(command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let file = || log.as_file().try_clone();
        Ok(Self { process: command.stdin(Stdio::null()).stdout(file()?).stderr(file()?).spawn()?, log })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    pub fn ended(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.process.try_wait()?)
    }

    /// Waits for something that it is to bring about. It is an error if it ends first.
    pub fn until<T>(&mut self, what: &str, mut ask: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let waited = wait_for(what, || {
            let (ended, answer) = (self.ended()?, ask()?);
            ensure!(answer.is_some() || ended.is_none(), "weir ended before {what}");
            Ok(answer)
        });
        waited.with_context(|| self.log())
    }

    pub fn until_logged(&mut self, text: &str) -> Result<()> {
        self.until_logged_while(text, || Ok(()))
    }

    /// Does something again and again meanwhile.
    pub fn until_logged_while(&mut self, text: &str, mut work: impl FnMut() -> Result<()>) -> Result<()> {
        let path = self.log.path().to_owned();
        let is_logged = || Ok(String::from_utf8_lossy(&fs::read(&path)?).contains(text).then_some(()));
        self.until(&format!("`{text}` in its log"), || work().and_then(|()| is_logged()))
    }

    /// Of a `weir serve`, once it listens.
    pub fn url(&mut self) -> Result<String> {
        self.until_logged("listening on ")?;
        Ok(self
            .log()
            .lines()
            .find_map(|line| line.split_once("listening on "))
            .context("no address")?
            .1
            .trim_end_matches(['"', '}'])
            .to_owned())
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_for("weir to end", || self.ended()).with_context(|| self.log())
    }

    /// Waits for it to succeed, and gives its log.
    pub fn succeeds(mut self) -> Result<String> {
        ensure!(self.wait()?.success(), "weir failed:\n{}", self.log());
        Ok(self.log())
    }

    /// Waits for it to fail with a message, and gives its log.
    pub fn fails(mut self) -> Result<String> {
        ensure!(self.wait()?.code() == Some(1), "weir did not fail:\n{}", self.log());
        Ok(self.log())
    }

    /// Asks it to stop, as a service manager would, and gives its log.
    pub fn stop(self) -> Result<String> {
        signal(self.id(), "TERM")?;
        self.succeeds()
    }
}

impl Drop for Weir {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[track_caller]
pub fn assert_mentions(log: &str, words: &[&str]) {
    assert!(words.iter().all(|word| log.contains(word)), "expected {words:?} in:\n{log}");
}
