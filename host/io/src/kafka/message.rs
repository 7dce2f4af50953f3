//! Records as librdkafka holds them, and their way into a batch.

use std::{ffi::CStr, ptr, slice, sync::Arc};

use rdkafka::{bindings as sys, error::RDKafkaErrorCode as Code};
use weir_core::{
    Millis,
    batch::{Batch, Header, Origin},
    checkpoint::Offset,
};

use super::{admin::Owned, reader::Client};

/// A record that has been read. Drop it before its reader, or put it in a [`Fetched`].
pub struct Message(Held);

enum Held {
    Native(Native),
    /// An offset, a timestamp and a value.
    Plain(Box<(Offset, Millis, Arc<[u8]>)>),
}

/// A record in librdkafka's memory.
pub(super) struct Native(pub Owned<sys::rd_kafka_message_t>);

/// Records for another thread to copy, which spares them a trip through the reading thread's cache.
#[derive(Default)]
pub struct Fetched {
    // Freed before the clients.
    messages: Vec<(u32, Message)>,
    bytes: usize,
    _clients: Arc<[Client]>,
}

// SAFETY: librdkafka's messages may be read and destroyed on any thread.
unsafe impl Send for Fetched {}

impl Fetched {
    pub(super) fn new(clients: Arc<[Client]>) -> Self {
        Self { messages: Vec::new(), bytes: 0, _clients: clients }
    }

    #[inline]
    pub fn push(&mut self, partition: u32, message: Message) {
        self.bytes += message.size();
        self.messages.push((partition, message));
    }

    pub fn records(&self) -> usize {
        self.messages.len()
    }

    /// Of the keys and the values.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The partition of each record.
    pub fn partitions(&self) -> impl Iterator<Item = u32> {
        self.messages.iter().map(|&(partition, _)| partition)
    }

    pub fn copy_into(mut self, batch: &mut Batch) {
        // Growing the arena copies it. Edited values need room by their size, and fields and keys by their number.
        batch.arena.0.reserve(self.bytes * 3 + self.messages.len() * 192);
        batch.records.reserve(self.messages.len());
        // Freeing one takes atomic steps, across which the CPU cannot fetch the next. So they are freed some at a time.
        let mut rest = self.messages.drain(..);
        while let Some(some) = rest.as_slice().chunks(64).next() {
            for &(partition, ref message) in some {
                let (arena, origin) = (&mut batch.arena, Origin { partition, offset: message.offset() });
                let (key, value) = (arena.push_bytes(message.key()), arena.push_bytes(message.value()));
                let headers = arena.push_headers(message.headers());
                batch.push_read(origin, message.timestamp(), key, value, headers);
            }
            rest.nth(some.len() - 1);
        }
    }
}

impl Native {
    #[inline]
    pub fn raw(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: librdkafka gave a valid message, which lives until `self` is dropped.
        unsafe { &*self.0.0 }
    }
}

impl From<Native> for Message {
    #[inline]
    fn from(native: Native) -> Self {
        Self(Held::Native(native))
    }
}

impl Message {
    /// For a reader that is not librdkafka.
    pub fn plain(offset: Offset, timestamp: Millis, value: Arc<[u8]>) -> Self {
        Self(Held::Plain(Box::new((offset, timestamp, value))))
    }

    #[inline]
    fn raw(&self) -> Result<&sys::rd_kafka_message_t, &(Offset, Millis, Arc<[u8]>)> {
        match &self.0 {
            Held::Native(native) => Ok(native.raw()),
            Held::Plain(plain) => Err(plain),
        }
    }

    #[inline]
    pub fn offset(&self) -> Offset {
        self.raw().map_or_else(|plain| plain.0, |raw| Offset(raw.offset))
    }

    /// That of the leader which first took it.
    #[inline]
    pub fn leader_epoch(&self) -> i32 {
        // SAFETY: the message is valid.
        self.raw().map_or(0, |raw| unsafe { sys::rd_kafka_message_leader_epoch(raw) })
    }

    /// Of the key and the value.
    #[inline]
    pub fn size(&self) -> usize {
        self.raw().map_or_else(|plain| plain.2.len(), |raw| raw.key_len + raw.len)
    }

    #[inline]
    pub fn timestamp(&self) -> Millis {
        // SAFETY: the message is valid, and the type may be left out.
        self.raw().map_or_else(|plain| plain.1, |raw| unsafe { sys::rd_kafka_message_timestamp(raw, ptr::null_mut()) })
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the message owns this many bytes.
        self.raw().ok().and_then(|raw| unsafe { bytes(raw.key, raw.key_len) })
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the message owns this many bytes.
        self.raw().map_or_else(|plain| Some(&*plain.2), |raw| unsafe { bytes(raw.payload, raw.len) })
    }

    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> {
        let mut headers = ptr::null_mut();
        if let Ok(raw) = self.raw() {
            // SAFETY: the message is valid. Without headers, the pointer stays null.
            unsafe { sys::rd_kafka_message_headers(raw, &mut headers) };
        }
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
