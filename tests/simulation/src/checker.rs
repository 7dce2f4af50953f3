//! The promises, held against each commit as it is made.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use weir_core::checkpoint::{CheckpointId, Manifest};

use crate::{
    executor::Process,
    job::{Fate, Input},
};

type Verdict = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($violation:tt)*) => {
        if !$holds {
            return Err(format!($($violation)*));
        }
    };
}

/// A result or a dead letter: the partition and the offset that it came from, and what became of it.
pub type Row = (usize, usize, Fate);

pub fn row(value: &[u8], is_dead_letter: bool) -> Row {
    let value: Value = serde_json::from_slice(value).unwrap_or_default();
    let number = |number: &Value| number.as_i64().unwrap_or(-1);
    let fate =
        if is_dead_letter { Fate::DeadLetter } else { Fate::Written { total: number(&value["running"]["total"]) } };
    (number(&value["partition"]) as usize, number(&value["offset"]) as usize, fate)
}

pub struct Checker {
    input: Arc<Input>,
    commits: Vec<Commit>,
    /// The processes that were told to go back to a checkpoint.
    pub rewinds: BTreeMap<Process, CheckpointId>,
}

struct Commit {
    manifest: Manifest,
    /// By partition.
    offsets: Vec<usize>,
    results: Vec<Row>,
    table: InTable,
}

#[derive(PartialEq)]
enum InTable {
    Owed,
    /// A rewind followed, which writes these rows again.
    Optional,
    There,
}

impl Checker {
    pub fn new(input: Arc<Input>) -> Self {
        Self { input, commits: Vec::new(), rewinds: BTreeMap::new() }
    }

    pub fn last(&self) -> Option<&Manifest> {
        self.commits.last().map(|commit| &commit.manifest)
    }

    fn find(&self, id: CheckpointId) -> Option<&Commit> {
        self.commits.iter().find(|commit| commit.manifest.id == id)
    }

    /// A transaction has the effect of just the records between the last one's offsets and its own, in their order.
    pub fn commit(&mut self, by: Process, manifest: Manifest, rows: Vec<Row>) -> Verdict {
        let (id, last) = (manifest.id, self.last().map(|last| last.id));
        require!(last < Some(id), "{id} was committed after {last:?}");
        require!(manifest.parent == last, "{id} goes on from {:?}, but the last commit was {last:?}", manifest.parent);
        let is_rewind = self.last().is_some_and(|last| last.savepoints != manifest.savepoints);
        let from = if is_rewind { self.rewinds.remove(&by) } else { last };
        require!(!is_rewind || from.is_some(), "{id} rewinds, unasked or a second time");
        let from = from.and_then(|from| self.find(from)).map(|from| &from.offsets);

        let offsets: Vec<_> = manifest.partitions.iter().map(|state| state.offset.0 as usize).collect();
        require!(offsets.len() == self.input.records.len(), "{id} has the offsets {offsets:?}");
        for (partition, records) in self.input.records.iter().enumerate() {
            let read = from.map_or(0, |from| from[partition])..offsets[partition];
            require!(read.start <= read.end, "{id} moves partition {partition} back: {read:?}");
            let expected = read.map(|offset| (partition, offset, records[offset].1));
            let expected: Vec<_> = expected.filter(|row| row.2 != Fate::Repeated).collect();
            let found: Vec<_> = rows.iter().filter(|row| row.0 == partition).copied().collect();
            let by_topic = |rows: Vec<Row>| rows.into_iter().partition::<Vec<_>, _>(|row| row.2 == Fate::DeadLetter);
            let (expected, found) = (by_topic(expected), by_topic(found));
            require!(found == expected, "{id} wrote {found:?}, and should have written {expected:?}");
        }
        require!(rows.iter().all(|row| row.0 < offsets.len()), "{id} wrote what no input gives");

        if is_rewind {
            let owed = self.commits.iter_mut().filter(|commit| commit.table == InTable::Owed);
            owed.for_each(|commit| commit.table = InTable::Optional);
        }
        let results: Vec<_> = rows.into_iter().filter(|row| row.2 != Fate::DeadLetter).collect();
        let table = if results.is_empty() || manifest.tables.is_empty() { InTable::There } else { InTable::Owed };
        self.commits.push(Commit { manifest, offsets, results, table });
        Ok(())
    }

    /// A table gets each committed checkpoint's results once, in order, and nothing else.
    pub fn table_commit(&mut self, id: CheckpointId, rows: &[Row]) -> Verdict {
        for commit in &mut self.commits {
            if commit.manifest.id == id {
                require!(commit.table != InTable::There, "the table got the rows of {id} twice");
                require!(commit.results == rows, "the table got {rows:?} for {id}, and Kafka {:?}", commit.results);
                commit.table = InTable::There;
                return Ok(());
            }
            require!(commit.table != InTable::Owed, "the table got {id} and lacks {}", commit.manifest.id);
        }
        Err(format!("the table got the rows of {id}, which was not committed"))
    }

    /// Redis has only what was committed.
    pub fn recorded(&self, id: CheckpointId, offsets: &BTreeMap<String, String>) -> Verdict {
        let committed = self.find(id).map(|commit| commit.manifest.offsets());
        require!(committed.as_ref() == Some(offsets), "Redis got {offsets:?} for {id}, and Kafka has {committed:?}");
        Ok(())
    }

    /// Whether all input has had its effect, in Kafka and in the table.
    pub fn is_done(&self) -> bool {
        let is_at_end = |last: &Commit| last.offsets.iter().copied().eq(self.input.records.iter().map(Vec::len));
        self.commits.last().is_some_and(is_at_end) && self.commits.iter().all(|commit| commit.table != InTable::Owed)
    }
}
