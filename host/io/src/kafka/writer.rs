//! The transactional producer.

use std::{
    collections::HashMap,
    ffi::{CString, c_void},
    ptr,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext, Message,
    bindings::{self as sys, rd_kafka_vtype_t as Type},
    client::DefaultClientContext,
    config::RDKafkaLogLevel,
    error::RDKafkaErrorCode as Code,
    producer::{BaseProducer, DeliveryResult, Producer, ProducerContext},
};
use weir_core::checkpoint::CommitRecord;

use super::{
    Acl, Cluster, Destination, Operation, OrKafkaFault, Outgoing, REQUEST_TIMEOUT, Resource, Writer,
    admin::{Owned, owned_text},
    fault, fault_needing,
    settings::LoggedIn,
};
use crate::{Fault, Result};

/// The timestamp that librdkafka replaces with its clock's. A record that has it gets the nearest other.
const NOW: i64 = 0;
const BATCH_BYTES: usize = 512 << 10;
/// For fencing, and for the answer to a commit.
const TRANSACTION_CALL: Duration = Duration::from_secs(30);
const SHORT_WAIT: Duration = Duration::from_millis(2);
const UNANSWERED_END: [&str; 2] = ["EndTxn returned _TRANSPORT", "EndTxn returned _TIMED_OUT "];

pub(super) struct Transactions {
    // These two are freed before the producer.
    topics: Vec<(Owned<sys::rd_kafka_topic_t>, i32)>,
    events: Owned<sys::rd_kafka_queue_t>,
    /// By name, the index in `topics`.
    indexes: HashMap<String, usize>,
    /// That of the commits'.
    commits: usize,
    producer: LoggedIn<BaseProducer<Reports>>,
    timeout: Duration,
    /// When the open transaction began.
    began: Option<Instant>,
    is_wanted: Box<dyn Fn() -> Result<()> + Send>,
}

// SAFETY: librdkafka's topic handles and queues may be used from any thread.
unsafe impl Send for Transactions {}

/// What the producer has reported.
#[derive(Default)]
pub(super) struct Reports {
    first_failure: Mutex<Option<Fault>>,
    is_verbose: AtomicBool,
}

impl Reports {
    fn fail(&self, failure: impl FnOnce() -> Fault) {
        self.first_failure.lock().expect("no holder panics").get_or_insert_with(failure);
    }
}

impl ClientContext for Reports {
    /// librdkafka sends an `EndTxn` again if it gets no answer, and says so only here. The first may yet arrive, and a
    /// broker would then commit part of the next transaction. Only a new producer's epoch makes it void.
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        if UNANSWERED_END.iter().any(|words| line.contains(words)) {
            self.fail(|| Fault::passing("committing a transaction: a request had no answer, and may yet arrive"));
        }
        if self.is_verbose.load(Relaxed) {
            DefaultClientContext.log(level, facility, line);
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, message)) = result {
            let (doing, acls) =
                (format!("writing to {}", message.topic()), [Acl::topic(Operation::Write, message.topic())]);
            self.fail(|| fault_needing(doing, error.rdkafka_error_code(), error, &acls));
        }
    }
}

impl Transactions {
    pub fn fence(cluster: &Cluster, id: &str, timeout: Duration, topics: &[&Destination]) -> Result<Self> {
        let smallest = topics.iter().map(|topic| topic.max_bytes).fold(BATCH_BYTES, usize::min);
        let batch_bytes = smallest.saturating_sub(Destination::overhead(smallest)).max(1);
        let config = cluster.settings.producer(id, timeout, batch_bytes);
        let producer = cluster.settings.create(&config, |own: &BaseProducer<Reports>| own.client().native_ptr())?;
        let commits = topics.len() - 1;
        producer.context().is_verbose.store(cluster.settings.is_verbose(), Relaxed);
        // SAFETY: the client is alive, and the handle is freed before it.
        let events = unsafe { sys::rd_kafka_queue_get_main(producer.client().native_ptr()) };
        let (events, is_wanted) = (Owned(events, sys::rd_kafka_queue_destroy), Box::new(|| Ok(())));
        let (handles, indexes) = Default::default();
        let mut writer = Self { topics: handles, events, indexes, commits, producer, timeout, began: None, is_wanted };
        // This also connects to a broker, without which the search for the coordinator sleeps for half a second.
        topics.iter().try_for_each(|topic| writer.open(&topic.name, topic.partitions, topic.is_packed).map(drop))?;
        start_transactions(&writer.producer.client, id, TRANSACTION_CALL)?;
        Ok(writer)
    }

    fn open(&mut self, name: &str, partitions: i32, is_packed: bool) -> Result<usize> {
        if let Some(&index) = self.indexes.get(name) {
            return Ok(index);
        }
        let (client, text) = (self.producer.client(), CString::new(name).expect("topic names are checked"));
        // SAFETY: the name is copied, the topic takes its settings over, and the handle is freed before the producer.
        let handle = unsafe {
            let settings = sys::rd_kafka_default_topic_conf_dup(client.native_ptr());
            if is_packed {
                sys::rd_kafka_topic_conf_set(
                    settings,
                    c"compression.codec".as_ptr(),
                    c"none".as_ptr(),
                    ptr::null_mut(),
                    0,
                );
            }
            sys::rd_kafka_topic_new(client.native_ptr(), text.as_ptr(), settings)
        };
        if handle.is_null() {
            return Err(Fault::fatal(format_args!("the Kafka settings do not allow writing to {name}")));
        }
        let handle = Owned(handle, sys::rd_kafka_topic_destroy);
        client.fetch_metadata(Some(name), REQUEST_TIMEOUT).or_fault("connecting the producer")?;
        self.topics.push((handle, partitions));
        self.indexes.insert(name.to_owned(), self.topics.len() - 1);
        Ok(self.topics.len() - 1)
    }

    #[inline]
    fn send_to(&mut self, partition: i32, record: Outgoing) -> Result<()> {
        if self.began.is_none() {
            // The last commit may have left a request under way.
            self.check()?;
            self.producer.begin_transaction().or_fault("beginning a transaction")?;
            self.began = Some(Instant::now());
        }
        let (topic, _) = &self.topics[record.topic];
        let mut headers = Owned(ptr::null_mut(), sys::rd_kafka_headers_destroy);
        for (name, value) in record.headers {
            // SAFETY: the name and the value are copied, by the lengths given.
            unsafe {
                if headers.0.is_null() {
                    headers.0 = sys::rd_kafka_headers_new(8);
                }
                let (value, len) =
                    value.map_or((ptr::null(), 0), |value| (value.as_ptr().cast(), value.len() as isize));
                sys::rd_kafka_header_add(headers.0, name.as_ptr().cast(), name.len() as isize, value, len);
            }
        }

        type Value = sys::rd_kafka_vu_s__bindgen_ty_1;
        let bytes = |bytes: Option<&[u8]>| {
            let (ptr, size) = bytes.map_or((ptr::null_mut(), 0), |bytes| (bytes.as_ptr() as *mut c_void, bytes.len()));
            Value { mem: sys::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 { ptr, size } }
        };
        let argument = |vtype, u| sys::rd_kafka_vu_t { vtype, u };
        let arguments = [
            argument(Type::RD_KAFKA_VTYPE_RKT, Value { rkt: topic.0 }),
            argument(Type::RD_KAFKA_VTYPE_PARTITION, Value { i32_: partition }),
            argument(Type::RD_KAFKA_VTYPE_MSGFLAGS, Value { i: sys::RD_KAFKA_MSG_F_COPY }),
            argument(
                Type::RD_KAFKA_VTYPE_TIMESTAMP,
                Value { i64_: record.timestamp.map_or(NOW, |time| if time == NOW { 1 } else { time }) },
            ),
            argument(Type::RD_KAFKA_VTYPE_KEY, bytes(record.key)),
            argument(Type::RD_KAFKA_VTYPE_VALUE, bytes(record.value)),
            argument(Type::RD_KAFKA_VTYPE_HEADERS, Value { headers: headers.0 }),
        ];
        loop {
            // SAFETY: each argument has the value that its type calls for. The key and the value are copied.
            let error = unsafe {
                sys::rd_kafka_produceva(self.producer.client().native_ptr(), arguments.as_ptr(), arguments.len())
            };
            if error.is_null() {
                // The message owns them now.
                headers.0 = ptr::null_mut();
                return Ok(());
            }
            self.wait_for_room(Owned(error, sys::rd_kafka_error_destroy))?;
        }
    }

    #[cold]
    fn wait_for_room(&self, error: Owned<sys::rd_kafka_error_t>) -> Result<()> {
        // SAFETY: the error is valid until it is dropped.
        let (code, why) =
            unsafe { (Code::from(sys::rd_kafka_error_code(error.0)), owned_text(sys::rd_kafka_error_string(error.0))) };
        self.producer.poll(SHORT_WAIT);
        self.check()?;
        if code == Code::QueueFull { Ok(()) } else { Err(fault("writing to Kafka", Some(code), why)) }
    }
}

impl Writer for Transactions {
    fn topic(&mut self, name: &str, partitions: i32) -> Result<usize> {
        self.indexes.get(name).copied().map_or_else(|| self.open(name, partitions, false), Ok)
    }

    fn wait_only_while(&mut self, is_wanted: Box<dyn Fn() -> Result<()> + Send>) {
        self.is_wanted = is_wanted;
    }

    fn open_for(&self) -> Duration {
        self.began.map_or(Duration::ZERO, |began| began.elapsed())
    }

    fn send(&mut self, record: Outgoing) -> Result<()> {
        const BY_KEY: i32 = -1;
        let partitions = self.topics[record.topic].1 as u32;
        self.send_to(if record.key.is_some() { BY_KEY } else { (record.lane % partitions) as i32 }, record)
    }

    fn check(&self) -> Result<()> {
        (self.is_wanted)()?;
        // SAFETY: the queue is alive. Each poll takes one event.
        (0..unsafe { sys::rd_kafka_queue_length(self.events.0) }).for_each(|_| self.producer.poll(Duration::ZERO));
        match self.producer.context().first_failure.lock().expect("no holder panics").clone() {
            Some(failure) => Err(failure),
            None if self.open_for() > self.timeout => {
                Err(Fault::passing(format_args!("the transaction took longer than its time-out of {:?}", self.timeout)))
            }
            None => Ok(()),
        }
    }

    fn commit(&mut self, partition: i32, record: &CommitRecord) -> Result<()> {
        let (topic, value) = (self.commits, serde_json::to_vec(record).expect("a commit record is JSON"));
        let (key, value) = (Some(&b"task-0"[..]), Some(&*value));
        self.send_to(
            partition,
            Outgoing { topic, lane: 0, timestamp: None, key, value, headers: &mut std::iter::empty() },
        )?;
        // The wrapper's own flush sleeps 100 ms at a time.
        // SAFETY: the client is alive.
        while Code::from(unsafe { sys::rd_kafka_flush(self.producer.client().native_ptr(), 5) }) != Code::NoError {
            self.check()?;
        }
        self.check()?;
        // From here on only the next producer's fencing may settle it.
        self.began = None;
        self.producer.commit_transaction(self.timeout.min(TRANSACTION_CALL)).or_fault("committing a transaction")
    }

    fn abandon(&mut self) {
        if self.began.is_some() {
            self.producer.purge(rdkafka::producer::PurgeConfig::default().queue());
            let started = Instant::now();
            while self.producer.in_flight_count() > 0 && started.elapsed() < Duration::from_secs(2) {
                self.producer.poll(SHORT_WAIT);
            }
            _ = self.producer.abort_transaction(Duration::from_secs(2));
        }
    }
}

pub(super) fn start_transactions(producer: &BaseProducer<Reports>, id: &str, wait: Duration) -> Result<()> {
    let acls = [Acl { operation: Operation::Write, resource: Resource::TransactionalId, name: id.to_owned() }];
    producer.init_transactions(wait).or_fault_needing("starting a transactional producer", &acls)
}
