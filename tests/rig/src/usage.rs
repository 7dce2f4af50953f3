//! What a process holds, from `/proc`. Each is 0 once it has ended.

use std::fs;

/// `field` is `VmHWM` for the peak, `VmRSS` for now, or `Pss`, which counts a page once however often it is mapped.
pub fn memory_mib(process: u32, field: &str) -> u64 {
    let file = if field == "Pss" { "smaps_rollup" } else { "status" };
    let status = fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
    let kib = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().nth(1)?.parse::<u64>().ok());
    kib.unwrap_or(0) / 1024
}

pub fn threads(process: u32) -> u64 {
    entries(process, "task")
}

pub fn open_files(process: u32) -> u64 {
    entries(process, "fd")
}

fn entries(process: u32, folder: &str) -> u64 {
    fs::read_dir(format!("/proc/{process}/{folder}")).map_or(0, |entries| entries.count() as u64)
}
