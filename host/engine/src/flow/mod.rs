//! Takes batches through a plan's operators, in parallel and in order.
//!
//! Each batch is one task, a [`Ticket`], that goes through every stage. What must see batches in order (the
//! watermarks, each shard, the exit) is passed from ticket to ticket by a [`Relay`]. So a batch follows the one
//! before it shard by shard, on another core, and one that waits for Redis holds no thread. A barrier takes its
//! turn in the same relays, which is all that aligning it takes.

mod answers;
mod exchange;
mod exit;
mod intake;
mod lookups;
mod relay;
mod shard;
mod sizing;
mod ticket;

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, atomic::AtomicBool, mpsc},
};

use exit::Exit;
use futures_util::FutureExt;
use relay::Relay;
use shard::Shard;
pub use sizing::{BATCH_BYTES, BATCH_RECORDS};
use ticket::Ticket;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use weir_core::{
    batch::{Batch, Partition},
    chain::Chain,
    checkpoint::OperatorState,
    flood::FloodGuard,
    pace::Pace,
    tally::Tally,
    time::{Activity, Watermarks},
};
use weir_io::{
    Fault, Result,
    kafka::{Destination, Fetched},
    redis::Table,
    store::{StateStore, StateWriter},
};

use crate::{Plan, Workers, halt::Halt, lock};

/// Batches in flight besides one for each thread: they cover the round trips of lookups.
const SPARE_BATCHES: usize = 4;

/// Source records in any form. They become a batch on a worker.
pub trait Records: Send + 'static {
    /// Of each record.
    fn partitions(&self) -> impl Iterator<Item = u32>;

    fn into_batch(self, partitions: Arc<[Partition]>) -> Batch;
}

impl Records for Batch {
    fn partitions(&self) -> impl Iterator<Item = u32> {
        self.shards.iter().copied()
    }

    fn into_batch(self, partitions: Arc<[Partition]>) -> Batch {
        Self { partitions, ..self }
    }
}

impl Records for Fetched {
    fn partitions(&self) -> impl Iterator<Item = u32> {
        self.partitions()
    }

    fn into_batch(self, partitions: Arc<[Partition]>) -> Batch {
        let mut batch = Batch::new(partitions);
        self.copy_into(&mut batch);
        batch
    }
}

/// What all of a flow's tasks share.
pub struct Setting {
    pub plan: Arc<Plan>,
    pub tables: Vec<Arc<Table>>,
    /// The topics that must accept each result.
    pub sinks: Vec<Destination>,
    pub store: StateStore,
    pub halt: Halt,
    pub gauges: Gauges,
}

/// What a flow has learned that those before and after it act on.
#[derive(Default)]
pub struct Gauges {
    pace: Mutex<Pace>,
    pub batch_size: sizing::BatchSize,
    /// The latest records look like the start of a flood.
    pub flood_suspected: AtomicBool,
}

/// The state of a flow between two batches.
#[derive(Clone)]
pub struct Snapshot {
    pub watermarks: Watermarks,
    pub probation: Option<u32>,
    pub operators: Vec<OperatorState>,
}

/// What leaves a flow, in order. `M` is whatever the source attached to a barrier.
pub enum Output<M> {
    /// Encoded records and dead letters. Holding the permit holds the flow back.
    Batch(Box<Batch>, OwnedSemaphorePermit),
    /// The tally is of the batches since the last barrier. The state is durable once its writer has finished.
    Barrier(M, Snapshot, Tally),
}

pub struct Flow<'w, M> {
    pub setting: Arc<Setting>,
    pub partitions: Arc<[Partition]>,
    workers: &'w Workers,
    room: Arc<Semaphore>,
    watermarks: Relay<Watermarks>,
    /// By operator, then by shard.
    shards: Vec<Vec<Relay<Box<Shard>>>>,
    exit: Relay<Exit<M>>,
}

impl<'w, M: Send + 'static> Flow<'w, M> {
    /// Starts to restore every shard. Batches may be submitted at once: they wait their turn.
    pub fn open(
        workers: &'w Workers,
        setting: Setting,
        partitions: Arc<[Partition]>,
        from: Snapshot,
    ) -> (Self, mpsc::Receiver<Output<M>>) {
        let (setting, (sender, outputs)) = (Arc::new(setting), mpsc::channel());
        let restore = |index: usize, name: String, stored: Option<&OperatorState>| {
            let chain = stored.and_then(|stored| stored.shards.get(&name)).cloned().unwrap_or_default();
            let (task_setting, watermark, (first, relay)) =
                (setting.clone(), from.watermarks.operators, Relay::awaiting());
            let restore = async move |first: &mut Option<tokio::sync::oneshot::Sender<_>>| {
                let shard = Shard::restore(&task_setting, index, name, chain, watermark).await?;
                _ = first.take().expect("sent once").send(Box::new(shard));
                Ok(())
            };
            workers.spawn(guarded(setting.halt.clone(), Some(first), restore)).detach();
            relay
        };
        let shards_of = |(index, operator): (usize, &crate::plan::OperatorPlan)| {
            let names: Vec<String> = match operator.meaning.shards {
                Some(count) => (0..count).map(|shard| shard.to_string()).collect(),
                None => partitions.iter().map(Partition::to_string).collect(),
            };
            let stored = from.operators.iter().find(|stored| stored.id == operator.spec.id);
            names.into_iter().map(|name| restore(index, name, stored)).collect()
        };
        let shards = setting.plan.operators.iter().enumerate().map(shards_of).collect();
        let flood = FloodGuard::new(setting.plan.pipeline.dead_letters.tolerate, from.probation);
        let (room, exit) =
            (Arc::new(Semaphore::new(workers.threads() + SPARE_BATCHES)), Relay::new(Exit::new(sender, flood)));
        (Self { setting, partitions, workers, room, watermarks: Relay::new(from.watermarks), shards, exit }, outputs)
    }

    /// Sends records on their way. It blocks while the flow is full.
    pub fn submit(&mut self, records: impl Records, activity: Activity) -> Result<()> {
        let room = self.workers.io().block_on(self.setting.halt.or(self.room.clone().acquire_owned()))?;
        let mut present = vec![false; self.partitions.len()];
        records.partitions().for_each(|partition| present[partition as usize] = true);
        // A partition's own shard can be left out, so long as no timer may give it work.
        let mut needs_all = false;
        let leases = self.setting.plan.operators.iter().zip(&mut self.shards).map(|(operator, shards)| {
            needs_all |= operator.needs.time || operator.key.is_some();
            shards
                .iter_mut()
                .enumerate()
                .map(|(index, shard)| (needs_all || present[index]).then(|| shard.lease()))
                .collect()
        });
        let ticket = Ticket::new(self.setting.clone(), self.watermarks.lease(), leases.collect(), self.exit.lease());
        let partitions = self.partitions.clone();
        let run = async move |(ticket, _room): &mut (Ticket<M>, _)| {
            ticket.run(records.into_batch(partitions), activity).await
        };
        self.workers.spawn(guarded(self.setting.halt.clone(), (ticket, room), run)).detach();
        Ok(())
    }

    /// Sends a barrier after the batches so far. With a writer, each shard snapshots into it as the barrier passes.
    pub fn barrier(&mut self, mark: M, state: Option<Arc<StateWriter>>) {
        let (setting, workers) = (self.setting.clone(), self.workers);
        let snapshot = |index: usize, relay: &mut Relay<Box<Shard>>, state: &Arc<StateWriter>| {
            let (task_setting, state) = (setting.clone(), state.clone());
            workers.spawn(guarded(
                setting.halt.clone(),
                Some(relay.lease()),
                async move |lease: &mut Option<relay::Lease<Box<Shard>>>| {
                    let shard = lease.as_mut().expect("passed once").hold().await?;
                    let stored: (String, Chain) = shard.snapshot(&task_setting.plan.operators[index], &state).await?;
                    lease.take().expect("passed once").pass();
                    Ok(stored)
                },
            ))
        };
        let snapshots: Vec<Vec<_>> = (self.shards.iter_mut().enumerate())
            .map(|(index, shards)| {
                state
                    .iter()
                    .flat_map(|state| shards.iter_mut().map(|shard| snapshot(index, shard, state)).collect::<Vec<_>>())
                    .collect()
            })
            .collect();

        let (mut clock, mut exit, halt) = (self.watermarks.lease(), self.exit.lease(), setting.halt.clone());
        let gather = async move |(): &mut ()| {
            let watermarks = clock.hold().await?.clone();
            clock.pass();
            let mut operators = Vec::new();
            for (operator, snapshots) in setting.plan.operators.iter().zip(snapshots) {
                let mut shards = BTreeMap::new();
                for snapshot in snapshots {
                    shards.extend(
                        Some(snapshot.await.ok_or_else(Halt::echo)?).filter(|(_, chain)| !chain.links.is_empty()),
                    );
                }
                let (id, plugin, meaning) =
                    (operator.spec.id.clone(), operator.plugin.pin.clone(), operator.meaning.clone());
                operators.push(OperatorState { id, plugin, meaning, shards });
            }
            exit.hold().await?.barrier(mark, watermarks, operators);
            exit.pass();
            Ok(())
        };
        workers.spawn(guarded(halt, (), gather)).detach();
    }

    /// Updates which partitions are too far ahead to be read.
    pub fn pace(&self, at_end: &[bool], paused: &mut [bool]) {
        lock(&self.setting.gauges.pace).decide(at_end, paused);
    }
}

/// Runs a task until the flow halts, and halts the flow if the task fails. `held` is dropped only after that, so
/// that the tasks which wait for its leases do not report their failure first.
async fn guarded<H, T>(halt: Halt, mut held: H, task: impl AsyncFnOnce(&mut H) -> Result<T>) -> Option<T> {
    let outcome = halt.or(AssertUnwindSafe(task(&mut held)).catch_unwind()).await.ok()?;
    let outcome = outcome.unwrap_or_else(|_| Err(Fault::fatal("Weir itself failed; please report the panic above")));
    outcome.map_err(|fault| halt.fail(fault)).ok()
}
