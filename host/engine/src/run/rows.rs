//! Brings a Redis sink's table up to the committed end of its topic.
//!
//! Redis cannot commit with Kafka, so the sink writes its rows to a compacted topic in the checkpoint's transaction, and
//! this applies them from there. The position is kept beside the rows, so a Redis that has lost both gets them again.

use std::{sync::Arc, thread, time::Duration};

use tokio::{runtime::Handle, task::spawn_blocking};
use weir_core::{checkpoint::Offset, sink::Target};
use weir_io::{
    Fault, Result,
    kafka::{self, Kafka, Place},
    redis::{RowChange, SinkTable},
};

use super::Run;
use crate::halt::Halt;

/// Redis serves no one else while it applies a step.
const STEP_ROWS: usize = 500;
const STEP_BYTES: usize = 1 << 20;
const WAIT: Duration = Duration::from_millis(50);

pub struct Rows {
    table: SinkTable,
    topic: String,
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
        let rows = |(table, topic)| Self { table, topic, cluster: cluster.clone(), halt: halt.clone() };
        Ok(tables(run)?.into_iter().map(rows).collect())
    }

    /// Refuses a table that a newer Weir has written. One that is away is waited for later.
    pub fn probe(run: &Run) -> Result<()> {
        tables(run)?.iter().try_for_each(|(table, _)| match run.host.wait(table.position("")) {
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
        let offset = |place| Ok::<_, Fault>(self.cluster.offsets(&[(topic, 0)], place)?[0]);
        loop {
            self.halt.check()?;
            let (mut position, end, stable) =
                (io.block_on(self.table.position(&id))?, offset(Place::End)?, offset(Place::StableEnd)?);
            if position.offset < stable {
                let (range, mut changes, mut bytes) =
                    (position.offset.max(offset(Place::First)?)..stable, Vec::new(), 0);
                kafka::scan(&*self.cluster, topic, &[(0, range)], |_, record| {
                    if record.offset() >= stable {
                        return Ok(false);
                    }
                    let unknown = || match (RowChange::check_format(record.key().unwrap_or_default()), record.offset())
                    {
                        (Err(newer), at) => Fault::fatal(format_args!("the row at offset {at} of {topic}: {newer}")),
                        (Ok(()), at) => Fault::fatal(format_args!("{topic} has no row of Weir's at offset {at}")),
                    };
                    changes.push(
                        RowChange::from_record(record.key().unwrap_or_default(), record.value()).ok_or_else(unknown)?,
                    );
                    bytes += record.size();
                    if changes.len() == STEP_ROWS || bytes >= STEP_BYTES {
                        self.halt.check()?;
                        io.block_on(self.table.apply(&mut position, &changes, Offset(record.offset().0 + 1)))?;
                        (changes, bytes) = (Vec::new(), 0);
                    }
                    Ok(true)
                })?;
                io.block_on(self.table.apply(&mut position, &changes, stable))?;
            }
            if stable >= end {
                return Ok(());
            }
            thread::sleep(WAIT);
        }
    }
}
