//! Side outputs, and keys and headers that a plugin sets.

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::kafka::Record;

use super::{Host, column};
use crate::job::{Job, KAFKA, assert_mentions};

fn record(steps: Value) -> Record {
    let value = json!({"r": "b", "do": steps});
    Record { key: Some(b"old".into()), headers: vec![("trace".into(), Some(b"7".into()))], ..Record::new(0, value) }
}

/// The key, the headers and the value of each record of a topic.
fn read(topic: &str) -> Result<Vec<Value>> {
    let parts = |record: &Record| {
        let key = record.key.as_deref().map(String::from_utf8_lossy);
        json!([key, record.header("trace"), record.header("seen"), record.text()])
    };
    Ok(KAFKA.read(topic)?.iter().map(parts).collect())
}

#[test]
fn each_sink_gets_its_own_output_and_a_replay_keeps_what_a_plugin_set() -> Result<()> {
    let lookup =
        json!({"id": "row", "plugin": "lookup", "config": {"table": "row", "by": "r", "missing": "dead-letter"}});
    let mut job = Job::new(1, json!([{"id": "a", "plugin": "rewrite"}, lookup]))?;
    let (small, side) = (format!("{}.small", job.name), format!("{}.side", job.name));
    KAFKA.create_topic(&small, 1, &[("max.message.bytes", "1000")])?;
    job.pipeline["tables"] = json!({"row": {"key": "row:{}", "allow_empty": true, "cache": {"ttl": "0s"}}});
    job.pipeline["sinks"] = json!([{"kafka": {"topic": small}, "from": "a.side"}, {"kafka": {"topic": job.output}}]);
    let large = "x".repeat(2000);
    let input = [
        record(json!([{"set": ["$key", "new"]}, {"seen": "$header.seen"}, {"remove": "$header.trace"}])),
        record(json!([{"seen": "$header.seen"}, "aside"])),
        record(json!([{"seen": "$key"}, {"bytes": ["$value", large.as_bytes()]}, "aside"])),
    ];
    KAFKA.write(&job.input, input.clone())?;
    let host = Host::running(&job, &[])?;
    assert_eq!((read(&small)?, job.results()?), (vec![json!(["old", "7", "2", r#"{"r":"b"}"#])], vec![]));
    assert_eq!(read(&format!("{}.dlq", job.name))?, [0, 2].map(|at| json!(["old", "7", null, input[at].text()])));
    assert_eq!(host.status(&job.name)?["operators"][0]["counters"], json!({"steps": 8}));
    assert_mentions(&host.ask(&["status", &job.name])?, &["; steps 8"]);

    job.redis.query::<()>(&["SET", "row:b", "B"])?;
    job.pipeline["sinks"][0]["kafka"]["topic"] = json!(side);
    host.apply(&job, &[])?;
    let replayed = host.json(&["dlq", &job.name, "--replay", "--all"])?;
    assert_eq!(column(&replayed["letters"], "/outcome"), json!(["written", "written"]));
    // The count in operator state has lasted through the restart, and the replay did not add to it.
    KAFKA.write(&job.input, [record(json!([{"seen": "$header.seen"}]))])?;
    host.catch_up(&job)?;
    let value = r#"{"r":"b","row":"B"}"#;
    assert_eq!(read(&job.output)?, [json!(["new", null, "1", value]), json!(["old", "7", "4", value])]);
    assert_eq!(read(&side)?, [json!(["3", "7", null, large])]);
    Ok(())
}
