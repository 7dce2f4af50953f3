//! What a pipeline asks of Kafka. [`Cluster`](super::Cluster) answers through librdkafka, and the simulation with a
//! model. All calls block.

use std::{collections::HashMap, time::Duration};

use tokio::runtime::Handle;
use weir_core::{
    Millis,
    batch::Header,
    checkpoint::{CommitRecord, Manifest, Offset},
    pipeline::Pipeline,
    positions::{Extent, TopicExtent},
};

use super::{Destination, Destinations, Fetched, Message, Operation};
use crate::{Fault, Result};

const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicShape {
    pub id: String,
    pub partitions: i32,
    /// Of its first partition.
    pub replicas: usize,
    /// What Weir may do with it, if that was asked for and the broker says.
    pub rights: Option<Vec<Operation>>,
}

/// A place in any partition.
#[derive(Clone, Copy)]
pub enum Place {
    First,
    /// The high watermark.
    End,
    /// The last stable offset: the end, or the start of a transaction that is still open.
    StableEnd,
    /// The first record at or after a time, or else the stable end.
    Time(Millis),
}

pub trait Kafka: Send + Sync {
    /// For messages.
    fn address(&self) -> &str;

    /// The cluster's. None if no broker answers.
    fn id(&self) -> Option<String>;

    /// What the client last had trouble with. Call it now and then, since the troubles queue up.
    fn complaint(&self) -> Option<String>;

    fn topics(&self) -> Result<Vec<String>>;

    /// Those of the topics that exist.
    fn describe(&self, topics: &[&str]) -> Result<HashMap<String, TopicShape>>;

    fn offsets(&self, partitions: &[(&str, i32)], place: Place) -> Result<Vec<Offset>>;

    /// What a group has committed for each partition.
    fn group_offsets(&self, group: &str, partitions: &[(&str, i32)]) -> Result<Vec<Option<Offset>>>;

    /// Copies a checkpoint's positions to the group, for tools that show lag. Weir never reads them back.
    fn mirror(&self, checkpoint: &Manifest) -> Result<()>;

    /// Creates the topics of the sinks whose topic no field chooses, and Weir's own. `sources` are the topics that the
    /// pipeline reads, which new ones take after.
    fn prepare_topics(&self, io: &Handle, pipeline: &Pipeline, sources: &[TopicExtent]) -> Result<Destinations>;

    /// The same for a topic that a field has chosen.
    fn prepare_sink(&self, io: &Handle, name: &str, sources: &[TopicExtent]) -> Result<Destination>;

    /// Makes room for so many tasks in the commits' topic, and if they exchange records, in a topic for that.
    fn prepare_tasks(
        &self,
        io: &Handle,
        pipeline: &str,
        sources: &[TopicExtent],
        tasks: u32,
        exchange: bool,
    ) -> Result<()>;

    /// Deletes a partition's records before this offset.
    fn trim(&self, topic: &str, partition: i32, before: Offset) -> Result<()>;

    /// Fences every earlier producer of this id, and aborts the transaction that one left open. The last topic is the
    /// commits'.
    fn fence(&self, id: &str, timeout: Duration, topics: &[&Destination]) -> Result<Box<dyn Writer>>;

    /// With all its partitions paused. `patience` is how long the broker may hold a fetch that finds nothing, and so how
    /// late an end is noticed. So many `clients` share the work.
    fn reader(&self, partitions: &[(&str, i32)], patience: Duration, clients: usize) -> Result<Box<dyn Reader>>;

    /// The topics that a pipeline names, or else those that match its pattern now, sorted.
    fn source_topics(&self, pipeline: &Pipeline) -> Result<Vec<String>> {
        let Some(pattern) = &pipeline.source.pattern else {
            return Ok(pipeline.source.topics.iter().map(|topic| topic.name.clone()).collect());
        };
        let mut names = self.topics()?;
        names.retain(|name| pipeline.source_index(name).is_some());
        names.sort();
        if names.is_empty() {
            return Err(Fault::passing(format_args!("no topic in Kafka matches {}", pattern.text)));
        }
        Ok(names)
    }

    /// The id and the offsets of each topic. One that does not exist is fatal.
    fn extents(&self, topics: &[String]) -> Result<Vec<TopicExtent>> {
        let topics: Vec<&str> = topics.iter().map(|name| &**name).collect();
        let (shapes, mut extents) = (self.describe(&topics)?, Vec::new());
        for name in topics {
            let brokers = self.address();
            let missing = || Fault::fatal(format_args!("the source topic {name} does not exist in Kafka at {brokers}"));
            let shape = shapes.get(name).ok_or_else(missing)?;
            if shape.id == NO_TOPIC_ID {
                return Err(Fault::fatal(format_args!("Kafka at {brokers} has no topic ids; Weir needs 2.8 or later")));
            }
            let partitions: Vec<_> = (0..shape.partitions).map(|partition| (name, partition)).collect();
            let bounds =
                self.offsets(&partitions, Place::First)?.into_iter().zip(self.offsets(&partitions, Place::End)?);
            let partitions = bounds.map(|(first, end)| Extent { first, end }).collect();
            extents.push(TopicExtent { name: name.to_owned(), id: shape.id.clone(), partitions });
        }
        Ok(extents)
    }
}

/// The most events that one [`Reader::poll`] gives.
pub const EVENTS_AT_ONCE: usize = 256;

pub enum Event {
    Record(Message),
    /// There is nothing readable before this offset that has not been given, and nothing after it yet.
    End(Offset),
    /// The next offset is no longer in the partition, or the partition was cut back behind it. Reading it has stopped.
    OutOfRange,
}

/// Reads committed records, on the thread that made it, which they wake. It names a partition by its index.
pub trait Reader {
    /// Goes on from the caller's own positions, so that nothing rests on the client's idea of them.
    fn resume(&mut self, from: &[(usize, Offset)]) -> Result<()>;

    /// Stops reading a partition, and drops what was fetched of it.
    fn pause(&mut self, index: usize) -> Result<()>;

    /// Shows up to `most` events, each with its partition, and counts them. If there are none it waits for some, until
    /// the time is up or the thread is woken.
    fn poll(&mut self, most: usize, wait: Duration, visit: &mut dyn FnMut(usize, Event) -> Result<()>)
    -> Result<usize>;

    fn nothing_fetched(&self) -> Fetched;
}

pub struct Outgoing<'a, 'h> {
    /// An index into the writer's topics.
    pub topic: usize,
    /// Chooses the partition of a record without a key: records of one lane stay in order.
    pub lane: u32,
    /// None for now.
    pub timestamp: Option<Millis>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'h mut dyn Iterator<Item = Header<'a>>,
}

/// A transactional producer. After any error its outcome is unknown: drop it, and recover.
pub trait Writer: Send {
    /// The index for [`Outgoing`] of a topic that exists.
    fn topic(&mut self, name: &str, partitions: i32) -> Result<usize>;

    /// Adds a record to the open transaction, or to a new one. It waits while the producer's queue is full.
    fn send(&mut self, record: Outgoing) -> Result<()>;

    /// Gives up any wait for a broker once this fails.
    fn wait_only_while(&mut self, is_wanted: Box<dyn Fn() -> Result<()> + Send>);

    /// How long the open transaction has been open.
    fn open_for(&self) -> Duration;

    /// Fails if a record could not be written, or if the open transaction has run out of time.
    fn check(&self) -> Result<()>;

    /// Commits the open transaction, with this record in a partition of the commits' topic. An error does not mean that it was not
    /// committed.
    fn commit(&mut self, partition: i32, record: &CommitRecord) -> Result<()>;

    /// Aborts the open transaction if it can, so that readers need not wait for its time-out.
    fn abandon(&mut self);
}
