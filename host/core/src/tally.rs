//! Where every record went.

use std::collections::BTreeMap;

use crate::batch::Batch;

/// Plugins choose reasons, so only this many are counted apart.
const MAX_REASONS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub read: u64,
    pub written: u64,
    /// Results from before `emit_from`.
    pub withheld: u64,
    /// By reason.
    pub dead_letters: BTreeMap<String, u64>,
    /// By id, in the order in which they were first met.
    pub operators: Vec<(String, OperatorTally)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OperatorTally {
    pub received: u64,
    /// Dropped on purpose, or taken into a result.
    pub removed: u64,
    pub made: u64,
}

impl Tally {
    /// Counts a batch that has passed every stage.
    pub fn count<'a>(&mut self, batch: &'a Batch, ids: impl Iterator<Item = &'a String>) {
        self.read += batch.read() as u64;
        self.written += batch.live.len() as u64;
        self.withheld += batch.withheld;
        batch.dead_letters.iter().for_each(|dead| self.add_dead(&dead.reason, 1));
        self.add_operators(ids.zip(&batch.tallies));
    }

    pub fn add(&mut self, other: &Self) {
        self.read += other.read;
        self.written += other.written;
        self.withheld += other.withheld;
        other.dead_letters.iter().for_each(|(reason, &count)| self.add_dead(reason, count));
        self.add_operators(other.operators.iter().map(|(id, operator)| (id, operator)));
    }

    pub fn made(&self) -> u64 {
        self.operators.iter().map(|(_, operator)| operator.made).sum()
    }

    pub fn removed(&self) -> u64 {
        self.operators.iter().map(|(_, operator)| operator.removed).sum()
    }

    pub fn dead(&self) -> u64 {
        self.dead_letters.values().sum()
    }

    /// Whether each record that was read or made was written, withheld, removed or dead-lettered.
    pub fn adds_up(&self) -> bool {
        self.read + self.made() == self.written + self.withheld + self.removed() + self.dead()
    }

    fn add_dead(&mut self, reason: &str, count: u64) {
        let has_room = self.dead_letters.len() < MAX_REASONS || self.dead_letters.contains_key(reason);
        *self.dead_letters.entry(if has_room { reason } else { "other" }.to_owned()).or_default() += count;
    }

    fn add_operators<'a>(&mut self, others: impl Iterator<Item = (&'a String, &'a OperatorTally)>) {
        for (id, other) in others {
            let place = self.operators.iter().position(|(own, _)| own == id).unwrap_or_else(|| {
                self.operators.push((id.clone(), OperatorTally::default()));
                self.operators.len() - 1
            });
            let operator = &mut self.operators[place].1;
            operator.received += other.received;
            operator.removed += other.removed;
            operator.made += other.made;
        }
    }
}
