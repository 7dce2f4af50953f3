//! Runs a pipeline on Kafka, exactly once.
//!
//! A run is a series of attempts. Each takes the pipeline over and recovers from its last commit (`takeover`),
//! then reads (`source`) and commits (`committer`) until it ends or something fails. A passing fault drops all
//! that is not committed, and the next attempt starts by the same path as a new host would.
//!
//! With several tasks the pipeline's run is their `lead`, and each `task` is a run of its own.

mod committer;
mod delivery;
mod feed;
mod followers;
mod handle;
mod heir;
mod lead;
mod mail;
mod manifest;
mod placing;
mod replay;
mod rewind;
mod rows;
mod source;
mod survey;
mod tables;
mod takeover;
mod task;
mod upgrade;

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, AtomicUsize},
    },
    time::Duration,
};

use committer::Committer;
use followers::Followers;
pub use handle::{Event, Handle, Phase, Status, TaskStatus, Upgrade, Upgraded};
use replay::Replaying;
use source::Source;
use takeover::{Start, Takeover};
use task::Post;
pub use task::{Duty, task};
use tokio::time::Instant;
use upgrade::{Handover, Upgrader};
use weir_core::{checkpoint::Offset, pipeline::Pipeline, plugin::Pins};
use weir_io::Fault;

use crate::{
    Error, Host, Plan, Stored,
    flow::{Culprit, Flow, Narrowest, Outlets, Setting, Suspects, Version},
    halt::Halt,
    lock,
    savepoints::Found,
    stored::{Claim, replaced},
};

/// The first and the longest pause before another attempt.
const BACK_OFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// A search for a bad record may meet another first.
const MOST_SEARCHES: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub until: Until,
    /// In place of the binaries that the last checkpoint pins, take these from the state store, and for the other
    /// operators those that are in the library now.
    pub upgrade: Option<Pins>,
    /// The tokens of [losses](weir_core::positions::Loss) to go on despite.
    pub accept_loss: Vec<String>,
    /// The folder of a savepoint, or the id of a restore point, to go on from, once.
    pub from_savepoint: Option<String>,
    /// Let a clone from a savepoint write to the original's topics.
    pub share_sinks: bool,
    /// Let a savepoint's rows be appended again to a table that has them.
    pub repeat_rows: bool,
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
    /// Some if it is a task.
    post: Option<&'a Post>,
    stored: Stored<'a>,
    versions: Mutex<Versions>,
    /// Dead letters that are on their way through this attempt.
    replaying: Mutex<Option<Replaying>>,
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
    narrowest: Narrowest,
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
    /// The ids of operators whose state is dropped if `running` cannot keep it.
    drop_state: Vec<String>,
}

/// The plan that a run would start with, as far as it can be known without any server.
pub fn plan(host: &Host, pipeline: &Pipeline, options: &Options) -> Result<Arc<Plan>, Error> {
    Ok(Run::prepare(host, pipeline, options, &Handle::default(), None)?.versions().running.plan.clone())
}

/// The same, after all that a start checks before it takes the pipeline over. It changes nothing.
pub fn check(host: &Host, pipeline: &Pipeline, options: &Options) -> Result<Arc<Plan>, Error> {
    let handle = Handle::default();
    let mut run = Run::prepare(host, pipeline, options, &handle, None)?;
    run.look_around()?;
    Ok(run.versions().running.plan.clone())
}

/// Blocks until the pipeline ends, or fails in a way that waiting cannot mend.
pub fn run(host: &Host, pipeline: &Pipeline, options: &Options, handle: &Handle) -> Result<Ending, Error> {
    Run::prepare(host, pipeline, options, handle, None)?.run()
}

/// Whether it is a failure of the pipeline itself, and neither an outage nor a takeover.
fn is_own(error: &Error) -> bool {
    !error.is_takeover() && !matches!(error, Error::Fault(Fault::Passing(_)))
}

impl Run<'_> {
    fn run(mut self) -> Result<Ending, Error> {
        let ending = self.attempt_until_ended();
        if ending.is_ok() && self.claim.is_some() {
            _ = self
                .host
                .wait(async { tokio::time::timeout(BACK_OFF.0 * 10, self.stored.ledger.mark_stopped()).await });
        }
        ending
    }

    fn attempt_until_ended(&mut self) -> Result<Ending, Error> {
        let (handle, mut pause, mut searches) = (self.handle, BACK_OFF.0, 0);
        loop {
            let (started, outcome) = (Instant::now(), self.attempt().map_err(|error| self.true_cause(error)));
            let (culprit, goes_on) = (self.culprit.take(), !handle.stop.is_cancelled());
            let replaying = lock(&self.replaying).take();
            match (outcome, replaying) {
                (Ok(Some(ending)), _) => return Ok(ending),
                (Ok(None), _) => {
                    handle.enter(Phase::Starting);
                    pause = BACK_OFF.0 / 2;
                }
                // The dead letters may be the cause. If they are not, the next attempt fails by itself.
                (Err(error), Some(replaying)) if goes_on => {
                    tracing::warn!("a replay of dead letters failed: {error}; going back to the last checkpoint");
                    handle.enter(Phase::Starting);
                    replaying.fail(error);
                }
                (Err(Error::Fault(Fault::Passing(why))), _) if self.claim.is_some() && goes_on => {
                    tracing::warn!("{why}; going back to the last checkpoint");
                    handle.meter.write().recoveries += 1;
                    handle.enter(Phase::Recovering(why));
                }
                (Err(error), _)
                    if goes_on
                        && !error.is_takeover()
                        && let Some(failed) = self.fall_back() =>
                {
                    tracing::error!("the upgrade failed its trial, and the previous version goes on: {error}");
                    handle.tell(Event::FellBack { plan: &failed.plan, error: &error });
                    handle.enter(Phase::Starting);
                }
                (Err(error), _) => match culprit.filter(|_| is_own(&error)) {
                    Some(Culprit::Among(suspects)) if searches < MOST_SEARCHES && goes_on => {
                        tracing::warn!("{error}; replaying to find the record");
                        handle.enter(Phase::Starting);
                        self.suspects.add(&suspects);
                        searches += 1;
                    }
                    Some(Culprit::Record(address)) => {
                        let way_past =
                            "To make that record a dead letter and go on, run or resume it with --dead-letter";
                        return Err(Fault::fatal(format_args!("{error}\n  {way_past} {address}")).into());
                    }
                    _ => return Err(error),
                },
            }
            pause = if started.elapsed() > BACK_OFF.1 * 10 { BACK_OFF.0 } else { BACK_OFF.1.min(pause * 2) };
            if self.host.wait(handle.stop.run_until_cancelled(async { tokio::time::sleep(pause).await })).is_none() {
                return Ok(Ending::Stopped);
            }
        }
    }

    /// To a host that has been replaced, what its successor has done looks like damage.
    fn true_cause(&self, error: Error) -> Error {
        let Some(claim) = self.claim.as_ref().filter(|_| is_own(&error)) else { return error };
        match self.host.wait(self.stored.store.has_successor(claim.generation)) {
            Ok(true) => replaced().into(),
            Err(away @ Fault::Passing(_)) => away.into(),
            _ => error,
        }
    }

    fn versions(&self) -> MutexGuard<'_, Versions> {
        lock(&self.versions)
    }

    /// Puts a version on trial in place of the running one, which may be on trial itself if it has had no input.
    fn try_out(&self, version: Version, drop_state: Vec<String>) {
        let mut versions = self.versions();
        let replaced = std::mem::replace(&mut versions.running, version);
        if !versions.on_trial {
            versions.fallback = Some(replaced);
        }
        (versions.is_upgrade, versions.on_trial, versions.drop_state) = (true, true, drop_state);
        self.publish(&versions);
    }

    fn publish(&self, Versions { running, on_trial, .. }: &Versions) {
        self.handle.status.send_modify(|status| {
            (status.plan, status.version, status.on_trial) =
                (Some(running.plan.clone()), Some(running.clone()), *on_trial);
        });
    }

    /// Gives the version that was on trial. None if there is none, or none to go back to.
    fn fall_back(&self) -> Option<Version> {
        let mut versions = self.versions();
        // A task's trial is its lead's to decide.
        let fallback = versions.fallback.take().filter(|_| versions.on_trial && self.post.is_none())?;
        Some(std::mem::replace(&mut versions.running, fallback))
    }

    /// Whether a source partition is this run's.
    fn reads(&self, topic: &str, partition: i32) -> bool {
        self.post.is_none_or(|post| post.division.task_of(topic, partition) == post.seat.task)
    }

    /// For as long as an attempt lasts, heeds what may end it from outside.
    fn watch(&self, halt: &Halt) {
        self.heed_giving_up(halt);
        self.watch_for_heir(halt);
    }

    fn heed_giving_up(&self, halt: &Halt) {
        let (halt, give_up) = (halt.clone(), self.handle.give_up.clone());
        let fail = async move {
            let given_up = halt.or(give_up.cancelled()).await;
            given_up.map(|()| halt.fail(Fault::passing("it was stopped without a last checkpoint")))
        };
        self.host.workers.start(fail);
    }

    /// None if the source topics or the pipeline changed, and another attempt must go on with them.
    fn attempt(&mut self) -> Result<Option<Ending>, Error> {
        let pipeline = self.versions().running.plan.pipeline.clone();
        self.pipeline = pipeline;
        match self.take_over()? {
            Start::Whole(takeover) => self.flow(*takeover),
            Start::Lead(leading) => self.lead(*leading),
            Start::Finished => Ok(Some(Ending::Finished)),
        }
    }

    fn flow(&mut self, takeover: Takeover) -> Result<Option<Ending>, Error> {
        let Takeover {
            cluster,
            writer,
            destinations,
            tables,
            sources,
            parent,
            base,
            positions,
            partitions,
            snapshot,
            warm,
        } = takeover;
        let inputs: Vec<_> = sources.iter().map(|topic| topic.name.clone()).collect();
        self.handle.status.send_modify(|status| status.tasks = Some(Vec::new()));
        let (halt, claim) = (Halt::default(), self.claim.as_ref().expect("just taken over"));
        self.handle.meter.begin(&positions, &sources, &snapshot.watermarks);
        let setting = Setting {
            version: self.versions().running.clone(),
            seat: self.stored.seat,
            outlets: Arc::new(Outlets::on_kafka(
                cluster.clone(),
                sources,
                &destinations.sinks,
                tables.iter().map(|open| open.table.clone()).collect(),
                self.narrowest.clone(),
            )),
            reads_text: false,
            is_traced: false,
            started: crate::now(),
            set_aside: self.options.dead_letter.clone(),
            suspects: self.suspects.clone(),
            store: self.stored.store.clone(),
            halt: halt.clone(),
            gauges: Default::default(),
            meter: self.handle.meter.clone(),
        };
        let (flow, outputs) = Flow::open(&self.host.workers, setting, partitions, snapshot, warm);
        let setting = flow.setting.clone();
        let followers = Followers::start(self, claim, cluster.clone(), &halt).inspect_err(|_| halt.end())?;
        let (committed, handover) = (AtomicU64::new(0), Handover::default());
        let replayed = base.as_ref().map(|base| base.replayed.clone()).unwrap_or_default();
        self.watch(&halt);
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
            cluster: &*cluster,
            writer,
            destinations,
            inputs: inputs.clone(),
            mail: base
                .iter()
                .flat_map(|base| &base.share)
                .map(|share| mail::Sender::new(&self.pipeline.name, share))
                .next(),
            tables: &tables,
            parent,
            base: base.clone(),
            followers,
            flow: &setting,
            committed: &committed,
            is_short_of_memory: false,
        };
        let mut ending = None;
        let read = || {
            let read =
                Source::open(self, &cluster, flow, (inputs, positions), base.as_deref(), (&committed, &handover))
                    .and_then(|source| source.run(replayed));
            handover.closed.cancel();
            ending = read.map_err(|fault| halt.fail(fault)).ok().flatten();
        };
        self.host.workers.scheduler().together(
            vec![("committer", Box::new(|| committer.run(outputs))), ("upgrader", Box::new(|| upgrader.run()))],
            Box::new(read),
        );
        let outcome = halt.check();
        halt.end();
        self.culprit = setting.gauges.culprit.get().cloned();
        outcome?;
        self.note_delivery()?;
        Ok(ending)
    }
}
