//! Finds a pipeline's last commit record.

use weir_core::checkpoint::{CommitRecord, Offset};

use super::{Kafka, Place, scan};
use crate::{OrFault, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum LastCommit {
    /// As far as a reader can see now. A running host may be committing another.
    Visible,
    /// After fencing: wait until no transaction is open, so that the answer cannot change.
    Final,
}

/// None if the topic does not exist, or holds no commit.
pub fn last_commit(cluster: &dyn Kafka, topic: &str, which: LastCommit) -> Result<Option<CommitRecord>> {
    if cluster.describe(&[topic])?.is_empty() {
        return Ok(None);
    }
    let offset = |place| cluster.offsets(&[(topic, 0)], place).map(|offsets| offsets[0]);
    let first = offset(Place::First)?;
    let end = offset(if which == LastCommit::Final { Place::End } else { Place::StableEnd })?;
    let mut tail = 64;
    loop {
        let from = first.max(Offset(end.0 - tail));
        match last_value(cluster, topic, from, end)? {
            Some(value) => {
                return CommitRecord::decode(&value).map(Some).or_fatal(format_args!("the last record of {topic}"));
            }
            None if from == first => return Ok(None),
            None => tail *= 64,
        }
    }
}

fn last_value(cluster: &dyn Kafka, topic: &str, from: Offset, end: Offset) -> Result<Option<Vec<u8>>> {
    let mut last = None;
    scan(cluster, topic, &[(0, from..end)], |_, record| {
        last = Some(record.value().unwrap_or_default().to_vec());
        Ok(true)
    })?;
    Ok(last)
}
