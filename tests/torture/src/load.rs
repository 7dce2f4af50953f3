//! Writes the input at a steady rate, with an idempotent producer that never gives a record up.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use rdkafka::producer::{BaseProducer, BaseRecord};
use weir_rig::kafka::{self, Client};

use crate::{
    background::Background,
    input::{Order, PARTITIONS, Seed, WINDOW},
    pipelines::INPUT,
};

/// The load waits rather than get further than this ahead of what is checked.
const MOST_SECONDS_AHEAD: u64 = 5;
const PRODUCER: [(&str, &str); 9] = [
    ("enable.idempotence", "true"),
    ("message.timeout.ms", "0"),
    ("compression.type", "lz4"),
    ("linger.ms", "50"),
    ("queue.buffering.max.messages", "2000000"),
    ("delivery.report.only.error", "true"),
    ("reconnect.backoff.max.ms", "500"),
    ("topic.metadata.refresh.interval.ms", "2000"),
    ("retry.backoff.max.ms", "200"),
];

/// `written` is the offset that every partition has been given, which is always the end of a window. `checked` gives
/// the offset that the checker has reached.
pub fn start(
    kafka: &Client,
    (seed, rate): (Seed, u64),
    written: Arc<AtomicU64>,
    checked: impl Fn() -> u64 + Send + 'static,
) -> Result<Background> {
    let (producer, rate): (BaseProducer, _) = (kafka.config(&PRODUCER).create()?, rate / PARTITIONS as u64);
    let step = Duration::from_secs_f64(WINDOW as f64 / rate as f64);
    Ok(Background::start(move |goes_on| {
        let (mut due, mut text) = (Instant::now(), Vec::new());
        while goes_on() {
            let from = written.load(SeqCst);
            if due > Instant::now() || from > checked() + rate * MOST_SECONDS_AHEAD {
                producer.poll(Duration::from_millis(10));
                continue;
            }
            for (partition, offset) in (0..PARTITIONS).flat_map(|own| (from..from + WINDOW).map(move |at| (own, at))) {
                text.clear();
                Order::at(seed, partition, offset).write(&mut text);
                let record = BaseRecord::<(), _>::to(INPUT).partition(partition as i32).payload(&text);
                producer.send(record).map_err(|(error, _)| error)?;
            }
            written.store(from + WINDOW, SeqCst);
            // It makes up for a short wait only.
            due = (due + step).max(Instant::now() - Duration::from_secs(2));
        }
        kafka::send(&producer, INPUT, [])
    }))
}
