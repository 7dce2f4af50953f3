//! The source partitions: how far each has been read, and which are idle, done or held back.

use std::time::Duration;

use tokio::time::Instant;
use weir_core::{
    batch::MAX_RECORD_BYTES,
    checkpoint::{LastRead, Offset, PartitionState},
    time::Activity,
};
use weir_io::{
    Fault, Result,
    kafka::{EVENTS_AT_ONCE, Event, Fetched, Kafka, Reader},
};

use super::{Run, Until, committer::Mark, survey::Survey};
use crate::flow::{BATCH_BYTES, Flow};

/// How long to wait for more records to share a batch with its first.
pub const LINGER: Duration = Duration::from_millis(2);
/// A client's thread can fetch and decode for about so many workers.
const WORKERS_FOR_A_CLIENT: usize = 3;

/// How long the broker may hold a fetch that finds nothing. A partition that is resumed has to wait that out, so it is
/// short while partitions are paced. It is long while nothing comes in, when those fetches are most of the work.
const PATIENCE: Duration = Duration::from_millis(100);
const PATIENCE_WHILE_PACING: Duration = Duration::from_millis(5);
const PATIENCE_WHILE_QUIET: Duration = Duration::from_secs(1);
/// For so long nothing must have been paced, or have come in.
const SETTLING: Duration = Duration::from_secs(10);

pub struct Feed<'a> {
    run: &'a Run<'a>,
    cluster: &'a dyn Kafka,
    reader: Box<dyn Reader>,
    patience: Duration,
    partitions: Vec<Reading>,
    /// When a partition was last paused for being ahead.
    paced: Option<Instant>,
    /// A position has moved since this was last cleared.
    pub has_moved: bool,
    /// The topics are no longer as they were found.
    pub is_outdated: bool,
}

struct Reading {
    state: PartitionState,
    /// Of a bounded run.
    bounds: Option<(Offset, Offset)>,
    /// The high watermark at the last survey, or where the last fetch found nothing more.
    known_end: Option<Offset>,
    last_record: Instant,
    /// The position as this attempt found it.
    began_at: Offset,
    idle: bool,
    paused: bool,
}

impl Reading {
    fn is_done(&self) -> bool {
        self.bounds.is_some_and(|(_, end)| self.state.offset >= end)
    }

    /// The last record that was read comes again, to show that the partition still has it.
    fn fetch_from(&self) -> Offset {
        self.state.last.map_or(self.state.offset, |last| last.offset)
    }

    /// For a record before the position that is not the one which was read there.
    #[cold]
    fn was_cut_back(&self) -> Fault {
        let place = self.state.name();
        let problem = format!("Kafka has lost records of {place} that were already read, as after an unclean election");
        if self.state.offset != self.began_at {
            return Fault::Passing(problem);
        }
        Fault::fatal(format_args!(
            "{problem}, and others now have their offsets. To read those, move the partition back with `weir offsets`. \
             To skip them, run or resume with --accept-loss {}",
            self.state.loss_token()
        ))
    }

    /// Moves the position forward, but not past the run's end.
    #[inline]
    fn move_to(&mut self, offset: Offset) {
        self.state.offset = self.state.offset.max(self.bounds.map_or(offset, |(_, end)| offset.min(end)));
    }
}

impl<'a> Feed<'a> {
    pub fn open(run: &'a Run<'a>, cluster: &'a dyn Kafka, positions: Vec<PartitionState>) -> Result<Self> {
        let reading = |state: PartitionState| {
            // A partition that appeared during a bounded run is not part of it.
            let bounds =
                run.bounds.as_ref().map(|bounds| *bounds.get(&state.name()).unwrap_or(&(state.offset, state.offset)));
            let (last_record, began_at) = (Instant::now(), state.offset);
            Reading { state, bounds, known_end: None, last_record, began_at, idle: false, paused: false }
        };
        let partitions: Vec<_> = positions.into_iter().map(reading).collect();
        let reader = reader(run, cluster, &partitions, PATIENCE)?;
        Ok(Self {
            run,
            cluster,
            reader,
            patience: PATIENCE,
            partitions,
            paced: None,
            has_moved: false,
            is_outdated: false,
        })
    }

    pub fn nothing(&self) -> Fetched {
        self.reader.nothing_fetched()
    }

    pub fn positions(&self) -> Vec<PartitionState> {
        self.partitions.iter().map(|partition| partition.state.clone()).collect()
    }

    /// Whether a bounded run has read all.
    pub fn is_done(&self) -> bool {
        self.partitions.iter().all(Reading::is_done)
    }

    /// Of a bounded run: the offsets read, and all that are to be.
    pub fn progress(&self) -> (u64, u64) {
        let bounded = self
            .partitions
            .iter()
            .flat_map(|partition| partition.bounds.map(|bounds| (partition.state.offset, bounds)));
        let (done, total) =
            bounded.fold((0, 0), |(done, total), (at, (start, end))| (done + at.0 - start.0, total + end.0 - start.0));
        (done.max(0) as u64, total as u64)
    }

    /// Reads a batch of up to so many records and bytes. It waits for the first until the thread is woken.
    pub fn read(&mut self, (most, most_bytes): (usize, usize), wait: Duration) -> Result<Fetched> {
        let mut batch = self.nothing();
        let (mut wanted, mut deadline) = (1, Instant::now() + wait);
        while batch.records() < most && batch.bytes() < most_bytes {
            let (now, had) = (Instant::now(), batch.records());
            let events = self.reader.poll(wanted, deadline.saturating_duration_since(now), &mut |index, event| {
                let partition = &mut self.partitions[index];
                let before = partition.state.offset;
                match event {
                    Event::Record(record) => {
                        let offset = record.offset();
                        let read = Some(LastRead { offset, leader_epoch: record.leader_epoch() });
                        if offset < before && partition.state.last.is_some() && partition.state.last != read {
                            return Err(partition.was_cut_back());
                        }
                        partition.move_to(Offset(offset.0 + 1));
                        if (before..partition.state.offset).contains(&offset) {
                            if record.size() > MAX_RECORD_BYTES {
                                let place = partition.state.name();
                                return Err(Fault::fatal(format_args!(
                                    "the record of {place} at offset {offset} is larger than 64 MiB"
                                )));
                            }
                            batch.push(index as u32, record);
                            (partition.state.last, partition.last_record, partition.idle) = (read, now, false);
                        }
                    }
                    Event::End(offset) => {
                        partition.move_to(offset);
                        partition.known_end = Some(offset);
                    }
                    Event::OutOfRange => self.is_outdated |= !partition.is_done(),
                }
                self.has_moved |= partition.state.offset != before;
                Ok(())
            })?;
            if batch.records() == 0 || events < wanted && now >= deadline {
                break;
            }
            if had == 0 {
                deadline = deadline.min(Instant::now() + LINGER);
            }
            let fitting = BATCH_BYTES * batch.records() / (batch.bytes() + 1);
            wanted = (most - batch.records()).min(fitting.clamp(1, EVENTS_AT_ONCE));
        }
        Ok(batch)
    }

    /// Finds the idle partitions. If all are, and the clock is to move time on, says so.
    pub fn take_in(&mut self, survey: &Survey, flow: &Flow<Mark>) -> Option<Activity> {
        let run = self.run;
        let extents = survey.topics.iter().flat_map(|topic| {
            let own = (0..).zip(&topic.partitions).filter(move |&(number, _)| run.reads(&topic.name, number));
            own.map(move |(_, extent)| (topic, extent))
        });
        let is_same = |(partition, (topic, _)): (&Reading, (&weir_core::positions::TopicExtent, _))| {
            partition.state.topic_id == topic.id
        };
        if extents.clone().count() != self.partitions.len() || !self.partitions.iter().zip(extents.clone()).all(is_same)
        {
            tracing::info!("the source topics' partitions have changed");
            self.is_outdated = true;
            return None;
        }
        let (topics, was_quiet) =
            (&self.run.pipeline.source.topics, self.partitions.iter().all(|partition| partition.idle));
        for ((partition, (_, extent)), place) in self.partitions.iter_mut().zip(extents).zip(flow.partitions.iter()) {
            let quiet = survey.at.saturating_duration_since(partition.last_record) >= topics[place.topic].time.idle;
            partition.idle = quiet && partition.state.offset >= extent.end;
            partition.known_end = Some(extent.end);
            partition.state.last.take_if(|last| last.offset < extent.first);
        }
        for (shown, own) in flow.setting.meter.write().partitions.iter_mut().zip(&self.partitions) {
            (shown.read, shown.is_idle, shown.is_paced) = (own.state.offset, own.idle, own.paused);
        }
        let is_quiet = flow.setting.version.plan.timed
            && !self.partitions.is_empty()
            && self.partitions.iter().all(|partition| partition.idle);
        let advances = topics.iter().all(|topic| topic.time.advance_when_quiet);
        if is_quiet && !was_quiet && !advances {
            tracing::info!(
                "all partitions are idle: open windows wait for a later record, or for `time.advance_when_quiet`"
            );
        }
        (is_quiet && advances).then_some(Activity::QuietUntil(survey.clock))
    }

    pub fn activity(&self) -> Activity {
        let is_out =
            |partition: &Reading| partition.idle || self.run.options.until == Until::Drained && partition.is_done();
        if self.partitions.is_empty() || self.partitions.iter().any(is_out) {
            Activity::Except(self.partitions.iter().map(is_out).collect())
        } else {
            Activity::All
        }
    }

    pub fn pause_and_resume(&mut self, flow: &mut Flow<Mark>) -> Result<()> {
        let at_end = |partition: &Reading| {
            partition.is_done() || partition.known_end.is_some_and(|end| partition.state.offset >= end)
        };
        let now = Instant::now();
        let mut paused: Vec<bool> = self.partitions.iter().map(|partition| partition.paused).collect();
        flow.pace(&self.partitions.iter().map(at_end).collect::<Vec<_>>(), &mut paused);
        for (index, (partition, paused)) in self.partitions.iter_mut().zip(paused).enumerate() {
            if paused && !partition.is_done() {
                self.paced = Some(now);
            }
            let paused = paused || partition.is_done();
            match (std::mem::replace(&mut partition.paused, paused), paused) {
                (false, true) => self.reader.pause(index)?,
                (true, false) => self.reader.resume(&[(index, partition.fetch_from())])?,
                _ => {}
            }
        }
        self.suit_patience()
    }

    fn suit_patience(&mut self) -> Result<()> {
        let last_record = self.partitions.iter().map(|partition| partition.last_record).max();
        let patience = if self.paced.is_some_and(|paced| paced.elapsed() < SETTLING) {
            PATIENCE_WHILE_PACING
        } else if last_record.is_some_and(|last| last.elapsed() > SETTLING) {
            PATIENCE_WHILE_QUIET
        } else {
            self.patience.max(PATIENCE)
        };
        if patience != self.patience {
            (self.reader, self.patience) = (reader(self.run, self.cluster, &self.partitions, patience)?, patience);
        }
        Ok(())
    }
}

/// New clients, which go on with the partitions that are not paused.
fn reader(run: &Run, cluster: &dyn Kafka, partitions: &[Reading], patience: Duration) -> Result<Box<dyn Reader>> {
    let clients = run.host.workers.threads().div_ceil(WORKERS_FOR_A_CLIENT).min(partitions.len()).max(1);
    let names: Vec<_> = partitions.iter().map(|Reading { state, .. }| (&*state.topic, state.partition)).collect();
    let mut reader = cluster.reader(&names, patience, clients)?;
    let reading = partitions.iter().enumerate().filter(|(_, partition)| !partition.paused);
    reader.resume(&reading.map(|(index, partition)| (index, partition.fetch_from())).collect::<Vec<_>>())?;
    Ok(reader)
}
