//! Runs plans on records from anywhere, with no Kafka and no Redis of their own.

use std::{io, sync::Arc, thread};

use weir_core::{
    Millis,
    batch::{Batch, Origin, Partition},
    checkpoint::{CheckpointId, OperatorState},
    tally::Tally,
    time::{Activity, START_OF_TIME, Watermarks},
};
use weir_io::{
    OrFault, Result,
    store::{StateStore, StateWriter},
};

pub use crate::flow::Version;
use crate::{
    Workers,
    flow::{BATCH_BYTES, BATCH_RECORDS, Flow, Output, Setting, Snapshot},
    halt::Halt,
};

/// A stream that is run in stretches. Each starts with new shards, restored from the snapshots of the one before.
pub struct Offline<'a> {
    /// Each record is a batch of its own, so timers fire as early as they can.
    pub is_one_by_one: bool,
    /// Batches have their `sightings`, and are shown even if nothing is left of them.
    pub is_traced: bool,
    /// Records of Avro and Protobuf topics come as the JSON that operators see.
    pub reads_text: bool,
    /// Of all stretches so far.
    pub tally: Tally,
    workers: &'a Workers,
    partitions: Arc<[Partition]>,
    store: StateStore,
    snapshot: Snapshot,
    stretches: u64,
    /// The last stretch's, so that the memory of its shards can be measured.
    flow: Option<Flow<'a, bool>>,
}

#[derive(Clone)]
pub enum Step {
    Record(Record),
    /// Moves the watermark forward to this.
    Watermark(Millis),
}

#[derive(Clone)]
pub struct Record {
    pub origin: Origin,
    /// None for now.
    pub timestamp: Option<Millis>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// Lends steps one after another.
pub trait Input {
    fn step(&mut self) -> Result<Option<&Step>>;
}

impl Input for std::slice::Iter<'_, Step> {
    fn step(&mut self) -> Result<Option<&Step>> {
        Ok(self.next())
    }
}

impl<'a> Offline<'a> {
    pub fn new(workers: &'a Workers, partitions: Arc<[Partition]>) -> Self {
        let watermarks = Watermarks { partitions: Vec::new(), operators: START_OF_TIME };
        Self {
            is_one_by_one: false,
            is_traced: false,
            reads_text: true,
            tally: Tally::default(),
            workers,
            partitions,
            store: StateStore::in_memory(),
            snapshot: Snapshot { watermarks, clocks: Vec::new(), probation: Some(0), operators: Vec::new() },
            stretches: 0,
            flow: None,
        }
    }

    /// As of the end of the last stretch.
    pub fn state(&self) -> &[OperatorState] {
        &self.snapshot.operators
    }

    /// Runs a stretch of this many steps, and snapshots. If the input ends first, it drains the pipeline instead, and
    /// gives true. `write` is shown each batch that has results in `live`, or dead letters.
    pub fn run(
        &mut self,
        version: &Version,
        input: &mut dyn Input,
        steps: usize,
        mut write: impl FnMut(&Batch) -> io::Result<()> + Send,
    ) -> Result<bool> {
        (self.flow, self.stretches) = (None, self.stretches + 1);
        let halt = Halt::default();
        let setting = Setting {
            version: version.clone(),
            seat: None,
            outlets: Default::default(),
            reads_text: self.reads_text,
            set_aside: Vec::new(),
            suspects: Default::default(),
            is_traced: self.is_traced,
            started: crate::now(),
            store: self.store.clone(),
            halt: halt.clone(),
            gauges: Default::default(),
            meter: Default::default(),
        };
        let (mut flow, mut outputs) =
            Flow::open(self.workers, setting, self.partitions.clone(), self.snapshot.clone(), Default::default());
        let state =
            Arc::new(StateWriter::new(self.store.clone(), CheckpointId { generation: 0, sequence: self.stretches }));
        let barrier = thread::scope(|scope| {
            let halt = &halt;
            let writer = scope.spawn(move || {
                while let Some(output) = outputs.blocking_recv() {
                    match output {
                        Output::Batch(batch, _, _room) => {
                            write(&batch).or_fatal("writing").unwrap_or_else(|fault| halt.fail(fault))
                        }
                        Output::Barrier(ended, snapshot, tally, _) => return Some((ended, snapshot, tally)),
                    }
                }
                None
            });
            // Without a barrier, only dropping the flow ends the writer.
            let fed = self.feed(&mut flow, input, steps, &state).map_err(|fault| halt.fail(fault));
            self.flow = fed.is_ok().then_some(flow);
            writer.join().expect("the writer does not panic")
        });
        halt.check()?;
        // A task that fails closes the flow a moment before it says why.
        let Some((ended, snapshot, tally)) = barrier else {
            return self.workers.wait(halt.or(std::future::pending()))?;
        };
        self.tally.add(&tally);
        self.snapshot = snapshot;
        self.workers.wait(state.finish())?;
        Ok(ended)
    }

    /// Submits the steps, then a barrier that says whether the input has ended.
    fn feed(&self, flow: &mut Flow<bool>, input: &mut dyn Input, steps: usize, state: &Arc<StateWriter>) -> Result<()> {
        let (mut batch, mut now) = (Batch::default(), crate::now());
        let (most, partitions) = (if self.is_one_by_one { 1 } else { BATCH_RECORDS }, self.partitions.len());
        for _ in 0..steps {
            let activity = match input.step()? {
                Some(Step::Record(Record { origin, timestamp, key, value, headers })) => {
                    let [key, value] = [key, value].map(|part| batch.arena.push_bytes(part.as_deref()));
                    let headers =
                        batch.arena.push_headers(headers.iter().map(|(name, value)| (&**name, value.as_deref())));
                    batch.push_read(*origin, timestamp.unwrap_or(now), key, value, headers);
                    if batch.records.len() < most && batch.arena.0.len() < BATCH_BYTES {
                        continue;
                    }
                    Activity::All
                }
                Some(&Step::Watermark(watermark)) => Activity::Reached(watermark),
                None => {
                    flow.submit(batch, Activity::Ended)?;
                    flow.barrier(true, None);
                    return Ok(());
                }
            };
            flow.submit(std::mem::take(&mut batch), activity)?;
            flow.pace(&vec![true; partitions], &mut vec![false; partitions]);
            now = crate::now();
        }
        flow.submit(batch, Activity::All)?;
        flow.barrier(false, Some(state.clone()));
        Ok(())
    }
}
