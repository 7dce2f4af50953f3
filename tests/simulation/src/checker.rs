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
    /// All but the pipeline's own while it is divided.
    commits: Vec<Commit>,
    /// The pipeline's own last, and its offsets by partition.
    last: Option<(Manifest, Vec<usize>)>,
    /// Of the present division: each task's last, and all that they have written.
    tasks: BTreeMap<u32, Manifest>,
    of_tasks: Vec<Row>,
    /// The processes that were told to go back to a checkpoint.
    pub rewinds: BTreeMap<Process, Manifest>,
}

struct Commit {
    manifest: Manifest,
    results: Vec<Row>,
    table: InTable,
}

fn offsets(manifest: &Manifest) -> Vec<usize> {
    manifest.partitions.iter().map(|state| state.offset.0 as usize).collect()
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
        let (commits, last, tasks, of_tasks, rewinds) = Default::default();
        Self { input, commits, last, tasks, of_tasks, rewinds }
    }

    pub fn last(&self) -> Option<&Manifest> {
        self.last.as_ref().map(|(last, _)| last)
    }

    /// The checkpoints that a recovery would read.
    pub fn standing(&self) -> impl Iterator<Item = &Manifest> {
        self.last().into_iter().chain(self.tasks.values().filter(|last| !last.share().is_fresh))
    }

    /// What the records between two sets of offsets must give, by partition and then in order.
    fn expected(&self, from: &[usize], to: &[usize]) -> Vec<Row> {
        let read = (0..)
            .zip(from.iter().zip(to))
            .flat_map(|(partition, (&from, &to))| (from..to).map(move |at| (partition, at)));
        read.map(|(partition, at): (usize, _)| (partition, at, self.input.records[partition][at].1))
            .filter(|row| row.2 != Fate::Repeated)
            .collect()
    }

    pub fn commit(&mut self, by: Process, manifest: Manifest, rows: Vec<Row>) -> Verdict {
        match manifest.share {
            Some(_) => self.commit_of_task(&manifest, &rows)?,
            None => self.commit_of_pipeline(by, &manifest, &rows)?,
        }
        let results: Vec<_> = rows.into_iter().filter(|row| row.2 != Fate::DeadLetter).collect();
        let table = if results.is_empty() || manifest.tables.is_empty() { InTable::There } else { InTable::Owed };
        self.commits.extend(manifest.division.is_none().then_some(Commit { manifest, results, table }));
        Ok(())
    }

    /// A task commits only within its division, and each row is right and new.
    fn commit_of_task(&mut self, manifest: &Manifest, rows: &[Row]) -> Verdict {
        let (id, seat) = (manifest.id, manifest.share().seat);
        let is_open =
            |(own, _): &&(Manifest, _)| own.division.as_ref().is_some_and(|division| division.seat(seat.task) == seat);
        let Some((_, from)) = self.last.as_ref().filter(is_open) else {
            return Err(format!("{id} is of a division that has ended"));
        };
        let last = self.tasks.insert(seat.task, manifest.clone()).map(|last| last.id);
        require!(
            last < Some(id) && manifest.parent == last,
            "{id} goes on from {:?}, not from {last:?}",
            manifest.parent
        );
        for row @ &(partition, offset, fate) in rows {
            let due = self.input.records.get(partition).and_then(|all| all.get(offset)).map(|record| record.1);
            require!(due == Some(fate), "{id} wrote {row:?}, and should have written {due:?}");
            require!(offset >= from[partition] && !self.of_tasks.contains(row), "{id} wrote {row:?} again");
            self.of_tasks.push(*row);
        }
        Ok(())
    }

    /// A transaction has the effect of just the records between the last one's offsets and its own, in their order. One
    /// that ends a division has the offsets of just what the tasks wrote.
    fn commit_of_pipeline(&mut self, by: Process, manifest: &Manifest, rows: &[Row]) -> Verdict {
        let (id, last, to) = (manifest.id, self.last().map(|last| last.id), offsets(manifest));
        require!(last < Some(id), "{id} was committed after {last:?}");
        require!(manifest.parent == last, "{id} goes on from {:?}, but the last commit was {last:?}", manifest.parent);
        require!(to.len() == self.input.records.len(), "{id} has the offsets {to:?}");
        let is_rewind = self.last().is_some_and(|last| last.savepoints != manifest.savepoints);
        let from = match is_rewind {
            true => offsets(&self.rewinds.remove(&by).ok_or(format!("{id} rewinds, unasked or a second time"))?),
            false => self.last.as_ref().map_or(vec![0; to.len()], |(_, offsets)| offsets.clone()),
        };
        require!(from.iter().zip(&to).all(|(from, to)| from <= to), "{id} moves back from {from:?} to {to:?}");

        let mut found = Vec::new();
        if manifest.division.is_none() {
            self.tasks.clear();
            found = std::mem::take(&mut self.of_tasks);
            found.retain(|_| !is_rewind);
            found.sort_by_key(|&(partition, offset, _)| (partition, offset));
        }
        found.extend(rows);
        found.sort_by_key(|row| row.0);
        let by_topic = |rows: Vec<Row>| rows.into_iter().partition::<Vec<_>, _>(|row| row.2 == Fate::DeadLetter);
        let (expected, found) = (by_topic(self.expected(&from, &to)), by_topic(found));
        require!(found == expected, "{id} has written {found:?}, and should have written {expected:?}");
        if is_rewind {
            let owed = self.commits.iter_mut().filter(|commit| commit.table == InTable::Owed);
            owed.for_each(|commit| commit.table = InTable::Optional);
        }
        self.last = Some((manifest.clone(), to));
        Ok(())
    }

    /// A table gets each committed checkpoint's results once, and nothing else; in order, but for those of tasks that run
    /// side by side.
    pub fn table_commit(&mut self, id: CheckpointId, rows: &[Row]) -> Verdict {
        let place = self.commits.iter().position(|commit| commit.manifest.id == id);
        let place = place.ok_or(format!("the table got the rows of {id}, which was not committed"))?;
        let seat = |commit: &Commit| commit.manifest.share.as_ref().map(|share| share.seat);
        let (before, [commit, ..]) = self.commits.split_at_mut(place) else { unreachable!("it was found") };
        let is_beside = |other: &Commit| {
            seat(other).zip(seat(commit)).is_some_and(|(one, own)| one.since == own.since && one != own)
        };
        if let Some(owed) = before.iter().find(|other| other.table == InTable::Owed && !is_beside(other)) {
            return Err(format!("the table got {id} and lacks {}", owed.manifest.id));
        }
        require!(commit.table != InTable::There, "the table got the rows of {id} twice");
        require!(commit.results == rows, "the table got {rows:?} for {id}, and Kafka {:?}", commit.results);
        commit.table = InTable::There;
        Ok(())
    }

    /// Redis has only what was committed.
    pub fn recorded(&self, id: CheckpointId, offsets: &BTreeMap<String, String>) -> Verdict {
        let committed =
            self.commits.iter().rfind(|commit| commit.manifest.id == id).map(|commit| commit.manifest.offsets());
        require!(committed.as_ref() == Some(offsets), "Redis got {offsets:?} for {id}, and Kafka has {committed:?}");
        Ok(())
    }

    pub fn ends(&self) -> Vec<usize> {
        self.input.records.iter().map(Vec::len).collect()
    }

    /// Whether all input has had its effect, in Kafka and in the table.
    pub fn is_done(&self) -> bool {
        let is_all = |(_, from): &(_, Vec<usize>)| self.expected(from, &self.ends()).len() == self.of_tasks.len();
        self.last.as_ref().is_some_and(is_all) && self.commits.iter().all(|commit| commit.table != InTable::Owed)
    }
}
