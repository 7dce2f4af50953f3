//! Compares a table with the model, as its format's Python package reads it.

use std::{io::Read, process::Stdio};

use anyhow::{Context, Result};
use serde_json::json;
use weir_rig::lake::Table;

use super::{
    model::{self, Row},
    sequence::{Breach, Partitioned},
};
use crate::input::Seed;

const COLUMNS: [&str; 7] = ["n", "p", "ts", "id", "account", "amount", "running.total"];

/// Gives the number of rows. Every partition of the input ended before `end`.
pub fn check(table: &dyn Table, seed: Seed, end: u64) -> Result<u64> {
    let mut python = table.python("integers", json!(COLUMNS))?.stdout(Stdio::piped()).spawn()?;
    let rows = check_files(python.stdout.as_mut().expect("it is piped"), seed, end);
    _ = python.kill();
    python.wait()?;
    rows.with_context(|| table.name())
}

/// `files` is as `stream_integers` in `answers.py` writes it.
pub(super) fn check_files(mut files: impl Read, seed: Seed, end: u64) -> Result<u64> {
    let mut rows = Partitioned::new("the table", Breach::Lost, |partition| model::rows(seed, partition));
    let mut read = |count: usize| {
        let mut bytes = vec![0; count * 8];
        files.read_exact(&mut bytes).context("Python did not read the whole table")?;
        anyhow::Ok(Vec::from_iter(bytes.as_chunks().0.iter().map(|&own| i64::from_ne_bytes(own))))
    };
    while let Ok(count) = usize::try_from(read(1)?[0]) {
        let file = read(count * COLUMNS.len())?;
        for index in 0..count {
            let [offset, partition, time, id, account, amount, total] =
                std::array::from_fn(|column| file[column * count + index]);
            rows.see(partition as usize, offset as u64, &Row { time, id, account, amount, total })?;
        }
    }
    Ok(rows.finish(end)?)
}
