//! Finds the record that a plugin fails on. A call takes many, so those of a failed batch are replayed one at a time.

use std::{collections::HashMap, ops::RangeInclusive};

use weir_core::{batch::Batch, checkpoint::Offset};

/// What a plugin failed on.
#[derive(Clone)]
pub enum Culprit {
    /// By its address.
    Record(String),
    Among(Suspects),
}

/// A range of offsets for each of some partitions.
#[derive(Clone, Default)]
pub struct Suspects(HashMap<u32, RangeInclusive<Offset>>);

impl Suspects {
    pub fn of(batch: &Batch) -> Self {
        let mut suspects = Self::default();
        batch
            .records
            .iter()
            .flat_map(|record| record.origin)
            .for_each(|origin| suspects.widen(origin.partition, origin.offset));
        suspects
    }

    pub fn add(&mut self, others: &Self) {
        for (&partition, range) in &others.0 {
            self.widen(partition, *range.start());
            self.widen(partition, *range.end());
        }
    }

    pub fn overlap(&self, batch: &Batch) -> bool {
        let mut origins = batch.records.iter().flat_map(|record| record.origin);
        !self.0.is_empty()
            && origins.any(|origin| self.0.get(&origin.partition).is_some_and(|range| range.contains(&origin.offset)))
    }

    fn widen(&mut self, partition: u32, offset: Offset) {
        let range = self.0.entry(partition).or_insert(offset..=offset);
        *range = offset.min(*range.start())..=offset.max(*range.end());
    }
}
