//! How long a dedup job stands still in an upgrade, under a steady trickle of new keys.

use std::{thread, time::Duration};

use anyhow::{Context, Result, ensure};
use weir_rig::{
    orders::{Orders, Workload},
    tools,
    weir::signal,
};

use crate::{
    Bench, ORDERS_PER_SECOND,
    live::{Live, millis, quantile},
    peers::Peer,
};

const SWAPS: usize = 5;
const REST: Duration = Duration::from_secs(3);

impl Bench {
    pub fn swaps(&self, peers: &[Peer], large: &Orders, seed: u64) -> Result<()> {
        println!("\nupgrade of dedup      keys  records/s  pause ms: median  longest   seen outside: median  longest");
        let million = Orders::load(&self.kafka, "million", 1_000_000 * 20 / 19 + 1, ORDERS_PER_SECOND, seed)?;
        let row = |peer: &str, source: &Orders, rate: u64, pauses: Vec<f64>, gaps: Vec<f64>| {
            let summary = |mut values: Vec<f64>| match values.is_empty() {
                true => String::new(),
                false => format!("{:>9.1}{:>9.1}", quantile(&mut values, 0.5), quantile(&mut values, 1.0)),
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
        let live = Live::new(self, &source.topic)?;
        let mut weir = live.start()?;
        live.catch_up(&mut weir)?;
        let gaps = live.under_load(rate, "read_uncommitted", |seen| {
            let swap = |swap: usize| {
                thread::sleep(REST);
                // Each swap is to another TTL, which makes new instances of every shard.
                let changed = live.pipeline.to_string().replace("9000d", &format!("{}d", 9001 + swap));
                std::fs::write(live.folder.path().join("pipeline.yaml"), changed)?;
                seen();
                signal(weir.id(), "HUP")?;
                weir_rig::wait_for("the trial", || {
                    Ok((weir.log().matches("passed its trial").count() > swap).then_some(()))
                })
                .context(weir.log())?;
                Ok(millis(seen().longest_gap))
            };
            (0..SWAPS).map(swap).collect()
        })?;

        let (all, repeats) = (live.catch_up(&mut weir)?, source.count - source.expected(Workload::Dedup).records);
        ensure!(
            Workload::Dedup.totals(&self.kafka, &live.sink)?.records == all - repeats,
            "records were lost or repeated"
        );
        Ok((pauses(&weir.stop()?)?, gaps))
    }
}

/// Both Weir and the peer log `pause_ms` and a number.
fn pauses(log: &str) -> Result<Vec<f64>> {
    let pauses: Vec<f64> = log.lines().filter_map(|line| line.split_once("pause_ms ")?.1.parse().ok()).collect();
    ensure!(pauses.len() == SWAPS, "expected {SWAPS} pauses in:\n{log}");
    Ok(pauses)
}
