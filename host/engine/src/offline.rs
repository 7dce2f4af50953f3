//! Runs a plan on records from anywhere, drained, with no Kafka and no Redis.

use std::{io, sync::Arc, thread};

use weir_core::{
    batch::{Batch, MAX_RECORD_BYTES, Origin, Partition, Span},
    checkpoint::{CheckpointId, Offset},
    tally::Tally,
    time::{Activity, START_OF_TIME, Watermarks},
};
use weir_io::{
    Fault, OrFault, Result,
    redis::Table,
    store::{StateStore, StateWriter},
};

use crate::{
    Plan, Workers,
    flow::{BATCH_BYTES, BATCH_RECORDS, Flow, Output, Setting, Snapshot, Version},
    halt::Halt,
};

pub struct Offline<'a> {
    pub workers: &'a Workers,
    pub plan: Arc<Plan>,
    /// One for each of the pipeline's.
    pub tables: Vec<Arc<Table>>,
    /// The records are one partition of this topic, written just now.
    pub topic: usize,
    /// Replace every shard with one restored from its snapshots, after each so many records.
    pub restore_every: Option<usize>,
}

/// Gives record values one after another.
pub trait Input {
    /// The next value, and the number by which messages name it.
    fn next(&mut self) -> Result<Option<(i64, &[u8])>>;
}

impl Offline<'_> {
    /// Shows `write` each batch that has results in `live`, or dead letters.
    pub fn run(&self, input: &mut impl Input, mut write: impl FnMut(&Batch) -> io::Result<()> + Send) -> Result<Tally> {
        let topic_name = self.plan.pipeline.source.topics[self.topic].name.as_str().into();
        let partitions: Arc<[Partition]> = [Partition { topic: self.topic, topic_name, number: 0 }].into();
        let watermarks = Watermarks { partitions: Vec::new(), operators: START_OF_TIME };
        let mut snapshot = Snapshot { watermarks, probation: Some(0), operators: Vec::new() };
        let (store, mut tally) = (StateStore::in_memory(), Tally::default());
        for sequence in 0.. {
            let (version, halt) = (Version { plan: self.plan.clone(), tables: self.tables.clone() }, Halt::default());
            let setting = Setting {
                version,
                sinks: Vec::new(),
                set_aside: Vec::new(),
                suspects: Default::default(),
                store: store.clone(),
                halt: halt.clone(),
                gauges: Default::default(),
            };
            let (flow, outputs) = Flow::open(self.workers, setting, partitions.clone(), snapshot);
            let state = Arc::new(StateWriter::new(store.clone(), CheckpointId { generation: 0, sequence }));
            let barrier = thread::scope(|scope| {
                let writer = scope.spawn(|| {
                    for output in outputs {
                        match output {
                            Output::Batch(batch, _, _room) => {
                                write(&batch).or_fatal("writing").unwrap_or_else(|fault| halt.fail(fault))
                            }
                            Output::Barrier(ended, snapshot, tally) => return Some((ended, snapshot, tally)),
                        }
                    }
                    None
                });
                self.feed(flow, input, &state).unwrap_or_else(|fault| halt.fail(fault));
                writer.join().expect("the writer does not panic")
            });
            halt.check()?;
            // A task that fails closes the flow a moment before it says why.
            let Some((ended, taken, counted)) = barrier else {
                return self.workers.io().block_on(halt.or(std::future::pending()))?;
            };
            tally.add(&counted);
            if ended {
                break;
            }
            self.workers.io().block_on(state.finish())?;
            snapshot = taken;
        }
        Ok(tally)
    }

    /// Submits the records up to the next restore or the end, then a barrier that says which it was.
    fn feed(&self, mut flow: Flow<bool>, input: &mut impl Input, state: &Arc<StateWriter>) -> Result<()> {
        let (mut batch, mut now) = (Batch::default(), crate::now());
        for _ in 0..self.restore_every.unwrap_or(usize::MAX) {
            let Some((number, value)) = input.next()? else {
                flow.submit(batch, Activity::Ended)?;
                flow.barrier(true, None);
                return Ok(());
            };
            if value.len() > MAX_RECORD_BYTES {
                return Err(Fault::fatal(format_args!("line {number} is longer than the limit of 64 MiB")));
            }
            let value = batch.arena.push_bytes(Some(value));
            batch.push_read(Origin { partition: 0, offset: Offset(number) }, now, Span::NULL, value, Span::NULL);
            if batch.records.len() == BATCH_RECORDS || batch.arena.0.len() >= BATCH_BYTES {
                flow.submit(std::mem::take(&mut batch), Activity::All)?;
                flow.pace(&[true], &mut [false]);
                now = crate::now();
            }
        }
        flow.submit(batch, Activity::All)?;
        flow.barrier(false, Some(state.clone()));
        Ok(())
    }
}
