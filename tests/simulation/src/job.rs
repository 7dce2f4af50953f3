//! The pipeline under test, its input, and what that input must give.
//!
//! It keeps a running total for each customer, and then drops repeated ids. A customer is in one partition, and an id has
//! one customer, so each record's result follows from its partition's log alone, whichever tasks it passes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use serde_json::{Value, json};
use weir_core::{
    pipeline::{self, DeadLetters, Logged, Operator, Pipeline, Source, Start, Tasks, Tolerance, Topic},
    sink::{KafkaSink, Sink, Target, Template},
    table::TableSink,
};
use weir_engine::{Library, Plugin};
use xtask::plugins;

pub const NAME: &str = "job";
pub const INPUT: &str = "input";
pub const OUTPUT: &str = "output";
pub const DEAD_LETTERS: &str = "job.dlq";
const RECORDS: usize = 120;

/// What becomes of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Written { total: i64 },
    Repeated,
    DeadLetter,
}

pub struct Input {
    /// By partition, then by offset.
    pub records: Vec<Vec<(Arc<[u8]>, Fate)>>,
    /// The keys are so long that the state is written in deltas and slices, and not whole.
    pub is_large: bool,
}

impl Input {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        let is_large = random.u8(..6) == 0;
        let (padding, customers) = if is_large { ("x".repeat(8 << 10), 50) } else { (String::new(), 5) };
        let partition = |partition: usize| {
            let (mut totals, mut seen) = (HashMap::new(), HashSet::new());
            let record = |offset: usize| {
                let (customer, amount) = (random.u8(..customers), random.i64(1..1000));
                let (id, is_bad) = (if random.u8(..3) == 0 { 0 } else { offset }, random.u8(..20) == 0);
                let fate = if is_bad {
                    Fate::DeadLetter
                } else {
                    let total = totals.entry(customer).or_insert(0);
                    *total += amount;
                    if seen.insert((customer, id)) { Fate::Written { total: *total } } else { Fate::Repeated }
                };
                let amount = if is_bad { json!("none") } else { json!(amount) };
                let value = format!(
                    r#"{{"partition":{partition},"offset":{offset},"id":"{partition}-{customer}-{id}","amount":{amount},"live":true,"customer":"{partition}-{customer}{padding}"}}"#
                );
                (value.into_bytes().into(), fate)
            };
            (0..RECORDS).map(record).collect()
        };
        Self { records: (0..2).map(partition).collect(), is_large }
    }
}

/// Each has the other's state layout migrated to its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Cents,
    Decimals,
    /// It traps on any record that is not a dead letter.
    Broken,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub shards: u32,
    pub has_table: bool,
    pub interval: Duration,
    /// None if it never has more than one.
    pub tasks: Option<u32>,
}

pub fn pipeline(version: Version, Shape { shards, has_table, interval, tasks }: Shape) -> Pipeline {
    let operator = |id: &str, plugin: &str, key: Option<&str>, config: Value| Operator {
        id: id.into(),
        plugin: plugin.into(),
        key: Vec::from_iter(key.map(|key| vec![key.parse().expect("it is a field")])),
        config,
        config_has_secrets: false,
        limits: Default::default(),
    };
    // Between tasks it has a key, so that no poisoned record is committed on its way to another task.
    let into = if version == Version::Broken { "poison" } else { "alive" };
    let poison =
        || operator("poison", "transform", tasks.map(|_| "customer"), json!({"steps": [{"copy": {"live": into}}]}));
    let totals = if version == Version::Decimals { "totals@0.1" } else { "totals@0.2" };
    let operators = (version == Version::Broken || tasks.is_some()).then(poison).into_iter().chain([
        operator("totals", totals, Some("customer"), json!({"ttl": "forever"})),
        operator("unique", "dedup", Some("id"), json!({"ttl": "1h"})),
    ]);
    let topic = Template::parse(OUTPUT).expect("it has no fields");
    let kafka = KafkaSink { topic, formats: [None; 2], schemas: [None, None], framing: None };
    let table = TableSink {
        hudi: None,
        namespace: vec!["lake".into()],
        name: OUTPUT.into(),
        catalog: Default::default(),
        upserts: Some(false),
        key: Vec::new(),
        evolves: true,
        columns: Vec::new(),
        partition_by: Vec::new(),
        properties: Default::default(),
    };
    let sinks = [Sink { topic: Some(OUTPUT.into()), from: None, target: Target::Kafka(kafka.into()) }]
        .into_iter()
        .chain(has_table.then(|| Sink { topic: None, from: None, target: Target::Table(table.into()) }));
    let (format, key_format) = (weir_core::format::Format::Json, weir_core::format::Format::Raw);
    Pipeline {
        name: NAME.into(),
        text: format!("{version:?} {interval:?} {tasks:?}"),
        source: Source {
            topics: vec![Topic {
                name: INPUT.into(),
                format,
                key_format,
                schemas: [None, None],
                time: Default::default(),
            }],
            pattern: None,
            start: Start::Earliest,
            mirror_group: pipeline::default_mirror_group(NAME),
            names_time: false,
            partitioned_by: None,
        },
        tables: Vec::new(),
        operators: operators.collect(),
        sinks: sinks.collect(),
        emit_from: None,
        dead_letters: DeadLetters {
            topic: DEAD_LETTERS.into(),
            tolerate: Tolerance::All,
            replication_factor: None,
            log: Logged::Nothing,
        },
        checkpoint_interval: interval,
        tasks: Tasks::Exactly(tasks.unwrap_or(1)),
        shards,
    }
}

/// A plugin folder, compiled once for all seeds.
#[derive(Clone)]
pub struct Plugins {
    pub(crate) library: Arc<Library>,
    _kept: Arc<(tempfile::TempDir, Vec<Arc<Plugin>>)>,
}

impl Plugins {
    pub fn build() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let library = Library::new(folder.path().into(), 1 << 40)?;
        let install = |file| library.install("totals", std::fs::read(plugins::for_tests().join(file))?);
        let compiled = vec![
            install("running-total-two-way.wasm")?,
            install("running-total-v2.wasm")?,
            library.find("dedup")?,
            library.find("transform")?,
        ];
        Ok(Self { library: Arc::new(library), _kept: Arc::new((folder, compiled)) })
    }
}
