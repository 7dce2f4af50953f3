//! Kafka: an input topic that fills by and by, and transactions under one id, of which the commit topic is the log.
//!
//! As on a real broker, a commit is answered before its marker is written, a transaction that lasts too long is aborted
//! and its producer fenced, and a new producer starts only once the last one's transaction is settled.

use std::{collections::HashMap, sync::Arc, task::Waker, time::Duration};

use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};
use weir_core::{
    Millis,
    checkpoint::{CommitRecord, Manifest, Offset},
    pipeline::Pipeline,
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
    job::{DEAD_LETTERS, INPUT, Input, OUTPUT},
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
    epoch: u64,
    /// The commit topic. None is a marker, or a record that was aborted.
    commits: Vec<Option<Arc<[u8]>>>,
    /// The transaction whose record is the last in `commits`, and has no marker yet.
    unmarked: Option<Transaction>,
    group: Vec<Option<Offset>>,
    readers: Vec<Waker>,
}

struct Transaction {
    record: CommitRecord,
    rows: Vec<Row>,
    is_committed: bool,
}

impl Broker {
    pub fn new(input: Arc<Input>) -> Self {
        let partitions = input.records.len();
        Self {
            input,
            arrived: vec![0; partitions],
            has_topics: false,
            epoch: 0,
            commits: Vec::new(),
            unmarked: None,
            group: vec![None; partitions],
            readers: Vec::new(),
        }
    }

    /// Lets up to so many more records into each partition.
    pub fn produce(&mut self, mut count: impl FnMut() -> usize) {
        for (arrived, records) in self.arrived.iter_mut().zip(&self.input.records) {
            *arrived = records.len().min(arrived.saturating_add(count()));
        }
        self.readers.drain(..).for_each(Waker::wake);
    }

    /// Writes the marker of the transaction that has none, which aborts it unless it was committed.
    fn settle(&mut self) {
        if let Some(transaction) = self.unmarked.take() {
            self.commits.last_mut().expect("it has a record").take_if(|_| !transaction.is_committed);
            self.commits.push(None);
            self.readers.drain(..).for_each(Waker::wake);
        }
    }

    fn offset(&self, (topic, partition): (&str, i32), place: Place) -> usize {
        match place {
            Place::First | Place::Time(_) => 0,
            _ if topic == INPUT => self.arrived[partition as usize],
            Place::End => self.commits.len(),
            Place::StableEnd => self.commits.len() - usize::from(self.unmarked.is_some()),
        }
    }

    fn check_epoch(&self, epoch: u64) -> Result<()> {
        if epoch == self.epoch { Ok(()) } else { Err(Fault::passing("the producer was fenced")) }
    }
}

/// Does something after a while, if the commit topic has not grown by then.
fn unless_settled(world: Shared, entries: usize, after: Duration, step: fn(&mut Broker)) {
    Process::default().start(async move {
        sleep(after).await;
        let kafka = &mut lock(&world).kafka;
        if kafka.commits.len() == entries {
            step(kafka);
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

fn owned(partitions: &[(&str, i32)]) -> Vec<(String, i32)> {
    partitions.iter().map(|&(topic, partition)| (topic.into(), partition)).collect()
}

impl Kafka for Link {
    fn address(&self) -> &str {
        "the model"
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
            Ok(partitions.iter().map(|(topic, number)| Offset(kafka.offset((topic, *number), place) as i64)).collect())
        })
    }

    fn group_offsets(&self, _: &str, _: &[(&str, i32)]) -> Result<Vec<Option<Offset>>> {
        self.ask_kafka("read the group", |world| Ok(world.kafka.group.clone()))
    }

    fn mirror(&self, checkpoint: &Manifest) -> Result<()> {
        let offsets = checkpoint.positions().map(|state| Some(state.offset)).collect();
        self.ask_kafka("mirror", |world| {
            world.kafka.group = offsets;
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

    fn fence(&self, _: &str, timeout: Duration, _: &[&Destination]) -> Result<Box<dyn Writer>> {
        let epoch = self.ask_kafka("fence", |World { kafka, .. }| {
            kafka.settle();
            kafka.epoch += 1;
            Ok(kafka.epoch)
        })?;
        Ok(Box::new(Producer {
            link: self.clone(),
            epoch,
            timeout,
            began: None,
            rows: Vec::new(),
            is_wanted: Box::new(|| Ok(())),
        }))
    }

    fn reader(&self, partitions: &[(&str, i32)], _: Duration, _: usize) -> Result<Box<dyn Reader>> {
        let reading = |(topic, partition)| Reading { topic, partition, next: None, told_end: None };
        Ok(Box::new(Consumer { link: self.clone(), partitions: owned(partitions).into_iter().map(reading).collect() }))
    }
}

struct Producer {
    link: Link,
    epoch: u64,
    timeout: Duration,
    began: Option<Instant>,
    is_wanted: Box<dyn Fn() -> Result<()> + Send>,
    rows: Vec<Row>,
}

impl Writer for Producer {
    fn topic(&mut self, name: &str, _: i32) -> Result<usize> {
        Ok(usize::from(name == DEAD_LETTERS))
    }

    fn send(&mut self, record: Outgoing) -> Result<()> {
        self.began.get_or_insert_with(Instant::now);
        self.rows.push(checker::row(record.value.unwrap_or_default(), record.topic == 1));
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

    fn commit(&mut self, record: &CommitRecord) -> Result<()> {
        self.check()?;
        let (Link { process, world: shared }, epoch) = (self.link.clone(), self.epoch);
        let transaction =
            Transaction { record: record.clone(), rows: std::mem::take(&mut self.rows), is_committed: false };
        let (id, left, timer) = (record.checkpoint, self.timeout.saturating_sub(self.open_for()), shared.clone());
        self.link.ask_kafka(format!("produce {id}"), move |World { kafka, .. }| {
            kafka.check_epoch(epoch)?;
            kafka.settle();
            kafka.commits.push(Some(serde_json::to_vec(&transaction.record).expect("it is JSON").into()));
            kafka.unmarked = Some(transaction);
            unless_settled(timer, kafka.commits.len(), left, |kafka| {
                kafka.epoch += u64::from(kafka.unmarked.as_ref().is_some_and(|open| !open.is_committed));
                kafka.settle();
            });
            Ok(())
        })?;
        self.began = None;
        self.link.ask_kafka(format!("commit {id}"), move |world| {
            world.kafka.check_epoch(epoch)?;
            let transaction = world.kafka.unmarked.as_mut().expect("only fencing or a time-out ends it");
            transaction.is_committed = true;
            let (record, rows) = (transaction.record.clone(), std::mem::take(&mut transaction.rows));
            let verdict = world.objects.manifest(&record).and_then(|manifest| {
                world.objects.check_whole(&manifest)?;
                world.checker.commit(process, manifest, rows)
            });
            world.judge(verdict);
            world.count(process, "a checkpoint commits");
            unless_settled(shared, world.kafka.commits.len(), world.time_up_to(500), Broker::settle);
            Ok(())
        })
    }

    fn abandon(&mut self) {
        let epoch = self.epoch;
        if self.began.is_some() {
            _ = self.link.ask_kafka("abort", move |World { kafka, .. }| {
                kafka.check_epoch(epoch)?;
                kafka.settle();
                kafka.epoch += 1;
                Ok(())
            });
        }
    }
}

struct Consumer {
    link: Link,
    partitions: Vec<Reading>,
}

struct Reading {
    topic: String,
    partition: i32,
    /// None while it is paused.
    next: Option<usize>,
    told_end: Option<usize>,
}

impl Consumer {
    /// Some of what one partition has.
    fn fetch(&mut self, most: usize) -> Vec<(usize, Event)> {
        if self.link.is_away(Server::Kafka) {
            return Vec::new();
        }
        let World { kafka, random, .. } = &mut *lock(&self.link.world);
        let (first, mut events) = (random.usize(..self.partitions.len()), Vec::new());
        for index in (first..self.partitions.len()).chain(0..first) {
            let Reading { topic, partition, next: Some(next), told_end } = &mut self.partitions[index] else {
                continue;
            };
            let (end, most) = (kafka.offset((topic, *partition), Place::StableEnd), random.usize(1..=most.min(30)));
            while *next < end && events.len() < most {
                let record = || Some(kafka.input.records[*partition as usize][*next].0.clone());
                let value = if topic == INPUT { record() } else { kafka.commits[*next].clone() };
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
            process.park(wait.max(SHORTEST_FETCH));
            events = self.fetch(most);
        }
        self.link.check_alive()?;
        let count = events.len();
        events.into_iter().try_for_each(|(index, event)| visit(index, event)).map(|()| count)
    }

    fn nothing_fetched(&self) -> Fetched {
        Fetched::default()
    }
}
