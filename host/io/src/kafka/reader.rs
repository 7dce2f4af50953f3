//! Reads assigned partitions a batch at a time, with no allocation for each record.

use std::{collections::HashMap, ffi::CStr, ptr, sync::Arc, thread, time::Duration};

use rdkafka::{
    bindings as sys,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode as Code,
};
use weir_core::checkpoint::Offset;

use super::{
    Acl, Cluster, Complaints, EVENTS_AT_ONCE, Event, Fetched, Operation, OrKafkaFault, Reader,
    admin::{Owned, owned_text, partition_list},
    fault_needing,
    message::Native,
    settings::LoggedIn,
};
use crate::Result;

pub(super) struct Fetches {
    /// They take the partitions in turn. A client decodes all that one broker sends on one thread.
    clients: Arc<[Client]>,
    /// Counts the looks at a client, so that each has its turn.
    looks: usize,
    partitions: Vec<(String, i32)>,
    indexes: HashMap<(Vec<u8>, i32), usize>,
    group: String,
}

pub(super) struct Client {
    // Freed before the consumer.
    queue: Owned<sys::rd_kafka_queue_t>,
    consumer: LoggedIn<BaseConsumer<Complaints>>,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Client {}
// SAFETY: and from several at once.
unsafe impl Sync for Client {}

impl Client {
    fn new(cluster: &Cluster, patience: Duration, partitions: usize) -> Result<Self> {
        let (config, reading) = (cluster.settings.consumer(&cluster.group, patience, partitions), thread::current());
        let mut consumer =
            cluster.settings.create(&config, |own: &BaseConsumer<Complaints>| own.client().native_ptr())?;
        consumer.client.set_nonempty_callback(move || reading.unpark());
        // SAFETY: a consumer with a group has this queue.
        let queue = unsafe { sys::rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
        Ok(Self { queue: Owned(queue, sys::rd_kafka_queue_destroy), consumer })
    }

    /// Takes what has been fetched, and counts it.
    fn take(&self, messages: &mut [*mut sys::rd_kafka_message_t]) -> usize {
        // SAFETY: there is room for as many as are asked for.
        unsafe { sys::rd_kafka_consume_batch_queue(self.queue.0, 0, messages.as_mut_ptr(), messages.len()) }.max(0)
            as usize
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: the queue is alive. The wrapper frees the callback before it closes the client.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.queue.0, None, ptr::null_mut()) }
    }
}

impl Fetches {
    pub fn new(cluster: &Cluster, partitions: &[(&str, i32)], patience: Duration, clients: usize) -> Result<Self> {
        let client = |_| Client::new(cluster, patience, partitions.len().div_ceil(clients));
        Ok(Self {
            clients: (0..clients).map(client).collect::<Result<_>>()?,
            looks: 0,
            indexes: partitions.iter().map(|&(topic, partition)| (topic.into(), partition)).zip(0..).collect(),
            partitions: partitions.iter().map(|&(topic, partition)| (topic.to_owned(), partition)).collect(),
            group: cluster.group.clone(),
        })
    }

    fn index_of(&self, message: &sys::rd_kafka_message_t) -> Option<usize> {
        // SAFETY: the message keeps its topic handle alive, and that its name.
        let topic =
            (!message.rkt.is_null()).then(|| unsafe { CStr::from_ptr(sys::rd_kafka_topic_name(message.rkt)) })?;
        self.indexes.get(&(topic.to_bytes().to_vec(), message.partition)).copied()
    }

    #[cold]
    fn error_event(&self, message: &sys::rd_kafka_message_t, index: Option<usize>) -> Result<Option<Event>> {
        // SAFETY: a message with an error has a text for it.
        let why = unsafe { owned_text(sys::rd_kafka_message_errstr(message)) };
        let topic = index.map_or("", |index| &self.partitions[index].0);
        match Code::from(message.err) {
            Code::PartitionEOF => Ok(Some(Event::End(Offset(message.offset)))),
            // The first is also for a new leader whose log ends before the position.
            Code::AutoOffsetReset | Code::OffsetOutOfRange => Ok(Some(Event::OutOfRange)),
            // librdkafka retries these itself, and skips nothing.
            Code::BrokerTransportFailure | Code::AllBrokersDown | Code::OperationTimedOut | Code::RequestTimedOut => {
                Ok(None)
            }
            // After any other, such as a failed checksum, it may go on past the records that it could not read.
            code => {
                let acls = [Acl::topic(Operation::Read, topic), Acl::group(Operation::Read, &self.group)];
                let doing =
                    index.map(|_| format!("reading {topic}:{} at offset {}", message.partition, message.offset));
                Err(fault_needing(doing.as_deref().unwrap_or("reading"), Some(code), why, &acls))
            }
        }
    }
}

impl Drop for Fetches {
    /// Closing a client takes 100 ms, or longer if a broker is away.
    fn drop(&mut self) {
        let clients = std::mem::take(&mut self.clients);
        thread::spawn(move || drop(clients));
    }
}

impl Reader for Fetches {
    fn nothing_fetched(&self) -> Fetched {
        Fetched::new(self.clients.clone())
    }

    fn pause(&mut self, index: usize) -> Result<()> {
        let (topic, partition) = &self.partitions[index];
        self.clients[index % self.clients.len()]
            .consumer
            .incremental_unassign(&partition_list([(&**topic, *partition, 0)]))
            .or_fault("pausing a partition")
    }

    fn resume(&mut self, from: &[(usize, Offset)]) -> Result<()> {
        let mut shares = vec![Vec::new(); self.clients.len()];
        for &(index, offset) in from {
            let (topic, partition) = &self.partitions[index];
            shares[index % self.clients.len()].push((&**topic, *partition, offset.0));
        }
        let mut shares = self.clients.iter().zip(shares).filter(|(_, share)| !share.is_empty());
        shares.try_for_each(|(client, share)| {
            client.consumer.incremental_assign(&partition_list(share)).or_fault("assigning partitions")
        })
    }

    fn poll(
        &mut self,
        most: usize,
        wait: Duration,
        visit: &mut dyn FnMut(usize, Event) -> Result<()>,
    ) -> Result<usize> {
        let mut messages = [ptr::null_mut(); EVENTS_AT_ONCE];
        let mut look = || {
            let take = |_| {
                self.looks += 1;
                self.clients[self.looks % self.clients.len()].take(&mut messages[..most.min(EVENTS_AT_ONCE)])
            };
            (0..self.clients.len()).map(take).find(|&count| count > 0)
        };
        let count = look()
            .or_else(|| {
                // Even a wait of no time would use up a wake-up that is meant for a longer one.
                (!wait.is_zero()).then(|| thread::park_timeout(wait))?;
                look()
            })
            .unwrap_or(0);
        let (mut last, mut outcome) = ((ptr::null_mut(), -1, None), Ok(count));
        let own = |&message| Native(Owned(message, sys::rd_kafka_message_destroy));
        for message in messages[..count].iter().map(own) {
            // All these messages were alive at once, so equal handles are one topic.
            let raw = message.raw();
            if (raw.rkt, raw.partition) != (last.0, last.1) {
                last = (raw.rkt, raw.partition, self.index_of(raw));
            }
            let event = match raw.err {
                _ if outcome.is_err() => continue,
                sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(Some(Event::Record(message.into()))),
                _ => self.error_event(raw, last.2),
            };
            let visited =
                event.and_then(|event| event.zip(last.2).map_or(Ok(()), |(event, index)| visit(index, event)));
            visited.unwrap_or_else(|fault| outcome = Err(fault));
        }
        outcome
    }
}
