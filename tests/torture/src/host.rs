//! The processes that run one pipeline, one after another.

use std::{
    cell::{Cell, RefCell},
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use weir_rig::{
    tools,
    weir::{Weir, signal},
};

/// What `weir serve` logs where `weir run` would exit.
const FAILED: &str = "it has failed";

pub struct Host<'a> {
    pub pipeline: &'static str,
    command: Box<dyn Fn() -> Command + 'a>,
    folder: PathBuf,
    starts: Cell<usize>,
    current: RefCell<Option<Process>>,
}

/// Dropping it is a SIGKILL, and keeps its log.
pub struct Process {
    pub name: String,
    pub weir: Weir,
    log_file: PathBuf,
}

impl<'a> Host<'a> {
    pub fn new(pipeline: &'static str, folder: &Path, command: impl Fn() -> Command + 'a) -> Self {
        Self { pipeline, command: Box::new(command), folder: folder.into(), starts: 0.into(), current: None.into() }
    }

    /// Makes a new process the current one.
    pub fn start(&self) -> Result<()> {
        self.current.replace(Some(self.spawn(&[])?));
        Ok(())
    }

    /// As on another machine.
    pub fn spawn(&self, flags: &[&str]) -> Result<Process> {
        self.starts.update(|starts| starts + 1);
        let name = format!("{}-{}", self.pipeline, self.starts.get());
        // A cache has the lock of `weir serve`, which is not to be shared, and compiled plugins, which are.
        let (cache, compiled) = (self.folder.join("caches").join(&name), tools::user_cache().join("wasmtime"));
        fs::create_dir_all(&cache).and(fs::create_dir_all(&compiled)).and(symlink(compiled, cache.join("wasmtime")))?;
        let weir = Weir::start((self.command)().env("XDG_CACHE_HOME", cache).args(flags))?;
        Ok(Process { log_file: self.folder.join(format!("{name}.log")), name, weir })
    }

    /// From now on it is not expected to run.
    pub fn take(&self) -> Result<Process> {
        self.ensure_well()?;
        self.current.take().context("no host is running")
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Process) -> Result<T>) -> Result<T> {
        work(self.current.borrow_mut().as_mut().context("no host is running")?)
    }

    pub fn signal(&self, name: &str) -> Result<()> {
        self.with(|process| signal(process.weir.id(), name))
    }

    pub fn log(&self) -> String {
        self.with(|process| Ok(process.weir.log())).unwrap_or_default()
    }

    /// It is a violation if the current process has ended or given up by itself.
    pub fn ensure_well(&self) -> Result<()> {
        let Some(Process { name, weir, .. }) = &mut *self.current.borrow_mut() else { return Ok(()) };
        if let Some(status) = weir.ended()? {
            bail!("VIOLATION: the host {name} ended by itself, with {status}");
        }
        ensure!(!weir.log().contains(FAILED), "VIOLATION: the pipeline on the host {name} has failed");
        Ok(())
    }

    pub fn print_last_lines(&self) {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        println!("\nThe log of {} ends:\n{}", self.pipeline, lines[lines.len().saturating_sub(15)..].join("\n"));
    }
}

impl Process {
    /// As a service manager would.
    pub fn stop(mut self) -> Result<()> {
        signal(self.weir.id(), "TERM")?;
        self.exits_with(0)
    }

    pub fn exits_with(&mut self, code: i32) -> Result<()> {
        let status = self.weir.wait()?;
        ensure!(status.code() == Some(code), "VIOLATION: the host {} ended with {status}", self.name);
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = fs::write(&self.log_file, self.weir.log());
    }
}
