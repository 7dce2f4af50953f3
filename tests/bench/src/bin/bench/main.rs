//! `./x bench`: times Weir and its peers on the same topics, exactly-once, and checks what each wrote.
//!
//! Each job runs on a small and a large topic. Its rate and CPU are the difference between the two runs, which
//! leaves out start-up and JIT warm-up. The broker shares the machine's cores with the job. It needs Linux.
//!
//! It must not use mimalloc, which would take huge pages away from the peers that it starts.

mod cluster;
mod files;
mod formats;
mod live;
mod operators;
mod peers;
mod scenarios;
mod swap;
mod tables;
mod usage;
mod watching;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use tempfile::TempDir;
use weir_rig::{
    kafka::Kafka,
    orders::{self, Orders, PARTITIONS, Workload},
    proxy,
    redis::Redis,
    registry::Registry,
    shapes::Shape,
};

use crate::{
    peers::{Job, Peer, Programs},
    usage::Cost,
};

/// Twelve million orders then span 50 minutes, so nothing outlives dedup's TTL.
const ORDERS_PER_SECOND: u64 = 4000;
const WORKLOADS: [&str; 21] = [
    "filter",
    "lookup",
    "dedup",
    "window",
    "chain",
    "total",
    "iceberg",
    "swap",
    "start",
    "latency",
    "try",
    "formats",
    "operators",
    "tables",
    "table-age",
    "watching",
    "idle",
    "large-state",
    "churn",
    "tasks",
    "hand-over",
];
/// The others take long, or much memory.
const BY_DEFAULT: usize = 12;

/// Times Weir beside its peers.
#[derive(Parser)]
#[command(bin_name = "./x bench")]
struct Options {
    #[arg(long, num_args = 1.., default_values = ["flink", "weir", "weir-hudi"])]
    peers: Vec<Peer>,
    #[arg(long, num_args = 1.., default_values = &WORKLOADS[..BY_DEFAULT], value_parser = WORKLOADS)]
    workloads: Vec<String>,
    /// The inputs to run the first seven workloads on
    #[arg(long, num_args = 1.., default_values = ["usual"], value_parser = Shape::ALL.map(|shape| shape.name))]
    shapes: Vec<String>,
    /// For `large-state` and `hand-over`. About 27 million come to 1 GB of stored state
    #[arg(long, default_value_t = 150_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    /// For `churn`
    #[arg(long, default_value_t = 30)]
    minutes: u64,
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

struct Bench {
    kafka: Kafka,
    redis: Redis,
    registry: Registry,
    programs: Programs,
}

fn main() -> Result<()> {
    let (options, own_path) = (Options::parse(), std::env::current_exe()?);
    ensure!(options.large > options.small, "--large must exceed --small");
    let programs = Programs {
        weir: own_path.with_file_name("weir"),
        floor: own_path.with_file_name("floor"),
        class_path: weir_rig::tools::jvm_peers("jvm")?,
        java_options: options.java_options.clone(),
    };
    let bench = Bench { kafka: Kafka::start()?, redis: Redis::start()?, registry: Registry::start()?, programs };
    orders::load_products(&bench.redis)?;
    let has = |name: &str| options.workloads.iter().any(|workload| workload == name);
    let load = |topic: &str, count: u64, seed, shape: Shape| {
        let size = (count / shape.fewer, ORDERS_PER_SECOND / shape.fewer);
        Orders::load_shaped(
            &bench.kafka,
            &format!("{}-{topic}", shape.name),
            size,
            options.seed + seed,
            shape,
            &shape.encoding.encoder(&bench.registry),
        )
    };

    for shape in Shape::ALL.into_iter().filter(|shape| options.shapes.iter().any(|name| name == shape.name)) {
        let fits = |workload: &Workload| !shape.is_bare || matches!(workload, Workload::Filter | Workload::Window);
        let workloads: Vec<_> =
            Workload::ALL.into_iter().filter(|workload| has(&workload.name())).filter(fits).collect();
        let (has_iceberg, has_tables) = (has("iceberg") && !shape.is_bare, has("tables") && !shape.is_bare);
        if workloads.is_empty() && !has_iceberg && !has_tables {
            continue;
        }
        orders::load_more_products(&bench.redis, Shape::USUAL.products..shape.products)?;
        let sources = [load("small", options.small, 0, shape)?, load("large", options.large, 1, shape)?];
        println!("{:24}  records/s  CPU ns/record  small s  large s  peak MiB  over Flink", shape.name);
        for workload in workloads {
            let peers = options.peers.iter().copied().filter(|peer| peer.runs(workload, &shape));
            bench.compare(&options, &workload.name(), peers, &sources, |peer, source| {
                bench.time(peer, workload, source)
            })?;
        }
        has_iceberg.then(|| bench.iceberg(&options, &sources)).transpose()?;
        has_tables.then(|| bench.tables(&options, &sources)).transpose()?;
        sources.iter().try_for_each(|source| bench.kafka.delete_topic(&source.topic))?;
    }
    if has("swap") {
        bench.swaps(&options.peers, &load("swap", options.large, 1, Shape::USUAL)?, options.seed + 2)?;
    }
    if has("start") {
        bench.start(&load("start", 100_000, 0, Shape::USUAL)?)?;
    }
    has("latency").then(|| bench.latency()).transpose()?;
    has("try").then(|| bench.try_file(options.seed, options.repeat)).transpose()?;
    has("formats").then(|| bench.formats(&options, &load)).transpose()?;
    has("operators").then(|| bench.operators(options.seed, options.repeat)).transpose()?;
    has("table-age").then(|| bench.table_age()).transpose()?;
    if has("watching") {
        bench.watching(&load("watching", options.large, 1, Shape::USUAL)?)?;
    }
    has("idle").then(|| bench.idle()).transpose()?;
    has("large-state").then(|| bench.large_state(options.keys)).transpose()?;
    has("churn").then(|| bench.churn(options.minutes)).transpose()?;
    has("tasks").then(|| bench.task_growth()).transpose()?;
    has("hand-over").then(|| bench.hand_over(options.keys)).transpose()?;
    Ok(())
}

impl Bench {
    /// Prints a line for each peer.
    fn compare(
        &self,
        options: &Options,
        workload: &str,
        peers: impl Iterator<Item = Peer>,
        [small, large]: &[Orders; 2],
        time: impl Fn(Peer, &Orders) -> Result<Cost>,
    ) -> Result<()> {
        let mut peers: Vec<_> = peers.map(|peer| (peer, Vec::new())).collect();
        // Warms the broker, and any cache of compiled code.
        peers.iter().try_for_each(|(peer, _)| time(*peer, small).map(drop))?;
        // In turns, so that a machine whose speed drifts favours none.
        for _ in 0..options.repeat {
            for (peer, pairs) in &mut peers {
                pairs.push((time(*peer, small)?, time(*peer, large)?));
            }
        }
        let (mut flink_rate, extra) = (None, (large.count - small.count) as f64);
        for (peer, mut pairs) in peers {
            pairs.sort_by(|a, b| (a.1.seconds - a.0.seconds).total_cmp(&(b.1.seconds - b.0.seconds)));
            let (short, long) = pairs[pairs.len() / 2];
            let (rate, cpu) =
                (extra / (long.seconds - short.seconds), (long.cpu_seconds - short.cpu_seconds) / extra * 1e9);
            let ratio = flink_rate.map(|flink: f64| format!("{:.2}x", rate / flink)).unwrap_or_default();
            flink_rate = flink_rate.or((peer == Peer::Flink).then_some(rate));
            let peer = peer.to_possible_value().expect("none is hidden").get_name().to_owned();
            let times = format!("{:>9.1}{:>9.1}", short.seconds, long.seconds);
            println!("{workload:10}{peer:14}{rate:>11.0}{cpu:>15.0}{times}{:>10}{ratio:>12}", long.peak_mib);
        }
        Ok(())
    }

    /// A new topic, and a folder for the job that writes to it.
    fn new_sink(&self, workload: Workload) -> Result<(String, TempDir)> {
        let sink = format!("{}-{:08x}", workload.name(), fastrand::u32(..));
        self.kafka.create_topic(&sink, PARTITIONS, &[])?;
        Ok((sink, tempfile::tempdir()?))
    }

    fn job<'a>(&'a self, workload: Workload, source: &'a Orders, sink: &'a str, folder: &'a TempDir) -> Job<'a> {
        Job {
            workload,
            kafka: &self.kafka.address,
            redis: self.redis.port,
            registry: &self.registry.url,
            source,
            sink,
            folder: folder.path(),
        }
    }

    fn time(&self, peer: Peer, workload: Workload, source: &Orders) -> Result<Cost> {
        let (sink, folder) = self.new_sink(workload)?;
        let mut job = self.job(workload, source, &sink, &folder);
        if !source.shape.redis_delay.is_zero() {
            job.redis = proxy::delayed(job.redis, source.shape.redis_delay)?;
        }
        let mut command = peer.command(&self.programs, &job)?;

        let cost = Cost::of(&mut command).with_context(|| format!("{peer:?} on {workload:?}"))?;

        if peer != Peer::Floor {
            let (written, expected) = (workload.totals(&self.kafka, &sink)?, source.expected(workload));
            ensure!(written == expected, "{peer:?} on {workload:?} wrote {written:?}, not {expected:?}");
        }
        self.kafka.delete_topic(&sink)?;
        Ok(cost)
    }
}
