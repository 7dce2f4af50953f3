//! Faults of the hosts themselves.

use std::{thread, time::Duration};

use anyhow::Result;
use weir_rig::weir::signal;

use super::Fault;
use crate::{
    host::Host,
    pipelines::{TOTALS, WINDOWS},
    world::{RUNNING, World},
};

const REPLACED: &str = "another host has taken this pipeline over";

pub fn freeze<'a>(host: &'a Host) -> Result<Fault<'a>> {
    host.signal("STOP")?;
    Ok(Fault::healed_by(|| host.signal("CONT")))
}

pub fn kill<'a>(host: &'a Host) -> Result<Fault<'a>> {
    drop(host.take()?);
    Ok(Fault::healed_by(|| host.start()))
}

pub fn kill_twice<'a>(host: &'a Host, millis_to_live: u64) -> Result<Fault<'a>> {
    let first = kill(host)?;
    Ok(Fault::healed_by(move || {
        (first.heal)()?;
        thread::sleep(Duration::from_millis(millis_to_live));
        (kill(host)?.heal)()
    }))
}

/// The old host must stop with the message for that, and the new one go on.
pub fn replace<'a>(world: &'a World, host: &'a Host, is_frozen: bool) -> Result<Fault<'a>> {
    if is_frozen {
        host.signal("STOP")?;
    }
    Ok(Fault::healed_by(move || {
        let mut old = host.take()?;
        host.start()?;
        if world.peer.is_some() && host.pipeline != WINDOWS {
            // In a cluster it joins, and the old one hands over whatever it takes for its own.
            host.with(|process| process.weir.url())?;
            world.await_progress()?;
            signal(old.weir.id(), "CONT")?;
            return old.stop();
        }
        world.until("the second host to run", || Ok(host.log().contains(RUNNING)))?;
        if is_frozen {
            signal(old.weir.id(), "CONT")?;
        }
        old.weir.until_logged(REPLACED)?;
        // A `weir serve` outlives its pipelines.
        if host.pipeline == TOTALS { old.stop() } else { old.exits_with(1) }
    }))
}
