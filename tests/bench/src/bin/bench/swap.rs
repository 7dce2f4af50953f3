//! How long a dedup job stands still in an upgrade, under a steady trickle of new keys.

use std::{
    fs,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rdkafka::{Offset, TopicPartitionList, consumer::Consumer, producer::BaseProducer, producer::BaseRecord};
use weir_rig::{
    orders::{Orders, PARTITIONS, Workload},
    tools,
    weir::{Weir, signal},
};

use crate::{Bench, ORDERS_PER_SECOND, peers::Peer};

const SWAPS: usize = 5;
const REST: Duration = Duration::from_secs(3);

impl Bench {
    pub fn swaps(&self, peers: &[Peer], large: &Orders, seed: u64) -> Result<()> {
        println!("\nupgrade of dedup      keys  records/s  pause ms: median  longest   seen outside: median  longest");
        let million = Orders::load(&self.kafka, "million", 1_000_000 * 20 / 19 + 1, ORDERS_PER_SECOND, seed)?;
        let row = |peer: &str, source: &Orders, rate: u64, pauses: Vec<f64>, gaps: Vec<f64>| {
            let summary = |mut values: Vec<f64>| {
                values.sort_by(f64::total_cmp);
                values
                    .last()
                    .map(|longest| format!("{:>9.1}{longest:>9.1}", values[values.len() / 2]))
                    .unwrap_or_default()
            };
            println!(
                "{peer:16}{:>10}{rate:>11}{:>27}{:>32}",
                source.expected(Workload::Dedup).records,
                summary(pauses),
                summary(gaps)
            );
        };
        if peers.iter().any(|peer| matches!(peer, Peer::Flink | Peer::FlinkRocksdb)) {
            row("flink-rocksdb", &million, 500, self.flink_upgrades(&million)?, Vec::new());
        }
        for (source, rate) in [(&million, 500), (large, 100_000)].into_iter().filter(|_| peers.contains(&Peer::Weir)) {
            let (pauses, gaps) = self.weir_swaps(source, rate)?;
            row("weir", source, rate, pauses, gaps);
        }
        Ok(())
    }

    /// With RocksDB, where Flink's upgrade is quickest. The peer makes its own trickle.
    fn flink_upgrades(&self, source: &Orders) -> Result<Vec<f64>> {
        let (sink, folder) = self.new_sink(Workload::Dedup)?;
        let job = self.job(Workload::Dedup, source, &sink, &folder);
        let keys = source.expected(Workload::Dedup).records.to_string();
        pauses(&tools::run(&mut self.programs.java("peers.FlinkUpgrade", &job, &["rocksdb", &keys])?)?)
    }

    /// The pauses that Weir reports, and the longest gap that a `read_uncommitted` reader sees around each.
    fn weir_swaps(&self, source: &Orders, rate: u64) -> Result<(Vec<f64>, Vec<f64>)> {
        let (sink, folder) = self.new_sink(Workload::Dedup)?;
        let job = self.job(Workload::Dedup, source, &sink, &folder);
        let file = folder.path().join("pipeline.yaml");
        // Each swap is to another TTL, which makes new instances of every shard. None lets a key expire.
        let set_ttl = |days: usize| {
            fs::write(
                &file,
                Workload::Dedup.pipeline(&source.topic, &sink).to_string().replace("2h", &format!("{days}d")),
            )
        };
        set_ttl(9000)?;
        let mut weir = Weir::start(&mut self.programs.weir(&job))?;
        let committed = || {
            anyhow::Ok(
                self.redis.query::<Vec<i64>>(&["HVALS", &format!("weir:{{{sink}}}:offsets")])?.iter().sum::<i64>(),
            )
        };
        let input = || anyhow::Ok(self.kafka.ends(&source.topic)?.iter().sum::<i64>());
        let before = input()?;
        weir.until("the back-fill", || Ok((committed()? == before).then_some(())))?;

        let (done, longest_gap) = (AtomicBool::new(false), Mutex::new(Duration::ZERO));
        let gaps = thread::scope(|scope| {
            let helpers = [
                scope.spawn(|| self.trickle(&source.topic, rate, &done)),
                scope.spawn(|| self.watch(&sink, &longest_gap, &done)),
            ];
            let swap = |swap: usize| {
                thread::sleep(REST);
                set_ttl(9001 + swap)?;
                *longest_gap.lock().expect("no holder panics") = Duration::ZERO;
                signal(weir.id(), "HUP")?;
                weir_rig::wait_for("the trial", || {
                    Ok((weir.log().matches("passed its trial").count() > swap).then_some(()))
                })
                .context(weir.log())?;
                Ok(longest_gap.lock().expect("no holder panics").as_secs_f64() * 1000.0)
            };
            let gaps: Result<Vec<f64>> = (0..SWAPS).map(swap).collect();
            done.store(true, Relaxed);
            helpers.into_iter().try_for_each(|helper| helper.join().expect("no helper panics")).and(gaps)
        })?;

        let all = input()?;
        weir.until("the trickle's end", || Ok((committed()? == all).then_some(())))?;
        let repeats = source.count - source.expected(Workload::Dedup).records;
        ensure!(
            Workload::Dedup.totals(&self.kafka, &sink)?.records == all as u64 - repeats,
            "records were lost or repeated"
        );
        Ok((pauses(&weir.stop()?)?, gaps))
    }

    fn trickle(&self, topic: &str, rate: u64, done: &AtomicBool) -> Result<()> {
        let producer: BaseProducer =
            self.kafka.config(&[("linger.ms", "1"), ("enable.idempotence", "true")]).create()?;
        let (started, mut sent) = (Instant::now(), 0);
        while !done.load(Relaxed) {
            while (sent as f64) < started.elapsed().as_secs_f64() * rate as f64 {
                let order = format!(r#"{{"order_id":"{:024x}"}}"#, fastrand::u128(..1 << 96));
                producer.send(BaseRecord::<(), _>::to(topic).payload(&order)).map_err(|(error, _)| error)?;
                sent += 1;
            }
            producer.poll(Duration::from_millis(1));
        }
        weir_rig::kafka::send(&producer, topic, [])
    }

    fn watch(&self, topic: &str, longest_gap: &Mutex<Duration>, done: &AtomicBool) -> Result<()> {
        let (consumer, mut ends) = (self.kafka.consumer("watch", "read_uncommitted")?, TopicPartitionList::new());
        (0..PARTITIONS).try_for_each(|partition| ends.add_partition_offset(topic, partition, Offset::End))?;
        consumer.assign(&ends)?;
        let mut last = Instant::now();
        while !done.load(Relaxed) {
            if let Some(Ok(_)) = consumer.poll(Duration::from_millis(50)) {
                let (gap, mut longest) = (
                    std::mem::replace(&mut last, Instant::now()).elapsed(),
                    longest_gap.lock().expect("no holder panics"),
                );
                *longest = gap.max(*longest);
            }
        }
        Ok(())
    }
}

/// Both Weir and the peer log `pause_ms` and a number.
fn pauses(log: &str) -> Result<Vec<f64>> {
    let pauses: Vec<f64> = log.lines().filter_map(|line| line.split_once("pause_ms ")?.1.parse().ok()).collect();
    ensure!(pauses.len() == SWAPS, "expected {SWAPS} pauses in:\n{log}");
    Ok(pauses)
}
