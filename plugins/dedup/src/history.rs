//! Tells a row's new changes from those that are sent again.
//!
//! A connector that restarts repeats a stretch of the log, in order and up to where it had been. So where a change might
//! be either, it is kept, and what would hold back the changes after it is forgotten: the row still ends as it should.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weir_sdk::prelude::*;

use super::position::Position;

/// How many different changes at one position are remembered.
const MOST_DIGESTS: usize = 8;

#[derive(Clone, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Rank {
    Number(Decimal),
    /// In nanoseconds.
    Time(Decimal),
    Text(String),
}

pub struct Change {
    /// None outside a change stream.
    pub op: Option<Op>,
    pub rank: Option<Rank>,
    pub position: Option<Position>,
    /// Of its `op` and its row.
    pub digest: u64,
}

/// Its fields' names are in each stored entry.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// Of the furthest change from the log, and of the changes that share that position.
    #[serde(rename = "p", skip_serializing_if = "Option::is_none")]
    streamed: Option<Position>,
    #[serde(rename = "h", skip_serializing_if = "SmallVec::is_empty")]
    digests: SmallVec<u64, 1>,
    /// Of the last snapshot's read, with its digest.
    #[serde(rename = "s", skip_serializing_if = "Option::is_none")]
    read: Option<Box<(Position, u64)>>,
    /// A change from before that read was kept after it: a transaction that was open during the snapshot, or a repeat.
    #[serde(rename = "o", skip_serializing_if = "std::ops::Not::not")]
    is_overtaken: bool,
    /// The last transaction of each origin before the present one.
    #[serde(rename = "g", skip_serializing_if = "Vec::is_empty")]
    origins: Vec<(u64, u64)>,
    /// The latest of any change. None that is repeated is later.
    #[serde(rename = "t", skip_serializing_if = "Option::is_none")]
    time: Option<Millis>,
    /// Since the last delete.
    #[serde(rename = "r", skip_serializing_if = "Option::is_none")]
    rank: Option<Rank>,
    /// Of the last delete, where a field orders the changes.
    #[serde(rename = "d", skip_serializing_if = "Option::is_none")]
    deleted: Option<Box<Position>>,
    /// If the last record was a delete, whether it was kept. Its tombstone shares its fate.
    #[serde(rename = "k", skip_serializing_if = "Option::is_none")]
    last_delete: Option<bool>,
}

type Verdict = Result<bool, &'static str>;

impl History {
    /// Whether the change is new. The error says why that cannot be told.
    pub fn judge(&mut self, Change { op, rank, position, digest }: Change, is_ranked: bool) -> Verdict {
        let last_delete = self.last_delete.take();
        let position = match (op, position) {
            (Some(Op::Delete), None) => {
                // Alone, it is all that compaction has left of a delete.
                if last_delete.is_none() {
                    *self = Self::default();
                }
                return Ok(last_delete.unwrap_or(true));
            }
            (_, position) => position.unwrap_or_default(),
        };
        if position.order.is_empty() && !is_ranked && op != Some(Op::Read) {
            return Err("the change has no position in its `source`");
        }
        let (time, is_from_before_delete) = (
            position.time,
            self.deleted.as_ref().is_some_and(|deleted| self.compare(&position, deleted) == Some(Ordering::Less)),
        );
        let by_rank = rank.as_ref().zip(self.rank.as_ref()).and_then(|(rank, last)| rank.partial_cmp(last));
        let is_new = match by_rank {
            _ if is_from_before_delete => false,
            Some(Ordering::Less) => false,
            Some(Ordering::Greater) => {
                self.digests.clear();
                self.note(position.clone(), digest);
                true
            }
            _ if op.is_none() => by_rank.is_none(),
            _ if op == Some(Op::Read) => self.judge_read(position.clone(), digest),
            _ => self.judge_streamed(position.clone(), digest)?,
        };
        self.time = self.time.max(time);
        self.last_delete = (op == Some(Op::Delete)).then_some(is_new);
        if is_new {
            self.rank = rank;
            if is_ranked && op == Some(Op::Delete) {
                self.deleted = Some(Box::new(position));
            }
        }
        Ok(is_new)
    }

    fn judge_streamed(&mut self, position: Position, digest: u64) -> Verdict {
        let order = self.streamed.as_ref().map_or(Some(Ordering::Greater), |last| self.compare(&position, last));
        let is_new = match order
            .ok_or("the change is from another server or log than its row's last, and they share no GTIDs")?
        {
            Ordering::Less if self.is_later(&position) => {
                return Err("the change is later than its row's last, but earlier in the log");
            }
            Ordering::Less => false,
            Ordering::Equal => !self.digests.contains(&digest),
            Ordering::Greater => true,
        };
        if is_new {
            self.is_overtaken |=
                self.read.as_ref().is_some_and(|read| in_log(&position, &read.0) == Some(Ordering::Less));
            self.note(position, digest);
        }
        Ok(is_new)
    }

    fn judge_read(&mut self, position: Position, digest: u64) -> bool {
        let to_read = self.read.as_ref().map(|read| {
            in_log(&position, &read.0)
                .map(|order| order.then(if read.1 == digest { Ordering::Less } else { Ordering::Greater }))
        });
        let to_streamed = self.streamed.as_ref().map(|last| in_log(&position, last));
        let is_behind = |order| order == Some(Some(Ordering::Less));
        let is_repeat = is_behind(to_streamed) || is_behind(to_read) && !self.is_overtaken;
        if is_repeat && !self.is_later(&position) {
            return false;
        }
        // It may be stale, or from a log that has begun again.
        if is_repeat || self.is_overtaken || to_streamed == Some(None) {
            *self = Self { rank: self.rank.take(), time: self.time, ..Self::default() };
        }
        self.read = (!position.order.is_empty()).then(|| Box::new((position, digest)));
        true
    }

    fn is_later(&self, position: &Position) -> bool {
        position.time.zip(self.time).is_some_and(|(own, latest)| own > latest)
    }

    /// Of a change that is kept.
    fn note(&mut self, position: Position, digest: u64) {
        match self.streamed.as_ref().and_then(|last| self.compare(&position, last)) {
            Some(Ordering::Less) => return,
            Some(Ordering::Equal) if self.digests.len() == MOST_DIGESTS => _ = self.digests.remove(0),
            Some(Ordering::Equal) => {}
            _ => self.digests.clear(),
        }
        self.digests.push(digest);
        let origin = position.gtid.map(|(origin, _)| origin);
        if let Some(last) =
            self.streamed.replace(position).and_then(|last| last.gtid).filter(|last| Some(last.0) != origin)
        {
            self.origins.retain(|(own, _)| *own != last.0);
            self.origins.push(last);
        }
    }

    /// Of two changes from the log. None if nothing orders them.
    fn compare(&self, own: &Position, last: &Position) -> Option<Ordering> {
        match (own.gtid, last.gtid) {
            (Some(own_id), Some(last_id)) if own_id.0 == last_id.0 => {
                // A transaction that a failover cut in two is in another file the second time.
                let is_same_file = own.log == last.log && own.order.first() == last.order.first();
                Some(own_id.1.cmp(&last_id.1).then(if is_same_file {
                    own.order.cmp(&last.order)
                } else {
                    Ordering::Greater
                }))
            }
            (Some((origin, number)), Some(_)) => {
                let is_known = self.origins.iter().any(|&(own, last)| own == origin && number <= last);
                Some(if is_known { Ordering::Less } else { Ordering::Greater })
            }
            _ if own.order.is_empty() && last.order.is_empty() => Some(Ordering::Equal),
            // A snapshot's reads name no server.
            _ => in_log(own, last).filter(|_| own.server == last.server || own.server == 0 || last.server == 0),
        }
    }
}

fn in_log(own: &Position, other: &Position) -> Option<Ordering> {
    (own.log == other.log && !own.order.is_empty() && !other.order.is_empty()).then(|| own.order.cmp(&other.order))
}
