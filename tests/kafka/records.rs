//! What records look like when they leave.

use std::fs;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use weir_rig::{kafka::Record, tools};

use crate::job::{Job, KAFKA};

fn bytes(bytes: &[u8]) -> Option<Vec<u8>> {
    Some(bytes.to_vec())
}

#[test]
fn keys_timestamps_headers_and_bytes_pass_unchanged_in_every_compression() -> Result<()> {
    let mut job = Job::new(
        1,
        json!([{"id": "all", "plugin": "filter", "config": {"where": "$header.h is null or $header.h = 'last'"}}]),
    )?;
    job.pipeline["source"]["format"] = json!("raw");
    let headers = vec![
        ("h".into(), bytes(b"first")),
        ("null".into(), None),
        ("".into(), bytes(b"")),
        ("h".into(), bytes(b"last")),
    ];
    let record = |key, value| Record { timestamp: Some(1234), key, value, ..Record::default() };
    let records = [
        Record { headers, ..record(bytes(b"\xff\0\xfe"), bytes(b"\0\x80 not json")) },
        record(None, None),
        record(bytes(b""), bytes(b"")),
        record(bytes(b"tombstone"), None),
        record(None, bytes(&[b'z'; 5000])),
    ];
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        weir_rig::kafka::send(&KAFKA.config(&[("compression.type", codec)]).create()?, &job.input, records.clone())?;
    }
    job.run_to_end()?;
    assert_eq!(KAFKA.read(&job.output)?, [(); 5].map(|()| records.clone()).concat());
    Ok(())
}

#[test]
fn a_tombstone_stays_null_and_whatever_is_dropped_is_counted() -> Result<()> {
    let operators = json!([
        {"id": "row", "plugin": "lookup", "config": {"table": "row", "by": "$key"}},
        {"id": "some", "plugin": "filter", "config": {"where": "n = 1 or $key = 'kept' or $key is null"}},
        {"id": "unique", "plugin": "dedup", "key": "$key", "config": {"ttl": "1h"}},
    ]);
    let mut job = Job::new(1, operators)?;
    job.pipeline["tables"] = json!({"row": {"key": "row:{}"}});
    job.redis.query::<()>(&["SET", "row:kept", "x"])?;
    let record = |key: Option<&str>, value: Option<&str>| Record {
        timestamp: Some(1),
        key: key.map(Vec::from),
        value: value.map(Vec::from),
        ..Record::default()
    };
    let [kept, keyless, empty] = [record(Some("kept"), None), record(None, None), record(Some("e"), Some(""))];
    KAFKA.write(&job.input, [kept.clone(), record(Some("dropped"), None), keyless, empty, kept.clone()])?;
    let log = job.run_to_end()?;
    assert!(log.contains("5 read + 0 made = 1 written + 2 removed + 2 dead letters (1 decode, 1 rejected)"), "{log}");
    assert_eq!(KAFKA.read(&job.output)?, [kept]);
    assert_eq!(job.dead_letters()?.into_iter().map(|dead| dead.value).collect::<Vec<_>>(), [None, bytes(b"")]);
    Ok(())
}

#[test]
fn a_dead_letter_has_the_original_bytes_its_place_and_its_reason() -> Result<()> {
    let operators = json!([
        {"id": "row", "plugin": "lookup", "config": {"table": "row", "by": "k"}},
        {"id": "unique", "plugin": "dedup", "key": "id", "config": {"ttl": "1h"}},
    ]);
    let mut job = Job::new(2, operators)?;
    job.pipeline["tables"] = json!({"row": {"key": "row:{}", "allow_empty": true}});
    let original = Record {
        timestamp: Some(1234),
        key: bytes(b"\xff"),
        headers: vec![("own".into(), None)],
        ..Record::new(1, r#"{ "k": 1 }"#)
    };
    KAFKA.write(&job.input, [Record::new(1, r#"{"id":1}"#), original.clone()])?;
    let before = Timestamp::now().as_millisecond();
    job.run_to_end()?;

    let [dead] = &job.dead_letters()?[..] else { panic!("expected one dead letter") };
    assert_eq!((&dead.key, &dead.value, &dead.headers[0]), (&original.key, &original.value, &original.headers[0]));
    assert!(dead.timestamp >= Some(before));
    for (name, value) in [
        ("__connect.errors.topic", &*job.input),
        ("__connect.errors.partition", "1"),
        ("__connect.errors.offset", "1"),
        ("__connect.errors.connector.name", &job.name),
        ("__connect.errors.stage", "TRANSFORMATION"),
        ("__connect.errors.exception.message", "the key field `id` is null or missing"),
        ("weir.timestamp", "1234"),
        ("weir.reason", "rejected"),
        ("weir.operator", "unique"),
    ] {
        assert_eq!(dead.header(name).as_deref(), Some(value));
    }
    Ok(())
}

#[test]
fn a_record_that_the_sink_would_refuse_is_a_dead_letter() -> Result<()> {
    let (job, mut random) = (Job::new(1, json!([]))?, fastrand::Rng::with_seed(1));
    KAFKA.delete_topic(&job.input)?;
    KAFKA.create_topic(
        &job.input,
        1,
        &[("max.message.bytes", "9000000"), ("message.timestamp.after.max.ms", "99999999999")],
    )?;
    KAFKA.create_topic(&job.output, 1, &[("max.message.bytes", "10000"), ("cleanup.policy", "compact")])?;
    let mut sized = |len: usize| Record {
        key: bytes(b"k"),
        ..Record::new(0, json!((2..len).map(|_| random.alphanumeric()).collect::<String>()))
    };
    let tomorrow = Some(Timestamp::now().as_millisecond() + 86_400_000);
    let refused =
        [sized(5_000_000), sized(10_000), Record { timestamp: tomorrow, ..sized(9) }, Record { key: None, ..sized(9) }];
    let fitting: Vec<_> = (0..200).map(|index| sized(if index % 2 == 0 { 9871 } else { 40 })).collect();
    KAFKA.write(&job.input, refused.iter().chain(&fitting).cloned())?;
    job.run_to_end()?;
    assert!(job.results()? == fitting.iter().map(Record::text).collect::<Vec<_>>());
    let reasons = ["too-large", "too-large", "timestamp", "no-key"].map(str::to_owned);
    assert!(job.reasons()? == reasons.into_iter().zip(refused.iter().map(Record::text)).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn keys_go_to_the_partitions_that_the_java_producer_chooses() -> Result<()> {
    const JAVA: &str =
        "class Choose { public static void main(String[] keys) { for (String key : keys) System.out.println(
        org.apache.kafka.clients.producer.internals.BuiltInPartitioner.partitionForKey(key.getBytes(), 7)); } }";
    let window =
        json!({"id": "w", "plugin": "window", "key": "k", "config": {"tumbling": "1d", "aggregates": {"n": "count"}}});
    for operators in [json!([]), json!([window])] {
        let job = Job::new(1, operators)?;
        KAFKA.create_topic(&job.output, 7, &[])?;
        let keys = (0..40).map(|len| "0123456789".repeat(4)[..len].to_owned());
        KAFKA.write(
            &job.input,
            keys.map(|key| Record { key: bytes(key.as_bytes()), ..Record::new(0, json!({"k": key})) }),
        )?;
        job.start(&["--drain"])?.succeeds()?;

        let (written, class_path) = (KAFKA.read(&job.output)?, tools::kafka_jars()?);
        fs::write(job.path("Choose.java"), JAVA)?;
        let keys =
            written.iter().map(|record| String::from_utf8_lossy(record.key.as_ref().expect("a key")).into_owned());
        let chosen =
            tools::run(tools::jvm_tool("java")?.args(["-cp", &class_path]).arg(job.path("Choose.java")).args(keys))?;
        assert_eq!(
            (written.len(), written.iter().map(|record| format!("{}\n", record.partition)).collect()),
            (40, chosen)
        );
    }
    Ok(())
}

#[test]
fn format_time_and_key_can_differ_by_topic() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    let (json_topic, raw_topic) = (job.input.clone(), format!("{}.raw", job.name));
    KAFKA.create_topic(&raw_topic, 2, &[])?;
    job.pipeline["source"] = json!({
        "topics": [json_topic, raw_topic],
        "format": {&raw_topic: "raw"},
        "time": {&json_topic: {"field": "t"}, &raw_topic: {"field": "$header.t"}},
    });
    let (key, config) = (
        json!({&json_topic: ["user.id", "kind"], &raw_topic: ["$key", "$value"]}),
        json!({"tumbling": "1d", "aggregates": {"n": "count"}}),
    );
    job.pipeline["operators"] = json!([{"id": "w", "plugin": "window", "key": key, "config": config}]);
    job.write(0, [json!({"user": {"id": "7"}, "kind": "click", "t": "2026-01-01T10:00:00Z"})])?;
    KAFKA.write(
        &raw_topic,
        [Record { key: bytes(b"7"), headers: vec![("t".into(), bytes(b"1767225600"))], ..Record::new(1, "click") }],
    )?;
    let before = Timestamp::now().as_millisecond();
    job.start(&["--drain"])?.succeeds()?;

    let [result] = &KAFKA.read(&job.output)?[..] else { panic!("expected one result") };
    assert_eq!(
        result.text(),
        r#"{"id":"7","kind":"click","window_start":"2026-01-01T00:00:00Z","window_end":"2026-01-02T00:00:00Z","n":2}"#
    );
    assert!(result.key == bytes(br#"["7","click"]"#) && result.timestamp >= Some(before));
    Ok(())
}
