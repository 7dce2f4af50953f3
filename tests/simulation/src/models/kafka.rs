//! Kafka: an input topic that fills by and by, and transactions, of which the commit and exchange topics are the logs.
//!
//! As on a real broker, a commit is answered before its markers are written, an open transaction hides all that follows
//! it, one that lasts too long is aborted and its producer fenced, and a new producer starts only once the last one's
//! transaction is settled.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    task::Waker,
    time::Duration,
};

use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};
use weir_core::{
    Millis,
    checkpoint::{CommitRecord, Manifest, Offset},
    pipeline::{Pipeline, commit_topic, exchange_topic},
    positions::TopicExtent,
};
use weir_engine::{Scheduler, lock};
use weir_io::{
    Fault, Result,
    kafka::{Destination, Destinations, Event, Fetched, Kafka, Message, Outgoing, Place, Reader, TopicShape, Writer},
};

use crate::{
    checker::{self, Row},
    executor::Process,
    job::{DEAD_LETTERS, INPUT, Input, NAME, OUTPUT},
    network::{Link, Server},
    world::{Shared, World},
};

/// Of every record: long ago, so that the real clock caps none.
const TIMESTAMP: Millis = 1_000_000_000_000;
const SHORTEST_FETCH: Duration = Duration::from_millis(20);

pub struct Broker {
    pub input: Arc<Input>,
    /// By partition, how much of it has been produced.
    arrived: Vec<usize>,
    has_topics: bool,
    /// By transactional id.
    epochs: BTreeMap<String, u64>,
    /// The same, for those that have written and have no markers yet.
    unmarked: BTreeMap<String, Transaction>,
    logs: BTreeMap<Partition, Log>,
    group: Vec<Option<Offset>>,
    readers: Vec<Waker>,
}

type Partition = (String, i32);

#[derive(Default)]
struct Log {
    first: usize,
    /// None is a marker, or a record that was aborted.
    values: Vec<Option<Arc<[u8]>>>,
}

struct Transaction {
    record: CommitRecord,
    rows: Vec<Row>,
    /// Of its records.
    places: Vec<(Partition, usize)>,
    is_committed: bool,
}

impl Broker {
    pub fn new(input: Arc<Input>) -> Self {
        let (partitions, (epochs, unmarked, logs, readers)) = (input.records.len(), Default::default());
        let (arrived, group) = (vec![0; partitions], vec![None; partitions]);
        Self { input, arrived, has_topics: false, epochs, unmarked, logs, group, readers }
    }

    /// Lets up to so many more records into each partition.
    pub fn produce(&mut self, mut count: impl FnMut() -> usize) {
        for (arrived, records) in self.arrived.iter_mut().zip(&self.input.records) {
            *arrived = records.len().min(arrived.saturating_add(count()));
        }
        self.readers.drain(..).for_each(Waker::wake);
    }

    /// Writes the markers of the transaction that has none, which aborts it unless it was committed.
    fn settle(&mut self, id: &str) {
        let Some(transaction) = self.unmarked.remove(id) else { return };
        for (partition, offset) in transaction.places {
            let log = self.logs.entry(partition).or_default();
            log.values[offset].take_if(|_| !transaction.is_committed);
            log.values.push(None);
        }
        self.readers.drain(..).for_each(Waker::wake);
    }

    /// Gives the new epoch.
    fn fence(&mut self, id: &str) -> u64 {
        self.settle(id);
        *self.epochs.entry(id.into()).and_modify(|epoch| *epoch += 1).or_default()
    }

    fn offset(&self, partition: &Partition, place: Place) -> usize {
        let (first, end) = self.logs.get(partition).map_or((0, 0), |log| (log.first, log.values.len()));
        let open = self.unmarked.values().flat_map(|open| &open.places).filter(|(own, _)| own == partition);
        match place {
            Place::First | Place::Time(_) => first,
            _ if partition.0 == INPUT => self.arrived[partition.1 as usize],
            Place::End => end,
            Place::StableEnd => open.map(|&(_, offset)| offset).min().unwrap_or(end),
        }
    }

    fn check_epoch(&self, id: &str, epoch: u64) -> Result<()> {
        if epoch == self.epochs[id] { Ok(()) } else { Err(Fault::passing("the producer was fenced")) }
    }
}

/// Does something after a while, if this transaction still has no markers then.
fn unless_settled(world: Shared, (id, record): (String, CommitRecord), after: Duration, step: fn(&mut Broker, &str)) {
    Process::default().start(async move {
        sleep(after).await;
        let kafka = &mut lock(&world).kafka;
        if kafka.unmarked.get(&id).is_some_and(|open| open.record == record) {
            step(kafka, &id);
        }
    });
}

impl Link {
    pub(super) fn ask_kafka<T: Send + 'static>(
        &self,
        what: impl Into<String>,
        effect: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.process.wait(self.call(Server::Kafka, what, effect))
    }
}

fn destination(name: &str) -> Destination {
    Destination { needs_key: false, ..Destination::for_commits(name.into()) }
}

fn owned(partitions: &[(&str, i32)]) -> Vec<Partition> {
    partitions.iter().map(|&(topic, partition)| (topic.into(), partition)).collect()
}

impl Kafka for Link {
    fn address(&self) -> &str {
        "the model"
    }

    fn id(&self) -> Option<String> {
        Some(self.address().into())
    }

    fn complaint(&self) -> Option<String> {
        None
    }

    fn topics(&self) -> Result<Vec<String>> {
        Ok(vec![INPUT.into()])
    }

    fn describe(&self, topics: &[&str]) -> Result<HashMap<String, TopicShape>> {
        let topics: Vec<String> = topics.iter().map(|&topic| topic.into()).collect();
        self.ask_kafka("describe topics", |World { kafka, .. }| {
            let shape = |name: String| {
                let partitions = if name == INPUT { kafka.arrived.len() as i32 } else { 1 };
                (name.clone(), TopicShape { id: name, partitions, replicas: 3, rights: None })
            };
            Ok(topics.into_iter().filter(|name| kafka.has_topics || name == INPUT).map(shape).collect())
        })
    }

    fn offsets(&self, partitions: &[(&str, i32)], place: Place) -> Result<Vec<Offset>> {
        let partitions = owned(partitions);
        self.ask_kafka("list offsets", move |World { kafka, .. }| {
            Ok(partitions.iter().map(|partition| Offset(kafka.offset(partition, place) as i64)).collect())
        })
    }

    fn group_offsets(&self, _: &str, _: &[(&str, i32)]) -> Result<Vec<Option<Offset>>> {
        self.ask_kafka("read the group", |world| Ok(world.kafka.group.clone()))
    }

    fn mirror(&self, checkpoint: &Manifest) -> Result<()> {
        let offsets: Vec<_> = checkpoint.positions().map(|state| (state.partition as usize, state.offset)).collect();
        self.ask_kafka("mirror", |world| {
            offsets.into_iter().for_each(|(partition, offset)| world.kafka.group[partition] = Some(offset));
            Ok(())
        })
    }

    fn prepare_tasks(&self, _: &Handle, _: &str, _: &[TopicExtent], _: u32, _: bool) -> Result<()> {
        self.ask_kafka("add partitions", |_| Ok(()))
    }

    fn trim(&self, topic: &str, partition: i32, before: Offset) -> Result<()> {
        let partition = (topic.to_owned(), partition);
        self.ask_kafka("trim", move |World { kafka, .. }| {
            let log = kafka.logs.entry(partition).or_default();
            log.first = log.first.max(before.0 as usize);
            Ok(())
        })
    }

    fn prepare_topics(&self, _: &Handle, pipeline: &Pipeline, _: &[TopicExtent]) -> Result<Destinations> {
        let (sinks, commits) = (vec![destination(OUTPUT)], Destination::for_commits(pipeline.commit_topic()));
        self.ask_kafka("create topics", |world| {
            world.kafka.has_topics = true;
            Ok(Destinations { sinks, dead_letters: destination(DEAD_LETTERS), commits })
        })
    }

    fn prepare_sink(&self, _: &Handle, name: &str, _: &[TopicExtent]) -> Result<Destination> {
        Ok(destination(name))
    }

    fn fence(&self, id: &str, timeout: Duration, _: &[&Destination]) -> Result<Box<dyn Writer>> {
        let (id, own) = (id.to_owned(), id.to_owned());
        let epoch = self.ask_kafka(format!("fence {id}"), move |world| Ok(world.kafka.fence(&own)))?;
        let (rows, packets, is_wanted) = (Vec::new(), Vec::new(), Box::new(|| Ok(())));
        Ok(Box::new(Producer { link: self.clone(), id, epoch, timeout, began: None, is_wanted, rows, packets }))
    }

    fn reader(&self, partitions: &[(&str, i32)], _: Duration, _: usize) -> Result<Box<dyn Reader>> {
        let reading = |partition| Reading { partition, next: None, told_end: None };
        Ok(Box::new(Consumer { link: self.clone(), partitions: owned(partitions).into_iter().map(reading).collect() }))
    }
}

struct Producer {
    link: Link,
    id: String,
    epoch: u64,
    timeout: Duration,
    began: Option<Instant>,
    is_wanted: Box<dyn Fn() -> Result<()> + Send>,
    rows: Vec<Row>,
    packets: Vec<(Partition, Arc<[u8]>)>,
}

const TOPICS: [&str; 2] = [OUTPUT, DEAD_LETTERS];

impl Writer for Producer {
    /// Any other is the exchange.
    fn topic(&mut self, name: &str, _: i32) -> Result<usize> {
        Ok(TOPICS.iter().position(|own| *own == name).unwrap_or(TOPICS.len()))
    }

    fn send(&mut self, record: Outgoing) -> Result<()> {
        self.began.get_or_insert_with(Instant::now);
        let value = record.value.unwrap_or_default();
        match TOPICS.get(record.topic) {
            Some(&topic) => self.rows.push(checker::row(value, topic == DEAD_LETTERS)),
            None => self.packets.push(((exchange_topic(NAME), record.lane as i32), value.into())),
        }
        Ok(())
    }

    fn wait_only_while(&mut self, is_wanted: Box<dyn Fn() -> Result<()> + Send>) {
        self.is_wanted = is_wanted;
    }

    fn open_for(&self) -> Duration {
        self.began.map_or(Duration::ZERO, |began| began.elapsed())
    }

    fn check(&self) -> Result<()> {
        self.link.check_alive()?;
        (self.is_wanted)()?;
        if self.open_for() > self.timeout { Err(Fault::passing("the transaction ran out of time")) } else { Ok(()) }
    }

    fn commit(&mut self, partition: i32, record: &CommitRecord) -> Result<()> {
        self.check()?;
        let (Link { process, world: shared }, epoch) = (self.link.clone(), self.epoch);
        let (rows, mut values) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.packets));
        values.push(((commit_topic(NAME), partition), serde_json::to_vec(record).expect("it is JSON").into()));
        let (id, own, timer) = (self.id.clone(), record.clone(), shared.clone());
        let left = self.timeout.saturating_sub(self.open_for());
        self.link.ask_kafka(format!("produce {} as {id}", record.checkpoint), move |World { kafka, .. }| {
            kafka.check_epoch(&id, epoch)?;
            kafka.settle(&id);
            let append = |(partition, value): (Partition, Arc<[u8]>)| {
                let log = kafka.logs.entry(partition.clone()).or_default();
                log.values.push(Some(value));
                (partition, log.values.len() - 1)
            };
            let places = values.into_iter().map(append).collect();
            kafka.unmarked.insert(id.clone(), Transaction { record: own.clone(), rows, places, is_committed: false });
            unless_settled(timer, (id, own), left, |kafka, id| match kafka.unmarked[id].is_committed {
                true => kafka.settle(id),
                false => _ = kafka.fence(id),
            });
            Ok(())
        })?;
        self.began = None;
        let id = self.id.clone();
        self.link.ask_kafka(format!("commit {} as {id}", record.checkpoint), move |world| {
            world.kafka.check_epoch(&id, epoch)?;
            let transaction = world.kafka.unmarked.get_mut(&id).expect("only fencing or a time-out ends it");
            transaction.is_committed = true;
            let (record, rows) = (transaction.record.clone(), std::mem::take(&mut transaction.rows));
            let verdict = world.objects.manifest(&record, partition).and_then(|manifest| {
                world.objects.check_whole(&manifest)?;
                world.checker.commit(process, manifest, rows)
            });
            world.judge(verdict);
            world.count(process, if partition == 0 { "a checkpoint commits" } else { "a task's checkpoint commits" });
            unless_settled(shared, (id, record), world.time_up_to(500), Broker::settle);
            Ok(())
        })
    }

    fn abandon(&mut self) {
        let (id, epoch) = (self.id.clone(), self.epoch);
        if self.began.is_some() {
            _ = self.link.ask_kafka("abort", move |World { kafka, .. }| {
                kafka.check_epoch(&id, epoch).map(|()| kafka.fence(&id))
            });
        }
    }
}

struct Consumer {
    link: Link,
    partitions: Vec<Reading>,
}

struct Reading {
    partition: Partition,
    /// None while it is paused.
    next: Option<usize>,
    told_end: Option<usize>,
}

impl Consumer {
    /// Some of what one partition has.
    fn fetch(&mut self, most: usize) -> Vec<(usize, Event)> {
        if self.link.is_away(Server::Kafka) || self.partitions.is_empty() {
            return Vec::new();
        }
        let World { kafka, random, .. } = &mut *lock(&self.link.world);
        let (first, mut events) = (random.usize(..self.partitions.len()), Vec::new());
        for index in (first..self.partitions.len()).chain(0..first) {
            let Reading { partition, next: Some(next), told_end } = &mut self.partitions[index] else { continue };
            if *next < kafka.offset(partition, Place::First) {
                return vec![(index, Event::OutOfRange)];
            }
            let (end, most) = (kafka.offset(partition, Place::StableEnd), random.usize(1..=most.min(30)));
            while *next < end && events.len() < most {
                let record = || Some(kafka.input.records[partition.1 as usize][*next].0.clone());
                let value = if partition.0 == INPUT { record() } else { kafka.logs[partition].values[*next].clone() };
                let message = value.map(|value| Message::plain(Offset(*next as i64), TIMESTAMP, value));
                events.extend(message.map(|message| (index, Event::Record(message))));
                *next += 1;
            }
            if events.len() < most && *next == end && told_end.replace(end) != Some(end) {
                events.push((index, Event::End(Offset(end as i64))));
            }
            if !events.is_empty() {
                break;
            }
        }
        events
    }
}

impl Reader for Consumer {
    fn resume(&mut self, from: &[(usize, Offset)]) -> Result<()> {
        from.iter().for_each(|&(index, offset)| self.partitions[index].next = Some(offset.0 as usize));
        Ok(())
    }

    fn pause(&mut self, index: usize) -> Result<()> {
        self.partitions[index].next = None;
        Ok(())
    }

    fn poll(
        &mut self,
        most: usize,
        wait: Duration,
        visit: &mut dyn FnMut(usize, Event) -> Result<()>,
    ) -> Result<usize> {
        let (process, mut events) = (self.link.process, self.fetch(most));
        if events.is_empty() {
            lock(&self.link.world).kafka.readers.push(process.waker());
            if !wait.is_zero() {
                process.park(wait.max(SHORTEST_FETCH));
                events = self.fetch(most);
            }
        }
        self.link.check_alive()?;
        let count = events.len();
        events.into_iter().try_for_each(|(index, event)| visit(index, event)).map(|()| count)
    }

    fn nothing_fetched(&self) -> Fetched {
        Fetched::default()
    }
}
