//! Questions to the cluster, on a client of their own so that they do not wait behind fetches.

use std::{
    collections::HashMap,
    fmt::Display,
    sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    TopicPartitionList,
    bindings::rd_kafka_IsolationLevel_t as Isolation,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};
use tokio::runtime::Handle;
use weir_core::{
    checkpoint::{Manifest, Offset},
    pipeline::Pipeline,
    positions::TopicExtent,
};

use super::{
    Acl, Complaints, Destination, Destinations, Kafka, Operation, OrKafkaFault, Place, REQUEST_TIMEOUT, Reader,
    Settings, TopicShape, Writer, admin, reader::Fetches, settings::LoggedIn, topics, writer::Transactions,
};
use crate::{Fault, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For about so long after a partition has changed its leader, that refuses questions.
const ELECTION: Duration = Duration::from_secs(3);
const NO_COORDINATOR_YET: [Code; 3] =
    [Code::NotCoordinator, Code::CoordinatorNotAvailable, Code::CoordinatorLoadInProgress];

pub struct Cluster {
    pub(super) settings: Settings,
    pub(super) group: String,
    pub(super) client: LoggedIn<BaseConsumer<Complaints>>,
    /// The broker that last described the group, or -1.
    pub(super) coordinator: AtomicI32,
    is_group_refused: AtomicBool,
}

impl Cluster {
    /// Connects, as a member of no group but with the right to commit offsets for `group`.
    pub fn connect(settings: &Settings, group: &str) -> Result<Self> {
        let config = settings.consumer(group, Duration::ZERO, 0);
        let client = settings.create(&config, |own: &BaseConsumer<Complaints>| own.client().native_ptr())?;
        let cluster = Self {
            settings: settings.clone(),
            group: group.to_owned(),
            client,
            coordinator: (-1).into(),
            is_group_refused: false.into(),
        };
        // Any one topic will do, even one that is not there or not ours to see.
        if cluster.client.fetch_metadata(Some("__consumer_offsets"), CONNECT_TIMEOUT).is_err() {
            let why = cluster.complaint().unwrap_or_else(|| "no answer".into());
            return Err(Fault::passing(format_args!("Kafka at {} cannot be reached: {why}", settings.brokers)));
        }
        Ok(cluster)
    }

    /// A call that needs the group's coordinator only times out if Kafka refuses to name that. The refusal comes apart.
    fn of_group<T>(&self, outcome: KafkaResult<T>, doing: impl Display) -> Result<T> {
        let outcome = outcome.map_err(|error| {
            self.complaint();
            if self.is_group_refused.load(Relaxed) { KafkaError::Global(Code::GroupAuthorizationFailed) } else { error }
        });
        outcome.or_fault_needing(doing, &[Acl::group(Operation::Read, &self.group)])
    }

    pub(super) fn commit(&self, offsets: &TopicPartitionList) -> Result<()> {
        let committed = self.client.commit(offsets, CommitMode::Sync);
        self.of_group(committed, format_args!("mirroring offsets to the group {}", self.group))
    }
}

impl Kafka for Cluster {
    fn address(&self) -> &str {
        &self.settings.brokers
    }

    fn id(&self) -> Option<String> {
        self.client.client().fetch_cluster_id(REQUEST_TIMEOUT)
    }

    fn complaint(&self) -> Option<String> {
        let started = Instant::now();
        while let Some(event) = self.client.poll(Duration::ZERO) {
            let is_refusal =
                event.is_err_and(|error| error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed));
            self.is_group_refused.fetch_or(is_refusal, Relaxed);
            if started.elapsed() > Duration::from_millis(100) {
                break;
            }
        }
        self.client.context().take()
    }

    fn topics(&self) -> Result<Vec<String>> {
        let all = self.client.fetch_metadata(None, REQUEST_TIMEOUT).or_fault("listing topics")?;
        Ok(all.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    fn describe(&self, topics: &[&str]) -> Result<HashMap<String, TopicShape>> {
        // SAFETY: the client outlives the call.
        unsafe { admin::describe_topics(self.client.client().native_ptr(), topics, false) }
    }

    fn offsets(&self, partitions: &[(&str, i32)], place: Place) -> Result<Vec<Offset>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let (question, isolation) = match place {
            Place::First => (-2, Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
            Place::End => (-1, Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
            Place::StableEnd => (-1, Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
            Place::Time(time) => (time.max(0), Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
        };
        // Asked first, so that a record which arrives between the two questions is not skipped.
        let ends = matches!(place, Place::Time(_)).then(|| self.offsets(partitions, Place::StableEnd)).transpose()?;
        let list = admin::partition_list(partitions.iter().map(|&(topic, partition)| (topic, partition, question)));
        let started = Instant::now();
        let found = loop {
            // SAFETY: the client outlives the call.
            match unsafe { admin::list_offsets(self.client.client().native_ptr(), &list, isolation) } {
                Err(Fault::Passing(_)) if started.elapsed() < ELECTION => thread::sleep(Duration::from_millis(100)),
                found => break found?,
            }
            // The client keeps a topic's old leader and epoch, and this refusal does not make it ask again.
            for own in partitions.chunk_by(|one, next| one.0 == next.0).take_while(|_| started.elapsed() < ELECTION) {
                _ = self.client.fetch_metadata(Some(own[0].0), Duration::from_millis(500));
            }
        };
        let offset = |(index, &(topic, partition)): (usize, &(&str, i32))| {
            let offset =
                found.get(&(topic.to_owned(), partition)).filter(|&&offset| offset >= 0).map(|&offset| Offset(offset));
            let offset = offset.or(ends.as_ref().map(|ends| ends[index]));
            offset.ok_or_else(|| Fault::passing(format_args!("Kafka gave no offset for {topic}:{partition}")))
        };
        partitions.iter().enumerate().map(offset).collect()
    }

    fn group_offsets(&self, group: &str, partitions: &[(&str, i32)]) -> Result<Vec<Option<Offset>>> {
        if group != self.group {
            return Self::connect(&self.settings, group)?.group_offsets(group, partitions);
        }
        let doing = format!("reading the offsets of the group {group}");
        let list = || admin::partition_list(partitions.iter().map(|&(topic, partition)| (topic, partition, -1)));
        let started = Instant::now();
        let found = loop {
            // A new cluster names a group's coordinator a moment before that broker takes the group up.
            match self.client.committed_offsets(list(), REQUEST_TIMEOUT) {
                Err(error)
                    if error.rdkafka_error_code().is_some_and(|code| NO_COORDINATOR_YET.contains(&code))
                        && started.elapsed() < REQUEST_TIMEOUT =>
                {
                    thread::sleep(Duration::from_millis(50));
                }
                found => break self.of_group(found, &doing)?,
            }
        };
        let offset = |element: rdkafka::topic_partition_list::TopicPartitionListElem| {
            self.of_group(element.error(), &doing)?;
            Ok(element.offset().to_raw().filter(|&offset| offset >= 0).map(Offset))
        };
        found.elements().into_iter().map(offset).collect()
    }

    fn mirror(&self, checkpoint: &Manifest) -> Result<()> {
        let list =
            admin::partition_list(checkpoint.positions().map(|state| (&*state.topic, state.partition, state.offset.0)));
        if list.count() == 0 { Ok(()) } else { self.commit(&list) }
    }

    fn prepare_topics(&self, io: &Handle, pipeline: &Pipeline, sources: &[TopicExtent]) -> Result<Destinations> {
        topics::prepare_all(self, io, pipeline, sources)
    }

    fn prepare_sink(&self, io: &Handle, name: &str, sources: &[TopicExtent]) -> Result<Destination> {
        topics::prepare_sink(self, io, name, sources)
    }

    fn prepare_tasks(
        &self,
        io: &Handle,
        pipeline: &str,
        sources: &[TopicExtent],
        tasks: u32,
        exchange: bool,
    ) -> Result<()> {
        topics::prepare_tasks(self, io, pipeline, sources, tasks, exchange)
    }

    fn trim(&self, topic: &str, partition: i32, before: Offset) -> Result<()> {
        // SAFETY: the client outlives the call.
        unsafe { admin::delete_records(self.client.client().native_ptr(), topic, partition, before.0) }
    }

    fn fence(&self, id: &str, timeout: Duration, topics: &[&Destination]) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Transactions::fence(self, id, timeout, topics)?))
    }

    fn reader(&self, partitions: &[(&str, i32)], patience: Duration, clients: usize) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Fetches::new(self, partitions, patience, clients)?))
    }
}
