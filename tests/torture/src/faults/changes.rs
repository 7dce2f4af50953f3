//! What an operator does to a running pipeline. The other faults of a round then meet a new version on its trial.

use anyhow::{Result, ensure};

use super::Fault;
use crate::{
    pipelines::TOTALS,
    world::{TOTALS_FILE, World},
};

pub fn swap<'a>(world: &'a World) -> Result<Fault<'a>> {
    let was_v2 = world.reader.checker().is_by_v2;
    world.install_plugin(!was_v2)?;
    change_version(world, "upgrade", was_v2)
}

pub fn roll_back<'a>(world: &'a World) -> Result<Fault<'a>> {
    if !world.can_roll_back.get() {
        let swap = swap(world)?;
        world.await_progress()?;
        (swap.confirm)()?;
    }
    let was_v2 = world.reader.checker().is_by_v2;
    change_version(world, "rollback", was_v2)
}

fn change_version<'a>(world: &'a World, command: &'a str, was_v2: bool) -> Result<Fault<'a>> {
    world.ask(&[command, TOTALS])?;
    world.can_roll_back.set(true);
    Ok(Fault::passed().confirmed_by(move || {
        ensure!(world.reader.checker().is_by_v2 != was_v2, "VIOLATION: `weir {command}` left the old version running");
        Ok(true)
    }))
}

pub fn take_savepoint<'a>(world: &'a World) -> Result<Fault<'a>> {
    let savepoint = world.ask(&["savepoint", TOTALS])?;
    Ok(Fault::passed().confirmed_by(move || {
        let id = savepoint.trim().rsplit('/').next().unwrap_or_default();
        world.ask(&["savepoint", "inspect", TOTALS, id])?;
        // It reads the last commit, whose partition may still be without a leader after the round's other faults.
        world.until("a leader of the commit topic", || match world.ask(&["savepoint", "delete", TOTALS, id]) {
            Err(refusal) if format!("{refusal:#}").contains("No leaders found") => Ok(false),
            outcome => outcome.map(|_| true),
        })?;
        Ok(true)
    }))
}

/// Nothing is repeated, since nothing was committed after the savepoint.
pub fn restore<'a>(world: &'a World) -> Result<Fault<'a>> {
    world.ask(&["stop", TOTALS])?;
    let savepoint = world.ask(&["savepoint", TOTALS])?;
    world.ask(&["apply", TOTALS_FILE, "--from-savepoint", savepoint.trim()])?;
    world.ask(&["resume", TOTALS])?;
    world.can_roll_back.set(false);
    Ok(Fault::passed())
}
