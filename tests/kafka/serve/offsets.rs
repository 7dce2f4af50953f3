//! `weir offsets`, with a host and without, and starts from where another job was.

use anyhow::Result;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer},
};
use serde_json::json;
use weir_rig::{kafka::Record, tools, weir::Weir};

use super::{Host, column, dedup, total, totals};
use crate::job::{Job, KAFKA, assert_mentions};

/// 2026-01-01T00:00:00Z.
const NEW_YEAR: i64 = 1_767_225_600_000;
const MINUTE: i64 = 60_000;

/// Two partitions of 0 to 4 and 10 to 14, written a minute apart.
fn ten_records() -> Result<Job> {
    let job = Job::new(2, json!([]))?;
    let record = |partition, n| Record {
        timestamp: Some(NEW_YEAR + n * MINUTE),
        ..Record::new(partition, i64::from(partition) * 10 + n)
    };
    KAFKA.write(&job.input, (0..5).flat_map(|n| [record(0, n), record(1, n)]))?;
    Ok(job)
}

fn alone(job: &Job, arguments: &[&str]) -> Result<String> {
    tools::run(job.weir().args(["offsets", &job.name]).args(arguments))
}

#[test]
fn offsets_are_shown_and_moved_with_no_host() -> Result<()> {
    let job = ten_records()?;
    let weir = &mut job.running(&[])?;
    job.catch_up(weir)?;
    assert_mentions(
        &format!("{:#}", alone(&job, &["--to=earliest", "--yes"]).unwrap_err()),
        &["is running in another process"],
    );
    weir_rig::weir::signal(weir.id(), "TERM")?;
    weir.wait()?;

    let mut list = TopicPartitionList::new();
    list.add_partition_offset(&job.input, 1, Offset::Offset(4))?;
    KAFKA.consumer(&job.output, "read_committed")?.commit(&list, CommitMode::Sync)?;
    job.redis.query::<()>(&["HSET", "flink", &format!("{}-0", job.input), "0", &format!("{}-1", job.input), "1"])?;
    let second = format!("{}:1", job.input);
    for (arguments, offsets) in [
        (&["--to", "earliest"][..], [0, 0]),
        (&["--to", "3", "--partition", &second], [0, 3]),
        (&["--to", "LATEST", "--partition", "0"], [5, 3]),
        (&["--from-redis", "flink", "--field", "{topic}-{partition}", "--holds", "last"], [1, 2]),
        (&["--to", "2026-01-01 00:02:30Z"], [3, 3]),
        (&["--to", &format!("group:{}", job.output)], [3, 4]),
    ] {
        alone(&job, &[arguments, &["--yes"]].concat())?;
        assert_eq!(job.offsets()?, offsets, "{arguments:?}");
    }

    assert_mentions(&alone(&job, &["--to", "latest", "--dry-run"])?, &["Up to 3 records are skipped"]);
    for (arguments, said) in [
        (&["--to", "0"][..], "pass --yes"),
        (&["--to", "6", "--yes"], "can be set from 0 to 5"),
        (&["--to", "0", "--partition", "7", "--yes"], "unknown partition"),
        (&["--to", "earlist", "--yes"], "did you mean `earliest`"),
        (&["--from-redis", "flink"], "--holds"),
    ] {
        assert_mentions(&format!("{:#}", alone(&job, arguments).unwrap_err()), &[said]);
    }
    let shown = serde_json::from_str(&alone(&job, &["--json"])?)?;
    assert_eq!(
        ["/position", "/end", "/lag"].map(|part| column(&shown, part)),
        [json!([3, 4]), json!([5, 5]), json!([2, 1])]
    );
    job.run_to_end()?;
    assert_eq!(job.results()?.join(" "), "0 1 2 3 4 3 4 10 11 12 13 14 14");
    Ok(())
}

#[test]
fn a_move_keeps_the_state_a_reset_drops_it_and_either_can_be_taken_back() -> Result<()> {
    let job = Job::new(1, json!([total()]))?;
    job.write(0, [1, 10].map(|amount| json!({"k": 1, "amount": amount})))?;
    let host = Host::running(&job, &[])?;
    let said = host.ask(&["offsets", &job.name, "--to", "1", "--yes"])?;
    assert_mentions(&said, &["Up to 1 records are read again", "The state of `total` is kept"]);
    host.catch_up(&job)?;
    let reset = host.json(&["offsets", &job.name, "--reset", "--yes"])?;
    assert_mentions(&reset["consequences"].to_string(), &["The state of `total` is dropped"]);
    host.catch_up(&job)?;
    assert_eq!(totals(&job)?, json!([1, 11, 21, 1, 11]));

    host.apply(&job, &["--from-savepoint", reset["restore_point"].as_str().unwrap_or_default()])?;
    job.write(0, [json!({"k": 1, "amount": 100})])?;
    host.catch_up(&job)?;
    assert_eq!(totals(&job)?[5], 121);
    Ok(())
}

#[test]
fn a_first_start_takes_the_offsets_that_another_job_left_in_redis() -> Result<()> {
    for (holds, expected) in [("last", "4 12 13 14"), ("next", "3 4 11 12 13 14")] {
        let mut job = ten_records()?;
        job.pipeline["source"]["start"] = json!({"redis": {"key": "flink:{topic}:{partition}"}});
        job.refuses(&[], &["the key `holds` is missing"])?;
        job.pipeline["source"]["start"]["redis"]["holds"] = json!(holds);
        job.refuses(&[], &["`source.start`", "flink:"])?;
        job.redis.query::<()>(&[
            "MSET",
            &format!("flink:{}:0", job.input),
            "3",
            &format!("flink:{}:1", job.input),
            "1",
        ])?;
        job.run_to_end()?;
        assert_eq!(job.results()?.join(" "), expected);
    }
    Ok(())
}

fn counted_by_the_minute() -> Result<Job> {
    let window =
        json!({"id": "w", "plugin": "window", "key": "k", "config": {"tumbling": "1m", "aggregates": {"n": "count"}}});
    let mut job = Job::new(1, json!([dedup("id"), window]))?;
    job.pipeline["source"]["time"] = json!({"field": "ts", "delay": "0s"});
    Ok(job)
}

fn at(id: u32, minute: i64) -> serde_json::Value {
    json!({"id": id, "k": 1, "ts": NEW_YEAR + minute * MINUTE})
}

#[test]
fn emit_from_builds_state_from_earlier_input_without_output() -> Result<()> {
    let mut job = counted_by_the_minute()?;
    job.pipeline["emit_from"] = json!("2026-01-01T00:01:30Z");
    job.write(0, [at(1, 0), at(2, 1), at(3, 1), at(4, 0), at(1, 2), at(5, 2)])?;
    assert_mentions(&job.start(&["--drain"])?.succeeds()?, &["2 written", "before emit_from"]);
    let result = |minute, n| {
        format!(
            r#"{{"k":1,"window_start":"2026-01-01T00:0{minute}:00Z","window_end":"2026-01-01T00:0{}:00Z","n":{n}}}"#,
            minute + 1
        )
    };
    assert_eq!(job.results()?, [result(1, 2), result(2, 1)]);
    Ok(())
}

#[test]
fn a_watermark_that_a_wrong_clock_pushed_ahead_is_reset() -> Result<()> {
    let job = counted_by_the_minute()?;
    job.write(0, [at(1, 600), at(2, 0)])?;
    job.run_to_end()?;
    assert_mentions(&alone(&job, &[])?, &["2026-01-01T10:00:00Z"]);
    alone(&job, &["--reset-watermark", "--yes"])?;
    job.write(0, [at(3, 1), at(4, 2)])?;
    Weir::start(&mut job.command(&["--until-end"])?)?.succeeds()?;
    assert_eq!(job.reasons()?, [("late".into(), at(2, 0).to_string())]);
    assert!(matches!(&job.results()?[..], [only] if only.contains("00:01:00Z")), "{:?}", job.results()?);
    Ok(())
}
