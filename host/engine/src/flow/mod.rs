//! Takes batches through a plan's operators, in parallel and in order.
//!
//! Each batch is one task, a [`Ticket`], that goes through every stage. What must see batches in order (the
//! watermarks, each shard, the exit) is passed from ticket to ticket by a [`Relay`]. So a batch follows the one
//! before it shard by shard, on another core, and one that waits for Redis holds no thread. A barrier takes its
//! turn in the same relays, which is all that aligning it takes.

mod answers;
mod barrier;
mod crossing;
mod culprit;
mod exchange;
mod exit;
mod growth;
mod intake;
mod lookups;
mod relay;
mod room;
mod sample;
mod schemas;
mod shard;
mod sinks;
mod sizing;
mod snapshots;
mod standby;
mod ticket;
mod trace;
mod version;

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, OnceLock, atomic::AtomicBool},
};

use async_task::Task;
pub use crossing::Arrivals;
pub use culprit::{Culprit, Suspects};
pub use exchange::shard_of;
use exit::Exit;
use futures_util::FutureExt;
use relay::{Lease, Relay};
use room::Room;
pub use sample::{Fate, Glimpse, Sampler, Shown};
use shard::Shard;
pub use sinks::{Narrowest, Outlets};
pub use sizing::{BATCH_BYTES, BATCH_RECORDS};
pub use standby::{Standby, Standbys, Warm};
use ticket::{Ticket, Turns};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tracing::Instrument;
pub use version::Version;
use weir_core::{
    Millis,
    batch::{Batch, Partition},
    checkpoint::OperatorState,
    flood::FloodGuard,
    pace::Pace,
    replay::Outcome,
    tally::Tally,
    tasks::Seat,
    time::{Activity, CutClock, Watermarks},
};
use weir_io::{Fault, Result, kafka::Fetched, lake::Sealing, store::StateStore};

use crate::{Plan, Workers, halt::Halt, lock, meter::Meter};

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
#[derive(Clone)]
pub struct Setting {
    pub version: Version,
    /// Some if the flow is one task's.
    pub seat: Option<Seat>,
    pub outlets: Arc<Outlets>,
    /// Records of Avro and Protobuf topics come as the JSON that operators see.
    pub reads_text: bool,
    /// The addresses of records to make dead letters of, unprocessed.
    pub set_aside: Vec<String>,
    pub suspects: Suspects,
    /// Batches list each record as each operator left it.
    pub is_traced: bool,
    pub started: weir_core::Millis,
    pub store: StateStore,
    pub halt: Halt,
    pub gauges: Arc<Gauges>,
    pub meter: Arc<Meter>,
}

/// What a flow has learned that those before and after it act on.
#[derive(Default)]
pub struct Gauges {
    pace: Mutex<Pace>,
    pub batch_size: sizing::BatchSize,
    /// The latest records look like the start of a flood.
    pub flood_suspected: AtomicBool,
    pub culprit: OnceLock<Culprit>,
    /// Of the replayed dead letters that have left the flow, in order.
    pub outcomes: Mutex<Vec<Outcome>>,
}

/// The state of a flow between two batches.
#[derive(Clone)]
pub struct Snapshot {
    pub watermarks: Watermarks,
    /// A task has one for each cut.
    pub clocks: Vec<CutClock>,
    pub probation: Option<u32>,
    pub operators: Vec<OperatorState>,
}

/// What leaves a flow, in order. `M` is whatever the source attached to a barrier.
pub enum Output<M> {
    /// Encoded records and dead letters. Holding the permit holds the flow back.
    Batch(Box<Batch>, Arc<Plan>, OwnedSemaphorePermit),
    /// The tally is of the batches since the last barrier. The state is durable once its writer has finished.
    /// Last is what each table sink has to commit.
    Barrier(M, Snapshot, Tally, Vec<Sealing>),
}

pub struct Flow<'w, M> {
    pub setting: Arc<Setting>,
    pub partitions: Arc<[Partition]>,
    workers: &'w Workers,
    room: Room,
    watermarks: Relay<Watermarks>,
    clocks: Vec<Relay<CutClock>>,
    /// See [`Notice::pace`](weir_core::time::Notice::pace).
    pub pace: Millis,
    /// By operator, then by shard.
    shards: Vec<Vec<Relay<Box<Shard>>>>,
    exit: Relay<Exit<M>>,
    /// How many batches so far.
    submitted: usize,
}

impl<'w, M: Send + 'static> Flow<'w, M> {
    /// Starts to restore every shard. Batches may be submitted at once: they wait their turn.
    pub fn open(
        workers: &'w Workers,
        setting: Setting,
        partitions: Arc<[Partition]>,
        from: Snapshot,
        mut warm: Warm,
    ) -> (Self, mpsc::UnboundedReceiver<Output<M>>) {
        let (sender, outputs) = mpsc::unbounded_channel();
        let flood = FloodGuard::new(setting.version.plan.pipeline.dead_letters.tolerate, from.probation);
        let marks: Vec<_> =
            [from.watermarks.operators].into_iter().chain(from.clocks.iter().map(|own| own.watermark)).collect();
        let stored = Arc::<[OperatorState]>::from(from.operators);
        warm.shards.retain(|_, _| warm.plan.as_ref().is_some_and(|plan| Arc::ptr_eq(plan, &setting.version.plan)));
        let mut flow = Self {
            setting: Arc::new(setting),
            room: Room::new(workers.threads()),
            watermarks: Relay::new(from.watermarks),
            clocks: from.clocks.into_iter().map(Relay::new).collect(),
            pace: Millis::MIN,
            shards: Vec::new(),
            submitted: 0,
            exit: Relay::new(Exit::new(sender, flood)),
            partitions,
            workers,
        };
        let mut restore = |index: usize, name: String| {
            let warm = warm.shards.remove(&(index, name.clone()));
            let watermark = marks[flow.setting.version.plan.operators[index].stage.min(marks.len() - 1)];
            let ((first, relay), setting, stored) = (Relay::awaiting(), flow.setting.clone(), stored.clone());
            let restore = async move {
                let operator = &setting.version.plan.operators[index];
                let mut standby = warm.map_or_else(|| Standby::open(operator, name), Ok)?;
                let chain = standby.chain_in(operator, &stored);
                standby.follow(operator, &setting.store, &chain, watermark, &Default::default()).await?;
                _ = first.send(Box::new(standby.resume(chain)));
                Ok(())
            };
            flow.spawn(restore).detach();
            relay
        };
        let operators = flow.setting.version.plan.operators.iter().enumerate();
        let shards = operators.map(|(index, operator)| {
            operator
                .shard_names(&flow.partitions, workers.threads(), flow.setting.seat)
                .into_iter()
                .map(|name| restore(index, name))
                .collect()
        });
        flow.shards = shards.collect();
        (flow, outputs)
    }

    /// Sends records on their way. It blocks while the flow is full.
    pub fn submit(&mut self, records: impl Records, activity: Activity) -> Result<()> {
        let mut present = vec![false; self.partitions.len()];
        records.partitions().for_each(|partition| present[partition as usize] = true);
        let (mut ticket, partitions, pace) = (self.ticket(None, &present)?, self.partitions.clone(), self.pace);
        self.spawn(async move { ticket.run(move || records.into_batch(partitions), activity, pace).await }).detach();
        Ok(())
    }

    /// The same for what other tasks have sent, which enters at its cut.
    pub fn admit(&mut self, arrivals: Arrivals) -> Result<()> {
        let mut ticket = self.ticket(Some(arrivals.cut), &[])?;
        self.spawn(async move { ticket.take_in(arrivals).await }).detach();
        Ok(())
    }

    /// With its turns from a cut on, or from the source. `present` says which partitions have records.
    fn ticket(&mut self, cut: Option<usize>, present: &[bool]) -> Result<Ticket<M>> {
        let seat = self.workers.wait(self.setting.halt.or(self.room.enter()))?;
        // A partition's own shard can be left out, so long as no timer may give it work.
        let mut needs_all = false;
        let leases = self.setting.version.plan.operators.iter().zip(&mut self.shards).map(|(operator, shards)| {
            needs_all |= operator.needs.time || operator.key.is_some();
            let chosen = operator.is_stateless().then(|| self.submitted % shards.len());
            let is_needed = |index: usize| chosen.map_or_else(|| needs_all || present[index], |chosen| index == chosen);
            let reached = shards.iter_mut().enumerate().filter(|_| cut < Some(operator.stage));
            reached.map(|(index, shard)| is_needed(index).then(|| shard.lease())).collect::<Vec<Option<Lease<_>>>>()
        });
        let turns = Turns {
            shards: leases.collect(),
            watermarks: cut.is_none().then(|| self.watermarks.lease()),
            clocks: self
                .clocks
                .iter_mut()
                .enumerate()
                .map(|(own, clock)| (cut <= Some(own)).then(|| clock.lease()))
                .collect(),
            exit: Some(self.exit.lease()),
        };
        self.submitted += 1;
        Ok(Ticket::new(self.setting.clone(), seat, turns))
    }

    /// Updates which partitions are too far ahead to be read.
    pub fn pace(&mut self, at_end: &[bool], paused: &mut [bool]) {
        self.pace = lock(&self.setting.gauges.pace).decide(at_end, paused);
    }

    /// Runs a task until the flow halts, and halts the flow if the task fails.
    fn spawn<T: Send + 'static>(&self, task: impl Future<Output = Result<T>> + Send + 'static) -> Task<Option<T>> {
        let halt = self.setting.halt.clone();
        self.workers.spawn(Instrument::in_current_span(async move {
            let outcome = halt.or(AssertUnwindSafe(task).catch_unwind()).await.ok()?;
            let outcome =
                outcome.unwrap_or_else(|_| Err(Fault::fatal("Weir itself failed; please report the panic above")));
            outcome.map_err(|fault| halt.fail(fault)).ok()
        }))
    }
}
