//! Sends the feed's batches into the flow, with barriers, swaps and replays between them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;
use weir_core::{
    checkpoint::{CheckpointId, PartitionState},
    replay::Replayed,
    time::Activity,
};
use weir_io::{Result, kafka::Kafka, store::StateWriter};

use super::{
    Ending, Phase, Run, Until, Upgraded,
    committer::Mark,
    feed::{Feed, LINGER},
    replay::Replaying,
    survey::Surveys,
    upgrade::{Handover, Ready},
};
use crate::{
    flow::{BATCH_BYTES, Flow},
    lock,
    stored::Claim,
};

/// A barrier enters after this much input, whatever the interval.
const CHECKPOINT_BYTES: usize = 1 << 30;
/// The longest wait for something to do. Records, requests, commits and surveys all wake the thread.
const WAIT: Duration = Duration::from_secs(2);

pub struct Source<'a> {
    run: &'a Run<'a>,
    flow: Flow<'a, Mark>,
    feed: Feed<'a>,
    surveys: Surveys,
    /// What the flow was last told.
    activity: Activity,
    /// The last barrier, and the sequence number of the last commit.
    barrier: (CheckpointId, Instant),
    committed: &'a AtomicU64,
    interval: Duration,
    /// The records and bytes since the last barrier; None if nothing at all has changed.
    unsaved: Option<(usize, usize)>,
    /// The pipeline has changed in a way that takes another attempt.
    outdated: bool,
    handover: &'a Handover,
    /// The version is on trial, and has been given nothing.
    untried: bool,
    /// What the handle was last told.
    phase: Phase,
}

impl<'a> Source<'a> {
    pub fn open(
        run: &'a Run<'a>,
        claim: &Claim,
        cluster: &'a Arc<dyn Kafka>,
        flow: Flow<'a, Mark>,
        positions: Vec<PartitionState>,
        committed: &'a AtomicU64,
        handover: &'a Handover,
    ) -> Result<Self> {
        let (workers, halt, stop) = (&run.host.workers, flow.setting.halt.clone(), run.handle.stop.clone());
        let own = lock(&run.handle.source).insert(workers.scheduler().waker()).clone();
        workers.start(async move {
            _ = halt.or(stop.cancelled()).await;
            own.wake();
        });
        let interval = run.pipeline.checkpoint_interval;
        let mut topics: Vec<_> = positions.iter().map(|state| state.topic.clone()).collect();
        topics.dedup();
        Ok(Self {
            surveys: Surveys::start(workers, cluster.clone(), &run.pipeline, topics, &flow.setting),
            feed: Feed::open(run, &**cluster, positions)?,
            activity: Activity::All,
            barrier: (CheckpointId { generation: claim.generation, sequence: 0 }, Instant::now()),
            interval: interval.min(run.host.kafka.transaction_timeout(interval) / 3),
            unsaved: None,
            outdated: false,
            untried: run.versions().on_trial,
            phase: Phase::Starting,
            handover,
            run,
            flow,
            committed,
        })
    }

    /// Reads until there is a reason to end, and sends the last barrier. None if the topics have changed.
    pub fn run(mut self, mut replayed: Replayed) -> Result<Option<Ending>> {
        // Whatever moved a position at the start is committed before any output.
        self.send_barrier(None);
        let ending = loop {
            self.flow.setting.halt.check()?;
            self.report_progress();
            match self.run.options.until {
                _ if self.run.handle.stop.is_cancelled() => break Some(Ending::Stopped),
                _ if self.outdated || self.feed.is_outdated => break None,
                Until::End if self.feed.is_done() => break Some(Ending::ReachedEnd),
                Until::Drained if self.feed.is_done() => {
                    self.flow.submit(self.feed.nothing(), Activity::Ended)?;
                    self.untried = false;
                    break Some(Ending::Finished);
                }
                _ => self.step(&mut replayed)?,
            }
        };
        self.send_barrier(Some(ending));
        Ok(ending)
    }

    fn step(&mut self, replayed: &mut Replayed) -> Result<()> {
        let (records, bytes) = self.unsaved.unwrap_or_default();
        let room = if bytes < CHECKPOINT_BYTES { self.run.budget.load(Relaxed).saturating_sub(records) } else { 0 };
        let (until_due, is_paused) =
            (self.interval.saturating_sub(self.barrier.1.elapsed()), self.run.handle.is_paused());
        if self.committed.load(Relaxed) == self.barrier.0.sequence {
            let phase = if is_paused && self.unsaved.is_none() { Phase::Paused } else { Phase::Running };
            if self.phase != phase {
                self.run.handle.enter(phase.clone());
                self.phase = phase;
            }
            if self.serve_request(replayed)? {
                return Ok(());
            }
            // A trial is not cut short for the next upgrade's sake.
            let is_wanted =
                (self.untried || !self.run.versions().on_trial) && self.handover.wants_checkpoint.swap(false, Relaxed);
            if is_wanted || self.unsaved.is_some() && (room == 0 || until_due.is_zero() || is_paused) {
                self.send_barrier(None);
                return Ok(());
            }
        }
        if room == 0 || is_paused {
            self.run.host.workers.scheduler().park(WAIT);
            return Ok(());
        }

        let setting = &self.flow.setting;
        let most = (room.min(setting.gauges.batch_size.records()), BATCH_BYTES * setting.version.plan.batch_scale());
        let batch = self.feed.read(most, if self.unsaved.is_some() { until_due.clamp(LINGER, WAIT) } else { WAIT })?;
        if std::mem::take(&mut self.feed.has_moved) {
            self.unsaved.get_or_insert_default();
        }
        let survey = self.surveys.take();
        let activity =
            survey.and_then(|survey| self.feed.take_in(&survey, &self.flow)).unwrap_or_else(|| self.feed.activity());
        if batch.records() > 0 || self.flow.setting.version.plan.timed && activity != self.activity {
            let unsaved = self.unsaved.get_or_insert_default();
            *unsaved = (unsaved.0 + batch.records(), unsaved.1 + batch.bytes());
            self.activity =
                if matches!(activity, Activity::QuietUntil(_)) { self.feed.activity() } else { activity.clone() };
            self.flow.submit(batch, activity)?;
            // A trial lasts a whole interval from its first input.
            if std::mem::take(&mut self.untried) {
                self.barrier.1 = Instant::now();
            }
        }
        self.feed.pause_and_resume(&self.flow)
    }

    /// `last` is Some for an attempt's last barrier.
    fn send_barrier(&mut self, last: Option<Option<Ending>>) {
        let mark = self.next_mark(last);
        self.send(mark);
    }

    fn send(&mut self, mark: Mark) {
        let state = mark.plan.is_some().then(|| mark.state.clone());
        self.flow.barrier(mark, state);
    }

    /// Between two checkpoints: makes a swap that is ready, or replays dead letters. False if neither is asked for.
    fn serve_request(&mut self, replayed: &mut Replayed) -> Result<bool> {
        let ready = lock(&self.handover.ready).take();
        if let Some(ready) = ready {
            self.swap(ready);
            return Ok(true);
        }
        let Some((letters, reply)) = lock(&self.run.handle.replays).pop_front() else { return Ok(false) };
        if !reply.is_closed() {
            let (replaying, batches) = Replaying::begin(&self.flow, letters, replayed, reply);
            *lock(&self.run.replaying) = Some(replaying);
            self.untried &= batches.is_empty();
            batches.into_iter().try_for_each(|batch| self.flow.submit(batch, Activity::All))?;
            let mark = self.next_mark(None);
            self.send(Mark { replayed: Some(replayed.clone()), ..mark });
        }
        Ok(true)
    }

    fn swap(&mut self, Ready { upgrade, version, standbys, replaces_trial, reply, _taken }: Ready) {
        if replaces_trial && !self.untried {
            // That version has had input since, so the request must be looked at again when its trial is over.
            return lock(&self.run.handle.upgrades).push_front((upgrade, reply));
        }
        let Some(standbys) = standbys else {
            self.run.try_out(version, upgrade.drop_state);
            self.run.handle.enter(Phase::Starting);
            self.outdated = true;
            return drop(reply.send(Ok(Upgraded::Restarting)));
        };
        let (mark, mut operators) = (self.next_mark(None), standbys.keys().cloned().collect::<Vec<_>>());
        let is_cold = standbys.values().flatten().any(|standby| standby.is_cold);
        operators.sort();
        self.run.try_out(version.clone(), Vec::new());
        self.untried = true;
        let state = mark.state.clone();
        let pause = self.flow.swap(mark, &state, version, standbys);
        let answer = move |pause| reply.send(Ok(Upgraded::Swapped { operators, pause, is_cold })).is_ok();
        self.run.host.workers.start(async move { pause.await.map(answer) });
    }

    fn next_mark(&mut self, last: Option<Option<Ending>>) -> Mark {
        self.barrier = (CheckpointId { sequence: self.barrier.0.sequence + 1, ..self.barrier.0 }, Instant::now());
        self.unsaved = None;
        Mark {
            state: Arc::new(StateWriter::new(self.run.stored.store.clone(), self.barrier.0)),
            positions: self.feed.positions(),
            plan: (!self.untried).then(|| self.flow.setting.version.plan.clone()),
            replayed: None,
            sent: self.barrier.1,
            last,
        }
    }

    fn report_progress(&self) {
        let (done, total) = self.feed.progress();
        self.run.handle.done.store(done, Relaxed);
        self.run.handle.total.store(total, Relaxed);
    }
}
