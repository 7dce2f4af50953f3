//! Compares all that the pipelines commit with a model, record by record.

mod model;
mod sequence;
pub mod table;
#[cfg(test)]
mod tests;
pub mod topics;

use anyhow::{Context, Result};
use model::{Row, Sums};
use sequence::{Breach, Partitioned, Violation};
use serde::Deserialize;

use crate::input::{FIRST_TIME, Flaw, Seed};

/// Of the topics.
pub struct Checker {
    rows: Partitioned<Row>,
    windows: Partitioned<Sums>,
    /// For each flaw, since different stages find them.
    dead_letters: [Partitioned<String>; 2],
    /// Whether the plugin's second version made the last row.
    pub is_by_v2: bool,
}

/// What was found, and was right.
#[derive(Debug, Default)]
pub struct Found {
    pub rows: u64,
    pub windows: u64,
    pub dead_letters: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRow<'a> {
    p: usize,
    n: u64,
    ts: i64,
    id: i64,
    account: i64,
    amount: i64,
    running: Running,
    by: Option<&'a str>,
}

#[derive(Deserialize)]
struct Running {
    total: i64,
}

#[derive(Deserialize)]
struct WrittenWindow<'a> {
    p: usize,
    window_start: &'a str,
    orders: i64,
    amounts: i64,
    totals: i64,
}

impl Checker {
    pub fn new(seed: Seed) -> Self {
        let dead_letters = |flaw| {
            Partitioned::new("the dead letters", Breach::Unaccounted, |own| model::dead_letters(seed, own, flaw))
        };
        Self {
            rows: Partitioned::new("the output", Breach::Lost, |partition| model::rows(seed, partition)),
            windows: Partitioned::new("the windows", Breach::Lost, |partition| model::windows(seed, partition)),
            dead_letters: Flaw::ALL.map(dead_letters),
            is_by_v2: false,
        }
    }

    fn see_row(&mut self, value: &[u8]) -> Result<()> {
        let WrittenRow { p, n, ts, id, account, amount, running, by } = parse(value)?;
        self.is_by_v2 = by.is_some();
        Ok(self.rows.see(p, n, &Row { time: ts, id, account, amount, total: running.total })?)
    }

    fn see_window(&mut self, value: &[u8]) -> Result<()> {
        let WrittenWindow { p, window_start, orders, amounts, totals } = parse(value)?;
        let start = (window_start.parse::<jiff::Timestamp>()?.as_millisecond() as u64).wrapping_sub(FIRST_TIME);
        Ok(self.windows.see(p, start, &Sums { orders, amounts, totals })?)
    }

    /// The partition and the offset are those that its headers name.
    fn see_dead_letter(&mut self, reason: &str, partition: usize, offset: u64, value: &[u8]) -> Result<()> {
        let text = String::from_utf8_lossy(value).into_owned();
        let flaw = Flaw::ALL.iter().position(|flaw| flaw.reason() == reason);
        let stray = || Violation { breach: Breach::Unexpected, detail: format!("a dead letter, `{reason}`: {text}") };
        Ok(self.dead_letters[flaw.ok_or_else(stray)?].see(partition, offset, &text)?)
    }

    /// The offset up to which every partition has come out of both pipelines.
    pub fn reached(&self) -> u64 {
        self.rows.reached().min(self.windows.reached())
    }

    /// Every partition of the input ended before this offset, and all has been read.
    pub fn finish(&mut self, end: u64) -> Result<Found> {
        Ok(Found {
            rows: self.rows.finish(end)?,
            windows: self.windows.finish(end)?,
            dead_letters: self.dead_letters.iter_mut().map(|own| own.finish(end)).sum::<Result<_, _>>()?,
        })
    }
}

fn parse<'a, T: Deserialize<'a>>(value: &'a [u8]) -> Result<T> {
    serde_json::from_slice(value).with_context(|| format!("VIOLATION: a garbled {}", String::from_utf8_lossy(value)))
}
