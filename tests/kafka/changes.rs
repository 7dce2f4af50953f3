//! Debezium's change streams, as its own engine wrote them.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{
    debezium::{Capture, Converter, Database},
    kafka::Record,
    lake::{Lake, Table},
    redis::Redis,
};

use crate::job::{Job, KAFKA, assert_mentions};

type Rows = BTreeMap<String, BTreeMap<String, String>>;

/// The hashes `item:ID`, by their id.
pub fn rows(redis: &Redis) -> Result<Rows> {
    let row = |key: String| Ok((key["item:".len()..].to_owned(), redis.query(&["HGETALL", &key])?));
    redis.query::<Vec<String>>(&["KEYS", "item:*"])?.into_iter().map(row).collect()
}

pub fn on_capture(capture: &Capture, converter: Converter, partitions: i32, operators: Value) -> Result<Job> {
    let mut job = Job::new(partitions, operators)?;
    job.pipeline["source"]["format"] =
        if converter == Converter::Avro { "debezium-avro" } else { "debezium-json" }.into();
    KAFKA.write(&job.input, capture.records(converter, &job.registry, partitions)?)?;
    Ok(job)
}

fn dedup() -> Value {
    json!({"id": "new", "plugin": "dedup", "key": "id", "config": {"ttl": "1d"}})
}

fn redis_equals_the_database(capture: &Capture) -> Result<()> {
    let expected: Rows = capture.table.iter().map(|row| (row["id"].clone(), row.clone())).collect();
    for converter in [Converter::Json, Converter::Avro, Converter::JsonWithoutSchema] {
        let mut job = on_capture(capture, converter, 3, json!([dedup()]))?;
        job.pipeline["sinks"] = json!([{"redis": {"key": "item:{}"}}, {"kafka": {"topic": job.output}}]);
        job.run_to_end()?;
        assert_eq!(job.reasons()?, [], "{converter:?}");
        let (mut rows, mut expected) = (rows(&job.redis)?, expected.clone());
        // With no schema, only the columns that JSON has a type for can be read.
        for row in rows.values_mut().chain(expected.values_mut()).filter(|_| converter == Converter::JsonWithoutSchema)
        {
            row.retain(|column, _| ["id", "name", "big", "in_stock", "story", "mood"].contains(&&**column));
        }
        assert_eq!(rows, expected, "{converter:?}");

        // Of each change that was captured twice only the first passes, byte for byte, and each delete with its tombstone.
        let (input, output) = (KAFKA.read(&job.input)?, KAFKA.read(&job.output)?);
        assert!(
            output.iter().all(|own| input.iter().any(|record| (&record.key, &record.value) == (&own.key, &own.value)))
        );
        let tombstones = |records: &[Record]| records.iter().filter(|record| record.value.is_none()).count();
        assert_eq!((tombstones(&input), tombstones(&output)), (7, 4), "{converter:?}");
        assert!((13..=14).contains(&(input.len() - output.len())), "{} of {} passed", output.len(), input.len());
    }
    Ok(())
}

#[test]
fn redis_equals_the_database_after_a_stored_capture() -> Result<()> {
    [Database::Postgres, Database::Mysql]
        .into_iter()
        .try_for_each(|database| redis_equals_the_database(&Capture::stored(database)?))
}

#[test]
#[ignore = "slow: ./x test --all"]
fn redis_equals_a_real_database_after_debeziums_engine() -> Result<()> {
    [Database::Postgres, Database::Mysql, Database::PlainMysql]
        .into_iter()
        .try_for_each(|database| redis_equals_the_database(&Capture::make(database)?))
}

/// A second pipeline reads the first one's output, so that must be a change stream with its types intact.
#[test]
fn changes_that_operators_edit_or_exclude_stay_a_change_stream_and_show_no_masked_value() -> Result<()> {
    let capture = Capture::stored(Database::Mysql)?;
    let operators = json!([
        dedup(),
        {"id": "hide", "plugin": "transform", "config": {"steps": [{"mask": {"name": "***"}}, {"set": {"seen_by": "weir"}}]}},
        {"id": "some", "plugin": "filter", "config": {"where": "rating is null"}},
    ]);
    let mut expected: Rows = capture
        .table
        .iter()
        .filter(|row| !row.contains_key("rating"))
        .map(|row| (row["id"].clone(), row.clone()))
        .collect();
    for row in expected.values_mut() {
        row.entry("name".into()).and_modify(|name| *name = "***".into());
        row.insert("seen_by".into(), "weir".into());
    }
    for (converter, format) in
        [(Converter::Json, "debezium-json"), (Converter::Avro, "debezium-avro"), (Converter::Json, "debezium-avro")]
    {
        let mut job = on_capture(&capture, converter, 1, operators.clone())?;
        job.pipeline["sinks"][0]["kafka"]["format"] = format.into();
        job.run_to_end()?;
        assert_eq!(job.reasons()?, []);
        let (middle, output) = (job.output.clone(), job.results()?.concat());
        assert!(["Café", "changed", "moved"].iter().all(|name| !output.contains(name)), "{output}");
        if format == "debezium-avro" {
            let changes = job.confluent(&["read", "avro", &middle])?;
            assert_eq!((&changes[0]["after"]["name"], &changes[0]["op"]), (&json!("***"), &json!("r")));
        }

        job.rename("next");
        job.pipeline["source"] = json!({"topics": middle, "format": format});
        (job.pipeline["operators"], job.pipeline["sinks"]) =
            (json!([dedup()]), json!({"redis": {"key": "item:{}", "by": "id"}}));
        job.run_to_end()?;
        assert_eq!((rows(&job.redis)?, job.reasons()?), (expected.clone(), vec![]), "{converter:?} to {format}");
    }
    Ok(())
}

#[test]
fn a_sink_of_rows_writes_tombstones_and_never_a_placeholder() -> Result<()> {
    let mut job = on_capture(&Capture::stored(Database::Postgres)?, Converter::Json, 1, json!([dedup()]))?;
    job.pipeline["sinks"][0]["kafka"]["format"] = "json".into();
    job.run_to_end()?;
    let latest: BTreeMap<_, _> = KAFKA
        .read(&job.output)?
        .into_iter()
        .map(|record| (record.key.clone().unwrap_or_default(), record.value.as_ref().map(|_| record.text())))
        .collect();
    assert_eq!(latest[&br#"{"id":5}"#[..]], None);
    let first = latest[&br#"{"id":1}"#[..]].clone().unwrap_or_default();
    assert_mentions(
        &first,
        &[r#""price":-1234567890.12,"exact":123456789012345678901234567890.123456789,"#, r#""made":"1969-07-20""#],
    );
    let dead = job.dead_letters()?;
    assert_eq!(Vec::from_iter(dead.iter().flat_map(|dead| dead.header("weir.reason"))), ["unavailable"; 2]);
    assert_mentions(
        &dead[0].header("__connect.errors.exception.message").unwrap_or_default(),
        &["`story`", "REPLICA IDENTITY FULL"],
    );
    Ok(())
}

#[test]
fn a_row_that_returns_past_a_filter_shows_that_its_large_value_is_not_known() -> Result<()> {
    const PLACEHOLDER: &str = "__debezium_unavailable_value";
    let mut job = Job::new(1, json!([{"id": "shown", "plugin": "filter", "config": {"where": "n > 0"}}]))?;
    job.pipeline["source"]["format"] = "debezium-json".into();
    job.pipeline["sinks"] = json!({"redis": {"key": "item:{}", "by": "id"}});
    let change = |(op, id, n, story)| json!({"op": op, "after": {"id": id, "n": n, "story": story}});
    let kept = [("c", 1, 1, "long"), ("u", 1, 2, PLACEHOLDER)];
    let returning = [("c", 2, 1, "long"), ("u", 2, 0, PLACEHOLDER), ("u", 2, 1, PLACEHOLDER)];
    job.write(0, kept.into_iter().chain(returning).map(change))?;
    job.run_to_end()?;
    let story = |key| job.redis.query::<String>(&["HGET", key, "story"]);
    assert_eq!([story("item:1")?, story("item:2")?], ["long", PLACEHOLDER]);
    Ok(())
}

#[test]
fn a_truncate_stops_a_sink_of_rows_until_it_is_set_aside() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    job.pipeline["source"]["format"] = "debezium-json".into();
    job.pipeline["sinks"] = json!({"redis": {"key": "item:{}", "by": "id"}});
    job.write(
        0,
        [json!({"op": "t", "source": {"lsn": 1}}), json!({"op": "c", "after": {"id": 1}, "source": {"lsn": 2}})],
    )?;
    let address = format!("{}:0@0", job.input);
    job.refuses(&["--until-end"], &["truncates", &format!("--dead-letter {address}")])?;
    assert_eq!(rows(&job.redis)?, Rows::new());
    job.start(&["--until-end", "--dead-letter", &address])?.succeeds()?;
    assert_eq!(Vec::from_iter(rows(&job.redis)?.into_keys()), ["1"]);
    Ok(())
}

#[test]
fn a_change_that_a_sink_refuses_is_counted_and_its_row_is_mended_by_the_next() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    let lake = Lake::in_folder(&job.path("lake"));
    (job.pipeline["source"]["format"], job.pipeline["sinks"]) = (
        "debezium-json".into(),
        json!([lake.sink(json!({"mode": "upsert", "key": "id"})), {"redis": {"key": "item:{}", "by": "id"}}]),
    );
    let change = |op, amount: Value| json!({"op": op, "after": {"id": 1, "amount": amount}});
    let amounts = || anyhow::Ok((lake.rows()?[0]["amount"].to_string(), rows(&job.redis)?["1"]["amount"].clone()));
    job.write(0, [change("c", json!(5))])?;
    job.run_to_end()?;
    job.write(0, [change("u", json!(5.5))])?;
    assert_mentions(&job.run_to_end()?, &["1 read", "(1 column)"]);
    let dead = job.dead_letters()?;
    assert_eq!(Vec::from_iter(dead.iter().map(Record::text)), [change("u", json!(5.5)).to_string()]);
    assert_eq!((dead[0].header("weir.op"), amounts()?), (Some("u".into()), ("5".into(), "5".into())));

    job.write(0, [change("u", json!(6))])?;
    job.run_to_end()?;
    assert_eq!(amounts()?, ("6".into(), "6".into()));
    Ok(())
}
