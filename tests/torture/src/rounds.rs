//! Round after round of faults, until there have been enough.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::{Kind, Options, Report, schedule::Schedule, world::World};

pub fn run<'a>(world: &'a World<'a>, options: &Options, report: &mut Report) -> Result<()> {
    let (mut schedule, mut random) = (Schedule::new(&options.only), Rng::with_seed(options.seed));
    let started = Instant::now();
    world.await_progress()?;
    loop {
        let share = |done: u64, all: u64| if all == 0 { 1.0 } else { done as f64 / all as f64 };
        let done = share(report.faults() as u64, options.faults as u64).min(share(world.records(), options.records));
        if done >= 1.0 && schedule.has_tried_all() {
            return Ok(());
        }
        let mut kinds = Vec::new();
        world.until("the servers to get over the last fault", || {
            kinds = schedule.choose(done, &mut random, |kind| kind.is_possible(world))?;
            Ok(!kinds.is_empty())
        })?;
        let names = Vec::from_iter(kinds.iter().map(Kind::to_string)).join(", ");
        let began = jiff::Timestamp::now().strftime("%T");
        let (counted, recovery) =
            round(world, &kinds, &mut random).with_context(|| format!("after {names} at {began}"))?;
        for &kind in &counted {
            schedule.count(kind);
            report.recoveries.entry(kind).or_default().push(recovery);
        }
        for host in world.hosts() {
            let (name, id) = host.with(|process| Ok((process.name.clone(), process.weir.id())))?;
            report.usage.sample(&name, id, counted.len());
        }
        report.rounds.push(recovery);
        (report.records, report.duration) = (world.records(), started.elapsed());
        println!(
            "{began} {:>4} faults {:>9} records  went on {recovery:>6.1?} after {names}",
            report.faults(),
            report.records
        );
    }
}

/// Gives the faults that count, and the time from when their healing began to output of records written after it.
fn round<'a>(world: &'a World<'a>, kinds: &[Kind], random: &mut Rng) -> Result<(Vec<Kind>, Duration)> {
    let (mut heals, mut confirms) = (Vec::new(), Vec::new());
    for kind in kinds {
        let fault = kind.inject(world, random)?;
        heals.push(fault.heal);
        confirms.push(fault.confirm);
        thread::sleep(Duration::from_millis(random.u64(..200)));
    }
    // Some outlast a broker's session.
    let millis = if random.u8(..8) == 0 { 2500..4000 } else { 200..1000 };
    thread::sleep(Duration::from_millis(random.u64(millis)));

    let healing = Instant::now();
    heals.into_iter().try_for_each(|heal| heal())?;
    let offset = world.await_progress()?;
    let recovery = healing.elapsed();
    world.await_redis(offset)?;
    let mut counted = Vec::new();
    for (&kind, confirm) in kinds.iter().zip(confirms) {
        counted.extend(confirm()?.then_some(kind));
    }
    Ok((counted, recovery))
}
