//! Change streams and upserts, through `weir try`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::Desk;

fn desk(source: Value, operators: Value, sink: Value, lines: &[Value]) -> Result<Desk> {
    let mut pipeline =
        json!({"name": "p", "source": source, "operators": operators, "sinks": {"kafka": sink}, "shards": 2});
    (pipeline["source"]["topics"], pipeline["sinks"]["kafka"]["topic"]) = ("in".into(), "out".into());
    pipeline["tables"] = json!({"teams": {"key": "team:{}"}});
    let input = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
    Desk::with(&[("p.yaml", &pipeline.to_string()), ("in.jsonl", &input), ("teams.json", r#"{"1": "red"}"#)])
}

fn results(desk: &Desk, flags: &str) -> Result<(Vec<Value>, String)> {
    let ran = desk.run(&format!("try p.yaml in.jsonl --envelopes --table teams=teams.json{flags}"))?;
    assert!(ran.succeeded, "{}", ran.err);
    Ok((ran.out.lines().map(serde_json::from_str).collect::<Result<_, _>>()?, ran.err))
}

fn change(op: &str, lsn: u32, before: Value, after: Value) -> Value {
    json!({"$key": {"id": 1}, "$value": {"before": before, "after": after, "source": {"lsn": lsn}, "op": op}})
}

#[test]
fn deletes_pass_and_an_update_that_is_excluded_becomes_one() -> Result<()> {
    let (inside, outside) = (json!({"id": 1, "team": 1, "secret": "a"}), json!({"id": 1, "team": 2, "secret": "b"}));
    let lines = [
        change("c", 1, json!(null), outside.clone()),
        change("u", 2, json!(null), inside.clone()),
        change("u", 3, inside.clone(), outside.clone()),
        change("u", 4, json!(null), outside),
        change("d", 5, json!({"id": 1, "team": null}), json!(null)),
        json!({"$key": {"id": 1}, "$value": null}),
        json!({"$value": {"source": {"lsn": 6}, "op": "t"}}),
    ];
    let filter = json!({"id": "f", "plugin": "filter", "config": {"where": "team = 1"}});
    let lookup = json!({"id": "l", "plugin": "lookup", "config": {"table": "teams", "by": "team", "missing": "drop"}});
    for operator in [filter, lookup] {
        let (results, log) =
            results(&desk(json!({"format": "debezium-json"}), json!([operator]), json!({}), &lines)?, "")?;
        let ops = Value::from_iter(results.iter().map(|result| result["$value"]["op"].clone()));
        assert_eq!(ops, json!(["u", "d", "d", "d", null, "t"]), "{log}");
        assert_eq!((&results[1]["$value"]["before"], &results[2]["$value"]["before"]), (&inside, &json!({"id": 1})));
        assert_eq!(results[3]["$value"], lines[4]["$value"]);
    }
    Ok(())
}

#[test]
fn operators_reach_the_operation_the_earlier_row_the_position_and_the_key() -> Result<()> {
    let lines = [
        change("u", 7, json!({"id": 1, "n": 1}), json!({"id": 1, "n": 2})),
        change("d", 8, json!({"id": 1}), json!(null)),
    ];
    let operators = json!([
        {"id": "f", "plugin": "filter", "config": {"where": "$op <> 'd'"}},
        {"id": "t", "plugin": "transform", "config": {"steps": [{"copy": {"$op": "op", "$before.n": "was", "$source.lsn": "at", "$key.id": "k"}}]}},
    ]);
    let (results, _) =
        results(&desk(json!({"format": "debezium-json"}), operators, json!({"format": "json"}), &lines)?, "")?;
    assert_eq!(
        results,
        [json!({"$key": r#"{"id":1}"#, "$value": {"id": 1, "n": 2, "op": "u", "was": 1, "at": 7, "k": 1}})]
    );
    Ok(())
}

#[test]
fn a_condition_on_a_value_that_postgres_left_out_is_a_dead_letter_and_no_delete() -> Result<()> {
    let lines = [change("u", 1, json!(null), json!({"id": 1, "body": "__debezium_unavailable_value"}))];
    let filter = json!([{"id": "f", "plugin": "filter", "config": {"where": "body = 'x'"}}]);
    let (results, log) = results(&desk(json!({"format": "debezium-json"}), filter, json!({}), &lines)?, "")?;
    assert!(results.is_empty() && log.contains("`body` has no value"), "{log}");
    Ok(())
}

#[test]
fn a_window_refuses_changes_unless_they_are_all_inserts() -> Result<()> {
    let window = |id: &str, extra: &str, value: &str| json!({"id": id, "plugin": "window", "config": {"tumbling": "5200w", extra: value, "aggregates": {"n": "count"}}});
    let (changes, lines) =
        (json!({"format": "debezium-json"}), ["c", "u", "r"].map(|op| change(op, 1, json!(null), json!({"id": 1}))));
    for (source, operators) in [
        (&changes, json!([window("w", "timezone", "UTC")])),
        (&json!({}), json!([window("a", "early", "1m"), window("b", "timezone", "UTC")])),
    ] {
        desk(source.clone(), operators, json!({}), &lines)?
            .run("check p.yaml")?
            .assert_failed_with(&["its input is a change stream"]);
    }
    let (results, log) = results(&desk(changes, json!([window("w", "changes", "inserts")]), json!({}), &lines)?, "")?;
    assert!(results.len() == 1 && results[0]["$value"]["n"] == 2 && log.contains("1 dead letter"), "{results:?} {log}");
    Ok(())
}

#[test]
fn connects_envelope_is_read_by_its_schema_and_written_with_a_wider_one() -> Result<()> {
    let decimal = json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}, "field": "price"});
    let schema = json!({"type": "struct", "name": "Item", "fields": [decimal, {"type": "int32", "name": "io.debezium.time.Date", "field": "day"}]});
    let lines = [
        json!({"schema": schema, "payload": {"price": "+DE=", "day": -1}}),
        json!({"payload": {"price": 1.5, "day": 0}, "schema": schema}),
        json!({"price": 1}),
    ];
    let (source, set) = (
        json!({"format": "connect-json"}),
        json!([{"id": "t", "plugin": "transform", "config": {"steps": [{"set": {"n": 1}}]}}]),
    );
    let (rows, log) = results(&desk(source.clone(), set.clone(), json!({"format": "json"}), &lines)?, "")?;
    assert_eq!(rows[0]["$value"], json!({"price": -19.99, "day": "1969-12-31", "n": 1}));
    assert!(rows.len() == 2 && log.contains("set `format: json`"), "{log}");
    let (wrapped, _) = results(&desk(source, set, json!({}), &lines)?, "")?;
    assert_eq!(wrapped[0]["$value"]["payload"], json!({"price": "+DE=", "day": -1, "n": 1}));
    assert_eq!(wrapped[1]["$value"]["schema"]["fields"][1]["name"], "io.debezium.time.Date");
    Ok(())
}

/// What a reader that keeps the last value of each key has, without the mark that each is final.
fn upserted(results: Vec<Value>) -> Vec<String> {
    let mut table = BTreeMap::new();
    for mut result in results {
        let (key, row) = (result["$key"].to_string(), result["$value"].take());
        assert!(
            table.get(&key).is_none_or(|earlier: &Value| earlier["window_final"] == false),
            "{row} follows a final result"
        );
        match row {
            Value::Null => assert!(table.remove(&key).is_some(), "{key} is deleted, but was not there"),
            row => _ = table.insert(key, row),
        }
    }
    let mut rows: Vec<_> =
        table.into_values().map(|row| row.to_string().replace(r#""window_final":true,"#, "")).collect();
    rows.sort();
    rows
}

/// Lateness must come to the same as that much more delay, whose results DuckDB's vouch for.
#[test]
fn early_and_corrected_results_come_to_the_final_ones_as_upserts() -> Result<()> {
    let shapes = [
        json!({"tumbling": "10s"}),
        json!({"hopping": {"size": "10s", "every": "5s"}}),
        json!({"cumulating": {"size": "20s", "every": "5s"}}),
        json!({"session": "3s"}),
    ];
    for (seed, (shape, early)) in
        (1..).zip(shapes.iter().flat_map(|shape| [json!(null), json!("0"), json!("2s")].map(|early| (shape, early))))
    {
        let mut random = fastrand::Rng::with_seed(seed);
        let record = |index: i64| json!({"k": random.u8(..3), "n": random.u8(..), "t": 1_700_000_000_000 + index * 900 - random.i64(0..25_000)});
        let lines = Vec::from_iter((0..400).map(record));
        let run = |delay: &str, lateness: Value, early: Value, flags: &str| {
            let mut config = shape.clone();
            (config["aggregates"], config["allowed_lateness"], config["early"]) =
                (json!({"n": "sum(n)", "m": "median(n)"}), lateness, early);
            let window = json!([{"id": "w", "plugin": "window", "key": "k", "config": config}]);
            results(&desk(json!({"time": {"field": "t", "delay": delay}}), window, json!({}), &lines)?, flags)
        };
        let late = |log: &str| log.matches(r#""reason":"late""#).count();
        let (plain, plain_log) = run("12s", json!(null), json!(null), "")?;
        let mut expected = Vec::from_iter(plain.iter().map(|result| result["$value"].to_string()));
        expected.sort();
        for flags in ["", " --restore-every 7"] {
            let (revised, log) = run("2s", json!("10s"), early.clone(), flags)?;
            assert!(revised.len() > plain.len() && late(&log) > 0, "{shape} {early}");
            assert_eq!((upserted(revised), late(&log)), (expected.clone(), late(&plain_log)), "{shape} {early}{flags}");
        }
    }
    Ok(())
}

#[test]
fn an_open_window_gives_its_result_so_far_as_the_watermark_moves() -> Result<()> {
    let time = |seconds: u32| format!("2026-01-01T00:00:{seconds:02}Z");
    let (record, watermark) = (|seconds| json!({"t": time(seconds)}), |seconds| json!({"$watermark": time(seconds)}));
    let lines = [
        record(1),
        record(2),
        watermark(10),
        watermark(20),
        record(21),
        watermark(30),
        record(3),
        watermark(35),
        record(4),
    ];
    let config = json!({"tumbling": "30s", "early": "10s", "allowed_lateness": "5s", "aggregates": {"n": "count"}});
    let desk = desk(
        json!({"time": {"field": "t", "delay": "0"}}),
        json!([{"id": "w", "plugin": "window", "config": config}]),
        json!({}),
        &lines,
    )?;
    let (results, log) = results(&desk, "")?;
    let seen =
        Value::from_iter(results.iter().map(|result| json!([result["$value"]["n"], result["$value"]["window_final"]])));
    assert_eq!(seen, json!([[2, false], [3, false], [4, false], [4, true]]));
    assert!(log.contains("(1 late)") && results.iter().all(|result| result["$key"] == results[0]["$key"]), "{log}");
    Ok(())
}
