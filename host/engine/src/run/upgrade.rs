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
    thread,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;
use weir_core::{
    batch::Partition,
    checkpoint::Manifest,
    pipeline::{Mistake, Pipeline},
};
use weir_io::Fault;

use super::{Run, followers::Commits};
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
const POLL: Duration = Duration::from_millis(20);

/// A request to run this pipeline from now on, with the plugins that are in the library now.
pub struct Upgrade {
    pub pipeline: Pipeline,
    pub reply: oneshot::Sender<Result<Upgraded, Error>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Upgraded {
    Unchanged,
    /// `pause` is the longest time for which a swapped operator took no records.
    Swapped {
        operators: Vec<String>,
        pause: Duration,
    },
    /// More than operators and tables changed, so the pipeline goes on from a checkpoint, with new clients.
    Restarting,
}

/// Between the upgrader and the source.
#[derive(Default)]
pub struct Handover {
    pub wants_checkpoint: AtomicBool,
    pub ready: Mutex<Option<Ready>>,
    /// The source has sent its last barrier.
    pub closed: AtomicBool,
}

pub struct Ready {
    pub version: Version,
    /// None if the attempt is to end, and the next to start with this version.
    pub standbys: Option<Standbys>,
    pub reply: oneshot::Sender<Result<Upgraded, Error>>,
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
    pub fn run(mut self) {
        while self.check().is_ok() {
            let is_busy = lock(&self.handover.ready).is_some();
            let Some(Upgrade { pipeline, reply }) =
                (!is_busy).then(|| lock(&self.run.handle.upgrades).pop_front()).flatten()
            else {
                thread::sleep(POLL);
                continue;
            };
            match self.prepare(&pipeline) {
                Ok(Some((version, standbys))) => *lock(&self.handover.ready) = Some(Ready { version, standbys, reply }),
                Ok(None) => _ = reply.send(Ok(Upgraded::Unchanged)),
                Err(error) => _ = reply.send(Err(error)),
            }
        }
    }

    /// None if there is nothing to change.
    fn prepare(&mut self, pipeline: &Pipeline) -> Result<Option<(Version, Option<Standbys>)>, Error> {
        let (host, running) = (self.run.host, self.run.versions().running.clone());
        if pipeline.name != running.plan.pipeline.name {
            return Err(Mistake::new(["name"], "a running pipeline cannot be renamed").into());
        }
        let plan = Plan::new(pipeline, |operator| host.library.find(&operator.plugin))?;
        let version = Version::new(plan, &host.redis, Some(&running))?;
        let (plan, io) = (&version.plan, host.workers.io());
        let changed: Vec<_> =
            plan.operators.iter().filter(|new| !running.plan.operators.iter().any(|old| old.is_same_as(new))).collect();
        if changed.is_empty() && *pipeline == running.plan.pipeline {
            return Ok(None);
        }
        plan.check_succeeds(&running.plan)?;
        io.block_on(version.probe())?;

        let mut checkpoint = self.checkpoint()?;
        if self.run.versions().on_trial {
            return Err(Fault::fatal("the last upgrade is on trial until it has had input; try again then").into());
        }
        // State from before the last migration is rewritten by and by. This hurries that, and waits for it.
        while checkpoint.is_migrating() && plan.inherit(&checkpoint, &[]).is_err() {
            checkpoint = self.checkpoint()?;
        }
        plan.inherit(&checkpoint, &[])?;
        changed.iter().try_for_each(|operator| {
            io.block_on(self.run.store.put_plugin(&operator.plugin.pin, &operator.plugin.binary))
        })?;
        if !pipeline.has_surroundings_of(&running.plan.pipeline) {
            return Ok(Some((version, None)));
        }

        let open = |operator: &OperatorPlan| {
            operator
                .shard_names(&self.partitions, host.workers.threads())
                .into_iter()
                .map(|name| Standby::open(operator, name))
                .collect::<Result<Vec<_>, _>>()
        };
        let mut standbys = changed.iter().map(|&operator| open(operator)).collect::<Result<Vec<_>, _>>()?;
        let mut previous = Duration::MAX;
        for _ in 0..MOST_ROUNDS {
            let started = Instant::now();
            for (operator, standby) in changed
                .iter()
                .zip(&mut standbys)
                .flat_map(|(operator, shards)| shards.iter_mut().map(move |shard| (operator, shard)))
            {
                self.check()?;
                let chain = standby.chain_in(operator, &checkpoint.operators);
                io.block_on(standby.follow(operator, &self.run.store, &chain, checkpoint.watermark, &HashMap::new()))?;
            }
            let took = started.elapsed();
            if took < SMALL_ROUND || took >= std::mem::replace(&mut previous, took) {
                break;
            }
            checkpoint = self.checkpoint()?;
        }
        let standbys = changed.iter().map(|operator| operator.spec.id.clone()).zip(standbys).collect();
        Ok(Some((version.clone(), Some(standbys))))
    }

    /// Has a checkpoint taken now, and gives the next that commits, safe from clean-up.
    fn checkpoint(&mut self) -> Result<Arc<Manifest>, Fault> {
        self.commits.mark_unchanged();
        self.handover.wants_checkpoint.store(true, Relaxed);
        loop {
            self.check()?;
            let changed =
                self.run.host.workers.io().block_on(async { tokio::time::timeout(POLL, self.commits.changed()).await });
            if let (Ok(Ok(())), Some((manifest, _))) = (changed, self.commits.borrow().clone()) {
                return Ok(self.run.store.hold(&manifest));
            }
        }
    }

    fn check(&self) -> Result<(), Fault> {
        let is_over = self.handover.closed.load(Relaxed) || self.halt.check().is_err();
        if is_over {
            Err(Fault::passing("the pipeline stopped or went back to its last checkpoint; try again"))
        } else {
            Ok(())
        }
    }
}
