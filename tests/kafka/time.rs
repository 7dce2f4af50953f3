//! Watermarks on real partitions.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use rdkafka::producer::Producer;
use serde_json::{Value, json};
use weir_rig::kafka::{Record, WAIT, send};

use crate::job::{Job, KAFKA};

const MINUTE: i64 = 60_000;
/// 2026-01-01.
const START: i64 = 1_767_225_600_000;

/// Counts by minute, with no delay unless `time` has one.
fn counting(partitions: i32, mut time: Value) -> Result<Job> {
    let window = json!({"id": "counts", "plugin": "window", "key": "k", "config": {"tumbling": "1m", "aggregates": {"n": "count"}}});
    let mut job = Job::new(partitions, json!([window]))?;
    (time["field"], time["delay"]) = (json!("t"), json!("0s"));
    job.pipeline["source"]["time"] = time;
    Ok(job)
}

fn at(millis: i64) -> Value {
    json!({"k": "a", "t": START + millis})
}

/// Each result's minute since `START`, and its count.
fn counts(job: &Job) -> Result<Vec<(i64, i64)>> {
    let count = |result: &String| {
        let result: Value = serde_json::from_str(result)?;
        let start: Timestamp = result["window_start"].as_str().unwrap_or_default().parse()?;
        Ok(((start.as_millisecond() - START) / MINUTE, result["n"].as_i64().unwrap_or_default()))
    };
    job.results()?.iter().map(count).collect()
}

#[test]
fn windows_close_though_a_partition_never_gets_a_record_and_the_last_stays_open() -> Result<()> {
    let job = counting(2, json!({"idle": "300ms"}))?;
    job.write(0, [at(0), at(1), at(MINUTE)])?;
    let mut weir = job.running(&[])?;
    job.until_results(&mut weir, 1)?;
    weir.until_logged("all partitions are idle: open windows wait")?;

    // The idle partition wakes, to find its window closed.
    job.write(1, [at(2)])?;
    job.catch_up(&mut weir)?;
    weir.stop()?;
    assert_eq!((counts(&job)?, job.reasons()?), (vec![(0, 2)], vec![("late".into(), at(2).to_string())]));
    Ok(())
}

#[test]
fn the_clock_closes_the_last_window_only_when_asked_to() -> Result<()> {
    let job = counting(2, json!({"idle": "300ms", "advance_when_quiet": true}))?;
    job.write(0, [at(0)])?;
    job.until_results(&mut job.running(&[])?, 1)?;
    assert_eq!(counts(&job)?, [(0, 1)]);
    Ok(())
}

#[test]
fn a_partition_that_is_held_back_is_not_idle() -> Result<()> {
    let mut job = counting(2, json!({"idle": "200ms"}))?;
    let lookup = json!({"id": "row", "plugin": "lookup", "config": {"table": "rows", "by": "k"}});
    job.pipeline["operators"].as_array_mut().expect("a list").insert(0, lookup);
    job.pipeline["tables"] = json!({"rows": {"key": "row:{}"}});
    for (partition, step) in [(0, 600), (1, 1)] {
        job.write(partition, (0..100_000).map(|index| at(index * step)))?;
    }
    // The empty table stalls the flow, and so the reading, for many idle periods.
    let mut weir = job.start(&["--drain"])?;
    weir.until_logged("waiting for the table")?;
    sleep(Duration::from_millis(1500));
    job.redis.query::<()>(&["SET", "row:a", "x"])?;
    weir.succeeds()?;
    assert_eq!((counts(&job)?.iter().map(|(_, count)| count).sum::<i64>(), job.reasons()?), (200_000, vec![]));
    Ok(())
}

#[test]
fn a_partition_behind_an_open_transaction_is_not_idle() -> Result<()> {
    let job = counting(2, json!({"idle": "200ms"}))?;
    let open = KAFKA.transaction(&job.name)?;
    send(&open, &job.input, [Record::new(1, at(0))])?;
    job.write(0, [at(0), at(MINUTE)])?;
    let mut weir = job.running(&[])?;
    sleep(Duration::from_millis(1500));
    assert_eq!(counts(&job)?, []);
    open.commit_transaction(WAIT)?;
    job.until_results(&mut weir, 1)?;
    assert_eq!(counts(&job)?, [(0, 2)]);
    Ok(())
}

#[test]
fn a_partition_far_ahead_waits_for_the_others_and_makes_none_late() -> Result<()> {
    const AHEAD: i64 = 600_000;
    const BEHIND: i64 = 4000;
    let (mut job, mut random) = (counting(2, json!({}))?, fastrand::Rng::with_seed(1));
    job.pipeline["checkpoint"] = json!({"interval": "5ms"});
    job.write(0, (0..AHEAD).map(|index| at(1000 * MINUTE + index)))?;
    // A fetch holds few of these, so unchecked the other partition would be read to its end long before.
    let padding = |random: &mut fastrand::Rng| (0..20_000).map(|_| random.alphanumeric()).collect::<String>();
    job.write(1, (0..BEHIND).map(|index| json!({"k": "a", "t": START + index, "padding": padding(&mut random)})))?;

    let (mut weir, mut lead) = (job.start(&["--drain"])?, None);
    while weir.ended()?.is_none() {
        if let [ahead, 1..BEHIND] = job.offsets()?[..] {
            lead = lead.max(Some(ahead));
        }
        sleep(Duration::from_millis(2));
    }
    weir.succeeds()?;
    assert!(lead.is_some_and(|lead| lead < 200_000), "{lead:?}");
    assert_eq!((counts(&job)?.iter().map(|(_, count)| count).sum::<i64>(), job.reasons()?), (AHEAD + BEHIND, vec![]));
    Ok(())
}

#[test]
fn one_wrong_clock_makes_no_neighbour_late() -> Result<()> {
    let job = counting(1, json!({}))?;
    let in_2099 = json!({"k": "a", "t": "2099-01-01T00:00:00Z"});
    let values = [at(0), at(300 * MINUTE), at(1), in_2099.clone(), at(2)];
    KAFKA.write(&job.input, values.map(|value| Record { timestamp: Some(START + 10), ..Record::new(0, value) }))?;
    job.start(&["--drain"])?.succeeds()?;
    assert_eq!((counts(&job)?, job.reasons()?), (vec![(0, 3), (300, 1)], vec![("future".into(), in_2099.to_string())]));
    Ok(())
}

#[test]
fn a_kafka_timestamp_that_is_hours_ahead_too_makes_no_neighbour_late() -> Result<()> {
    let (mut job, now) = (counting(1, json!({}))?, Timestamp::now().as_millisecond());
    job.pipeline["source"]["time"]["delay"] = json!("10m");
    KAFKA.delete_topic(&job.input)?;
    KAFKA.create_topic(&job.input, 1, &[("message.timestamp.after.max.ms", "99999999999")])?;
    let dated = |time: i64| Record { timestamp: Some(time), ..Record::new(0, at(time - START)) };
    KAFKA.write(&job.input, [now, now + 300 * MINUTE, now].map(dated))?;
    job.start(&["--drain"])?.succeeds()?;
    let minute = (now - START) / MINUTE;
    assert_eq!((counts(&job)?, job.reasons()?), (vec![(minute, 2), (minute + 300, 1)], vec![]));
    Ok(())
}

#[test]
fn watermarks_and_timers_come_back_from_a_savepoint() -> Result<()> {
    let job = counting(1, json!({}))?;
    job.write(0, [at(0), json!({"k": "b", "t": START + MINUTE})])?;
    job.run_to_end()?;
    weir_rig::tools::run(job.weir().args(["savepoint", &job.name, "--to", "saved"]))?;
    job.write(0, [at(1), at(2 * MINUTE)])?;
    job.start(&["--until-end", "--state", "moved", "--from-savepoint", "saved"])?.succeeds()?;
    assert_eq!((counts(&job)?, job.reasons()?), (vec![(0, 1), (1, 1)], vec![("late".into(), at(1).to_string())]));
    Ok(())
}

#[test]
fn watermarks_and_timers_come_back_and_only_a_drain_closes_windows_early() -> Result<()> {
    let job = counting(1, json!({}))?;
    job.write(0, [at(0), at(MINUTE), json!({"k": "b", "t": START + MINUTE})])?;
    let mut weir = job.running(&[])?;
    job.catch_up(&mut weir)?;
    weir.stop()?;
    job.run_to_end()?;
    assert_eq!(counts(&job)?, [(0, 1)]);

    // The first is late by the stored watermark. The second fires the stored timers, also of a key that it is not.
    job.write(0, [at(1), at(2 * MINUTE)])?;
    job.run_to_end()?;
    assert_eq!((counts(&job)?, job.reasons()?.len()), (vec![(0, 1), (1, 1), (1, 1)], 1));

    for _ in 0..2 {
        job.start(&["--drain"])?.succeeds()?;
        assert_eq!(counts(&job)?[3..], [(2, 1)]);
    }
    job.write(0, [at(3 * MINUTE)])?;
    job.refuses(&["--drain"], &["was finished by --drain"]).map(drop)
}

#[test]
fn seen_keys_outlast_a_downtime_longer_than_their_ttl() -> Result<()> {
    let job = Job::new(1, json!([{"id": "unique", "plugin": "dedup", "key": "id", "config": {"ttl": "500ms"}}]))?;
    let at = |millis| Record { timestamp: Some(START + millis), ..Record::new(0, json!({"id": 1, "n": millis})) };
    KAFKA.write(&job.input, [at(0)])?;
    job.run_to_end()?;
    sleep(Duration::from_secs(1));
    KAFKA.write(&job.input, [at(499), at(500)])?;
    job.run_to_end()?;
    assert_eq!(KAFKA.read(&job.output)?, [at(0), at(500)]);
    Ok(())
}
