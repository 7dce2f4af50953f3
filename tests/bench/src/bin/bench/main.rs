//! `./x bench`: times Weir and its peers on the same topics, exactly-once, and checks what each wrote.
//!
//! Each job runs on a small and a large topic. Its rate and CPU are the difference between the two runs, which
//! leaves out start-up and JIT warm-up. The broker shares the machine's cores with the job. It needs Linux.

mod peers;
mod swap;

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use tempfile::TempDir;
use weir_rig::{
    kafka::Kafka,
    orders::{self, Orders, PARTITIONS, Workload},
    redis::Redis,
    weir::Weir,
};

use crate::peers::{Job, Peer, Programs};

/// Twelve million orders then span 50 minutes, so nothing outlives dedup's TTL.
const ORDERS_PER_SECOND: u64 = 4000;
const WORKLOADS: [&str; 6] = ["filter", "lookup", "dedup", "window", "chain", "swap"];

/// The check reads as many records as the jobs write.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Times Weir beside its peers.
#[derive(Parser)]
#[command(bin_name = "./x bench")]
struct Options {
    #[arg(long, num_args = 1.., default_values = ["flink", "weir"])]
    peers: Vec<Peer>,
    #[arg(long, num_args = 1.., default_values = WORKLOADS, value_parser = WORKLOADS)]
    workloads: Vec<String>,
    #[arg(long, default_value_t = 2_000_000)]
    small: u64,
    #[arg(long, default_value_t = 12_000_000)]
    large: u64,
    /// Report the median of this many pairs of runs
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    repeat: u8,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(
        long,
        allow_hyphen_values = true,
        default_value = "-Xms6g -Xmx6g -XX:+UseParallelGC -XX:+UseTransparentHugePages"
    )]
    java_options: String,
}

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: u64,
}

struct Bench {
    kafka: Kafka,
    redis: Redis,
    programs: Programs,
}

fn main() -> Result<()> {
    let (options, own_path) = (Options::parse(), std::env::current_exe()?);
    ensure!(options.large > options.small, "--large must exceed --small");
    let programs = Programs {
        weir: own_path.with_file_name("weir"),
        floor: own_path.with_file_name("floor"),
        class_path: weir_rig::tools::jvm_peers()?,
        java_options: options.java_options.clone(),
    };
    let bench = Bench { kafka: Kafka::start()?, redis: Redis::start()?, programs };
    orders::load_products(&bench.redis)?;
    let small = Orders::load(&bench.kafka, "small", options.small, ORDERS_PER_SECOND, options.seed)?;
    let large = Orders::load(&bench.kafka, "large", options.large, ORDERS_PER_SECOND, options.seed + 1)?;
    let extra = (large.count - small.count) as f64;

    println!("workload  peer            records/s  CPU ns/record  small s  large s  peak MiB  over Flink");
    for workload in Workload::ALL.into_iter().filter(|workload| options.workloads.contains(&workload.name())) {
        let mut peers: Vec<_> =
            options.peers.iter().filter(|peer| peer.runs(workload)).map(|&peer| (peer, Vec::new())).collect();
        // Warms the broker, and any cache of compiled code.
        peers.iter().try_for_each(|(peer, _)| bench.time(*peer, workload, &small).map(drop))?;
        // In turns, so that a machine whose speed drifts favours none.
        for _ in 0..options.repeat {
            for (peer, pairs) in &mut peers {
                pairs.push((bench.time(*peer, workload, &small)?, bench.time(*peer, workload, &large)?));
            }
        }
        let mut flink_rate = None;
        for (peer, mut pairs) in peers {
            pairs.sort_by(|a, b| (a.1.seconds - a.0.seconds).total_cmp(&(b.1.seconds - b.0.seconds)));
            let (short, long) = pairs[pairs.len() / 2];
            let (rate, cpu) =
                (extra / (long.seconds - short.seconds), (long.cpu_seconds - short.cpu_seconds) / extra * 1e9);
            let ratio = flink_rate.map(|flink: f64| format!("{:.2}x", rate / flink)).unwrap_or_default();
            flink_rate = flink_rate.or((peer == Peer::Flink).then_some(rate));
            let (workload, peer) =
                (workload.name(), peer.to_possible_value().expect("none is hidden").get_name().to_owned());
            let times = format!("{:>9.1}{:>9.1}", short.seconds, long.seconds);
            println!("{workload:10}{peer:14}{rate:>11.0}{cpu:>15.0}{times}{:>10}{ratio:>12}", long.peak_mib);
        }
    }
    // Last, since it adds to the large topic.
    if options.workloads.iter().any(|workload| workload == "swap") {
        bench.swaps(&options.peers, &large, options.seed + 2)?;
    }
    Ok(())
}

impl Bench {
    /// A new topic, and a folder for the job that writes to it.
    fn new_sink(&self, workload: Workload) -> Result<(String, TempDir)> {
        let sink = format!("{}-{:08x}", workload.name(), fastrand::u32(..));
        self.kafka.create_topic(&sink, PARTITIONS, &[])?;
        Ok((sink, tempfile::tempdir()?))
    }

    fn job<'a>(&'a self, workload: Workload, source: &'a Orders, sink: &'a str, folder: &'a TempDir) -> Job<'a> {
        Job { workload, kafka: &self.kafka.address, redis: self.redis.port, source, sink, folder: folder.path() }
    }

    fn time(&self, peer: Peer, workload: Workload, source: &Orders) -> Result<Cost> {
        let (sink, folder) = self.new_sink(workload)?;
        let mut command = peer.command(&self.programs, &self.job(workload, source, &sink, &folder))?;

        let (cpu_before, started, mut peak_mib) = (children_cpu_seconds()?, Instant::now(), 0);
        let mut process = Weir::start(&mut command)?;
        while process.ended()?.is_none() {
            peak_mib = peak_mib.max(peak_kib(process.id()).unwrap_or(0) / 1024);
            thread::sleep(Duration::from_millis(20));
        }
        let cost = Cost {
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: children_cpu_seconds()? - cpu_before,
            peak_mib,
        };
        process.succeeds().with_context(|| format!("{peer:?} on {workload:?}"))?;

        if peer != Peer::Floor {
            let (written, expected) = (workload.totals(&self.kafka, &sink)?, source.expected(workload));
            ensure!(written == expected, "{peer:?} on {workload:?} wrote {written:?}, not {expected:?}");
        }
        self.kafka.delete_topic(&sink)?;
        Ok(cost)
    }
}

/// Of the children that have ended: the fields `cutime` and `cstime`, which Linux gives in hundredths.
fn children_cpu_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit_once(')').context("/proc/self/stat has no name")?.1.split_whitespace().skip(13).take(2);
    Ok(fields.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

fn peak_kib(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}
