//! Finds the record that a plugin fails on. A call takes many, so those of a failed batch are replayed one at a time.

use std::{collections::HashMap, ops::RangeInclusive, sync::Arc};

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
pub struct Suspects(HashMap<(Arc<str>, i32), RangeInclusive<Offset>>);

/// By the partitions' names, since a batch from other tasks has its own list of them.
fn origins(batch: &Batch) -> impl Iterator<Item = ((Arc<str>, i32), Offset)> {
    batch.records.iter().flat_map(|record| record.origin).map(|origin| {
        let partition = &batch.partitions[origin.partition as usize];
        ((partition.topic_name.clone(), partition.number), origin.offset)
    })
}

impl Suspects {
    pub fn of(batch: &Batch) -> Self {
        let mut suspects = Self::default();
        origins(batch).for_each(|(partition, offset)| suspects.widen(partition, offset));
        suspects
    }

    pub fn add(&mut self, others: &Self) {
        for (partition, range) in &others.0 {
            self.widen(partition.clone(), *range.start());
            self.widen(partition.clone(), *range.end());
        }
    }

    pub fn overlap(&self, batch: &Batch) -> bool {
        !self.0.is_empty()
            && origins(batch).any(|(partition, offset)| self.0.get(&partition).is_some_and(|own| own.contains(&offset)))
    }

    fn widen(&mut self, partition: (Arc<str>, i32), offset: Offset) {
        let range = self.0.entry(partition).or_insert(offset..=offset);
        *range = offset.min(*range.start())..=offset.max(*range.end());
    }
}
