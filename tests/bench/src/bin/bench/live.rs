//! A dedup job that runs on, with new keys trickling in and a reader watching its output.

use std::{
    fs,
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant, UNIX_EPOCH},
};

use anyhow::Result;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::Consumer,
    producer::{BaseProducer, BaseRecord},
};
use serde_json::Value;
use tempfile::TempDir;
use weir_rig::{
    orders::{PARTITIONS, Workload},
    weir::Weir,
};

use crate::Bench;

pub struct Live<'a> {
    bench: &'a Bench,
    source: &'a str,
    /// Where the job reaches Kafka.
    pub kafka: &'a str,
    pub sink: String,
    pub folder: TempDir,
    pub pipeline: Value,
}

/// What the reader has seen since this was last taken.
#[derive(Default)]
pub struct Seen {
    pub longest_gap: Duration,
    /// For each record, the milliseconds from its writing to the source.
    pub delays: Vec<f64>,
}

impl<'a> Live<'a> {
    /// No key expires.
    pub fn new(bench: &'a Bench, source: &'a str) -> Result<Self> {
        let (sink, folder) = bench.new_sink(Workload::Dedup)?;
        let mut pipeline = Workload::Dedup.pipeline(source, &sink);
        pipeline["operators"][0]["config"]["ttl"] = "9000d".into();
        Ok(Self { pipeline, bench, source, kafka: &bench.kafka.address, sink, folder })
    }

    pub fn save(&self) -> Result<()> {
        Ok(fs::write(self.folder.path().join("pipeline.yaml"), self.pipeline.to_string())?)
    }

    pub fn command(&self) -> Command {
        self.bench.programs.weir(self.folder.path(), self.kafka, self.bench.redis.port)
    }

    pub fn start(&self) -> Result<Weir> {
        self.save()?;
        Weir::start(self.command().args(["run", "pipeline.yaml"]))
    }

    /// How many records of the source.
    pub fn committed(&self) -> Result<u64> {
        Ok(self.bench.redis.query::<Vec<u64>>(&["HVALS", &format!("weir:{{{}}}:offsets", self.sink)])?.iter().sum())
    }

    /// Waits until all the input is committed, and counts it.
    pub fn catch_up(&self, weir: &mut Weir) -> Result<u64> {
        let input = self.bench.kafka.ends(self.source)?.iter().sum::<i64>() as u64;
        weir.until("all input is committed", || Ok((self.committed()? == input).then_some(input)))
    }

    /// Does some work while `rate` new keys come in each second. The work can take what the reader has seen.
    pub fn under_load<T>(
        &self,
        rate: u64,
        isolation: &str,
        work: impl FnOnce(&dyn Fn() -> Seen) -> Result<T>,
    ) -> Result<T> {
        let (done, seen) = (AtomicBool::new(false), Mutex::<Seen>::default());
        thread::scope(|scope| {
            let helpers =
                [scope.spawn(|| self.trickle(rate, &done)), scope.spawn(|| self.watch(isolation, &seen, &done))];
            let outcome = work(&|| std::mem::take(&mut seen.lock().expect("no holder panics")));
            done.store(true, Relaxed);
            helpers.into_iter().try_for_each(|helper| helper.join().expect("no helper panics")).and(outcome)
        })
    }

    fn trickle(&self, rate: u64, done: &AtomicBool) -> Result<()> {
        let producer: BaseProducer =
            self.bench.kafka.config(&[("linger.ms", "1"), ("enable.idempotence", "true")]).create()?;
        let (started, mut sent) = (Instant::now(), 0);
        while !done.load(Relaxed) {
            while (sent as f64) < started.elapsed().as_secs_f64() * rate as f64 {
                producer.send(BaseRecord::<(), _>::to(self.source).payload(&new_key())).map_err(|(error, _)| error)?;
                sent += 1;
            }
            producer.poll(Duration::from_millis(1));
        }
        weir_rig::kafka::send(&producer, self.source, [])
    }

    fn watch(&self, isolation: &str, seen: &Mutex<Seen>, done: &AtomicBool) -> Result<()> {
        let (consumer, mut ends) = (self.bench.kafka.consumer("watch", isolation)?, TopicPartitionList::new());
        (0..PARTITIONS).try_for_each(|partition| ends.add_partition_offset(&self.sink, partition, Offset::End))?;
        consumer.assign(&ends)?;
        let mut last = Instant::now();
        while !done.load(Relaxed) {
            if let Some(Ok(record)) = consumer.poll(Duration::from_millis(50)) {
                let mut seen = seen.lock().expect("no holder panics");
                seen.longest_gap = seen.longest_gap.max(std::mem::replace(&mut last, Instant::now()).elapsed());
                let written = record.timestamp().to_millis().unwrap_or_default();
                seen.delays.push(millis(UNIX_EPOCH.elapsed()?) - written as f64);
            }
        }
        Ok(())
    }
}

pub fn new_key() -> String {
    format!(r#"{{"order_id":"{:024x}"}}"#, fastrand::u128(..1 << 96))
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// The value below which this share of them is.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share) as usize).min(values.len() - 1)]
}
