//! Kafka and Redis with TLS, users and the least rights; and `weir doctor`.

mod doctor;
mod kafka;
mod redis;

use anyhow::Result;

use crate::job::{Job, Ledger};

/// The lines of the block in `docs/security.md` that has this text, for the job's names. So what is tested is what
/// the docs say.
fn documented(text: &str, job: &Job) -> Vec<String> {
    let block =
        include_str!("../../../docs/security.md").split("```").skip(1).step_by(2).find(|block| block.contains(text));
    let lines = block.expect("the docs have the block").lines().filter(|line| !line.is_empty());
    let filled =
        lines.map(|line| line.replace("SOURCE", &job.input).replace("SINK", &job.output).replace("NAME", &job.name));
    filled.map(|line| line.split("  #").next().unwrap_or_default().trim().to_owned()).collect()
}

/// Kills the host in mid-run a few times, with `trouble` before each kill, and checks all that it has written.
fn survives(
    ledger: &mut Ledger,
    flags: &[String],
    mut trouble: impl FnMut(&mut Ledger, usize) -> Result<()>,
) -> Result<()> {
    let flags: Vec<&str> = flags.iter().map(|flag| &**flag).collect();
    for round in 0..3 {
        ledger.feed(2000)?;
        let mut weir = ledger.job.running(&flags)?;
        ledger.feed(2000)?;
        trouble(ledger, round)?;
        ledger.feed(2000)?;
        ledger.job.catch_up(&mut weir)?;
        ledger.feed(2000)?;
    }
    ledger.job.start(&[&flags[..], &["--until-end"]].concat())?.succeeds()?;
    ledger.assert_exactly_once("at the end")
}
