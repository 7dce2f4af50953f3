//! Writes a flow's output in Kafka transactions, and commits a checkpoint with each.
//!
//! Kafka and Redis cannot commit together, and librdkafka cannot resume a transaction after a restart. So the
//! Kafka commit decides: state and manifest become durable first, the transaction names the manifest, and tables
//! and Redis follow.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::try_join_all;
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, timeout},
};
use weir_core::{
    batch::{Batch, NO_TIMESTAMP},
    checkpoint::{CheckpointId, Manifest, PartitionState},
    replay::Replayed,
    tally::Tally,
    tasks::{Inbox, Share},
};
use weir_io::{
    Fault, Result,
    kafka::{Destinations, Kafka, Outgoing, Writer},
    lake::Sealed,
    store::StateWriter,
};

use super::{
    Ending, Event, Run,
    followers::Followers,
    mail::Sender,
    manifest::Standing,
    tables::{self, OpenTable},
};
use crate::{
    Plan, dead_letters,
    flow::{Output, Setting, Snapshot},
    lock,
    stored::Claim,
};

/// Between looks at the producer, with a transaction open and without.
const WAIT: Duration = Duration::from_millis(200);
const IDLE_WAIT: Duration = Duration::from_secs(5);
const FLOOD_VERDICT: Duration = Duration::from_secs(1);

/// What the source knows at a barrier.
pub struct Mark {
    pub state: Arc<StateWriter>,
    pub positions: Vec<PartitionState>,
    /// None if a version on trial has been given nothing yet, so that the last checkpoint's operators still stand.
    pub plan: Option<Arc<Plan>>,
    /// Some if no barrier follows: then why the run ends, unless it goes on with another attempt.
    pub last: Option<Option<Ending>>,
    /// Some if dead letters were replayed since the last barrier: then all that ever were.
    pub replayed: Option<Replayed>,
    /// The end of time has passed.
    pub finished: bool,
    /// Of a task that has one.
    pub inbox: Option<Inbox>,
    pub sent: Instant,
}

pub struct Committer<'a> {
    pub run: &'a Run<'a>,
    pub claim: &'a Claim,
    pub cluster: &'a dyn Kafka,
    pub writer: Box<dyn Writer>,
    pub destinations: Destinations,
    pub inputs: Vec<String>,
    /// A task's.
    pub mail: Option<Sender>,
    pub tables: &'a [OpenTable],
    /// The last committed checkpoint.
    pub parent: Option<CheckpointId>,
    /// The same in full, or at first the savepoint that replaces it.
    pub base: Option<Arc<Manifest>>,
    pub followers: Followers,
    pub flow: &'a Setting,
    /// The sequence number of this attempt's last commit.
    pub committed: &'a AtomicU64,
    /// The log has said that memory is short, and it has been so since.
    pub is_short_of_memory: bool,
}

impl Committer<'_> {
    /// Returns after the last barrier, or with the attempt halted.
    pub fn run(mut self, mut outputs: UnboundedReceiver<Output<Mark>>) {
        let (mut records, halt) = (0, self.flow.halt.clone());
        self.writer.wait_only_while(Box::new(move || halt.check()));
        if let Err(fault) = self.write_all(&mut outputs, &mut records) {
            if self.writer.open_for() > self.timeout() / 2 {
                self.run.budget.store((records.min(self.run.budget.load(Relaxed)) / 4).max(1), Relaxed);
            }
            self.flow.halt.fail(fault);
            self.writer.abandon();
        }
        self.run.host.wait(self.followers.finish());
    }

    /// `records` counts the input behind the open transaction's output.
    fn write_all(&mut self, outputs: &mut UnboundedReceiver<Output<Mark>>, records: &mut usize) -> Result<()> {
        loop {
            self.writer.check()?;
            let wait = if self.writer.open_for().is_zero() { IDLE_WAIT } else { WAIT };
            match self.run.host.wait(async { timeout(wait, outputs.recv()).await }) {
                Ok(Some(Output::Batch(mut batch, plan, _room))) => {
                    *records += batch.read();
                    let started = Instant::now();
                    self.write(&mut batch, &plan)?;
                    self.flow.meter.write().sink_busy += started.elapsed();
                }
                Ok(Some(Output::Barrier(mark, snapshot, tally, sealings))) => {
                    let sealed = self.run.host.wait(try_join_all(sealings))?;
                    let (last, has_room) =
                        (mark.last.is_some(), tally.read > 0 && self.writer.open_for() < self.timeout() / 4);
                    if !last {
                        self.await_flood_verdict()?;
                    }
                    self.commit(mark, snapshot, tally, sealed)?;
                    if last {
                        return Ok(());
                    }
                    *records = 0;
                    if has_room {
                        self.run.budget.store(self.run.budget.load(Relaxed).saturating_mul(2), Relaxed);
                    }
                }
                Err(_elapsed) => {}
                // The source has failed, and is about to say why.
                Ok(None) => self.run.host.sleep(Duration::from_millis(1)),
            }
        }
    }

    /// Gives the flow a moment to find out whether the dead letters just written begin a flood, which would halt it.
    fn await_flood_verdict(&self) -> Result<()> {
        let deadline = Instant::now() + FLOOD_VERDICT.min(self.timeout() / 10);
        while self.flow.gauges.flood_suspected.load(Relaxed)
            && Instant::now() < deadline
            && self.flow.halt.check().is_ok()
        {
            self.run.host.sleep(Duration::from_millis(5));
        }
        self.flow.halt.check()
    }

    fn write(&mut self, batch: &mut Batch, plan: &Plan) -> Result<()> {
        if let Some(mail) = &mut self.mail {
            batch.packets.iter_mut().try_for_each(|packet| mail.send(&mut *self.writer, packet))?;
        }
        let (batch, task) = (&*batch, self.run.stored.seat.map_or(0, |seat| seat.task));
        let arena = &batch.arena;
        let topics = batch
            .topics
            .iter()
            .map(|(name, partitions)| self.writer.topic(name, *partitions))
            .collect::<Result<Vec<_>>>()?;
        for parcel in &batch.parcels {
            let (record, shard) = (&batch.records[parcel.record as usize], batch.shards[parcel.record as usize]);
            self.writer.send(Outgoing {
                topic: topics[parcel.topic as usize],
                lane: record.origin.map_or(shard, |origin| batch.partitions[origin.partition as usize].number as u32),
                timestamp: Some(record.timestamp).filter(|&timestamp| timestamp != NO_TIMESTAMP),
                key: arena.bytes(parcel.key),
                value: arena.bytes(parcel.value),
                headers: &mut arena.headers(parcel.headers),
            })?;
        }
        let destination = &self.destinations.dead_letters;
        let topic = self.writer.topic(&destination.name, destination.partitions)?;
        batch
            .dead_letters
            .iter()
            .try_for_each(|dead| dead_letters::write(&mut *self.writer, topic, destination, (plan, task), batch, dead))
    }

    fn commit(&mut self, mark: Mark, snapshot: Snapshot, tally: Tally, sealed: Vec<Option<Sealed>>) -> Result<()> {
        let (run, id) = (self.run, mark.state.checkpoint());
        let versions = run.versions();
        let ends_trial =
            versions.on_trial && mark.plan.as_ref().is_some_and(|plan| Arc::ptr_eq(plan, &versions.running.plan));
        drop(versions);
        match (run.post, mark.plan.as_ref().zip(self.base.as_ref()).filter(|_| ends_trial)) {
            (Some(post), Some((plan, _))) => run.host.wait(post.await_pass(plan, &self.flow.halt))?,
            (None, Some((_, before))) => run.stored.keep_restore_point(self.claim, "upgrade", before)?,
            (_, None) => {}
        }
        if let Some(mail) = self.mail.as_mut().filter(|_| mark.plan.is_some()) {
            let task = run.stored.seat.map_or(0, |seat| seat.task as usize);
            mail.tell(&mut *self.writer, snapshot.clocks.iter().map(|clock| clock.notices[task]))?;
        }
        let mut manifest = self.manifest(&mark, snapshot);
        let reached = manifest.watermark_at(usize::MAX);
        let complete = run.post.map_or(reached, |post| reached.min(post.orders.borrow().delivered));
        let due = run.host.wait(tables::record(
            self.tables,
            sealed,
            (&run.pipeline.name, complete),
            &mut manifest,
            &mark.state,
        ));
        let manifest = Arc::new(manifest);
        let durable = async { tokio::try_join!(mark.state.finish(), run.stored.put_manifest(self.claim, &manifest)) };
        let ((), record) = run.host.wait(self.flow.halt.or(durable))??;
        self.check_topics(&manifest)?;
        let counts = (tally.read, tally.written);
        lock(&run.handle.committed).uncertain = Some((id, tally));
        self.writer.commit(run.stored.lane(), &record)?;

        run.handle.settle(id);
        self.flow.meter.committed(&manifest, mark.sent.elapsed(), counts);
        run.handle.status.send_modify(|status| status.checkpoint = Some((manifest.clone(), crate::now())));
        let is_first = self.committed.load(Relaxed) == 0;
        if is_first || ends_trial {
            self.announce(is_first, ends_trial.then_some(id));
        }
        if mark.replayed.is_some()
            && let Some(replaying) = lock(&run.replaying).take()
        {
            replaying.report(std::mem::take(&mut lock(&self.flow.gauges.outcomes)));
        }
        // Before the next manifest, so that none owes a table more than its own commit.
        due.iter().try_for_each(|due| run.commit_table(due, &self.flow.halt))?;
        run.post.inspect(|post| post.delivered.store(reached, Relaxed));
        let warning = run.host.library.memory(&run.pipeline.name).warning();
        if !std::mem::replace(&mut self.is_short_of_memory, warning.is_some()) {
            warning.inspect(|warning| tracing::warn!("{warning}"));
        }
        self.committed.store(id.sequence, Relaxed);
        run.handle.wake_source();
        (self.base, self.parent) = (Some(manifest.clone()), Some(id));
        self.followers.follow(manifest.clone(), record.manifest_sha256);
        if mark.last == Some(Some(Ending::Stopped)) && run.post.is_none() && !run.handle.is_leaving() {
            run.stored.keep_restore_point(self.claim, "stop", &manifest)?;
        }
        Ok(())
    }

    /// After an attempt's first commit, or the one that ends a trial.
    fn announce(&self, is_first: bool, ends_trial: Option<CheckpointId>) {
        let (name, mut versions) = (&self.run.pipeline.name, self.run.versions());
        if ends_trial.is_some() {
            (versions.on_trial, versions.fallback) = (false, None);
        }
        let (plan, on_trial) = (versions.running.plan.clone(), versions.on_trial);
        drop(versions);
        self.run.handle.tell(Event::Committed { plan: &plan, on_trial });
        self.run.publish(&self.run.versions());
        if let Some(seat) = self.run.stored.seat {
            if is_first {
                tracing::info!("task {} of {name} has taken over", seat.task);
            }
            return;
        }
        ends_trial.inspect(|id| tracing::info!("the new version has passed its trial, at checkpoint {id}"));
        match &self.base {
            Some(base) if is_first => tracing::info!("{name} is running, from checkpoint {}", base.id),
            None => tracing::info!("{name} is running, for the first time"),
            Some(_) => {}
        }
    }

    fn manifest(&self, mark: &Mark, snapshot: Snapshot) -> Manifest {
        let share = self.base.as_ref().and_then(|base| base.share.as_ref()).map(|last| Share {
            seat: last.seat,
            commits: last.commits + 1,
            is_fresh: last.is_fresh && mark.plan.is_none(),
            inbox: mark.inbox.as_ref().unwrap_or(&last.inbox).clone(),
            sent: self.mail.as_ref().map_or(&last.sent, |mail| &mail.sent).clone(),
            watermarks: snapshot.clocks.iter().map(|clock| clock.watermark).collect(),
        });
        let standing =
            Standing { inputs: self.inputs.clone(), positions: &mark.positions, plan: mark.plan.as_ref(), snapshot };
        let manifest = self.run.manifest(self.base.as_deref(), standing);
        let (id, replayed) = (mark.state.checkpoint(), mark.replayed.clone().unwrap_or(manifest.replayed));
        Manifest { id, parent: self.parent, finished: mark.finished, share, replayed, ..manifest }
    }

    /// librdkafka reads on in a topic that was deleted and created again, if the old offset exists in the new one.
    fn check_topics(&self, manifest: &Manifest) -> Result<()> {
        // The question goes to any broker, and one that has just failed is no reason to give the transaction up.
        let describe = || self.flow.halt.check().and_then(|()| self.cluster.describe(&manifest.inputs()));
        let shapes = describe().or_else(|_| describe()).or_else(|_| describe())?;
        match manifest.positions().find(|state| shapes.get(&state.topic).is_none_or(|shape| shape.id != state.topic_id))
        {
            Some(state) => {
                Err(Fault::passing(format_args!("the topic {} is not the one that was being read", state.topic)))
            }
            None => Ok(()),
        }
    }

    fn timeout(&self) -> Duration {
        self.run.host.kafka.transaction_timeout(self.run.pipeline.checkpoint_interval)
    }
}
