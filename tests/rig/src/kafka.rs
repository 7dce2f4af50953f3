//! An Apache Kafka broker, and a plain client for it.

use std::{
    collections::BTreeSet,
    ops::Deref,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail, ensure};
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication},
    client::DefaultClientContext,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
    message::{BorrowedMessage, Header, Headers, OwnedHeaders},
    metadata::Metadata,
    producer::{BaseProducer, BaseRecord, Producer},
};
use tokio::runtime::Runtime;

use crate::{
    broker::{Broker, Node},
    proxy::Proxy,
    secured::Secured,
    server::{Server, free_port},
    wait_for,
};

pub const WAIT: Duration = Duration::from_secs(60);

pub struct Kafka {
    client: Client,
    /// A client that starts at the proxy's address is told to stay there.
    pub proxy: Proxy,
    pub server: Server,
}

pub struct Client {
    pub address: String,
    admin: AdminClient<DefaultClientContext>,
    runtime: Runtime,
}

/// A record to write, or one that was read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub partition: i32,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    pub fn new(partition: i32, value: impl ToString) -> Self {
        Self { partition, value: Some(value.to_string().into()), ..Self::default() }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into_owned()
    }

    pub fn header(&self, name: &str) -> Option<String> {
        let (_, value) = self.headers.iter().rev().find(|(own, _)| own == name)?;
        Some(String::from_utf8_lossy(value.as_ref()?).into_owned())
    }
}

impl Kafka {
    pub fn start() -> Result<Self> {
        Self::start_with(None)
    }

    /// With more listeners, which take TLS.
    pub fn start_with(secured: Option<&Secured>) -> Result<Self> {
        Self::start_configured(secured, "")
    }

    /// With more of the broker's properties.
    pub fn start_configured(secured: Option<&Secured>, more: &str) -> Result<Self> {
        let settings = &format!("log.retention.ms=-1\nlog.cleaner.backoff.ms=200\n{more}");
        let node = Node {
            id: 1,
            controller: (1, free_port()?),
            replicas: 1,
            settings,
            jvm: &["-Xmx1g", "-XX:+UseParallelGC"],
        };
        let Broker { address, proxy, server } = node.start_broker(secured)?;
        Ok(Self { client: Client::connect(address)?, proxy, server })
    }
}

impl Deref for Kafka {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Client {
    pub(crate) fn connect(address: String) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let client = Self { admin: config(&address, &[]).create()?, runtime, address };
        client.metadata(WAIT)?;
        Ok(client)
    }

    /// Of every topic.
    pub fn metadata(&self, patience: Duration) -> Result<Metadata> {
        Ok(self.admin.inner().fetch_metadata(None, patience)?)
    }

    pub fn config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        config(&self.address, settings)
    }

    /// On every broker.
    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Result<()> {
        self.create_topic_on(
            TopicReplication::Fixed(self.address.split(',').count() as i32),
            name,
            partitions,
            settings,
        )
    }

    pub fn create_topic_on(
        &self,
        replicas: TopicReplication,
        name: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        let topic = NewTopic { config: settings.to_vec(), ..NewTopic::new(name, partitions, replicas) };
        self.change(self.admin.create_topics([&topic], &AdminOptions::new()), name, partitions)
    }

    pub fn grow_topic(&self, name: &str, partitions: i32) -> Result<()> {
        self.change(
            self.admin.create_partitions([&NewPartitions::new(name, partitions as usize)], &AdminOptions::new()),
            name,
            partitions,
        )
    }

    pub fn delete_topic(&self, name: &str) -> Result<()> {
        self.change(self.admin.delete_topics(&[name], &AdminOptions::new()), name, 0)
    }

    /// Waits for a request, and then for the broker to lead that many partitions of the topic.
    fn change(
        &self,
        request: impl Future<Output = Result<Vec<rdkafka::admin::TopicResult>, KafkaError>>,
        name: &str,
        partitions: i32,
    ) -> Result<()> {
        self.runtime.block_on(request)?.remove(0).map_err(|(name, code)| anyhow!("{name}: {code}"))?;
        let is_led = |partition| self.admin.inner().fetch_watermarks(name, partition, Duration::from_secs(1)).is_ok();
        wait_for(name, || Ok((self.partitions(name)? == partitions && (0..partitions).all(is_led)).then_some(())))
    }

    /// 0 if the topic does not exist.
    pub fn partitions(&self, topic: &str) -> Result<i32> {
        Ok(self.admin.inner().fetch_metadata(Some(topic), WAIT)?.topics()[0].partitions().len() as i32)
    }

    /// As retention would.
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) -> Result<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(before))?;
        Ok(self.runtime.block_on(self.admin.delete_records(&list, &AdminOptions::new()))?.elements()[0].error()?)
    }

    pub fn topic_setting(&self, topic: &str, name: &str) -> Result<Option<String>> {
        let described = self
            .runtime
            .block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()))?;
        Ok(described.into_iter().flatten().find_map(|topic| topic.get(name)?.value.clone()))
    }

    pub fn write(&self, topic: &str, records: impl IntoIterator<Item = Record>) -> Result<()> {
        self.write_compressed(topic, "lz4", records)
    }

    pub fn write_compressed(&self, topic: &str, codec: &str, records: impl IntoIterator<Item = Record>) -> Result<()> {
        let settings = [
            ("enable.idempotence", "true"),
            ("compression.type", codec),
            ("linger.ms", "100"),
            ("batch.size", "262144"),
        ];
        let producer = self.config(&settings).set("message.max.bytes", "100000000").create()?;
        send(&producer, topic, records)
    }

    /// A producer in an open transaction.
    pub fn transaction(&self, id: &str) -> Result<BaseProducer> {
        let producer: BaseProducer =
            self.config(&[("transactional.id", id), ("transaction.timeout.ms", "600000")]).create()?;
        producer.init_transactions(WAIT)?;
        producer.begin_transaction()?;
        Ok(producer)
    }

    pub fn consumer(&self, group: &str, isolation: &str) -> Result<BaseConsumer> {
        let settings = [("enable.auto.commit", "false"), ("enable.partition.eof", "true"), ("fetch.wait.max.ms", "10")];
        let mut config = self.config(&settings);
        Ok(config
            .set("group.id", group)
            .set("isolation.level", isolation)
            .set("fetch.queue.backoff.ms", "5")
            .create()?)
    }

    /// The high watermark of each partition.
    pub fn ends(&self, topic: &str) -> Result<Vec<i64>> {
        let consumer = self.consumer("rig", "read_uncommitted")?;
        (0..self.partitions(topic)?).map(|partition| Ok(consumer.fetch_watermarks(topic, partition, WAIT)?.1)).collect()
    }

    /// Shows each record that a `read_committed` reader can see now.
    pub fn visit(&self, topic: &str, mut visit: impl FnMut(&BorrowedMessage) -> Result<()>) -> Result<()> {
        let (consumer, mut list) = (self.consumer("rig", "read_committed")?, TopicPartitionList::new());
        let mut unread: BTreeSet<i32> = (0..self.partitions(topic)?).collect();
        unread.iter().try_for_each(|&partition| list.add_partition_offset(topic, partition, Offset::Beginning))?;
        consumer.assign(&list)?;
        while !unread.is_empty() {
            match consumer.poll(WAIT) {
                Some(Ok(message)) => visit(&message)?,
                Some(Err(KafkaError::PartitionEOF(partition))) => _ = unread.remove(&partition),
                other => bail!("reading {topic}: {:?}", other.map(|outcome| outcome.err())),
            }
        }
        // Closing waits 100 ms for nothing.
        std::thread::spawn(move || drop(consumer));
        Ok(())
    }

    /// The committed records, by partition and then in order.
    pub fn read(&self, topic: &str) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        self.visit(topic, |message| {
            let headers = message.headers().into_iter().flat_map(Headers::iter);
            records.push(Record {
                partition: message.partition(),
                timestamp: message.timestamp().to_millis(),
                key: message.key().map(Vec::from),
                value: message.payload().map(Vec::from),
                headers: headers.map(|header| (header.key.to_owned(), header.value.map(Vec::from))).collect(),
            });
            Ok(())
        })?;
        records.sort_by_key(|record| record.partition);
        Ok(records)
    }
}

fn config(address: &str, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set_log_level(RDKafkaLogLevel::Emerg);
    settings.iter().for_each(|&(name, value)| _ = config.set(name, value));
    config
}

/// Returns when the broker has answered for every record.
pub fn send(producer: &BaseProducer, topic: &str, records: impl IntoIterator<Item = Record>) -> Result<()> {
    for record in records {
        let header = |all: OwnedHeaders, (key, value): &(String, Option<Vec<u8>>)| {
            all.insert(Header { key, value: value.as_ref() })
        };
        let mut outgoing = BaseRecord::<[u8], [u8]>::to(topic).partition(record.partition);
        (outgoing.key, outgoing.payload, outgoing.timestamp) =
            (record.key.as_deref(), record.value.as_deref(), record.timestamp);
        outgoing.headers =
            (!record.headers.is_empty()).then(|| record.headers.iter().fold(OwnedHeaders::new(), header));
        while let Err((error, unsent)) = producer.send(outgoing) {
            ensure!(error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull), "writing to {topic}: {error}");
            producer.poll(Duration::from_millis(5));
            outgoing = unsent;
        }
    }
    let started = Instant::now();
    while producer.in_flight_count() > 0 {
        ensure!(started.elapsed() < WAIT, "some records were not written to {topic}");
        producer.poll(Duration::from_millis(2));
    }
    Ok(())
}
