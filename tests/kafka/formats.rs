//! Avro and Protobuf, beside Confluent's own serializers and a registry.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{
    encoded::{self, AVRO_SCHEMA, PROTOBUF_SCHEMA},
    kafka::Record,
    tools,
    weir::Weir,
};

use crate::job::{Job, KAFKA, assert_mentions};

/// Without nulls, which a field that is absent reads as; and with numbers by their value, where a double holds that.
fn normal(value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            members.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, normal(value))).collect()
        }
        Value::Array(items) => items.iter().map(normal).collect(),
        Value::Number(number) if number.as_f64().is_some_and(|wide| wide.abs() < 1e15) => json!(number.as_f64()),
        other => other.clone(),
    }
}

/// Runs the operators from one of the three topics, and gives the results as Confluent's deserializers read them.
fn run(job: &mut Job, (name, operators): (&str, &Value), from: &str, to: Option<&str>) -> Result<Vec<Value>> {
    job.rename(&format!("{name}-{from}-{}", to.unwrap_or("same")));
    let (topic, key_format) = (format!("{}.{from}", job.input), if from == "avro" { "avro" } else { "raw" });
    job.pipeline["source"] =
        json!({"topics": topic, "format": from, "key_format": key_format, "time": {"field": "ts"}});
    job.pipeline["operators"] = operators.clone();
    job.pipeline["sinks"][0]["kafka"] = json!({"topic": job.output, "format": to, "key_format": to.map(|_| "raw")});
    job.start(&["--drain"])?.succeeds()?;
    let dead = job.dead_letters()?;
    assert_eq!(dead.first().map(|dead| dead.header("__connect.errors.exception.message")), None, "{}", job.name);
    let results = match to.unwrap_or(from) {
        "json" => job.results()?.iter().map(|text| serde_json::from_str(text)).collect::<Result<_, _>>()?,
        format => job.confluent(&["read", format, &job.output])?,
    };
    Ok(results.iter().map(normal).collect())
}

#[test]
fn confluents_records_give_the_results_of_their_json_twins_and_it_reads_those() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    job.pipeline["tables"] = json!({"products": {"key": "product:{}"}});
    job.pipeline["shards"] = 1.into();
    ["json", "avro", "protobuf"]
        .iter()
        .try_for_each(|format| KAFKA.create_topic(&format!("{}.{format}", job.input), 1, &[]))?;
    (0..5).try_for_each(|id| {
        job.redis.query::<()>(&["HSET", &format!("product:{id}"), "category", &format!("c{}", id % 2)])
    })?;
    job.confluent(&["write", &job.input])?;

    let dedup = json!({"id": "d", "plugin": "dedup", "key": "$key", "config": {"ttl": "1d"}});
    let lookup =
        json!({"id": "l", "plugin": "lookup", "config": {"table": "products", "by": "product_id", "into": "product"}});
    let aggregates = json!({"n": "count", "revenue": "sum(amount)", "top": "max(big)", "low": "min(shipping.floor)", "day": "last(day)"});
    let window = json!({"id": "w", "plugin": "window", "key": "product.category", "config": {"tumbling": "5m", "aggregates": aggregates}});
    let (unchanged, changed, made) = (json!([dedup]), json!([dedup, lookup]), json!([dedup, lookup, window]));
    for pipeline in [("unchanged", &unchanged), ("changed", &changed), ("made", &made)] {
        let twin = run(&mut job, pipeline, "json", None)?;
        assert_eq!(twin.len(), if pipeline.0 == "made" { 21 } else { 240 });
        let conversions = [
            ("avro", "json"),
            ("protobuf", "json"),
            ("avro", "protobuf"),
            ("protobuf", "avro"),
            ("json", "avro"),
            ("json", "protobuf"),
        ];
        let conversions =
            conversions.into_iter().filter(|_| pipeline.0 == "changed").map(|(from, to)| (from, Some(to)));
        for (from, to) in [("avro", None), ("protobuf", None)].into_iter().chain(conversions) {
            let results = run(&mut job, pipeline, from, to)?;
            for (mut result, mut twin) in results.iter().cloned().zip(twin.iter().cloned()) {
                // Protobuf has no empty map that is not also an absent one.
                [&mut result, &mut twin]
                    .into_iter()
                    .filter(|row| row["counts"] == json!({}))
                    .for_each(|row| _ = row.as_object_mut().map(|row| row.remove("counts")));
                assert_eq!(result, twin, "{}", job.name);
            }
            assert_eq!(results.len(), twin.len(), "{}", job.name);

            let (input, output) = (KAFKA.read(&format!("{}.{from}", job.input))?, KAFKA.read(&job.output)?);
            if pipeline.0 == "unchanged" {
                assert!(output.iter().all(|record| input.contains(record)), "{}", job.name);
            }
            if to == Some("json") {
                assert!(
                    output
                        .iter()
                        .all(|record| record.headers.len() == 1
                            && record.key.as_ref().is_some_and(|key| key.len() == 36))
                );
            }
        }
    }
    Ok(())
}

fn order(id: u32) -> Value {
    json!({"order_id": id.to_string(), "customer_id": 1, "product_id": 2, "quantity": 3, "amount": 4.5, "currency": "EUR",
        "status": "placed", "shipping": {"country": "DE", "zip": "10115"}, "ts": 1_767_225_600_000_u64})
}

fn order_as_json(id: u32) -> String {
    order(id).to_string().replace("4.5", "4.50").replace("1767225600000", "\"2026-01-01T00:00:00Z\"")
}

fn write(job: &Job, values: impl IntoIterator<Item = Vec<u8>>) -> Result<()> {
    KAFKA.write(&job.input, values.into_iter().map(|value| Record { value: Some(value), ..Record::default() }))
}

fn avro_to_json(operators: Value) -> Result<(Job, Vec<u8>)> {
    let mut job = Job::new(1, operators)?;
    (job.pipeline["source"]["format"], job.pipeline["sinks"][0]["kafka"]["format"]) = ("avro".into(), "json".into());
    let frame = job.registry.register("orders", "AVRO", AVRO_SCHEMA);
    Ok((job, frame))
}

fn messages(job: &Job) -> Result<Vec<String>> {
    Ok(job.dead_letters()?.iter().flat_map(|dead| dead.header("__connect.errors.exception.message")).collect())
}

#[test]
fn a_registry_that_is_away_is_waited_for_and_one_that_refuses_the_login_stops_it() -> Result<()> {
    let (job, _) = avro_to_json(json!([]))?;
    let mut weir = job.running(&[])?;
    for (count, status) in (1..).zip([503, 404, 200, 429]) {
        let frame = job.registry.register("orders", "AVRO", &format!("{AVRO_SCHEMA}{}", " ".repeat(count)));
        job.registry.state().outage = Some(status);
        write(&job, [[frame, encoded::avro(&order(1))].concat()])?;
        weir_rig::wait_for("the wait", || {
            Ok((weir.log().matches("waiting for the schema registry").count() == count).then_some(()))
        })?;
        job.registry.state().outage = None;
        job.catch_up(&mut weir)?;
    }
    weir.stop()?;
    assert_eq!((job.results()?, job.reasons()?), (vec![order_as_json(1); 4], vec![]));

    let frame = job.registry.register("orders", "AVRO", AVRO_SCHEMA);
    let as_user = |login: &str| {
        format!(
            "--schema-registry=127.0.0.1:{},{}",
            weir_rig::free_port().unwrap(),
            job.registry.url.replace("//", login)
        )
    };
    // `me:p@ss`.
    for (header, flag) in
        [("Basic bWU6cEBzcw==", as_user("//me:p%40ss@")), ("Bearer t0ken", "--schema-registry-token=t0ken".into())]
    {
        write(&job, [[&frame[..], &encoded::avro(&order(2))].concat()])?;
        job.registry.state().authorization = Some(header.into());
        let log = job.refuses(&["--until-end", &as_user("//me:guessed@")], &["401", "credentials"])?;
        assert!(!log.contains("guessed"), "{log}");
        job.start(&["--until-end", &flag])?.succeeds()?;
    }
    assert_eq!((job.results()?.len(), job.reasons()?), (6, vec![]));
    assert_mentions(
        &Weir::start(job.command(&[])?.env_remove("WEIR_SCHEMA_REGISTRY"))?.fails()?,
        &["--schema-registry"],
    );
    Ok(())
}

#[test]
fn a_record_in_another_format_is_a_dead_letter_that_says_what_it_looks_like() -> Result<()> {
    let (mut job, frame) = avro_to_json(json!([]))?;
    let (good, protobuf) =
        ([&frame[..], &encoded::avro(&order(1))].concat(), job.registry.register("other", "PROTOBUF", PROTOBUF_SCHEMA));
    let bad = [
        (order(1).to_string().into_bytes(), "set `format: json`"),
        ([protobuf, encoded::protobuf(&order(1))].concat(), "set its format to `protobuf`"),
        (vec![0, 0, 0, 9, 9, 1], "no schema 2313"),
        (good[..good.len() - 3].to_vec(), "cut short"),
        ([&good[..], b"x"].concat(), "more follows"),
        (b"Obj\x01 and more".to_vec(), "a whole Avro file"),
    ];
    write(&job, bad.iter().map(|(value, _)| value.clone()).chain([good]))?;
    KAFKA.write(&job.input, [Record::default()])?;
    job.run_to_end()?;
    assert_eq!(
        Vec::from_iter(KAFKA.read(&job.output)?.into_iter().map(|record| record.value)),
        [Some(order_as_json(1).into()), None]
    );
    assert_eq!(
        job.dead_letters()?.iter().flat_map(|dead| &dead.value).collect::<Vec<_>>(),
        Vec::from_iter(bad.iter().map(|(value, _)| value))
    );
    messages(&job)?.iter().zip(&bad).for_each(|(message, (_, words))| assert_mentions(message, &[words]));
    assert_mentions(&tools::run(job.weir().args(["try", "pipeline.yaml", "--sample", "2"]))?, &[&order_as_json(1)]);

    job.rename("as-json");
    job.pipeline["source"]["format"] = "json".into();
    job.run_to_end()?;
    assert_mentions(&messages(&job)?[0], &["starts with a Schema Registry header: set `format: avro`"]);
    Ok(())
}

#[test]
fn schema_files_read_and_write_records_that_have_no_id() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    let (order_file, shipping) = PROTOBUF_SCHEMA.split_at(PROTOBUF_SCHEMA.find("message Shipping").unwrap_or_default());
    fs::write(job.path("order.avsc"), format!("\u{feff}{}", AVRO_SCHEMA.replace('\n', "\r\n")))?;
    fs::write(
        job.path("order.proto"),
        order_file.replace("package shop;", r#"package shop; import "shipping.proto";"#),
    )?;
    fs::write(job.path("shipping.proto"), format!(r#"syntax = "proto3"; package shop; {shipping}"#))?;
    write(&job, [encoded::avro(&order(1))])?;
    job.pipeline["source"] = json!({"topics": job.input, "format": "avro", "schema": "order.avsc"});
    let topics = ["bare", "framed"].map(|name| format!("{}.{name}", job.name));
    job.pipeline["sinks"] = json!([
        {"kafka": {"topic": job.output}},
        {"kafka": {"topic": topics[0], "format": "protobuf", "schema": "order.proto", "framing": "none"}},
        {"kafka": {"topic": topics[1], "format": "protobuf", "schema": "order.proto"}},
    ]);
    job.run_to_end()?;
    assert_eq!(KAFKA.read(&job.output)?[0].value, Some(encoded::avro(&order(1))));
    assert_eq!(job.registry.versions("shipping.proto").len(), 1);

    for (topic, schema) in topics.iter().zip([Some("order.proto"), None]) {
        job.rename(&topic[topic.len() - 4..]);
        job.pipeline["source"] = json!({"topics": topic, "format": "protobuf", "schema": schema});
        job.pipeline["sinks"][0]["kafka"]["format"] = "json".into();
        job.run_to_end()?;
        assert_eq!(job.results()?, [order_as_json(1)]);
    }
    Ok(())
}

#[test]
fn a_derived_schema_only_grows_across_restarts_and_keeps_every_digit() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    job.pipeline["sinks"][0]["kafka"]["format"] = "avro".into();
    let values = [
        r#"{"a":1}"#,
        r#"{"a":1.5,"b":[]}"#,
        r#"{"a":2}"#,
        r#"{"a":123456789012345678901234567890,"b":["x"]}"#,
        r#"{"a":9007199254740993}"#,
        r#"{"a-b":1}"#,
    ];
    for value in values {
        job.write(0, [value])?;
        job.run_to_end()?;
    }
    let read = job.confluent(&["read", "avro", &job.output])?;
    assert_eq!(
        Value::from_iter(read.iter().map(|row| row["a"].clone())),
        json!([1, 1.5, 2.0, "123456789012345678901234567890", "9007199254740993"])
    );
    assert_eq!(job.registry.versions(&format!("{}-value", job.output)).len(), 3);
    assert_mentions(&messages(&job)?.concat(), &["`a-b` is no name for a field"]);

    job.registry.state().is_frozen = true;
    job.write(0, [r#"{"c":1}"#])?;
    job.refuses(&["--until-end"], &["incompatible", "Give the sink a `schema`"]).map(drop)
}

#[test]
fn an_edited_record_that_its_schema_refuses_is_replayed_once_that_is_mended() -> Result<()> {
    let total = json!({"id": "t", "plugin": "running-total", "key": "customer_id", "config": {"ttl": "forever"}});
    let (mut job, frame) = avro_to_json(json!([total]))?;
    job.pipeline["sinks"][0]["kafka"] = json!({"topic": job.output, "schema": AVRO_SCHEMA});
    write(&job, [[frame, encoded::avro(&order(1))].concat()])?;
    job.run_to_end()?;
    assert_mentions(&messages(&job)?[0], &["`running` is not in the schema"]);

    job.pipeline["sinks"][0]["kafka"]["schema"] = Value::Null;
    job.run_to_end()?;
    let mut host = Weir::start(job.weir().args(["serve", "--listen", "127.0.0.1:0"]))?;
    let url = host.url()?;
    tools::run(job.weir().args(["apply", "pipeline.yaml", "--url", &url]))?;
    tools::run(job.weir().args(["dlq", &job.name, "--replay", "--all", "--url", &url]))?;
    assert_eq!(job.confluent(&["read", "avro", &job.output])?[0]["running"], json!({"total": 4.5}));
    Ok(())
}

#[test]
fn a_changed_protobuf_record_loses_an_unknown_field_only_to_a_schema_that_the_sink_is_given() -> Result<()> {
    let mut job = Job::new(1, json!([{"id": "t", "plugin": "transform", "config": {"steps": [{"set": {"n": 2}}]}}]))?;
    let schema = r#"syntax = "proto3";
        message M { message Part { int32 n = 1; } int32 n = 1; repeated Part list = 2; map<int32, Part> map = 3; }"#;
    fs::write(job.path("m.proto"), schema)?;
    job.pipeline["source"] = json!({"topics": job.input, "format": "protobuf", "schema": "m.proto", "message": "M"});
    // None, and then a field 9 at the top, in a list and in a map.
    let known = [8_u8, 1, 18, 2, 8, 1, 26, 6, 8, 1, 18, 2, 8, 1];
    write(&job, [&known[..], &[8, 1, 72, 1], &[18, 2, 72, 1], &[26, 6, 8, 1, 18, 2, 72, 1]].map(Vec::from))?;
    job.run_to_end()?;
    assert_eq!(KAFKA.read(&job.output)?[0].value, Some([&[8, 2], &known[2..]].concat()));
    assert_eq!(Vec::from_iter(messages(&job)?.iter().map(|message| message.contains("lose a field 9"))), [true; 3]);

    job.rename("given");
    job.pipeline["sinks"][0]["kafka"] = json!({"topic": job.output, "schema": "m.proto", "message": "M"});
    job.run_to_end()?;
    assert_eq!((job.results()?.len(), job.reasons()?), (4, vec![]));
    Ok(())
}
