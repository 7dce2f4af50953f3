//! What a run is doing right now, committed or not. It is written once a batch, and only people and their tools read it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use weir_core::{
    Millis,
    checkpoint::{CheckpointId, Manifest, Offset, PartitionState},
    positions::TopicExtent,
    tally::Tally,
    time::{EVENT_TIMES, Watermarks},
};

use crate::{flow::Sampler, lock, tasks::notes::Report};

const CHECKPOINTS_KEPT: usize = 30;
/// The upper bounds by which checkpoints' times are counted, in seconds.
pub const CHECKPOINT_BOUNDS: [f64; 9] = [0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];

#[derive(Default)]
pub struct Meter {
    readings: Mutex<Readings>,
    /// The latest first.
    checkpoints: Mutex<VecDeque<Checkpointed>>,
    pub(crate) sampler: Sampler,
    /// For a lead: the latest of each start of a task, by its report's serial numbers. They have only what is summed.
    of_tasks: Mutex<BTreeMap<u64, (u64, Readings)>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Readings {
    /// Records that a recovery reads again count again.
    pub tally: Tally,
    /// Spent on decoding; and on encoding and writing. The operators' time is in the tally.
    pub source_busy: Duration,
    pub sink_busy: Duration,
    pub batches_in_flight: usize,
    pub watermark: Option<Millis>,
    pub partitions: Vec<PartitionReading>,
    /// For each thing that is away, the words that say so.
    pub waits: BTreeMap<String, String>,
    pub recoveries: u64,
    pub checkpoint_times: CheckpointTimes,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PartitionReading {
    pub topic: String,
    pub number: i32,
    pub committed: Offset,
    pub read: Offset,
    pub end: Offset,
    pub watermark: Option<Millis>,
    pub is_idle: bool,
    /// It is not read for now, since its time is far ahead of the others'.
    pub is_paced: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CheckpointTimes {
    pub count: u64,
    pub sum: Duration,
    pub last: Duration,
    /// How many took at most each of [`CHECKPOINT_BOUNDS`].
    pub within: [u64; CHECKPOINT_BOUNDS.len()],
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Checkpointed {
    pub id: CheckpointId,
    pub time: Millis,
    /// From its barrier to its commit.
    pub took: Duration,
    pub read: u64,
    pub written: u64,
    pub state_bytes: u64,
    /// The part of the state that it wrote.
    pub stored_bytes: u64,
}

fn known(watermark: Millis) -> Option<Millis> {
    Some(watermark).filter(|time| EVENT_TIMES.contains(time))
}

impl PartitionReading {
    pub fn name(&self) -> String {
        format!("{}:{}", self.topic, self.number)
    }

    pub fn lag(&self) -> u64 {
        (self.end.0 - self.committed.0).max(0) as u64
    }
}

impl Readings {
    /// The offsets between the last checkpoint and the source's end.
    pub fn lag(&self) -> u64 {
        self.partitions.iter().map(PartitionReading::lag).sum()
    }

    /// The partition that the watermark waits for. None if all are idle.
    pub fn slowest(&self) -> Option<&PartitionReading> {
        self.partitions.iter().filter(|partition| !partition.is_idle).min_by_key(|partition| partition.watermark)
    }

    pub(crate) fn see_watermarks(&mut self, watermarks: &Watermarks) {
        self.watermark = known(watermarks.operators);
        self.partitions.iter_mut().zip(&watermarks.partitions).for_each(|(own, &time)| own.watermark = known(time));
    }

    pub(crate) fn see_ends(&mut self, topics: &[TopicExtent]) {
        for own in &mut self.partitions {
            let topic = topics.iter().find(|topic| topic.name == own.topic);
            own.end = topic.and_then(|topic| topic.partitions.get(own.number as usize)).map_or(own.end, |own| own.end);
        }
    }
}

impl Meter {
    pub fn read(&self) -> Readings {
        let mut all = self.write().clone();
        for (_, own) in lock(&self.of_tasks).values() {
            all.tally.add(&own.tally);
            (all.source_busy, all.sink_busy) = (all.source_busy + own.source_busy, all.sink_busy + own.sink_busy);
            all.recoveries += own.recoveries;
            let (times, more) = (&mut all.checkpoint_times, &own.checkpoint_times);
            (times.count, times.sum) = (times.count + more.count, times.sum + more.sum);
            times.within.iter_mut().zip(more.within).for_each(|(count, more)| *count += more);
        }
        all
    }

    /// Makes it the sum of these tasks' meters. `waits` replace what earlier calls said of tasks.
    pub(crate) fn combine<'a>(
        &self,
        reports: impl Iterator<Item = &'a Report> + Clone,
        waits: BTreeMap<String, String>,
    ) {
        for Report { serial: (start, serial), readings, checkpoint, .. } in reports.clone() {
            let mut of_tasks = lock(&self.of_tasks);
            let known = of_tasks.entry(*start).or_default();
            if known.0 < *serial {
                *known = (*serial, Readings { partitions: Vec::new(), ..readings.clone() });
                let mut kept = lock(&self.checkpoints);
                let is_new = |last: &&Checkpointed| kept.iter().all(|own| own.id != last.id);
                if let Some(last) = checkpoint.as_ref().filter(is_new) {
                    kept.push_front(last.clone());
                    kept.truncate(CHECKPOINTS_KEPT);
                }
            }
        }
        let (all, mut own) = (reports.map(|report| &report.readings), self.write());
        own.partitions = all.clone().flat_map(|task| task.partitions.clone()).collect();
        own.partitions.sort_by(|one, other| (&one.topic, one.number).cmp(&(&other.topic, other.number)));
        own.watermark = all.clone().filter_map(|task| task.watermark).min();
        own.batches_in_flight = all.clone().map(|task| task.batches_in_flight).sum();
        own.checkpoint_times.last = all.map(|task| task.checkpoint_times.last).max().unwrap_or_default();
        own.waits.retain(|what, _| !what.starts_with("task "));
        own.waits.extend(waits);
    }

    pub fn checkpoints(&self) -> Vec<Checkpointed> {
        lock(&self.checkpoints).iter().cloned().collect()
    }

    pub(crate) fn write(&self) -> MutexGuard<'_, Readings> {
        lock(&self.readings)
    }

    /// At the start of an attempt.
    pub(crate) fn begin(&self, positions: &[PartitionState], topics: &[TopicExtent], watermarks: &Watermarks) {
        let reading = |state: &PartitionState| PartitionReading {
            topic: state.topic.clone(),
            number: state.partition,
            committed: state.offset,
            read: state.offset,
            end: state.offset,
            watermark: None,
            is_idle: false,
            is_paced: false,
        };
        let mut readings = self.write();
        (readings.partitions, readings.waits) = (positions.iter().map(reading).collect(), BTreeMap::new());
        readings.see_ends(topics);
        readings.see_watermarks(watermarks);
    }

    /// Says why `what` is waited for, or with None that it is back.
    pub(crate) fn wait(&self, what: &str, why: Option<String>) {
        match why {
            Some(why) => self.write().waits.insert(what.to_owned(), why),
            None => self.write().waits.remove(what),
        };
    }

    pub(crate) fn committed(&self, manifest: &Manifest, took: Duration, (read, written): (u64, u64)) {
        let mut readings = self.write();
        for (own, state) in readings.partitions.iter_mut().zip(manifest.positions()) {
            (own.committed, own.read, own.end) = (state.offset, own.read.max(state.offset), own.end.max(state.offset));
        }
        let times = &mut readings.checkpoint_times;
        (times.count, times.sum, times.last) = (times.count + 1, times.sum + took, took);
        let fitting = times.within.iter_mut().zip(CHECKPOINT_BOUNDS).filter(|(_, bound)| took.as_secs_f64() <= *bound);
        fitting.for_each(|(count, _)| *count += 1);
        drop(readings);

        let state_bytes = manifest.state_bytes();
        let stored_bytes =
            manifest.links().filter(|link| link.checkpoint == manifest.id).map(|link| link.bytes()).sum();
        let (id, time, mut kept) = (manifest.id, crate::now(), lock(&self.checkpoints));
        kept.push_front(Checkpointed { id, time, took, read, written, state_bytes, stored_bytes });
        kept.truncate(CHECKPOINTS_KEPT);
    }
}
