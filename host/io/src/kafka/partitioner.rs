use std::ptr;

use rdkafka::bindings as sys;
use weir_core::pipeline::{Partitioner, Partitioning};

/// Where a producer puts a record with this key.
#[inline]
pub fn partition_of(key: &[u8], Partitioning { partitions, partitioner }: Partitioning) -> i32 {
    let choose = match partitioner {
        Partitioner::Murmur2 => sys::rd_kafka_msg_partitioner_murmur2,
        Partitioner::Crc32 => sys::rd_kafka_msg_partitioner_consistent,
    };
    // SAFETY: these two read only the key, by its length, and a count of partitions, which is above zero.
    unsafe { choose(ptr::null(), key.as_ptr().cast(), key.len(), partitions, ptr::null_mut(), ptr::null_mut()) }
}
