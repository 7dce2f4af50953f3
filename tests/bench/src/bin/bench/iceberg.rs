//! Orders from Kafka into an Iceberg table, beside Flink's sink for it.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use weir_rig::{
    kafka::QUIET_JVM,
    lake::Lake,
    orders::{Orders, Workload},
    tools,
};

use crate::{Bench, Options, peers::Peer, usage::Cost};

impl Bench {
    pub fn iceberg(&self, options: &Options, sources: &[Orders; 2]) -> Result<()> {
        let class_path = tools::jvm_peers("iceberg")?;
        let peers = options.peers.iter().copied().filter(|peer| [Peer::Flink, Peer::Weir].contains(peer));
        self.compare(options, "iceberg", peers, sources, |peer, source| self.fill_table(peer, source, &class_path))
    }

    /// Both write to the same kind of table, which says how to compress its files.
    fn fill_table(&self, peer: Peer, source: &Orders, class_path: &str) -> Result<Cost> {
        let (folder, name) = (tempfile::tempdir()?, format!("iceberg-{:08x}", fastrand::u32(..)));
        let lake = Lake::in_folder(folder.path());
        let schema = json!({
            "order_id": "string", "customer_id": "long", "product_id": "long", "quantity": "int", "amount": "decimal(12, 2)",
            "currency": "string", "status": "string", "shipping": "struct<country: string, zip: string>", "ts": "timestamptz",
        });
        let properties = json!({"write.parquet.compression-codec": "zstd", "write.parquet.compression-level": 1});
        let sink = lake.sink(json!({"schema": schema, "properties": properties}));
        let start = if peer == Peer::Weir { "earliest" } else { "latest" };
        let pipeline = json!({"name": name, "source": {"topics": source.topic, "start": start}, "sinks": sink});
        fs::write(folder.path().join("pipeline.yaml"), pipeline.to_string())?;
        let mut command = self.programs.weir(folder.path(), &self.kafka.address, self.redis.port);
        command.args(["run", "pipeline.yaml", "--until-end"]);
        if peer == Peer::Flink {
            // With nothing to read, Weir only creates the table.
            tools::run(&mut command)?;
            command = tools::jvm_tool("java")?;
            command.args(self.programs.java_options.split_whitespace()).args([
                QUIET_JVM,
                "-cp",
                class_path,
                "peers.FlinkIceberg",
            ]);
            command.args([&self.kafka.address, &source.topic]).arg(folder.path());
        }
        let cost = Cost::of(&mut command).with_context(|| format!("{peer:?} into Iceberg"))?;
        let (written, all) = (lake.pyiceberg("totals", "amount".into())?, source.expected(Workload::Window));
        ensure!(written == json!([all.orders, all.cents]), "{peer:?} wrote {written}, not {all:?}");
        Ok(cost)
    }
}
