//! Finds the last commit records of a pipeline and its tasks.

use std::{collections::BTreeMap, ops::Range};

use weir_core::checkpoint::{CommitRecord, Offset};

use super::{Kafka, Place, scan};
use crate::{OrFault, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum LastCommit {
    /// As far as a reader can see now. A running host may be committing another.
    Visible,
    /// Wait for the transactions that are open now. After fencing, the answer then cannot change.
    Final,
}

/// For each of these partitions. None if the topic does not exist, or the partition holds no commit.
pub fn last_commits(
    cluster: &dyn Kafka,
    topic: &str,
    partitions: Range<i32>,
    which: LastCommit,
) -> Result<Vec<Option<CommitRecord>>> {
    if cluster.describe(&[topic])?.is_empty() {
        return Ok(vec![None; partitions.len()]);
    }
    let offsets = |place| cluster.offsets(&Vec::from_iter(partitions.clone().map(|number| (topic, number))), place);
    let firsts = offsets(Place::First)?;
    let ends = offsets(if which == LastCommit::Final { Place::End } else { Place::StableEnd })?;
    let mut unread: Vec<_> = partitions.clone().zip(firsts.into_iter().zip(ends)).collect();
    let (mut found, mut tail) = (BTreeMap::new(), 64);
    while !unread.is_empty() {
        let from = |first: Offset, end: Offset| first.max(Offset(end.0 - tail));
        let ranges: Vec<_> = unread.iter().map(|&(number, (first, end))| (number, from(first, end)..end)).collect();
        scan(cluster, topic, &ranges, |number, record| {
            found.insert(number, record.value().unwrap_or_default().to_vec());
            Ok(true)
        })?;
        unread.retain(|&(number, (first, end))| !found.contains_key(&number) && from(first, end) > first);
        tail *= 64;
    }
    let decode = |value: &Vec<u8>| CommitRecord::decode(value).or_fatal(format_args!("the last record of {topic}"));
    partitions.map(|number| found.get(&number).map(decode).transpose()).collect()
}
