use std::{ops::Range, sync::Arc};

use weir_core::{Millis, batch::Header, checkpoint::Offset, replay::Replayed};
use weir_io::{
    Result,
    kafka::{self, Kafka, Message, Place},
};

use super::*;
use crate::Stored;

/// A pipeline's dead letters, as committed when this was opened.
pub struct Letters {
    pub topic: String,
    pipeline: String,
    cluster: Arc<dyn Kafka>,
    /// For each partition, its name in [`Replayed`] and the offsets that it has.
    partitions: Vec<(Arc<str>, Range<Offset>)>,
    replayed: Replayed,
}

pub struct Letter {
    pub partition: i32,
    pub offset: Offset,
    pub written: Millis,
    pub is_replayed: bool,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// Its partition's name in [`Replayed`], and first offset.
    pub(crate) home: (Arc<str>, Offset),
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// How many of the headers are the record's own.
    own: usize,
}

impl Letters {
    pub fn open(stored: &Stored) -> Result<Self> {
        let cluster = stored.connect()?;
        let mut checkpoint = stored.require_checkpoint(&*cluster)?;
        let topic = checkpoint.outputs.pop().unwrap_or_default();
        let mut partitions = Vec::new();
        if let Some(shape) = cluster.describe(&[&topic])?.remove(&topic) {
            let all: Vec<_> = (0..shape.partitions).map(|partition| (&*topic, partition)).collect();
            let bounds = cluster.offsets(&all, Place::First)?.into_iter().zip(cluster.offsets(&all, Place::StableEnd)?);
            let partition = |(number, (first, end))| (format!("{}:{number}", shape.id).into(), first..end);
            partitions = bounds.enumerate().map(partition).collect();
        }
        Ok(Self { topic, pipeline: stored.name.clone(), cluster, partitions, replayed: checkpoint.replayed })
    }

    /// Shows each, in its partition's order, until `visit` says false. With `among`, only the letters at those
    /// partitions and offsets.
    pub fn visit(&self, among: Option<&[(i32, Offset)]>, mut visit: impl FnMut(Letter) -> bool) -> Result<()> {
        let mut among = among.map(<[_]>::to_vec);
        among.iter_mut().for_each(|among| among.sort());
        let range = |(partition, (_, all)): (i32, &(_, Range<Offset>))| {
            let Some(among) = &among else { return Some((partition, all.clone())) };
            let mut own = among.iter().filter(|(own, offset)| *own == partition && all.contains(offset));
            let first = own.next()?.1;
            Some((partition, first..Offset(own.next_back().map_or(first, |last| last.1).0 + 1)))
        };
        let ranges: Vec<_> = (0..).zip(&self.partitions).filter_map(range).collect();
        kafka::scan(&*self.cluster, &self.topic, &ranges, |partition, record| {
            let is_wanted =
                among.as_ref().is_none_or(|among| among.binary_search(&(partition, record.offset())).is_ok());
            Ok(is_wanted.then(|| self.letter(partition, record)).flatten().is_none_or(&mut visit))
        })
    }

    /// None for a record that is not one of this pipeline's dead letters: the topic may be shared.
    fn letter(&self, partition: i32, record: &Message) -> Option<Letter> {
        let (headers, (home, range)) = (record.headers().collect::<Vec<_>>(), &self.partitions[partition as usize]);
        let named = headers.iter().rposition(|(name, _)| *name == PIPELINE.as_bytes())?;
        if headers[named].1 != Some(self.pipeline.as_bytes()) || !range.contains(&record.offset()) {
            return None;
        }
        let has_origin = named.checked_sub(ORIGIN.len()).filter(|&first| headers[first].0 == ORIGIN[0].as_bytes());
        Some(Letter {
            offset: record.offset(),
            written: record.timestamp(),
            is_replayed: self.replayed.has(home, record.offset()),
            key: record.key().map(Vec::from),
            value: record.value().map(Vec::from),
            home: (home.clone(), range.start),
            headers: headers.iter().map(|(name, value)| (name.to_vec(), value.map(Vec::from))).collect(),
            own: has_origin.unwrap_or(named),
            partition,
        })
    }
}

impl Letter {
    pub fn reason(&self) -> &str {
        self.text(REASON).unwrap_or_default()
    }

    pub fn message(&self) -> &str {
        self.text(MESSAGE).unwrap_or_default()
    }

    /// The id of the operator that rejected it.
    pub fn operator(&self) -> Option<&str> {
        self.text(OPERATOR)
    }

    /// The topic, partition and offset of its source record.
    pub fn origin(&self) -> Option<(&str, i32, Offset)> {
        Some((self.text(ORIGIN[0])?, self.number(ORIGIN[1])?.try_into().ok()?, Offset(self.number(ORIGIN[2])?)))
    }

    pub fn bytes(&self) -> usize {
        let parts = self.headers.iter().map(|(_, value)| value).chain([&self.key, &self.value]);
        parts.flatten().map(Vec::len).sum()
    }

    pub(super) fn own_headers(&self) -> impl Iterator<Item = Header<'_>> {
        self.headers[..self.own].iter().map(|(name, value)| (&**name, value.as_deref()))
    }

    /// One of Weir's headers, whose value may be null.
    pub(super) fn note(&self, name: &str) -> Option<Option<&[u8]>> {
        self.headers[self.own..].iter().find(|(own, _)| own == name.as_bytes()).map(|(_, value)| value.as_deref())
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.note(name)??).ok()
    }

    pub(super) fn number(&self, name: &str) -> Option<i64> {
        self.text(name)?.parse().ok()
    }
}
