//! A table that is kept equal to its source.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{
    debezium::{Capture, Converter, Database},
    kafka::Record,
    lake::{Lake, Table},
};

use super::{by_id, job, kill_at_random, messages};
use crate::job::{KAFKA, assert_mentions};

const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// Random changes to a few hundred rows, and the rows that they leave.
pub struct Model {
    random: fastrand::Rng,
    rows: BTreeMap<i64, Value>,
}

impl Model {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), rows: BTreeMap::new() }
    }

    /// Rows move between partitions, and an update may leave either large value out.
    pub fn changes(&mut self, count: usize) -> Vec<Value> {
        let mut change = || {
            let (id, stamp) = (self.random.i64(0..300), self.random.u32(..));
            if self.random.u8(..5) == 0 {
                self.rows.remove(&id);
                return json!({"op": "d", "before": {"id": id, "part": null, "story": UNAVAILABLE}});
            }
            let mut row =
                json!({"id": id, "part": stamp % 3, "story": format!("s{stamp}"), "tags": [format!("t{stamp}")]});
            let (mut sent, before) = (row.clone(), self.rows.get(&id));
            for (column, placeholder) in [("story", json!(UNAVAILABLE)), ("tags", json!([UNAVAILABLE]))] {
                if let Some(before) = before.filter(|_| self.random.bool()) {
                    (row[column], sent[column]) = (before[column].clone(), placeholder);
                }
            }
            json!({"op": if self.rows.insert(id, row).is_some() { "u" } else { "c" }, "after": sent})
        };
        (0..count).map(|_| change()).collect()
    }

    pub fn rows(&self) -> Vec<Value> {
        self.rows.values().cloned().collect()
    }
}

#[test]
fn random_changes_leave_the_rows_of_a_model_through_kills_and_another_engines_rewrites() -> Result<()> {
    let (mut job, lake) = job(json!({"key": "id", "partition_by": "part"}))?;
    job.pipeline["source"]["format"] = "debezium-json".into();
    let (mut model, mut random) = (Model::new(39), fastrand::Rng::with_seed(39));
    for _ in 0..4 {
        kill_at_random(&job, &mut random, || job.write(0, model.changes(1500)))?;
    }
    let mut weir = job.running(&[])?;
    job.catch_up(&mut weir)?;
    assert_eq!(by_id(lake.rows()?), model.rows());
    // While it runs: a second row for a key, and then every row in another place.
    for (command, argument) in [("append", json!(model.rows()[..2])), ("rewrite", Value::Null)] {
        lake.ask(command, argument)?;
        job.write(0, model.changes(3000))?;
        job.catch_up(&mut weir)?;
        assert_eq!(by_id(lake.rows()?), model.rows(), "after {command}");
    }
    assert_eq!((messages(&job)?, &lake.describe()?["identifiers"]), (vec![], &json!(["id"])));
    Ok(())
}

#[test]
fn a_change_that_cannot_be_applied_is_a_dead_letter_and_a_truncate_stops_the_sink() -> Result<()> {
    let (mut job, lake) = job(json!({"key": "code"}))?;
    job.pipeline["source"]["format"] = "debezium-json".into();
    let changes = [
        json!({"op": "c", "after": {"id": 1, "code": "a", "story": "long"}}),
        json!({"op": "u", "after": {"id": 2, "code": "b", "story": UNAVAILABLE}}),
        json!({"op": "c", "after": {"id": 3, "code": "a", "story": UNAVAILABLE}}),
        json!({"op": "d", "before": {"id": 1, "code": null}}),
    ];
    job.write(0, changes)?;
    job.run_to_end()?;
    assert_eq!(lake.rows()?, [json!({"id": 1, "code": "a", "story": "long"})]);
    let messages = messages(&job)?;
    assert_eq!(messages.len(), 3, "{messages:?}");
    messages
        .iter()
        .zip(["`story` has no value", "`story` has no value", "`code` is null"])
        .for_each(|(message, words)| assert_mentions(message, &[words]));
    job.write(0, [json!({"op": "t"})])?;
    job.refuses(&["--until-end"], &["truncates", "the table shop.orders"]).map(drop)
}

#[test]
fn a_tombstone_deletes_and_a_windows_early_results_are_replaced_by_its_last() -> Result<()> {
    let (mut job, lake) = job(json!({"key": "id"}))?;
    let record = |key: &str, value: Option<Value>| Record {
        key: Some(key.into()),
        value: value.map(|value| value.to_string().into()),
        ..Record::default()
    };
    let row =
        |id: i64, shop: Value| record(&id.to_string(), Some(json!({"id": id, "shop": shop, "ts": 1_767_225_600 + id})));
    KAFKA.write(
        &job.input,
        [row(1, json!("a")), row(2, Value::Null), row(3, json!("a")), row(1, json!("b")), record("3", None)],
    )?;
    job.run_to_end()?;
    assert_eq!(Vec::from_iter(by_id(lake.rows()?).iter().map(|row| row["shop"].clone())), [json!("b"), Value::Null]);

    job.rename("windows");
    let lake = Lake::in_folder(&job.path("windows"));
    job.pipeline["sinks"] = lake.sink(json!({}));
    job.pipeline["source"]["time"] = json!({"field": "ts"});
    let config = json!({"tumbling": "1h", "early": "0s", "aggregates": {"orders": "count"}});
    job.pipeline["operators"] = json!([{"id": "hourly", "plugin": "window", "key": "shop", "config": config}]);
    job.start(&["--drain"])?.succeeds()?;
    let mut results: Vec<_> =
        lake.rows()?.iter().map(|row| json!([row["shop"], row["orders"], row["window_final"]]).to_string()).collect();
    results.sort();
    assert_eq!(results, [r#"["a",2,true]"#, r#"["b",1,true]"#, "[null,1,true]"]);
    Ok(())
}

/// As a capture has a table's rows: each value as text, and none that is null.
fn as_texts(rows: Vec<Value>) -> BTreeMap<String, BTreeMap<String, String>> {
    let text = |(column, value): (&String, &Value)| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned).replace(".000000Z", "Z");
        (!value.is_null()).then(|| (column.clone(), text))
    };
    let row = |row: &Value| row.as_object().into_iter().flatten().filter_map(text).collect::<BTreeMap<_, _>>();
    let by_id: BTreeMap<_, _> = rows.iter().map(row).map(|row| (row["id"].clone(), row)).collect();
    assert_eq!(by_id.len(), rows.len(), "a key has several rows");
    by_id
}

fn table_of(capture: &Capture) -> BTreeMap<String, BTreeMap<String, String>> {
    as_texts(capture.table.iter().map(|row| json!(row)).collect())
}

#[test]
fn a_table_has_a_databases_rows_types_and_key_after_a_stored_capture() -> Result<()> {
    for (database, converter, format) in
        [(Database::Postgres, Converter::Avro, "debezium-avro"), (Database::Mysql, Converter::Json, "debezium-json")]
    {
        // MySQL's time can also be a span, which Iceberg's cannot.
        let schema = (database == Database::Mysql).then(|| json!({"opens": "string"}));
        let ((mut job, lake), capture) = (job(json!({"schema": schema}))?, Capture::stored(database)?);
        job.pipeline["source"]["format"] = format.into();
        KAFKA.write(&job.input, capture.records(converter, &job.registry, 1)?)?;
        job.run_to_end()?;
        assert_eq!((as_texts(lake.rows()?), messages(&job)?), (table_of(&capture), vec![]), "{database:?}");
        let table = lake.describe()?;
        let types =
            ["id", "big", "made", "seen", "rating"].map(|column| table["columns"][column].as_str().unwrap_or_default());
        assert_eq!(
            (types, &table["identifiers"]),
            (["int", "long", "date", "timestamp", "decimal(3, 1)"], &json!(["id"]))
        );
    }
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_table_equals_a_real_postgres_through_kills_and_a_compaction_for_both_readers() -> Result<()> {
    let ((mut job, lake), capture) =
        (job(json!({"partition_by": "bucket(2, id)"}))?, Capture::make(Database::Postgres)?);
    job.pipeline["source"]["format"] = "debezium-json".into();
    job.pipeline["operators"] = json!([{"id": "new", "plugin": "dedup", "key": "id", "config": {"ttl": "1d"}}]);
    let (records, mut random) = (capture.records(Converter::Json, &job.registry, 1)?, fastrand::Rng::with_seed(6));
    for (round, records) in records.chunks(4).enumerate() {
        if round == 2 {
            // While it runs, and has the old files in its index.
            let mut weir = job.running(&[])?;
            job.catch_up(&mut weir)?;
            lake.java("compact")?;
            KAFKA.write(&job.input, records.to_vec())?;
            job.catch_up(&mut weir)?;
        } else {
            kill_at_random(&job, &mut random, || KAFKA.write(&job.input, records.to_vec()))?;
        }
    }
    job.run_to_end()?;
    assert_eq!((as_texts(lake.rows()?), messages(&job)?), (table_of(&capture), vec![]));
    assert_eq!(as_texts(lake.java("rows")?), table_of(&capture));
    Ok(())
}
