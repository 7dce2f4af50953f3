//! Runs a pipeline on Kafka, exactly once.
//!
//! A run is a series of attempts. Each takes the pipeline over and recovers from its last commit (`takeover`),
//! then reads (`source`) and commits (`committer`) until it ends or something fails. A passing fault drops all
//! that is not committed, and the next attempt starts by the same path as a new host would.

mod committer;
mod dead_letters;
mod followers;
mod placing;
mod rewind;
mod source;
mod survey;
mod takeover;
mod upgrade;

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use committer::Committer;
use followers::Followers;
use source::Source;
use takeover::{Claim, Takeover};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
pub use upgrade::Upgraded;
use upgrade::{Handover, Upgrade, Upgrader};
use weir_core::{
    checkpoint::{CheckpointId, Offset},
    pipeline::Pipeline,
    tally::Tally,
};
use weir_io::{
    Fault, kafka,
    redis::{Ledger, Redis},
    store::StateStore,
};

use crate::{
    Error, Library, Workers,
    flow::{Culprit, Flow, Setting, Suspects, Version},
    halt::Halt,
    lock,
    savepoints::Found,
};

/// The first and the longest pause before another attempt.
const BACK_OFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// A replay that is to find a bad record may meet another first.
const MOST_REPLAYS: usize = 3;

/// What a host gives every pipeline that it runs.
pub struct Host {
    pub kafka: kafka::Settings,
    pub redis: Arc<Redis>,
    /// The state store's location.
    pub state: String,
    pub library: Library,
    pub workers: Workers,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub until: Until,
    /// Take the plugins now in the folder, not those that the last checkpoint pins.
    pub upgrade: bool,
    /// The tokens of [losses](weir_core::positions::Loss) to go on despite.
    pub accept_loss: Vec<String>,
    /// The folder of a savepoint, or the id of a restore point, to go on from, once.
    pub from_savepoint: Option<String>,
    /// Let a clone from a savepoint write to the original's topics.
    pub share_sinks: bool,
    /// Records to make dead letters of, as `TOPIC:PARTITION@OFFSET`.
    pub dead_letter: Vec<String>,
    /// The ids of operators whose state is dropped if the pipeline cannot keep it.
    pub drop_state: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Until {
    #[default]
    Stopped,
    /// The end offsets seen at the start.
    End,
    /// The same, and then the end of time.
    Drained,
}

/// A running pipeline, from outside.
#[derive(Default)]
pub struct Handle {
    /// Asks for a last checkpoint.
    pub stop: CancellationToken,
    /// For a bounded run, in offsets.
    pub done: AtomicU64,
    pub total: AtomicU64,
    committed: Mutex<Committed>,
    upgrades: Mutex<VecDeque<Upgrade>>,
}

#[derive(Default)]
struct Committed {
    tally: Tally,
    /// A checkpoint whose commit was asked for, with no answer yet.
    uncertain: Option<(CheckpointId, Tally)>,
}

impl Handle {
    /// Swaps to this pipeline, with the plugins that are in the library now. After an error the old one runs on.
    pub async fn upgrade(&self, pipeline: Pipeline) -> Result<Upgraded, Error> {
        let (reply, outcome) = oneshot::channel();
        lock(&self.upgrades).push_back(Upgrade { pipeline, reply });
        outcome.await.unwrap_or_else(|_| Err(Fault::passing("the pipeline failed or stopped during the swap").into()))
    }

    /// What this run has committed.
    pub fn tally(&self) -> Tally {
        lock(&self.committed).tally.clone()
    }

    /// Takes note of the last commit, which may be the uncertain one.
    fn settle(&self, last: CheckpointId) {
        let mut committed = lock(&self.committed);
        if let Some((_, tally)) = committed.uncertain.take().filter(|(id, _)| *id == last) {
            committed.tally.add(&tally);
        }
    }
}

/// Why an attempt took its last checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    ReachedEnd,
    Finished,
}

/// What lasts from one attempt to the next.
struct Run<'a> {
    host: &'a Host,
    /// As of the attempt's start. Only its operators and tables can change before the next.
    pipeline: Pipeline,
    options: &'a Options,
    handle: &'a Handle,
    store: StateStore,
    ledger: Ledger,
    versions: Mutex<Versions>,
    /// What a plugin failed on in the last attempt.
    culprit: Option<Culprit>,
    suspects: Suspects,
    savepoint: Option<Found>,
    /// The generation of the last commit in Kafka, if that came from the store which this one replaces.
    moved_after: u64,
    /// None until the pipeline has been taken over.
    claim: Option<Claim>,
    /// For a bounded run, by `TOPIC:PARTITION`: where it began and where it ends.
    bounds: Option<HashMap<String, (Offset, Offset)>>,
    /// Loss tokens for partitions that were just set to their beginning, and when that was.
    beginnings: Vec<(String, Instant)>,
    /// The most records in one checkpoint. It falls when a transaction runs out of time.
    budget: AtomicUsize,
}

struct Versions {
    running: Version,
    /// Its plugins were chosen over those that the last checkpoint pins.
    is_upgrade: bool,
    /// It is not the version of the last checkpoint. Until one of its own commits, no reader has seen its output.
    on_trial: bool,
    /// The version of the last checkpoint, if this host was running it.
    fallback: Option<Version>,
}

/// Blocks until the pipeline ends, or fails in a way that waiting cannot mend.
pub fn run(host: &Host, pipeline: &Pipeline, options: &Options, handle: &Handle) -> Result<Ending, Error> {
    let mut run = Run::prepare(host, pipeline, options, handle)?;
    let (mut pause, mut replays) = (BACK_OFF.0, 0);
    loop {
        let started = Instant::now();
        match run.attempt() {
            Ok(Some(ending)) => return Ok(ending),
            Ok(None) => {}
            Err(Error::Fault(Fault::Passing(why))) if run.claim.is_some() && !handle.stop.is_cancelled() => {
                tracing::warn!("{why}; going back to the last checkpoint");
                run.culprit = None;
            }
            Err(error) if !handle.stop.is_cancelled() && run.fall_back() => {
                tracing::error!("the upgrade failed its trial, and the previous version goes on: {error}");
                run.culprit = None;
            }
            Err(error) => match run.culprit.take() {
                Some(Culprit::Among(suspects)) if replays < MOST_REPLAYS && !handle.stop.is_cancelled() => {
                    tracing::warn!("{error}; replaying to find the record");
                    run.suspects.add(&suspects);
                    replays += 1;
                }
                Some(Culprit::Record(address)) => {
                    let way_past =
                        format!("To make that record a dead letter and go on, run again with --dead-letter {address}");
                    return Err(Fault::fatal(format_args!("{error}\n  {way_past}")).into());
                }
                _ => return Err(error),
            },
        }
        pause = if started.elapsed() > BACK_OFF.1 * 10 { BACK_OFF.0 } else { BACK_OFF.1.min(pause * 2) };
        let rest = handle.stop.run_until_cancelled(async { tokio::time::sleep(pause).await });
        if host.workers.io().block_on(rest).is_none() {
            return Ok(Ending::Stopped);
        }
    }
}

impl Run<'_> {
    fn versions(&self) -> MutexGuard<'_, Versions> {
        lock(&self.versions)
    }

    /// Puts a version on trial in place of the running one.
    fn try_out(&self, version: Version) {
        let mut versions = self.versions();
        let fallback = Some(std::mem::replace(&mut versions.running, version));
        (versions.is_upgrade, versions.on_trial, versions.fallback) = (true, true, fallback);
    }

    /// False if no version is on trial, or there is none to go back to.
    fn fall_back(&self) -> bool {
        let mut versions = self.versions();
        let fallback = versions.fallback.take().filter(|_| versions.on_trial);
        fallback.map(|fallback| versions.running = fallback).is_some()
    }

    /// None if the source topics or the pipeline changed, and another attempt must go on with them.
    fn attempt(&mut self) -> Result<Option<Ending>, Error> {
        let pipeline = self.versions().running.plan.pipeline.clone();
        self.pipeline = pipeline;
        let Some(Takeover { cluster, writer, destinations, parent, base, positions, partitions, snapshot }) =
            self.take_over()?
        else {
            return Ok(Some(Ending::Finished));
        };
        let (halt, claim) = (Halt::default(), self.claim.as_ref().expect("just taken over"));
        let setting = Setting {
            version: self.versions().running.clone(),
            sinks: destinations.sinks.clone(),
            set_aside: self.options.dead_letter.clone(),
            suspects: self.suspects.clone(),
            store: self.store.clone(),
            halt: halt.clone(),
            gauges: Default::default(),
        };
        let (flow, outputs) = Flow::open(&self.host.workers, setting, partitions, snapshot);
        let setting = flow.setting.clone();
        let followers = Followers::start(self, claim, cluster.clone(), &halt);
        let (committed, handover) = (AtomicU64::new(0), Handover::default());
        let upgrader = Upgrader {
            run: self,
            handover: &handover,
            partitions: flow.partitions.clone(),
            commits: followers.commits(),
            halt: halt.clone(),
        };
        let committer = Committer {
            run: self,
            claim,
            cluster: &cluster,
            writer,
            destinations,
            parent,
            base,
            followers,
            flow: &setting,
            committed: &committed,
        };
        let ending = thread::scope(|scope| {
            let committer =
                thread::Builder::new().name("committer".into()).spawn_scoped(scope, || committer.run(outputs));
            scope.spawn(|| upgrader.run());
            let read =
                Source::open(self, claim, &cluster, flow, positions, &committed, &handover).and_then(Source::run);
            handover.closed.store(true, Ordering::Relaxed);
            let ending = read.map_err(|fault| halt.fail(fault)).ok();
            committer.expect("a thread can be started").join().expect("the committer does not panic");
            ending.flatten()
        });
        let outcome = halt.check();
        halt.end();
        self.culprit = setting.gauges.culprit.get().cloned();
        outcome?;
        Ok(ending)
    }
}
