//! Feeds the checker from the topics, as a plain `read_committed` consumer.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode,
    message::{BorrowedMessage, Headers},
};
use weir_rig::kafka::{Client, Record};

use super::Checker;
use crate::{
    background::Background,
    input::Seed,
    pipelines::{TOTALS, WINDOWS, dead_letters},
};

/// The key of the last record of each partition, which is the checker's own. No open transaction lets it by.
const END: &[u8] = b"end";
const CONSUMER: [(&str, &str); 10] = [
    ("group.id", "checker"),
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.error.backoff.ms", "100"),
    ("reconnect.backoff.max.ms", "500"),
    ("topic.metadata.refresh.interval.ms", "2000"),
];

#[derive(Clone)]
pub struct Reader {
    checker: Arc<Mutex<Checker>>,
    /// The partitions whose end has not come yet.
    unread: Arc<Mutex<Vec<(String, i32)>>>,
}

impl Reader {
    /// The thread ends with the first violation.
    pub fn start(kafka: &Client, seed: Seed) -> Result<(Self, Background)> {
        let (mut unread, mut list) = (Vec::new(), TopicPartitionList::new());
        for topic in [TOTALS.into(), WINDOWS.into(), dead_letters(TOTALS), dead_letters(WINDOWS)] {
            for partition in 0..kafka.partitions(&topic)? {
                list.add_partition_offset(&topic, partition, Offset::Offset(0))?;
                unread.push((topic.clone(), partition));
            }
        }
        let consumer: BaseConsumer = kafka.config(&CONSUMER).create()?;
        consumer.assign(&list)?;
        let reader = Self { checker: Arc::new(Checker::new(seed).into()), unread: Arc::new(unread.into()) };
        let own = reader.clone();
        let read = move |goes_on: &dyn Fn() -> bool| {
            while goes_on() {
                match consumer.poll(Duration::from_millis(100)) {
                    Some(Ok(record)) => own
                        .see(&record)
                        .with_context(|| format!("at {}:{}@{}", record.topic(), record.partition(), record.offset()))?,
                    Some(Err(error)) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) => {
                        bail!("Kafka no longer has what the checker was to read next: {error}")
                    }
                    // A broker is away.
                    _ => {}
                }
            }
            Ok(())
        };
        Ok((reader, Background::start(read)))
    }

    pub fn checker(&self) -> MutexGuard<'_, Checker> {
        self.checker.lock().expect("no holder panics")
    }

    /// Once the hosts have stopped.
    pub fn mark_ends(&self, kafka: &Client) -> Result<()> {
        let unread = self.unread().clone();
        unread.chunk_by(|a, b| a.0 == b.0).try_for_each(|topic| {
            let end = |&(_, partition): &_| Record { partition, key: Some(END.into()), ..Record::default() };
            kafka.write(&topic[0].0, topic.iter().map(end))
        })
    }

    pub fn has_read_all(&self) -> bool {
        self.unread().is_empty()
    }

    fn unread(&self) -> MutexGuard<'_, Vec<(String, i32)>> {
        self.unread.lock().expect("no holder panics")
    }

    fn see(&self, record: &BorrowedMessage) -> Result<()> {
        let value = record.payload().unwrap_or_default();
        match record.topic() {
            topic if record.key() == Some(END) => {
                self.unread().retain(|(own, partition)| (&**own, *partition) != (topic, record.partition()));
                Ok(())
            }
            TOTALS => self.checker().see_row(value),
            WINDOWS => self.checker().see_window(value),
            _ => {
                let header = |name: &str| {
                    let found = record.headers().into_iter().flat_map(Headers::iter).find(|own| own.key == name);
                    found.and_then(|own| str::from_utf8(own.value?).ok()).with_context(|| format!("no header {name}"))
                };
                let (partition, offset) = (header("__connect.errors.partition")?, header("__connect.errors.offset")?);
                self.checker().see_dead_letter(header("weir.reason")?, partition.parse()?, offset.parse()?, value)
            }
        }
    }
}
