//! Replaces a running pipeline's operators, with their state.
//!
//! While the old ones run, the new ones are compiled and restored off to the side; if that fails, nothing has changed.
//! Checkpoints are then taken back to back, and passed on, until they are small. At one more barrier the source swaps,
//! and the pause is that of the last delta. The new version is on trial until its first checkpoint commits.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};
use tokio_util::sync::CancellationToken;
use weir_core::{batch::Partition, checkpoint::Manifest, pipeline::Mistake};
use weir_io::Fault;

use super::{Run, Upgrade, Upgraded, followers::Commits, handle::UpgradeRequest};
use crate::{
    Error, Plan,
    flow::{Standby, Standbys, Version},
    halt::Halt,
    lock,
    plan::OperatorPlan,
};

/// Catching up ends when a round takes less than this, or is no shorter than the one before.
const SMALL_ROUND: Duration = Duration::from_millis(10);
const MOST_ROUNDS: usize = 50;
/// About how many times its snapshot's size a shard takes in memory, until one has been restored.
const IN_MEMORY: u64 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Gate {
    Preparing,
    /// Set by the upgrader, whose new shards follow each checkpoint from then on.
    Prepared,
    Open,
}

/// Between the upgrader and the source.
#[derive(Default)]
pub struct Handover {
    pub wants_checkpoint: AtomicBool,
    pub ready: Mutex<Option<Ready>>,
    /// The source has sent its last barrier.
    pub closed: CancellationToken,
}

pub struct Ready {
    pub request: UpgradeRequest,
    pub version: Version,
    /// None if the attempt is to end, and the next to start with this version.
    pub standbys: Option<Standbys>,
    /// It was checked against the last checkpoint, and not against the running version, which was on trial.
    pub replaces_trial: bool,
    /// The upgrader waits until this is dropped.
    pub _taken: oneshot::Sender<()>,
}

pub struct Upgrader<'a> {
    pub run: &'a Run<'a>,
    pub handover: &'a Handover,
    pub partitions: Arc<[Partition]>,
    pub commits: Commits,
    pub halt: Halt,
}

impl Upgrader<'_> {
    /// Serves requests until the attempt ends.
    pub fn run(self) {
        let handle = self.run.handle;
        while self.check().is_ok() {
            let Some(request) = lock(&handle.upgrades).pop_front() else {
                _ = self.wait(handle.upgrade_asked.notified());
                continue;
            };
            if request.reply.is_closed() {
                continue;
            }
            match self.prepare(&request) {
                Ok(Some((version, standbys, replaces_trial))) => {
                    let (_taken, taken) = oneshot::channel();
                    *lock(&self.handover.ready) = Some(Ready { request, version, standbys, replaces_trial, _taken });
                    self.run.handle.wake_source();
                    _ = self.wait(taken);
                }
                Ok(None) => _ = request.reply.send(Ok(Upgraded::Unchanged)),
                Err(error) => _ = request.reply.send(Err(error)),
            }
        }
    }

    /// What [`Ready`] needs. None if there is nothing to change.
    fn prepare(&self, request: &UpgradeRequest) -> Result<Option<(Version, Option<Standbys>, bool)>, Error> {
        let (running, drop_state) = (self.run.versions().running.clone(), &request.upgrade.drop_state);
        let Some(version) = self.run.version_for(&request.upgrade)? else { return Ok(None) };
        let (plan, changed) = (&version.plan, changed(&version.plan, &running.plan));

        // This waits for the end of a trial that has had input.
        let mut checkpoint = self.checkpoint()?;
        let replaces_trial = self.run.versions().on_trial;
        let mut drops_state = !replaces_trial && !plan.succeed(&running.plan, drop_state)?.is_empty();
        // State from before the last migration is rewritten by and by. This hurries that, and waits for it.
        while !replaces_trial && !drops_state && checkpoint.is_migrating() && plan.inherit(&checkpoint, &[]).is_err() {
            checkpoint = self.checkpoint()?;
        }
        drops_state |= !plan.inherit(&checkpoint, drop_state)?.1.is_empty();
        self.run.stored.keep_plugins(plan)?;
        let is_swap = !replaces_trial && !drops_state && plan.can_swap_with(&running.plan);
        let standbys = self.restore(if is_swap { &changed } else { &[] }, checkpoint, request)?;
        let standbys = is_swap.then_some(standbys);
        Ok(Some((version.clone(), standbys, replaces_trial)))
    }

    /// Restores new shards for these operators, and has them follow checkpoints until those are small.
    fn restore(
        &self,
        operators: &[&OperatorPlan],
        mut checkpoint: Arc<Manifest>,
        request: &UpgradeRequest,
    ) -> Result<Standbys, Fault> {
        let mut standbys = Vec::new();
        for &operator in operators {
            for name in operator.shard_names(&self.partitions, self.run.host.workers.threads(), self.run.stored.seat) {
                standbys.push((operator, Standby::open(operator, name)?));
            }
        }
        let mut previous = Duration::MAX;
        for _ in 0..MOST_ROUNDS {
            let started = Instant::now();
            let is_warm = self.follow(&mut standbys, &checkpoint)?;
            let took = started.elapsed();
            if !is_warm || took < SMALL_ROUND || took >= std::mem::replace(&mut previous, took) {
                break;
            }
            checkpoint = self.checkpoint()?;
        }
        if let Some(gate) = &request.gate {
            gate.send_if_modified(|gate| *gate == Gate::Preparing && std::mem::replace(gate, Gate::Prepared) != *gate);
            let mut commits = self.commits.clone();
            while *gate.borrow() != Gate::Open {
                if request.reply.is_closed() {
                    return Err(interrupted());
                }
                let latest = commits.borrow_and_update().clone().filter(|(latest, _)| latest.id != checkpoint.id);
                if let Some((latest, _)) = latest.filter(|_| standbys.iter().all(|(_, standby)| !standby.is_cold)) {
                    checkpoint = self.run.stored.store.hold(&latest);
                    self.follow(&mut standbys, &checkpoint)?;
                }
                self.wait(async { tokio::time::sleep(SMALL_ROUND).await })?;
            }
        }
        let mut by_id = Standbys::new();
        standbys
            .into_iter()
            .for_each(|(operator, standby)| by_id.entry(operator.spec.id.clone()).or_default().push(standby));
        Ok(by_id)
    }

    /// Brings each up to a checkpoint. If memory runs short, all are left cold and this gives false; each is still
    /// restored once, where one fits, so that a state which cannot migrate is refused.
    fn follow(&self, standbys: &mut [(&OperatorPlan, Standby)], checkpoint: &Manifest) -> Result<bool, Fault> {
        let (host, store, mut is_warm, mut largest) = (self.run.host, &self.run.stored.store, true, None);
        for index in 0..standbys.len() {
            self.check()?;
            let chain = standbys[index].1.chain_in(standbys[index].0, &checkpoint.operators);
            // Twice that, since the running shards grow too.
            let needed = largest.unwrap_or(chain.size * IN_MEMORY).max(chain.size) * 2;
            let fits = || chain.links.is_empty() || host.library.memory(&self.run.pipeline.name).room >= needed;
            if is_warm && !fits() {
                is_warm = false;
                standbys.iter_mut().try_for_each(|(operator, standby)| standby.cool(operator))?;
            }
            let (operator, standby) = &mut standbys[index];
            if is_warm || fits() {
                host.wait(standby.follow(
                    operator,
                    store,
                    &chain,
                    checkpoint.watermark_at(operator.stage),
                    &HashMap::new(),
                ))?;
                largest = largest.max(Some(standby.memory()));
            }
            if !is_warm {
                standby.cool(operator)?;
            }
        }
        Ok(is_warm)
    }

    /// Has a checkpoint taken now, and gives the next that commits, safe from clean-up.
    fn checkpoint(&self) -> Result<Arc<Manifest>, Fault> {
        let mut commits = self.commits.clone();
        commits.mark_unchanged();
        self.handover.wants_checkpoint.store(true, Relaxed);
        self.run.handle.wake_source();
        self.wait(commits.changed())?.map_err(|_| interrupted())?;
        let (manifest, _) = commits.borrow().clone().ok_or_else(interrupted)?;
        Ok(self.run.stored.store.hold(&manifest))
    }

    /// Blocks on a future, unless the attempt ends first.
    fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T, Fault> {
        let waited = self.run.host.wait(self.halt.or(self.handover.closed.run_until_cancelled(future)));
        waited.ok().flatten().ok_or_else(interrupted)
    }

    fn check(&self) -> Result<(), Fault> {
        if self.handover.closed.is_cancelled() || self.halt.check().is_err() { Err(interrupted()) } else { Ok(()) }
    }
}

impl Run<'_> {
    /// None if it is the one that runs.
    pub(super) fn version_for(&self, Upgrade { pipeline, pins, .. }: &Upgrade) -> Result<Option<Version>, Error> {
        let running = self.versions().running.clone();
        if pipeline.name != running.plan.pipeline.name {
            return Err(Mistake::new(["name"], "a running pipeline cannot be renamed").into());
        }
        let version = Version::new(self.stored.plan(pipeline, pins)?, self.host, Some(&running))?;
        if changed(&version.plan, &running.plan).is_empty() && *pipeline == running.plan.pipeline {
            return Ok(None);
        }
        self.host.wait(version.probe())?;
        Ok(Some(version))
    }
}

/// The operators that need new shards.
fn changed<'p>(plan: &'p Plan, running: &Plan) -> Vec<&'p OperatorPlan> {
    plan.operators.iter().filter(|new| !running.operators.iter().any(|old| old.is_same_as(new))).collect()
}

fn interrupted() -> Fault {
    Fault::passing("the pipeline stopped or went back to its last checkpoint; try again")
}
