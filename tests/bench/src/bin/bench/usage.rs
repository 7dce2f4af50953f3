//! What a process uses, from `/proc`.

use std::{
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
pub use weir_rig::usage::memory_mib;
use weir_rig::weir::Weir;

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: u64,
}

impl Cost {
    /// Runs a command, which must succeed.
    pub fn of(command: &mut Command) -> Result<Self> {
        let (cpu_before, started, mut peak_mib) = (children_cpu_seconds()?, Instant::now(), 0);
        let mut process = Weir::start(command)?;
        while process.ended()?.is_none() {
            peak_mib = peak_mib.max(memory_mib(process.id(), "VmHWM"));
            thread::sleep(Duration::from_millis(20));
        }
        let cost = Self {
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: children_cpu_seconds()? - cpu_before,
            peak_mib,
        };
        process.succeeds()?;
        Ok(cost)
    }
}

/// Of this process's children that have ended.
fn children_cpu_seconds() -> Result<f64> {
    seconds("self", 13)
}

pub fn cpu_seconds(process: u32) -> Result<f64> {
    seconds(&process.to_string(), 11)
}

/// The sum of two fields of `stat`, counted from after the name. Linux gives them in hundredths.
fn seconds(process: &str, first: usize) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit_once(')').context("stat has no name")?.1.split_whitespace().skip(first).take(2);
    Ok(fields.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

/// Of every file below a folder. One that is deleted meanwhile is left out.
pub fn files(folder: &Path) -> Vec<fs::Metadata> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .flat_map(|entry| if entry.path().is_dir() { files(&entry.path()) } else { Vec::from_iter(entry.metadata()) })
        .collect()
}

pub fn folder_mib(folder: &Path) -> u64 {
    files(folder).iter().map(fs::Metadata::len).sum::<u64>() >> 20
}
