//! Orders from Kafka into an Iceberg table, beside Flink's sink for it and Weir's for Hudi.

use std::{
    fs,
    path::Path,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use weir_rig::{
    broker::QUIET_JVM,
    hudi::Hudi,
    lake::{Lake, Table},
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
        let runs = |peer: &Peer| matches!(peer, Peer::Weir | Peer::WeirHudi) || *peer == Peer::Flink && is_usual;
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

    pub fn table_age(&self) -> Result<()> {
        self.kafka.create_topic("age", PARTITIONS, &[])?;
        let (live, folder) = (Live::new(self, "age")?, tempfile::tempdir()?);
        age(live, "Iceberg", &Lake::in_folder(folder.path()), &folder.path().join("shop/orders/data"))?;
        self.kafka.create_topic("hudi-age", PARTITIONS, &[])?;
        let table = folder.path().join("hudi");
        age(Live::new(self, "hudi-age")?, "Hudi", &Hudi::at(&table), &table)
    }

    /// Both write to the same kind of table, which says how to compress its files.
    fn fill_table(&self, peer: Peer, source: &Orders, mut settings: Value) -> Result<Cost> {
        let (folder, name) = (tempfile::tempdir()?, format!("iceberg-{:08x}", fastrand::u32(..)));
        let (iceberg, hudi) = (Lake::in_folder(folder.path()), Hudi::at(&folder.path().join("orders")));
        let lake: &dyn Table = if peer == Peer::WeirHudi { &hudi } else { &iceberg };
        settings["schema"] = json!({
            "order_id": "string", "customer_id": "long", "product_id": "long", "quantity": "int", "amount": "decimal(12, 2)",
            "currency": "string", "status": "string", "shipping": "struct<country: string, zip: string>", "ts": "timestamptz",
        });
        settings["properties"] = match peer {
            Peer::WeirHudi => json!({"hoodie.parquet.compression.codec": "zstd"}),
            _ => json!({"write.parquet.compression-codec": "zstd", "write.parquet.compression-level": 1}),
        };
        let all = source.expected(if settings["key"].is_null() { Workload::Window } else { Workload::Chain });
        let sink = lake.sink(settings);
        let start = if peer == Peer::Flink { "latest" } else { "earliest" };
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
        let cost = Cost::of(&mut command).with_context(|| format!("{peer:?} into a table"))?;
        let written = lake.ask("totals", "amount".into())?;
        ensure!(written == json!([all.orders, all.cents]), "{peer:?} wrote {written}, not {all:?}");
        Ok(cost)
    }
}

/// Checkpoints follow each other at once, and no other engine does upkeep. Each leaves one file in `data`.
fn age(mut live: Live, format: &str, table: &dyn Table, data: &Path) -> Result<()> {
    const AGES: [usize; 3] = [50, 500, 2000];
    (live.pipeline["sinks"], live.pipeline["checkpoint"]["interval"]) = (table.sink(json!({})), "1ms".into());
    let mut weir = live.start()?;
    weir.until_logged("is running")?;
    let files = || fs::read_dir(data).into_iter().flatten().flatten().filter(|file| file.path().extension().is_some());
    live.under_load(2000, "read_uncommitted", |_| {
        while files().count() <= AGES[2] {
            ensure!(weir.ended()?.is_none(), "{}", weir.log());
            thread::sleep(Duration::from_secs(1));
        }
        Ok(())
    })?;
    weir.stop()?;
    let mut times = files().map(|file| file.metadata()?.modified()).collect::<Result<Vec<_>, _>>()?;
    times.sort();
    for age in AGES {
        let gap =
            |[before, after]: &[SystemTime; 2]| after.duration_since(*before).unwrap_or_default().as_secs_f64() * 1e3;
        let median = quantile(&mut Vec::from_iter(times[age - 40..age].array_windows().map(gap)), 0.5);
        println!("table-age: in {format} a checkpoint and its commit take {median:.0} ms at {age} commits");
    }
    Ok(())
}
