//! What librdkafka alone costs: `floor read|copy KAFKA INPUT OUTPUT COUNT`.
//! `read` only consumes. `copy` also writes every record, in one transaction.

#![allow(unsafe_code)]

use std::{ffi::CString, ptr, time::Duration};

use anyhow::{Context, Result, ensure};
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList, bindings as sys,
    consumer::{BaseConsumer, Consumer},
    producer::{BaseProducer, Producer},
};

/// With `override` this is librdkafka's allocator too. glibc's costs a consumer twice the CPU.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WAIT: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [mode, kafka, input, output, count] = &args[..] else {
        anyhow::bail!("usage: floor read|copy KAFKA INPUT OUTPUT COUNT");
    };
    let mut unread: isize = count.parse()?;

    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", kafka)
        .set("group.id", output)
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("check.crcs", "true")
        .set("fetch.queue.backoff.ms", "1")
        .set("queued.min.messages", "20000")
        .set("max.partition.fetch.bytes", "262144")
        .create()?;
    let metadata = consumer.fetch_metadata(Some(input), WAIT)?;
    let mut partitions = TopicPartitionList::new();
    for partition in metadata.topics().first().context("no topic")?.partitions() {
        partitions.add_partition_offset(input, partition.id(), Offset::Beginning)?;
    }
    consumer.assign(&partitions)?;

    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", kafka)
        .set("transactional.id", output)
        .set("compression.type", "lz4")
        .set("linger.ms", "20")
        .set("delivery.report.only.error", "true")
        .create()?;
    producer.init_transactions(WAIT)?;
    producer.begin_transaction()?;

    let name = CString::new(output.as_str())?;
    let mut batch = vec![ptr::null_mut(); 1000];
    // SAFETY: both clients outlive their handles, and each message is destroyed once, after its last use.
    unsafe {
        let queue = sys::rd_kafka_queue_get_consumer(consumer.client().native_ptr());
        let topic = sys::rd_kafka_topic_new(producer.client().native_ptr(), name.as_ptr(), ptr::null_mut());
        while unread > 0 {
            let read = sys::rd_kafka_consume_batch_queue(queue, 10, batch.as_mut_ptr(), batch.len());
            ensure!(read >= 0, "the consumer failed");
            for &message in &batch[..read as usize] {
                let record = &*message;
                ensure!(record.err as i32 == 0, "consumer error {:?}", record.err);
                while mode == "copy"
                    && sys::rd_kafka_produce(
                        topic,
                        record.partition,
                        sys::RD_KAFKA_MSG_F_COPY,
                        record.payload,
                        record.len,
                        record.key,
                        record.key_len,
                        ptr::null_mut(),
                    ) != 0
                {
                    producer.poll(Duration::from_millis(1));
                }
                sys::rd_kafka_message_destroy(message);
            }
            unread -= read;
        }
    }
    producer.commit_transaction(WAIT)?;
    std::process::exit(0)
}
