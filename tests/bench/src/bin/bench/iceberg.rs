//! Orders from Kafka into an Iceberg table, beside Flink's sink for it.

use std::{fs, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use weir_rig::{
    broker::QUIET_JVM,
    lake::Lake,
    orders::{Orders, PARTITIONS, Workload},
    shapes::Shape,
    tools,
};

use crate::{
    Bench, Options,
    live::{Live, quantile},
    peers::Peer,
    usage::Cost,
};

impl Bench {
    /// Flink's job knows only the usual orders' fields.
    pub fn iceberg(&self, options: &Options, sources: &[Orders; 2]) -> Result<()> {
        let is_usual = sources[0].shape.name == Shape::USUAL.name;
        let runs = |peer: &Peer| *peer == Peer::Weir || *peer == Peer::Flink && is_usual;
        let peers = options.peers.iter().copied().filter(runs);
        self.compare(options, "iceberg", peers, sources, |peer, source| self.fill_table(peer, source, json!({})))
    }

    /// Weir alone, into other kinds of table.
    pub fn tables(&self, options: &Options, sources: &[Orders; 2]) -> Result<()> {
        for (name, settings) in [
            ("hours", json!({"partition_by": "hour(ts)"})),
            ("buckets", json!({"partition_by": ["bucket(1000, customer_id)"]})),
            ("upsert", json!({"key": "order_id"})),
        ] {
            let fill = |peer, source: &Orders| self.fill_table(peer, source, settings.clone());
            self.compare(options, name, [Peer::Weir].into_iter(), sources, fill)?;
        }
        Ok(())
    }

    /// Checkpoints follow each other at once, and no snapshot expires.
    pub fn table_age(&self) -> Result<()> {
        const AGES: [usize; 3] = [50, 500, 2000];
        self.kafka.create_topic("age", PARTITIONS, &[])?;
        let mut live = Live::new(self, "age")?;
        let lake = Lake::in_folder(&live.folder.path().join("lake"));
        (live.pipeline["sinks"], live.pipeline["checkpoint"]["interval"]) = (lake.sink(json!({})), "1ms".into());
        let mut weir = live.start()?;
        weir.until_logged("is running")?;
        live.under_load(2000, "read_uncommitted", |_| {
            let files = || fs::read_dir(live.folder.path().join("lake/shop/orders/data")).map_or(0, Iterator::count);
            while files() <= AGES[2] {
                ensure!(weir.ended()?.is_none(), "{}", weir.log());
                thread::sleep(Duration::from_secs(1));
            }
            Ok(())
        })?;
        weir.stop()?;
        let times: Vec<f64> = serde_json::from_value(lake.pyiceberg("commit_times", Value::Null)?)?;
        for age in AGES {
            let mut gaps: Vec<_> = times[age - 40..age].array_windows().map(|[before, after]| after - before).collect();
            println!(
                "table-age: a checkpoint and its commit take {:.0} ms at {age} snapshots",
                quantile(&mut gaps, 0.5)
            );
        }
        Ok(())
    }

    /// Both write to the same kind of table, which says how to compress its files.
    fn fill_table(&self, peer: Peer, source: &Orders, mut settings: Value) -> Result<Cost> {
        let (folder, name) = (tempfile::tempdir()?, format!("iceberg-{:08x}", fastrand::u32(..)));
        let lake = Lake::in_folder(folder.path());
        settings["schema"] = json!({
            "order_id": "string", "customer_id": "long", "product_id": "long", "quantity": "int", "amount": "decimal(12, 2)",
            "currency": "string", "status": "string", "shipping": "struct<country: string, zip: string>", "ts": "timestamptz",
        });
        settings["properties"] =
            json!({"write.parquet.compression-codec": "zstd", "write.parquet.compression-level": 1});
        let all = source.expected(if settings["key"].is_null() { Workload::Window } else { Workload::Chain });
        let sink = lake.sink(settings);
        let start = if peer == Peer::Weir { "earliest" } else { "latest" };
        let pipeline = json!({"name": name, "source": {"topics": source.topic, "start": start}, "sinks": sink});
        fs::write(folder.path().join("pipeline.yaml"), pipeline.to_string())?;
        let mut command = self.programs.weir(folder.path(), &self.kafka.address, self.redis.port);
        command.args(["run", "pipeline.yaml", "--until-end"]);
        if peer == Peer::Flink {
            // With nothing to read, Weir only creates the table.
            tools::run(&mut command)?;
            command = tools::jvm_tool("java")?;
            // As Flink's own start script does, for Kryo.
            command.args(["lang", "nio", "util"].map(|own| format!("--add-opens=java.base/java.{own}=ALL-UNNAMED")));
            command.args(self.programs.java_options.split_whitespace()).args([
                QUIET_JVM,
                "-cp",
                &tools::jvm_peers("iceberg")?,
                "peers.FlinkIceberg",
            ]);
            command.args([&self.kafka.address, &source.topic]).arg(folder.path());
        }
        let cost = Cost::of(&mut command).with_context(|| format!("{peer:?} into Iceberg"))?;
        let written = lake.pyiceberg("totals", "amount".into())?;
        ensure!(written == json!([all.orders, all.cents]), "{peer:?} wrote {written}, not {all:?}");
        Ok(cost)
    }
}
