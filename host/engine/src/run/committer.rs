//! Writes a flow's output in Kafka transactions, and commits a checkpoint with each.
//!
//! Kafka and Redis cannot commit together, and librdkafka cannot resume a transaction after a restart. So the
//! Kafka commit decides: state and manifest become durable first, the transaction names the manifest, and Redis
//! follows.

use std::{
    iter,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use weir_core::{
    batch::{Batch, NO_TIMESTAMP},
    checkpoint::{COMMIT_FORMAT, CheckpointId, CommitRecord, MANIFEST_FORMAT, Manifest, PartitionState, sha256},
    tally::Tally,
};
use weir_io::{
    Fault, Result,
    kafka::{Cluster, Destinations, Outgoing, Writer},
    store::StateWriter,
};

use super::{Ending, Run, dead_letters, followers::Followers, takeover::Claim};
use crate::{
    Plan,
    flow::{Output, Setting, Snapshot},
    lock,
};

const WAIT: Duration = Duration::from_millis(200);
const FLOOD_VERDICT: Duration = Duration::from_secs(1);

/// What the source knows at a barrier.
pub struct Mark {
    pub state: Arc<StateWriter>,
    pub positions: Vec<PartitionState>,
    /// None if a version on trial has been given nothing yet, so that the last checkpoint's operators still stand.
    pub plan: Option<Arc<Plan>>,
    /// Some if no barrier follows: then why the run ends, unless it goes on with another attempt.
    pub last: Option<Option<Ending>>,
}

pub struct Committer<'a> {
    pub run: &'a Run<'a>,
    pub claim: &'a Claim,
    pub cluster: &'a Cluster,
    /// Its topics are the sinks, then the dead letters', then the commits'.
    pub writer: Writer,
    pub destinations: Destinations,
    /// The last committed checkpoint.
    pub parent: Option<CheckpointId>,
    /// The same in full, or at first the savepoint that replaces it.
    pub base: Option<Arc<Manifest>>,
    pub followers: Followers,
    pub flow: &'a Setting,
    /// The sequence number of this attempt's last commit.
    pub committed: &'a AtomicU64,
}

impl Committer<'_> {
    /// Returns after the last barrier, or with the attempt halted.
    pub fn run(mut self, outputs: Receiver<Output<Mark>>) {
        let mut records = 0;
        if let Err(fault) = self.write_all(&outputs, &mut records) {
            if self.writer.open_for() > self.timeout() / 2 {
                self.run.budget.store((records.min(self.run.budget.load(Relaxed)) / 4).max(1), Relaxed);
            }
            self.flow.halt.fail(fault);
            self.writer.abandon();
        }
        self.run.host.workers.io().block_on(self.followers.finish());
    }

    /// `records` counts the input behind the open transaction's output.
    fn write_all(&mut self, outputs: &Receiver<Output<Mark>>, records: &mut usize) -> Result<()> {
        loop {
            self.flow.halt.check()?;
            self.writer.check(Duration::ZERO)?;
            match outputs.recv_timeout(WAIT) {
                Ok(Output::Batch(batch, plan, _room)) => {
                    *records += batch.read();
                    self.write(&batch, &plan)?;
                }
                Ok(Output::Barrier(mark, snapshot, tally)) => {
                    let (last, has_room) =
                        (mark.last.is_some(), tally.read > 0 && self.writer.open_for() < self.timeout() / 4);
                    if !last {
                        self.await_flood_verdict()?;
                    }
                    self.commit(mark, snapshot, tally)?;
                    if last {
                        return Ok(());
                    }
                    *records = 0;
                    if has_room {
                        self.run.budget.store(self.run.budget.load(Relaxed).saturating_mul(2), Relaxed);
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                // The source has failed, and is about to say why.
                Err(RecvTimeoutError::Disconnected) => std::thread::sleep(Duration::from_millis(1)),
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
            std::thread::sleep(Duration::from_millis(5));
        }
        self.flow.halt.check()
    }

    fn write(&mut self, batch: &Batch, plan: &Plan) -> Result<()> {
        let (arena, sinks) = (&batch.arena, self.destinations.sinks.len());
        for (record, shard) in
            batch.live.iter().map(|&index| (&batch.records[index as usize], batch.shards[index as usize]))
        {
            let lane = record.origin.map_or(shard, |origin| batch.partitions[origin.partition as usize].number as u32);
            let timestamp = Some(record.timestamp).filter(|&timestamp| timestamp != NO_TIMESTAMP);
            let (key, value) = (arena.bytes(record.key), arena.bytes(record.value));
            for topic in 0..sinks {
                self.writer.send(Outgoing {
                    topic,
                    lane,
                    timestamp,
                    key,
                    value,
                    headers: arena.headers(record.headers),
                })?;
            }
        }
        for dead in &batch.dead_letters {
            dead_letters::write(&mut self.writer, sinks, &self.destinations.dead_letters, plan, batch, dead)?;
        }
        Ok(())
    }

    fn commit(&mut self, mark: Mark, snapshot: Snapshot, tally: Tally) -> Result<()> {
        let (run, id) = (self.run, mark.state.checkpoint());
        let versions = run.versions();
        let ends_trial =
            versions.on_trial && mark.plan.as_ref().is_some_and(|plan| Arc::ptr_eq(plan, &versions.running.plan));
        drop(versions);
        if let Some(before) = self.base.as_ref().filter(|_| ends_trial) {
            run.keep_restore_point("upgrade", before)?;
        }
        let manifest = self.manifest(&mark, snapshot);
        let bytes = serde_json::to_vec(&manifest).expect("a manifest is JSON");
        let (deployment, manifest_sha256) = (self.claim.deployment.clone(), sha256(&bytes));
        run.host
            .workers
            .io()
            .block_on(async { tokio::try_join!(mark.state.finish(), run.store.put_manifest(id, bytes)) })?;
        self.check_topics(&mark.positions)?;

        let record = CommitRecord { format: COMMIT_FORMAT, deployment, checkpoint: id, manifest_sha256 };
        let value = serde_json::to_vec(&record).expect("a commit record is JSON");
        let topic = self.destinations.sinks.len() + 1;
        let outgoing = Outgoing {
            topic,
            lane: 0,
            timestamp: None,
            key: Some(b"task-0"),
            value: Some(&value),
            headers: iter::empty(),
        };
        self.writer.send_to(0, outgoing)?;
        lock(&run.handle.committed).uncertain = Some((id, tally));
        self.writer.commit()?;

        run.handle.settle(id);
        if ends_trial {
            let mut versions = run.versions();
            tracing::info!("the new version has passed its trial, at checkpoint {id}");
            (versions.on_trial, versions.fallback) = (false, None);
        }
        if self.committed.swap(id.sequence, Relaxed) == 0 {
            match &self.base {
                Some(base) => tracing::info!("{} is running, from checkpoint {}", run.pipeline.name, base.id),
                None => tracing::info!("{} is running, for the first time", run.pipeline.name),
            }
        }
        let manifest = self.base.insert(Arc::new(manifest));
        self.parent = Some(id);
        self.followers.follow(manifest.clone(), record.manifest_sha256);
        if mark.last == Some(Some(Ending::Stopped)) { run.keep_restore_point("stop", manifest) } else { Ok(()) }
    }

    fn manifest(&self, mark: &Mark, snapshot: Snapshot) -> Manifest {
        let read = mark.positions.iter().zip(&snapshot.watermarks.partitions);
        let read = read.map(|(state, &watermark)| PartitionState { watermark, ..state.clone() });
        let is_retired =
            |state: &&PartitionState| self.run.pipeline.source.topics.iter().all(|topic| topic.name != state.topic);
        let retired = self.base.iter().flat_map(|base| &base.partitions).filter(is_retired).cloned();
        let (pipeline, probation, operators) = match (&mark.plan, self.base.as_deref()) {
            (Some(plan), _) => (plan.pipeline.text.clone(), snapshot.probation, snapshot.operators),
            (None, Some(base)) => (base.pipeline.clone(), base.probation, base.operators.clone()),
            (None, None) => unreachable!("a trial follows a checkpoint"),
        };
        Manifest {
            format: MANIFEST_FORMAT,
            id: mark.state.checkpoint(),
            parent: self.parent,
            savepoints: self.base.iter().flat_map(|base| &base.savepoints).cloned().collect(),
            outputs: self.run.pipeline.outputs().cloned().collect(),
            finished: mark.last == Some(Some(Ending::Finished)),
            partitions: read.chain(retired).collect(),
            watermark: snapshot.watermarks.operators,
            pipeline,
            probation,
            operators,
        }
    }

    /// librdkafka reads on in a topic that was deleted and created again, if the old offset exists in the new one.
    fn check_topics(&self, positions: &[PartitionState]) -> Result<()> {
        let shapes = self
            .cluster
            .describe(&self.run.pipeline.source.topics.iter().map(|topic| &*topic.name).collect::<Vec<_>>())?;
        match positions.iter().find(|state| shapes.get(&state.topic).is_none_or(|shape| shape.id != state.topic_id)) {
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
