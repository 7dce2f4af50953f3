//! Where every record went.

use std::collections::BTreeMap;

use crate::batch::Batch;

/// Plugins choose the names of reasons and counters, so only this many are counted apart.
const MAX_NAMES: usize = 64;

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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OperatorTally {
    pub received: u64,
    /// Dropped on purpose, or taken into a result.
    pub removed: u64,
    pub made: u64,
    /// The plugin's own.
    pub counters: BTreeMap<String, u64>,
}

/// Adds to the count of a name, or of `other` if there are too many names.
pub fn add_named(counts: &mut BTreeMap<String, u64>, name: &str, amount: u64) {
    let name = if counts.len() < MAX_NAMES || counts.contains_key(name) { name } else { "other" };
    let count = counts.entry(name.to_owned()).or_default();
    *count = count.saturating_add(amount);
}

impl Tally {
    /// Counts a batch that has passed every stage.
    pub fn count<'a>(&mut self, batch: &'a Batch, ids: impl Iterator<Item = &'a String>) {
        self.read += batch.read() as u64;
        self.written += batch.live.len() as u64;
        self.withheld += batch.withheld;
        batch.dead_letters.iter().for_each(|dead| add_named(&mut self.dead_letters, &dead.reason, 1));
        self.add_operators(ids.zip(&batch.tallies));
    }

    pub fn add(&mut self, other: &Self) {
        self.read += other.read;
        self.written += other.written;
        self.withheld += other.withheld;
        other.dead_letters.iter().for_each(|(reason, &count)| add_named(&mut self.dead_letters, reason, count));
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
            other.counters.iter().for_each(|(name, &amount)| add_named(&mut operator.counters, name, amount));
        }
    }
}
