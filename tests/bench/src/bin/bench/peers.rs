//! The jobs that the benchmark runs: Weir, and its peers in `jvm` and `floor.rs`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use weir_rig::{
    kafka::QUIET_JVM,
    orders::{Orders, Workload},
    tools,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Peer {
    Weir,
    /// With heap state
    Flink,
    FlinkRocksdb,
    /// Kafka Streams
    Streams,
    /// librdkafka alone: for `lookup` it copies every record, and for `chain` it only reads
    Floor,
}

/// One run's input and output.
pub struct Job<'a> {
    pub workload: Workload,
    pub kafka: &'a str,
    pub redis: u16,
    pub source: &'a Orders,
    pub sink: &'a str,
    pub folder: &'a Path,
}

pub struct Programs {
    pub weir: PathBuf,
    pub floor: PathBuf,
    pub class_path: String,
    pub java_options: String,
}

impl Peer {
    pub fn runs(self, workload: Workload) -> bool {
        match self {
            Self::Weir | Self::Flink => true,
            Self::FlinkRocksdb => matches!(workload, Workload::Dedup | Workload::Window | Workload::Chain),
            Self::Streams => matches!(workload, Workload::Filter | Workload::Lookup),
            Self::Floor => matches!(workload, Workload::Lookup | Workload::Chain),
        }
    }

    pub fn command(self, programs: &Programs, job: &Job) -> Result<Command> {
        let Job { workload, kafka, source, sink, folder, .. } = *job;
        let (redis, count) = (job.redis.to_string(), source.count.to_string());
        let java = |class: &str, last: &[&str]| {
            let mut java = tools::jvm_tool("java")?;
            java.args(programs.java_options.split_whitespace()).args([QUIET_JVM, "-cp", &programs.class_path, class]);
            java.args([&workload.name(), kafka, &redis, &source.topic, sink]).arg(folder).args(last);
            Ok(java)
        };
        match self {
            Self::Weir => {
                let (pipeline, mut weir) = (folder.join("pipeline.yaml"), Command::new(&programs.weir));
                fs::write(&pipeline, workload.pipeline(&source.topic, sink).to_string())?;
                weir.arg("run").arg(pipeline).args([
                    "--drain",
                    "--kafka",
                    kafka,
                    "--redis",
                    &format!("redis://127.0.0.1:{redis}"),
                ]);
                weir.arg("--state").arg(folder.join("state"));
                Ok(weir)
            }
            Self::Flink => java("peers.FlinkPeer", &["hashmap"]),
            Self::FlinkRocksdb => java("peers.FlinkPeer", &["rocksdb"]),
            Self::Streams => java("peers.StreamsPeer", &["none", &count]),
            Self::Floor => {
                let mut floor = Command::new(&programs.floor);
                floor.args([
                    if workload == Workload::Chain { "read" } else { "copy" },
                    kafka,
                    &source.topic,
                    sink,
                    &count,
                ]);
                Ok(floor)
            }
        }
    }
}
