//! Reads assigned partitions a batch at a time, with no allocation for each record.

use std::{collections::HashMap, ffi::CStr, ptr, slice, time::Duration};

use rdkafka::{
    bindings as sys,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode as Code,
};
use weir_core::{Millis, batch::Header, checkpoint::Offset};

use super::{
    Cluster, Complaints, OrKafkaFault,
    admin::{Owned, owned_text, partition_list},
    fault,
};
use crate::{Fault, OrFault, Result};

pub struct Reader {
    // Freed before the consumer.
    queue: Owned<sys::rd_kafka_queue_t>,
    consumer: BaseConsumer<Complaints>,
    /// In the order of assignment. Events name a partition by its index here.
    partitions: Vec<(String, i32)>,
    indexes: HashMap<(Vec<u8>, i32), usize>,
}

pub enum Event<'a> {
    Record(Message<'a>),
    /// There is nothing readable before this offset that has not been given, and nothing after it yet.
    End(Offset),
    /// The next offset is no longer in the partition, and reading it has stopped.
    OutOfRange,
}

pub struct Message<'a>(&'a sys::rd_kafka_message_t);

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
            consumer,
            partitions: Vec::new(),
            indexes: HashMap::new(),
        })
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
    pub fn resume(&self, index: usize, offset: Offset) -> Result<()> {
        let (topic, partition) = &self.partitions[index];
        let list = partition_list([(&**topic, *partition, offset.0)]);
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
        let messages =
            messages[..count.max(0) as usize].iter().map(|&message| Owned(message, sys::rd_kafka_message_destroy));
        // Collected, since each message keeps alive the topic handle whose address `last` remembers.
        for message in &messages.collect::<Vec<_>>() {
            // SAFETY: librdkafka gave a valid message, which lives until the end of the loop.
            let message = unsafe { &*message.0 };
            if (message.rkt, message.partition) != (last.0, last.1) {
                last = (message.rkt, message.partition, self.index_of(message));
            }
            let event = match message.err {
                sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(Some(Event::Record(Message(message)))),
                _ => error_event(message),
            };
            if let Err(fault) =
                event.and_then(|event| event.zip(last.2).map_or(Ok(()), |(event, index)| visit(index, event)))
            {
                outcome = Err(fault);
                break;
            }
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
fn error_event(message: &sys::rd_kafka_message_t) -> Result<Option<Event<'_>>> {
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

impl<'a> Message<'a> {
    #[inline]
    pub fn offset(&self) -> Offset {
        Offset(self.0.offset)
    }

    /// Of the key and the value.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.key_len + self.0.len
    }

    #[inline]
    pub fn timestamp(&self) -> Millis {
        // SAFETY: the message is valid, and the type may be left out.
        unsafe { sys::rd_kafka_message_timestamp(self.0, ptr::null_mut()) }
    }

    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        // SAFETY: the message owns this many bytes.
        unsafe { bytes(self.0.key, self.0.key_len) }
    }

    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        // SAFETY: the message owns this many bytes.
        unsafe { bytes(self.0.payload, self.0.len) }
    }

    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> {
        let mut headers = ptr::null_mut();
        // SAFETY: the message is valid. Without headers, the pointer stays null.
        unsafe { sys::rd_kafka_message_headers(self.0, &mut headers) };
        (0..).map_while(move |index| {
            let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the message owns its headers; each has a C string for a name, and `len` bytes or null.
            unsafe {
                let found = !headers.is_null()
                    && Code::from(sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len))
                        == Code::NoError;
                found.then(|| (CStr::from_ptr(name).to_bytes(), bytes(value, len)))
            }
        })
    }
}

/// # Safety
/// `start` is null, or points to `len` bytes that outlive `'a`.
#[inline]
unsafe fn bytes<'a>(start: *const std::ffi::c_void, len: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), len) })
}
