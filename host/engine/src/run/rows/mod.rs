//! Brings a Redis sink's table up to the committed end of its topic.
//!
//! Redis cannot commit with Kafka, so the sink writes its rows to a compacted topic in the checkpoint's transaction, and
//! this applies them from there. The position is kept beside the rows, so a Redis that has lost both gets them again,
//! while lookups wait.

mod origin;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::{runtime::Handle, task::spawn_blocking};
use weir_core::{checkpoint::Offset, sink::Target};
use weir_io::{
    Fault, Result,
    kafka::{self, Kafka, Place},
    redis::{Position, RowChange, SinkTable},
};

use self::origin::Origin;
use super::Run;
use crate::halt::Halt;

/// Redis serves no one else while it applies a step.
const STEP_ROWS: usize = 500;
const STEP_BYTES: usize = 1 << 20;
/// While a transaction is open: the pause between looks at Kafka, and how many of those there are for one at Redis.
const WAIT: Duration = Duration::from_millis(50);
const WAITS: usize = 20;
/// During a longer pass, compaction may have dropped rows for newer ones that lie past its end.
const SHORT_PASS: Duration = Duration::from_secs(5);

pub struct Rows {
    table: SinkTable,
    topic: String,
    origin: Origin,
    cluster: Arc<dyn Kafka>,
    halt: Halt,
}

/// Of each Redis sink, with its topic.
fn tables(run: &Run) -> Result<Vec<(SinkTable, String)>> {
    let mut all = Vec::new();
    for sink in &run.pipeline.sinks {
        if let (Target::Redis(redis), Some(topic)) = (&sink.target, sink.topic.clone()) {
            all.push((SinkTable::new(redis, &run.host.redis, &run.pipeline.name, &topic)?, topic));
        }
    }
    Ok(all)
}

impl Rows {
    /// One for each Redis sink.
    pub fn of(run: &Run, cluster: &Arc<dyn Kafka>, halt: &Halt) -> Result<Vec<Self>> {
        let rows = |(table, topic): (SinkTable, String)| {
            let origin = Origin::new(run.stored.store.clone(), topic.clone(), run.options.accept_loss.clone());
            Self { table, topic, origin, cluster: cluster.clone(), halt: halt.clone() }
        };
        Ok(tables(run)?.into_iter().map(rows).collect())
    }

    /// Refuses a table that a newer Weir has written. One that is away is waited for later.
    pub fn probe(run: &Run) -> Result<()> {
        tables(run)?.iter().try_for_each(|(table, _)| match run.host.wait(table.stored_position()) {
            Err(Fault::Passing(_)) => Ok(()),
            read => read.map(drop),
        })
    }

    pub async fn catch_up(self: Arc<Self>) -> Result<()> {
        spawn_blocking(move || self.apply_all()).await.map_err(Fault::passing)?
    }

    /// A commit shows in the topic a moment after it is made, so this goes on until no transaction is open there.
    fn apply_all(&self) -> Result<()> {
        let (io, topic) = (Handle::current(), &*self.topic);
        let shape = self.cluster.describe(&[topic])?.remove(topic);
        let id = shape.ok_or_else(|| Fault::fatal(format_args!("the topic {topic} was deleted")))?.id;
        self.origin.check_id(&id)?;
        loop {
            self.halt.check()?;
            let (mut position, started) = (io.block_on(self.table.position(&id))?, Instant::now());
            let (end, stable) = (self.offset(Place::End)?, self.offset(Place::StableEnd)?);
            if position.is_lost() || position.offset() == Offset(0) && stable > Offset(0) {
                io.block_on(self.table.begin(&mut position))?;
            }
            if position.offset() < stable {
                let first = self.offset(Place::First)?;
                if position.offset() < first {
                    self.origin.check_first(&id, first)?;
                }
                self.apply(&mut position, first, stable)?;
                // A cluster may have lost some of them meanwhile.
                position = io.block_on(self.table.position(&id))?;
                if position.offset() < stable || started.elapsed() > SHORT_PASS {
                    continue;
                }
            }
            io.block_on(self.table.declare_whole(&position))?;
            if stable >= end {
                return Ok(());
            }
            self.await_more(stable)?;
        }
    }

    fn apply(&self, position: &mut Position, first: Offset, stable: Offset) -> Result<()> {
        let (io, topic) = (Handle::current(), &*self.topic);
        let (range, mut changes, mut bytes) = (position.offset().max(first)..stable, Vec::new(), 0);
        kafka::scan(&*self.cluster, topic, &[(0, range)], |_, record| {
            if record.offset() >= stable {
                return Ok(false);
            }
            let unknown = || match (RowChange::check_format(record.key().unwrap_or_default()), record.offset()) {
                (Err(newer), at) => Fault::fatal(format_args!("the row at offset {at} of {topic}: {newer}")),
                (Ok(()), at) => Fault::fatal(format_args!("{topic} has no row of Weir's at offset {at}")),
            };
            changes.push(RowChange::from_record(record.key().unwrap_or_default(), record.value()).ok_or_else(unknown)?);
            bytes += record.size();
            if changes.len() == STEP_ROWS || bytes >= STEP_BYTES {
                self.halt.check()?;
                io.block_on(self.table.apply(position, &changes, Offset(record.offset().0 + 1)))?;
                (changes, bytes) = (Vec::new(), 0);
            }
            Ok(true)
        })?;
        io.block_on(self.table.apply(position, &changes, stable))
    }

    /// Waits a while for a commit to show past `stable`.
    fn await_more(&self, stable: Offset) -> Result<()> {
        for _ in 0..WAITS {
            thread::sleep(WAIT);
            self.halt.check()?;
            if self.offset(Place::StableEnd)? != stable {
                break;
            }
        }
        Ok(())
    }

    fn offset(&self, place: Place) -> Result<Offset> {
        Ok(self.cluster.offsets(&[(&*self.topic, 0)], place)?[0])
    }
}
