//! The jobs that the benchmark runs: Weir, and its peers in `jvm` and `floor.rs`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use weir_rig::{
    broker::QUIET_JVM,
    encoded::Encoding,
    orders::{Orders, Workload},
    plugins,
    shapes::Shape,
    tools,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Peer {
    Weir,
    /// With a checkpoint every 100 ms
    Weir100ms,
    /// With one worker thread
    Weir1thread,
    /// With `tasks: 2`
    Weir2tasks,
    /// Into a Hudi table, for `iceberg`
    WeirHudi,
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
    pub registry: &'a str,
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

impl Programs {
    pub fn java(&self, class: &str, job: &Job, last: &[&str]) -> Result<Command> {
        let mut java = tools::jvm_tool("java")?;
        java.args(self.java_options.split_whitespace()).arg(format!("-Dwindows={:?}", job.source.shape.windows));
        java.args([QUIET_JVM, "-cp", &self.class_path, class]);
        java.args([&job.workload.name(), job.kafka, &job.redis.to_string(), &job.source.topic, job.sink])
            .arg(job.folder)
            .args(last);
        Ok(java)
    }

    /// `weir` in a folder, with the benchmark's servers.
    pub fn weir(&self, folder: &Path, kafka: &str, redis: u16) -> Command {
        let mut weir = Command::new(&self.weir);
        weir.current_dir(folder).args(["--kafka", kafka, "--redis", &format!("redis://127.0.0.1:{redis}")]);
        weir
    }
}

impl Peer {
    pub fn runs(self, workload: Workload, shape: &Shape) -> bool {
        match self {
            Self::Weir | Self::Weir100ms | Self::Weir1thread | Self::Weir2tasks => true,
            Self::WeirHudi => false,
            // Their lookups are made for a cache that holds the table, and block on a miss.
            _ if !shape.redis_delay.is_zero() => false,
            Self::Flink => workload != Workload::Total,
            Self::FlinkRocksdb => matches!(workload, Workload::Dedup | Workload::Window | Workload::Chain),
            Self::Streams => matches!(workload, Workload::Filter | Workload::Lookup),
            Self::Floor => matches!(workload, Workload::Lookup | Workload::Chain),
        }
    }

    pub fn command(self, programs: &Programs, job: &Job) -> Result<Command> {
        let Job { workload, kafka, source, sink, folder, .. } = *job;
        let count = source.count.to_string();
        let java = |class, last: &[&str]| programs.java(class, job, last);
        match self {
            Self::Weir | Self::Weir100ms | Self::Weir1thread | Self::Weir2tasks | Self::WeirHudi => {
                let mut pipeline = workload.pipeline_with(source.shape.windows, &source.topic, sink);
                if self == Self::Weir100ms {
                    pipeline["checkpoint"]["interval"] = "100ms".into();
                }
                if self == Self::Weir2tasks {
                    pipeline["tasks"] = 2.into();
                }
                if source.shape.encoding != Encoding::Json {
                    // Results stay JSON, to be checked alike.
                    pipeline["sinks"][0]["kafka"]["format"] = "json".into();
                    pipeline["source"]["format"] = source.shape.encoding.format().into();
                }
                let windows = pipeline["operators"]
                    .as_array_mut()
                    .into_iter()
                    .flatten()
                    .filter(|operator| operator["plugin"] == "window");
                windows
                    .filter(|_| source.shape.encoding == Encoding::Debezium)
                    .for_each(|window| window["config"]["changes"] = "inserts".into());
                fs::write(folder.join("pipeline.yaml"), pipeline.to_string())?;
                let mut weir = programs.weir(folder, kafka, job.redis);
                weir.args(["run", "pipeline.yaml", "--drain", "--schema-registry", job.registry])
                    .args((self == Self::Weir1thread).then_some("--threads=1"));
                if workload == Workload::Total {
                    weir.arg("--plugins").arg(plugins::for_tests());
                }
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
