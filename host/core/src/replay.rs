//! Dead letters that go through the pipeline again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Millis, checkpoint::Offset};

/// Some of a pipeline's operators, by index. A pipeline has at most 64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operators(u64);

impl Operators {
    #[inline]
    pub fn has(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }
}

impl FromIterator<usize> for Operators {
    fn from_iter<I: IntoIterator<Item = usize>>(indexes: I) -> Self {
        Self(indexes.into_iter().fold(0, |all, index| all | 1 << index))
    }
}

/// What a replayed record brings from its first time through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Return {
    /// Those that took it the first time. Whatever they emit for it, they have emitted already.
    pub passed: Operators,
    /// Those of them that must not see it again.
    pub skips: Operators,
    /// The index of the operator that made it.
    pub maker: Option<u16>,
    /// Its event time, if its value is not the source's.
    pub time: Option<Millis>,
    /// The index of the operator that dropped it this time, or took it into a result.
    pub removed_by: Option<u16>,
}

/// What became of a replayed record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Written,
    /// By this operator.
    Removed(String),
    /// It is from before `emit_from`.
    Withheld,
    /// A new dead letter, for this reason.
    Dead(String),
    /// It was not sent through, for this reason.
    Refused(String),
}

/// The dead letters that have been replayed: for each `TOPIC_ID:PARTITION`, sorted ranges of offsets, each with its
/// first and the one after its last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replayed(BTreeMap<String, Vec<(i64, i64)>>);

impl Replayed {
    pub fn has(&self, partition: &str, Offset(offset): Offset) -> bool {
        let ranges = self.0.get(partition).map_or(&[][..], Vec::as_slice);
        ranges.get(ranges.partition_point(|&(_, end)| end <= offset)).is_some_and(|&(first, _)| first <= offset)
    }

    /// False if it was there already.
    pub fn add(&mut self, partition: &str, offset: Offset) -> bool {
        if self.has(partition, offset) {
            return false;
        }
        let (ranges, Offset(offset)) = (self.0.entry(partition.to_owned()).or_default(), offset);
        let from = ranges.partition_point(|&(_, end)| end < offset);
        let until = ranges.partition_point(|&(first, _)| first <= offset + 1);
        let join = |(first, end): (i64, i64), other: &(i64, i64)| (first.min(other.0), end.max(other.1));
        let joined = ranges[from..until].iter().fold((offset, offset + 1), join);
        ranges.splice(from..until, [joined]);
        true
    }

    /// Forgets those that Kafka has deleted.
    pub fn forget_before(&mut self, partition: &str, Offset(first): Offset) {
        self.0.get_mut(partition).into_iter().for_each(|ranges| ranges.retain(|&(_, end)| end > first));
    }
}
