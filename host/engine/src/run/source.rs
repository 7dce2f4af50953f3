//! Reads Kafka into batches, and sends barriers between them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use weir_core::{
    batch::MAX_RECORD_BYTES,
    checkpoint::{CheckpointId, Offset, PartitionState},
    replay::Replayed,
    time::Activity,
};
use weir_io::{
    Fault, Result,
    kafka::{Cluster, Event, Fetched, Reader},
    store::StateWriter,
};

use super::{
    Ending, Phase, Run, Until, Upgraded,
    committer::Mark,
    replay::Replaying,
    survey::{Survey, Surveys},
    upgrade::{Handover, Ready},
};
use crate::{
    flow::{BATCH_BYTES, Flow},
    lock,
    stored::Claim,
};

/// A barrier enters after this much input, whatever the interval.
const CHECKPOINT_BYTES: usize = 1 << 30;
/// How long to wait for a first record, and then for more to share its batch.
const WAIT: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_millis(2);

/// How long the broker may hold a fetch that finds nothing. A partition that is resumed has to wait that out, so it is
/// short while partitions are paced. It is long while nothing comes in, when those fetches are most of the work.
const PATIENCE_WHILE_PACING: Duration = Duration::from_millis(5);
const PATIENCE_WHILE_QUIET: Duration = Duration::from_secs(1);
/// For so long nothing must have been paced, or have come in.
const SETTLING: Duration = Duration::from_secs(10);

pub struct Source<'a> {
    run: &'a Run<'a>,
    flow: Flow<'a, Mark>,
    cluster: &'a Cluster,
    reader: Reader,
    /// When a partition was last paused for being ahead.
    paced: Option<Instant>,
    surveys: Surveys,
    partitions: Vec<Reading>,
    /// What the flow was last told.
    activity: Activity,
    /// The last barrier, and the sequence number of the last commit.
    barrier: (CheckpointId, Instant),
    committed: &'a AtomicU64,
    interval: Duration,
    /// The records and bytes since the last barrier; None if nothing at all has changed.
    unsaved: Option<(usize, usize)>,
    /// The topics or the pipeline are no longer as this attempt found them.
    outdated: bool,
    handover: &'a Handover,
    /// The version is on trial, and has been given nothing.
    untried: bool,
    /// What the handle was last told.
    phase: Phase,
}

struct Reading {
    state: PartitionState,
    /// Of a bounded run.
    bounds: Option<(Offset, Offset)>,
    /// The high watermark at the last survey, or where the last fetch found nothing more.
    known_end: Option<Offset>,
    last_record: Instant,
    idle: bool,
    paused: bool,
}

impl Reading {
    fn is_done(&self) -> bool {
        self.bounds.is_some_and(|(_, end)| self.state.offset >= end)
    }

    /// Moves the position forward, but not past the run's end.
    #[inline]
    fn move_to(&mut self, offset: Offset) {
        self.state.offset = self.state.offset.max(self.bounds.map_or(offset, |(_, end)| offset.min(end)));
    }
}

impl<'a> Source<'a> {
    pub fn open(
        run: &'a Run<'a>,
        claim: &Claim,
        cluster: &'a Arc<Cluster>,
        flow: Flow<'a, Mark>,
        positions: Vec<PartitionState>,
        committed: &'a AtomicU64,
        handover: &'a Handover,
    ) -> Result<Self> {
        let mut reader = Reader::new(cluster, WAIT)?;
        reader.assign(positions.iter().map(|state| (&*state.topic, state.partition, state.offset)))?;
        let reading = |state: PartitionState| {
            // A partition that appeared during a bounded run is not part of it.
            let bounds =
                run.bounds.as_ref().map(|bounds| *bounds.get(&state.name()).unwrap_or(&(state.offset, state.offset)));
            Reading { state, bounds, known_end: None, last_record: Instant::now(), idle: false, paused: false }
        };
        let interval = run.pipeline.checkpoint_interval;
        let mut topics: Vec<_> = positions.iter().map(|state| state.topic.clone()).collect();
        topics.dedup();
        Ok(Self {
            surveys: Surveys::start(cluster.clone(), &run.pipeline, topics, flow.setting.halt.clone()),
            partitions: positions.into_iter().map(reading).collect(),
            activity: Activity::All,
            barrier: (CheckpointId { generation: claim.generation, sequence: 0 }, Instant::now()),
            interval: interval.min(run.host.kafka.transaction_timeout(interval) / 3),
            paced: None,
            unsaved: None,
            outdated: false,
            untried: run.versions().on_trial,
            phase: Phase::Starting,
            handover,
            run,
            flow,
            cluster,
            reader,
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
                _ if self.outdated => break None,
                Until::End if self.partitions.iter().all(Reading::is_done) => break Some(Ending::ReachedEnd),
                Until::Drained if self.partitions.iter().all(Reading::is_done) => {
                    self.flow.submit(self.reader.nothing_fetched(), Activity::Ended)?;
                    self.untried = false;
                    break Some(Ending::Finished);
                }
                _ => self.step(&mut replayed)?,
            }
        };
        self.send_barrier(Some(ending));
        self.reader.close();
        Ok(ending)
    }

    fn step(&mut self, replayed: &mut Replayed) -> Result<()> {
        let (records, bytes) = self.unsaved.unwrap_or_default();
        let room = if bytes < CHECKPOINT_BYTES { self.run.budget.load(Relaxed).saturating_sub(records) } else { 0 };
        let (until_due, is_paused) =
            (self.interval.saturating_sub(self.barrier.1.elapsed()), self.run.handle.paused.load(Relaxed));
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
            self.surveys.take().inspect(|survey| self.report_ends(survey));
            thread::sleep(if self.phase == Phase::Paused { WAIT / 4 } else { LINGER });
            return Ok(());
        }

        let batch = self.read(
            room.min(self.flow.setting.gauges.batch_size.records()),
            if self.unsaved.is_some() { until_due.clamp(LINGER, WAIT) } else { WAIT },
        )?;
        let activity = self.surveys.take().and_then(|survey| self.take_in(survey)).unwrap_or_else(|| self.activity());
        if batch.records() > 0 || self.flow.setting.version.plan.timed && activity != self.activity {
            let unsaved = self.unsaved.get_or_insert_default();
            *unsaved = (unsaved.0 + batch.records(), unsaved.1 + batch.bytes());
            self.activity =
                if matches!(activity, Activity::QuietUntil(_)) { self.activity() } else { activity.clone() };
            self.flow.submit(batch, activity)?;
            // A trial lasts a whole interval from its first input.
            if std::mem::take(&mut self.untried) {
                self.barrier.1 = Instant::now();
            }
        }
        self.pause_and_resume()
    }

    fn read(&mut self, most: usize, wait: Duration) -> Result<Fetched> {
        let mut batch = self.reader.nothing_fetched();
        let most_bytes = BATCH_BYTES * self.flow.setting.version.plan.batch_scale();
        let (mut wanted, mut deadline) = (1, Instant::now() + wait);
        while batch.records() < most && batch.bytes() < most_bytes {
            let (now, had) = (Instant::now(), batch.records());
            let events = self.reader.poll(wanted, deadline.saturating_duration_since(now), |index, event| {
                let partition = &mut self.partitions[index];
                let before = partition.state.offset;
                match event {
                    Event::Record(record) => {
                        let offset = record.offset();
                        partition.move_to(Offset(offset.0 + 1));
                        if (before..partition.state.offset).contains(&offset) {
                            if record.size() > MAX_RECORD_BYTES {
                                let place = partition.state.name();
                                return Err(Fault::fatal(format_args!(
                                    "the record of {place} at offset {offset} is larger than 64 MiB"
                                )));
                            }
                            batch.push(index as u32, record);
                            (partition.last_record, partition.idle) = (now, false);
                        }
                    }
                    Event::End(offset) => {
                        partition.move_to(offset);
                        partition.known_end = Some(offset);
                    }
                    Event::OutOfRange => self.outdated |= !partition.is_done(),
                }
                if partition.state.offset != before {
                    self.unsaved.get_or_insert_default();
                }
                Ok(())
            })?;
            if events < wanted {
                break;
            }
            if had == 0 {
                deadline = deadline.min(Instant::now() + LINGER);
            }
            let fitting = BATCH_BYTES * batch.records() / (batch.bytes() + 1);
            wanted = (most - batch.records()).min(fitting.clamp(1, Reader::AT_ONCE));
        }
        Ok(batch)
    }

    /// Finds the idle partitions. If all are, and the clock is to move time on, says so.
    fn take_in(&mut self, survey: Survey) -> Option<Activity> {
        self.report_ends(&survey);
        let extents = survey.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |extent| (topic, extent)));
        let is_same = |(partition, (topic, _)): (&Reading, (&weir_core::positions::TopicExtent, _))| {
            partition.state.topic_id == topic.id
        };
        if extents.clone().count() != self.partitions.len() || !self.partitions.iter().zip(extents.clone()).all(is_same)
        {
            tracing::info!("the source topics' partitions have changed");
            self.outdated = true;
            return None;
        }
        let (topics, was_quiet) =
            (&self.run.pipeline.source.topics, self.partitions.iter().all(|partition| partition.idle));
        for ((partition, (_, extent)), place) in
            self.partitions.iter_mut().zip(extents).zip(self.flow.partitions.iter())
        {
            let quiet = survey.at.saturating_duration_since(partition.last_record) >= topics[place.topic].time.idle;
            partition.idle = quiet && partition.state.offset >= extent.end;
            partition.known_end = Some(extent.end);
        }
        let is_quiet = self.flow.setting.version.plan.timed && self.partitions.iter().all(|partition| partition.idle);
        let advances = topics.iter().all(|topic| topic.time.advance_when_quiet);
        if is_quiet && !was_quiet && !advances {
            tracing::info!(
                "all partitions are idle: open windows wait for a later record, or for `time.advance_when_quiet`"
            );
        }
        (is_quiet && advances).then_some(Activity::QuietUntil(survey.clock))
    }

    fn activity(&self) -> Activity {
        let is_out =
            |partition: &Reading| partition.idle || self.run.options.until == Until::Drained && partition.is_done();
        if self.partitions.iter().any(is_out) {
            Activity::Except(self.partitions.iter().map(is_out).collect())
        } else {
            Activity::All
        }
    }

    fn pause_and_resume(&mut self) -> Result<()> {
        let at_end = |partition: &Reading| {
            partition.is_done() || partition.known_end.is_some_and(|end| partition.state.offset >= end)
        };
        let mut paused: Vec<bool> = self.partitions.iter().map(|partition| partition.paused).collect();
        self.flow.pace(&self.partitions.iter().map(at_end).collect::<Vec<_>>(), &mut paused);
        for (index, (partition, paused)) in self.partitions.iter_mut().zip(paused).enumerate() {
            self.paced = (paused && !partition.is_done()).then(Instant::now).or(self.paced);
            let paused = paused || partition.is_done();
            match (std::mem::replace(&mut partition.paused, paused), paused) {
                (false, true) => self.reader.pause(index)?,
                (true, false) => self.reader.resume([(index, partition.state.offset)])?,
                _ => {}
            }
        }
        self.suit_patience()
    }

    fn suit_patience(&mut self) -> Result<()> {
        let last_record = self.partitions.iter().map(|partition| partition.last_record).max();
        let patience = match self.reader.patience() {
            _ if self.paced.is_some_and(|paced| paced.elapsed() < SETTLING) => PATIENCE_WHILE_PACING,
            _ if last_record.is_some_and(|last| last.elapsed() > SETTLING) => PATIENCE_WHILE_QUIET,
            patience => patience.max(WAIT),
        };
        if patience == self.reader.patience() {
            return Ok(());
        }
        let reading = self.partitions.iter().enumerate().filter(|(_, partition)| !partition.paused);
        self.reader.reopen(self.cluster, patience, reading.map(|(index, partition)| (index, partition.state.offset)))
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
        self.run.host.workers.io().spawn(async move { pause.await.map(answer) });
    }

    fn next_mark(&mut self, last: Option<Option<Ending>>) -> Mark {
        self.barrier = (CheckpointId { sequence: self.barrier.0.sequence + 1, ..self.barrier.0 }, Instant::now());
        self.unsaved = None;
        Mark {
            state: Arc::new(StateWriter::new(self.run.stored.store.clone(), self.barrier.0)),
            positions: self.partitions.iter().map(|partition| partition.state.clone()).collect(),
            plan: (!self.untried).then(|| self.flow.setting.version.plan.clone()),
            replayed: None,
            last,
        }
    }

    fn report_ends(&self, survey: &Survey) {
        let ends = survey.topics.iter().flat_map(|topic| &topic.partitions).map(|extent| extent.end.0 as u64);
        self.run.handle.ends.store(ends.sum(), Relaxed);
    }

    fn report_progress(&self) {
        let bounded = self
            .partitions
            .iter()
            .flat_map(|partition| partition.bounds.map(|bounds| (partition.state.offset, bounds)));
        let (done, total) =
            bounded.fold((0, 0), |(done, total), (at, (start, end))| (done + at.0 - start.0, total + end.0 - start.0));
        self.run.handle.done.store(done.max(0) as u64, Relaxed);
        self.run.handle.total.store(total as u64, Relaxed);
    }
}
