//! Where every record went.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Stage};

/// Plugins choose the names of reasons and counters, so only this many are counted apart.
const MAX_NAMES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub read: u64,
    pub written: u64,
    /// Results from before `emit_from`.
    pub withheld: u64,
    /// Sent to other tasks, and taken from them.
    pub departed: u64,
    pub arrived: u64,
    /// By reason.
    pub dead_letters: BTreeMap<String, u64>,
    /// Those of them that no operator rejected.
    pub dead_at_source: u64,
    pub dead_at_sinks: u64,
    /// By id, in the order in which they were first met.
    pub operators: Vec<(String, OperatorTally)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperatorTally {
    pub received: u64,
    /// Dropped on purpose, or taken into a result.
    pub removed: u64,
    pub made: u64,
    pub rejected: u64,
    /// In the plugin, or waiting for rows of its tables.
    pub busy: Duration,
    /// The plugin's own.
    pub counters: BTreeMap<String, u64>,
}

impl OperatorTally {
    /// How many came out of it.
    pub fn passed(&self) -> u64 {
        (self.received + self.made).saturating_sub(self.removed + self.rejected)
    }
}

/// Adds to the count of a name, or of `other` if there are too many names.
pub fn add_named(counts: &mut BTreeMap<String, u64>, name: &str, amount: u64) {
    let name = if counts.len() < MAX_NAMES || counts.contains_key(name) { name } else { "other" };
    let count = counts.entry(name.to_owned()).or_default();
    *count = count.saturating_add(amount);
}

impl Tally {
    /// Counts a batch that has passed every stage.
    pub fn count<'a>(&mut self, batch: &'a Batch, ids: impl Iterator<Item = &'a String> + Clone) {
        *if batch.arrived.is_some() { &mut self.arrived } else { &mut self.read } += batch.read() as u64;
        self.departed += batch.departed;
        self.written += batch.live.len() as u64;
        self.withheld += batch.withheld;
        self.add_operators(ids.clone().zip(&batch.tallies));
        for dead in &batch.dead_letters {
            add_named(&mut self.dead_letters, &dead.reason, 1);
            match dead.stage {
                Stage::Source => self.dead_at_source += 1,
                Stage::Sink => self.dead_at_sinks += 1,
                Stage::Operator(index) => {
                    let id = ids.clone().nth(index.into());
                    self.operators.iter_mut().filter(|(own, _)| Some(own) == id).for_each(|(_, own)| own.rejected += 1);
                }
            }
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.read += other.read;
        self.written += other.written;
        self.withheld += other.withheld;
        self.departed += other.departed;
        self.arrived += other.arrived;
        self.dead_at_source += other.dead_at_source;
        self.dead_at_sinks += other.dead_at_sinks;
        other.dead_letters.iter().for_each(|(reason, &count)| add_named(&mut self.dead_letters, reason, count));
        self.add_operators(other.operators.iter().map(|(id, operator)| (id, operator)));
    }

    /// The records that have been counted since it was as `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let reasons = self.dead_letters.iter();
        let reasons =
            reasons.map(|(reason, count)| (reason.clone(), count - earlier.dead_letters.get(reason).unwrap_or(&0)));
        let operator = |(id, own): &(String, OperatorTally)| {
            let old = earlier.operator(id).cloned().unwrap_or_default();
            let (received, removed) = (own.received - old.received, own.removed - old.removed);
            let (made, rejected) = (own.made - old.made, own.rejected - old.rejected);
            (id.clone(), OperatorTally { received, removed, made, rejected, ..OperatorTally::default() })
        };
        Self {
            read: self.read - earlier.read,
            written: self.written - earlier.written,
            withheld: self.withheld - earlier.withheld,
            departed: self.departed - earlier.departed,
            arrived: self.arrived - earlier.arrived,
            dead_letters: reasons.filter(|&(_, count)| count > 0).collect(),
            dead_at_source: self.dead_at_source - earlier.dead_at_source,
            dead_at_sinks: self.dead_at_sinks - earlier.dead_at_sinks,
            operators: self.operators.iter().map(operator).collect(),
        }
    }

    pub fn operator(&self, id: &str) -> Option<&OperatorTally> {
        self.operators.iter().find(|(own, _)| own == id).map(|(_, operator)| operator)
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

    /// Whether each record that was read or made was written, withheld, removed or dead-lettered, or is between tasks.
    pub fn adds_up(&self) -> bool {
        self.read + self.made() + self.arrived
            == self.written + self.withheld + self.removed() + self.dead() + self.departed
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
            operator.rejected += other.rejected;
            operator.busy += other.busy;
            other.counters.iter().for_each(|(name, &amount)| add_named(&mut operator.counters, name, amount));
        }
    }
}
