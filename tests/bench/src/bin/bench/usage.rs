//! What a process uses, from `/proc`.

use std::{fs, path::Path};

use anyhow::{Context, Result};

/// Of this process's children that have ended.
pub fn children_cpu_seconds() -> Result<f64> {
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

/// `field` is `VmRSS` for now, or `VmHWM` for the peak. 0 once the process has ended.
pub fn memory_mib(process: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let kib = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().nth(1)?.parse::<u64>().ok());
    kib.unwrap_or(0) / 1024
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
