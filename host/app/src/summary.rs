//! What a person sees on standard error: the progress bar and the closing summary.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::LazyLock,
    time::Duration,
};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use weir_core::{pipeline::Pipeline, tally::Tally};

/// It draws only on a terminal, and only once it has been given a length.
static BAR: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style =
        ProgressStyle::with_template("{wide_bar} {percent:>3}%  {human_pos} of {human_len} offsets, {eta} left");
    ProgressBar::no_length().with_style(style.expect("the template is valid"))
});

pub fn show_progress(done: u64, total: u64) {
    if total > 0 {
        BAR.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }
}

pub fn end_progress() {
    BAR.finish_and_clear();
}

/// Standard error, for the log.
pub struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let write = || io::stderr().write_all(line).map(|()| line.len());
        if BAR.length().is_some() { BAR.suspend(write) } else { write() }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A plugin's own counters, to end its line with.
pub fn counters(counters: &BTreeMap<String, u64>) -> String {
    counters.iter().map(|(name, count)| format!("; {name} {count}")).collect()
}

/// Prints where every record went.
pub fn print(pipeline: &Pipeline, outcome: &str, took: Duration, tally: &Tally) -> Result<()> {
    let mut out = Vec::new();
    writeln!(out, "{} {outcome} after {:.1} s", pipeline.name, took.as_secs_f64())?;
    let width = tally.operators.iter().map(|(id, _)| id.len()).max().unwrap_or(0);
    for (id, counts) in &tally.operators {
        let made = if counts.made > 0 { format!(", {} made", counts.made) } else { String::new() };
        writeln!(
            out,
            "  {id:width$}  {} in, {} removed{made}{}",
            counts.received,
            counts.removed,
            counters(&counts.counters)
        )?;
    }
    let reasons: Vec<_> = tally.dead_letters.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    let reasons = if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) };
    let Tally { read, written, .. } = tally;
    let (made, removed, dead) = (tally.made(), tally.removed(), tally.dead());
    let withheld = if tally.withheld > 0 { format!(" + {} before emit_from", tally.withheld) } else { String::new() };
    let between = match tally.departed as i64 - tally.arrived as i64 {
        0 => String::new(),
        more @ 1.. => format!(" + {more} still between tasks"),
        fewer => format!(" - {} from between tasks", -fewer),
    };
    writeln!(
        out,
        "{read} read + {made} made = {written} written{withheld}{between} + {removed} removed + {dead} dead letters{reasons}"
    )?;
    match crate::log::is_json() {
        true => tracing::info!("{}", String::from_utf8_lossy(&out).trim_end()),
        false => io::stderr().write_all(&out)?,
    }
    ensure!(tally.adds_up(), "these counts do not add up, which is a fault in Weir; please report it");
    Ok(())
}
