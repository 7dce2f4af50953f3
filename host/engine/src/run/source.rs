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
    checkpoint::{CheckpointId, Manifest, PartitionState},
    replay::Replayed,
    time::Activity,
};
use weir_io::{Result, kafka::Kafka, store::StateWriter};

use super::{
    Ending, Phase, Run, Until, Upgraded,
    committer::Mark,
    feed::{Feed, LINGER},
    handle::UpgradeRequest,
    mail::Receiver,
    replay::Replaying,
    survey::Surveys,
    upgrade::{Handover, Ready},
};
use crate::{
    flow::{BATCH_BYTES, Flow},
    lock,
};

/// A barrier enters after this much input, whatever the interval.
const CHECKPOINT_BYTES: usize = 1 << 30;
/// The longest wait for something to do. Records, requests, commits and surveys all wake the thread.
const WAIT: Duration = Duration::from_secs(2);
/// What other tasks have sent goes first, so that a task takes on no more than it can finish; but not for ever.
const MAIL_IN_A_ROW: usize = 8;

pub struct Source<'a> {
    run: &'a Run<'a>,
    flow: Flow<'a, Mark>,
    feed: Feed<'a>,
    mail: Option<Receiver>,
    /// How many looks in a row have found some.
    mail_in_a_row: usize,
    /// The feed has given records since the last barrier.
    has_read: bool,
    /// The end of time has passed.
    finished: bool,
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
        cluster: &'a Arc<dyn Kafka>,
        flow: Flow<'a, Mark>,
        (topics, positions): (Vec<String>, Vec<PartitionState>),
        base: Option<&Manifest>,
        (committed, handover): (&'a AtomicU64, &'a Handover),
    ) -> Result<Self> {
        let claim = run.claim.as_ref().expect("claimed");
        let share = base.and_then(|base| base.share.as_ref()).filter(|share| !share.watermarks.is_empty());
        let (workers, halt, stop) = (&run.host.workers, flow.setting.halt.clone(), run.handle.stop.clone());
        let own = lock(&run.handle.source).insert(workers.scheduler().waker()).clone();
        workers.start(async move {
            _ = halt.or(stop.cancelled()).await;
            own.wake();
        });
        let interval = run.pipeline.checkpoint_interval;
        Ok(Self {
            surveys: Surveys::start(workers, cluster.clone(), &run.pipeline, topics, &flow.setting),
            feed: Feed::open(run, &**cluster, positions)?,
            mail: share.map(|share| Receiver::open(&**cluster, &run.pipeline.name, share)).transpose()?,
            mail_in_a_row: 0,
            has_read: false,
            finished: base.is_some_and(|base| base.finished),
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
                Until::Drained if self.feed.is_done() && !self.finished => {
                    self.flow.submit(self.feed.nothing(), Activity::Ended)?;
                    (self.finished, self.untried) = (true, false);
                    self.unsaved.get_or_insert_default();
                }
                // A task goes on taking what the others send, until its lead ends them all.
                Until::End if self.feed.is_done() && self.run.post.is_none() => break Some(Ending::ReachedEnd),
                Until::Drained if self.finished && self.run.post.is_none() => break Some(Ending::Finished),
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
        let is_done = self.finished || self.run.options.until != Until::Stopped && self.feed.is_done();
        let rests = is_paused || is_done || self.mail.as_ref().is_some_and(Receiver::is_ahead);
        if self.committed.load(Relaxed) == self.barrier.0.sequence {
            if let Some(post) = self.run.post {
                // Once the edition has passed, this task's checkpoints name it too.
                if self.untried && post.is_passed(&self.flow.setting.version.plan) {
                    (self.untried, _) = (false, self.unsaved.get_or_insert_default());
                }
                post.is_through.fetch_or(is_done && self.unsaved.is_none(), Relaxed);
            }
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
            let is_due = room == 0 || until_due.is_zero() || rests && self.mail_in_a_row == 0;
            if is_wanted || self.unsaved.is_some() && is_due {
                self.send_barrier(None);
                return Ok(());
            }
        }
        if room == 0 || rests && self.mail.is_none() {
            self.run.host.workers.scheduler().park(WAIT);
            return Ok(());
        }

        let setting = &self.flow.setting;
        let most = (room.min(setting.gauges.batch_size.records()), BATCH_BYTES * setting.version.plan.batch_scale());
        let wait = if self.unsaved.is_some() { until_due.clamp(LINGER, WAIT) } else { WAIT };
        let mail_wait = if !rests {
            Duration::ZERO
        } else if self.mail_in_a_row > 0 {
            LINGER
        } else {
            wait
        };
        self.take_mail(most, mail_wait)?;
        if rests || !self.mail_in_a_row.is_multiple_of(MAIL_IN_A_ROW) {
            return Ok(());
        }
        let batch = self.feed.read(most, if self.mail_in_a_row > 0 { Duration::ZERO } else { wait })?;
        if std::mem::take(&mut self.feed.has_moved) {
            self.unsaved.get_or_insert_default();
        }
        let survey = self.surveys.take();
        let activity =
            survey.and_then(|survey| self.feed.take_in(&survey, &self.flow)).unwrap_or_else(|| self.feed.activity());
        if batch.records() > 0 || self.flow.setting.version.plan.timed && activity != self.activity {
            self.count(batch.records(), batch.bytes());
            self.has_read |= batch.records() > 0;
            self.activity =
                if matches!(activity, Activity::QuietUntil(_)) { self.feed.activity() } else { activity.clone() };
            self.flow.submit(batch, activity)?;
        }
        self.feed.pause_and_resume(&mut self.flow)
    }

    fn take_mail(&mut self, most: (usize, usize), wait: Duration) -> Result<()> {
        let Some(all) = self.mail.as_mut().map(|mail| mail.read(most, wait)).transpose()?.flatten() else {
            self.mail_in_a_row = 0;
            return Ok(());
        };
        self.mail_in_a_row += 1;
        self.unsaved.get_or_insert_default();
        for arrivals in all {
            self.count(arrivals.records, arrivals.bytes);
            self.flow.admit(arrivals)?;
        }
        Ok(())
    }

    /// For input that is about to enter the flow.
    fn count(&mut self, records: usize, bytes: usize) {
        let unsaved = self.unsaved.get_or_insert_default();
        *unsaved = (unsaved.0 + records, unsaved.1 + bytes);
        // A trial lasts a whole interval from its first input.
        if std::mem::take(&mut self.untried) {
            self.barrier.1 = Instant::now();
        }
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

    fn swap(&mut self, Ready { request, version, standbys, replaces_trial, _taken }: Ready) {
        if replaces_trial && !self.untried {
            // That version has had input since, so the request must be looked at again when its trial is over.
            return lock(&self.run.handle.upgrades).push_front(request);
        }
        let UpgradeRequest { upgrade, reply, .. } = request;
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
        if let Some(mail) =
            self.mail.as_mut().filter(|_| std::mem::take(&mut self.has_read) && self.flow.setting.version.plan.timed)
        {
            mail.note_pace(self.flow.pace);
        }
        Mark {
            finished: self.finished,
            inbox: self.mail.as_ref().map(|mail| mail.inbox.clone()),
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
