//! Reads assigned partitions a batch at a time, with no allocation for each record.

use std::{collections::HashMap, ffi::CStr, ptr, sync::Arc, time::Duration};

use rdkafka::{
    bindings as sys,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode as Code,
};
use weir_core::checkpoint::Offset;

use super::{
    Cluster, Complaints, Fetched, Message, OrKafkaFault,
    admin::{Owned, owned_text, partition_list},
    fault,
};
use crate::{Fault, OrFault, Result};

pub struct Reader {
    // Freed before the consumer.
    queue: Owned<sys::rd_kafka_queue_t>,
    consumer: Arc<BaseConsumer<Complaints>>,
    /// In the order of assignment. Events name a partition by its index here.
    partitions: Vec<(String, i32)>,
    indexes: HashMap<(Vec<u8>, i32), usize>,
    patience: Duration,
}

pub enum Event {
    Record(Message),
    /// There is nothing readable before this offset that has not been given, and nothing after it yet.
    End(Offset),
    /// The next offset is no longer in the partition, and reading it has stopped.
    OutOfRange,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Reader {}

impl Reader {
    /// The most events that one `poll` gives.
    pub const AT_ONCE: usize = 256;

    /// `patience` is how long the broker may hold a fetch that finds nothing, and so how late an end is noticed.
    pub fn new(cluster: &Cluster, patience: Duration) -> Result<Self> {
        let config = cluster.settings.consumer(&cluster.group, patience);
        let consumer: BaseConsumer<_> =
            config.create_with_context(Complaints::default()).or_fatal("the Kafka settings")?;
        // SAFETY: a consumer with a group has this queue.
        let queue = unsafe { sys::rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
        Ok(Self {
            queue: Owned(queue, sys::rd_kafka_queue_destroy),
            consumer: Arc::new(consumer),
            partitions: Vec::new(),
            indexes: HashMap::new(),
            patience,
        })
    }

    pub fn patience(&self) -> Duration {
        self.patience
    }

    /// Goes on with these partitions under another patience, which takes a new client. The others are paused.
    pub fn reopen(
        &mut self,
        cluster: &Cluster,
        patience: Duration,
        from: impl IntoIterator<Item = (usize, Offset)>,
    ) -> Result<()> {
        let (partitions, indexes) = (self.partitions.clone(), self.indexes.clone());
        std::mem::replace(self, Self { partitions, indexes, ..Self::new(cluster, patience)? }).close();
        self.resume(from)
    }

    pub fn nothing_fetched(&self) -> Fetched {
        Fetched::new(self.consumer.clone())
    }

    /// Closes it without waiting: that takes 100 ms, or longer if a broker is away.
    pub fn close(self) {
        std::thread::spawn(move || drop(self));
    }

    /// Starts to read more partitions.
    pub fn assign<'a>(&mut self, partitions: impl Iterator<Item = (&'a str, i32, Offset)>) -> Result<()> {
        let list = partition_list(partitions.map(|(topic, partition, offset)| {
            self.indexes.insert((topic.into(), partition), self.partitions.len());
            self.partitions.push((topic.to_owned(), partition));
            (topic, partition, offset.0)
        }));
        self.consumer.incremental_assign(&list).or_fault("assigning partitions")
    }

    /// Stops reading a partition, and drops what was fetched of it.
    pub fn pause(&self, index: usize) -> Result<()> {
        let (topic, partition) = &self.partitions[index];
        self.consumer.incremental_unassign(&partition_list([(&**topic, *partition, 0)])).or_fault("pausing a partition")
    }

    /// Goes on from our own position, so that nothing rests on librdkafka's idea of it.
    pub fn resume(&self, from: impl IntoIterator<Item = (usize, Offset)>) -> Result<()> {
        let place = |(index, offset): (usize, Offset)| (&*self.partitions[index].0, self.partitions[index].1, offset.0);
        let list = partition_list(from.into_iter().map(place));
        self.consumer.incremental_assign(&list).or_fault("resuming a partition")
    }

    /// Waits until there are `most` events or the time is up, shows each with its partition, and counts them.
    pub fn poll(
        &self,
        most: usize,
        timeout: Duration,
        mut visit: impl FnMut(usize, Event) -> Result<()>,
    ) -> Result<usize> {
        let mut messages = [ptr::null_mut(); Self::AT_ONCE];
        // SAFETY: the array has room for as many as are asked for.
        let count = unsafe {
            sys::rd_kafka_consume_batch_queue(
                self.queue.0,
                timeout.as_millis() as i32,
                messages.as_mut_ptr(),
                most.min(Self::AT_ONCE),
            )
        };
        let (mut last, mut outcome) = ((ptr::null_mut(), -1, None), Ok(count.max(0) as usize));
        let own = |&message| Message(Owned(message, sys::rd_kafka_message_destroy));
        for message in messages[..count.max(0) as usize].iter().map(own) {
            // All these messages were alive at once, so equal handles are one topic.
            let raw = message.raw();
            if (raw.rkt, raw.partition) != (last.0, last.1) {
                last = (raw.rkt, raw.partition, self.index_of(raw));
            }
            let event = match raw.err {
                _ if outcome.is_err() => continue,
                sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(Some(Event::Record(message))),
                _ => error_event(raw),
            };
            let visited =
                event.and_then(|event| event.zip(last.2).map_or(Ok(()), |(event, index)| visit(index, event)));
            visited.unwrap_or_else(|fault| outcome = Err(fault));
        }
        outcome
    }

    fn index_of(&self, message: &sys::rd_kafka_message_t) -> Option<usize> {
        // SAFETY: the message keeps its topic handle alive, and that its name.
        let topic =
            (!message.rkt.is_null()).then(|| unsafe { CStr::from_ptr(sys::rd_kafka_topic_name(message.rkt)) })?;
        self.indexes.get(&(topic.to_bytes().to_vec(), message.partition)).copied()
    }
}

#[cold]
fn error_event(message: &sys::rd_kafka_message_t) -> Result<Option<Event>> {
    match Code::from(message.err) {
        Code::PartitionEOF => Ok(Some(Event::End(Offset(message.offset)))),
        Code::AutoOffsetReset | Code::OffsetOutOfRange => Ok(Some(Event::OutOfRange)),
        // librdkafka retries these itself, and skips nothing.
        Code::BrokerTransportFailure | Code::AllBrokersDown | Code::OperationTimedOut | Code::RequestTimedOut => {
            Ok(None)
        }
        // After any other, such as a failed checksum, it may go on past the records that it could not read.
        code => {
            // SAFETY: a message with an error has a text for it.
            let why = unsafe { owned_text(sys::rd_kafka_message_errstr(message)) };
            Err::<_, Fault>(fault(
                format_args!("reading partition {} at offset {}", message.partition, message.offset),
                Some(code),
                why,
            ))
        }
    }
}
