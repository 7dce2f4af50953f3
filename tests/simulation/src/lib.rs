//! Runs Weir's own engine, with real plugins, against models of its servers.
//!
//! All threads and tasks of all hosts take turns on one thread (`executor`), under a virtual clock, so a seed decides
//! everything. Each request crosses a `network` that delays, loses and refuses, and that kills or freezes its sender. The
//! `operator` starts rival hosts, swaps plugins and rewinds. The `checker` sees each commit, and holds it against what
//! the `job`'s input must give.

mod checker;
mod executor;
mod job;
mod models;
mod network;
mod operator;
mod world;

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Mutex, thread};

use anyhow::{Result, anyhow};
pub use job::Plugins;

/// What happened in some runs that kept the promises.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// How often each kind of fault and of step came about.
    pub counts: BTreeMap<&'static str, u64>,
    /// Of every request: its time, its sender and its kind.
    pub fingerprint: u64,
}

/// An error says which promise was broken.
pub fn simulate(seed: u64, plugins: &Plugins) -> Result<Report> {
    let clock = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    fastrand::seed(seed);
    let run = || clock.block_on(executor::run(seed, operator::run(seed, plugins.clone())));
    let outcome = std::panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err("a panic".into()));
    outcome.map_err(|violation| anyhow!("seed {seed}: {violation}"))
}

/// On so many threads. Gives the sum of the runs that passed, and the errors of the first few that did not.
pub fn simulate_all(seeds: std::ops::Range<u64>, threads: usize, plugins: &Plugins) -> (Report, Vec<anyhow::Error>) {
    const MOST_ERRORS: usize = 20;
    let shared = Mutex::new((seeds, Report::default(), Vec::new()));
    let next = || {
        let (seeds, _, errors) = &mut *weir_engine::lock(&shared);
        seeds.next().filter(|_| errors.len() < MOST_ERRORS)
    };
    let work = || {
        for outcome in std::iter::from_fn(next).map(|seed| simulate(seed, plugins)) {
            let (_, sum, errors) = &mut *weir_engine::lock(&shared);
            match outcome {
                Ok(Report { counts, fingerprint }) => {
                    counts.into_iter().for_each(|(kind, count)| *sum.counts.entry(kind).or_default() += count);
                    sum.fingerprint ^= fingerprint;
                }
                Err(error) => errors.push(error),
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    let (_, sum, errors) = shared.into_inner().expect("no holder panics");
    (sum, errors)
}
