//! Where a pipeline starts, where it goes on, and what it refuses to skip.

use std::sync::Once;

use anyhow::Result;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer},
    producer::Producer,
};
use serde_json::json;
use weir_rig::{
    kafka::{Record, WAIT, send},
    proxy::{Verdict, contains},
    wait_for,
};

use crate::job::{FETCH, Job, KAFKA, assert_mentions};

fn copying(partitions: i32) -> Result<Job> {
    Job::new(partitions, json!([]))
}

/// What the message says to run again with.
fn token(log: &str) -> &str {
    log.rsplit_once("--accept-loss ").map_or("", |(_, token)| token.trim())
}

fn group_offsets(group: &str, job: &Job) -> Result<Vec<i64>> {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(&job.input, 0, KAFKA.partitions(&job.input)? - 1);
    let committed = KAFKA.consumer(group, "read_committed")?.committed_offsets(list, WAIT)?;
    Ok(committed.elements().iter().flat_map(|element| element.offset().to_raw()).collect())
}

#[test]
fn an_offset_that_aged_out_stops_the_pipeline_until_that_loss_is_accepted() -> Result<()> {
    let job = copying(1)?;
    job.write(0, 0..2)?;
    job.run_to_end()?;
    job.write(0, 2..6)?;
    KAFKA.delete_records(&job.input, 0, 5)?;
    let log = job.refuses(&[], &[&format!("offsets 2 to 4 of {}:0 were deleted", job.input)])?;
    let flags = ["--until-end", "--accept-loss", token(&log)];
    job.start(&flags)?.succeeds()?;
    assert_eq!(job.results()?, ["0", "1", "5"]);

    job.write(0, 6..8)?;
    KAFKA.delete_records(&job.input, 0, 7)?;
    job.refuses(&flags, &["offsets 6 to 6"]).map(drop)
}

#[test]
fn a_first_start_that_races_retention_goes_on_but_a_later_one_does_not() -> Result<()> {
    let job = copying(1)?;
    let cut_at_first_fetch = |before| {
        let (topic, once) = (job.input.clone(), Once::new());
        // Fetches name topics by id, so this goes by the offsets that only the source has: 100, and the last that was read.
        job.intercept(move |api, request| {
            if api == FETCH && contains(request, if before == 102 { "\0\0\0\0\0\0\0d" } else { "\0\0\0\0\0\0\0g" }) {
                once.call_once(|| KAFKA.delete_records(&topic, 0, before).expect("records are deleted"));
            }
            Verdict::Pass
        })
    };
    job.write(0, 0..104)?;
    KAFKA.delete_records(&job.input, 0, 100)?;
    let rule = cut_at_first_fetch(102);
    job.run_to_end()?;
    assert_eq!(job.results()?, ["102", "103"]);

    job.write(0, 104..108)?;
    let _rule = (drop(rule), cut_at_first_fetch(106));
    job.refuses(&[], &["offsets 104 to 105"]).map(drop)
}

#[test]
fn a_topic_that_was_created_again_stops_the_pipeline_while_running_or_down() -> Result<()> {
    let job = copying(1)?;
    job.write(0, 0..2)?;
    let mut weir = job.running(&[])?;
    job.catch_up(&mut weir)?;
    weir_rig::weir::signal(weir.id(), "STOP")?;
    KAFKA.delete_topic(&job.input)?;
    KAFKA.create_topic(&job.input, 1, &[])?;
    job.write(0, 10..15)?;
    weir_rig::weir::signal(weir.id(), "CONT")?;
    assert_mentions(&weir.fails()?, &["was deleted and created again"]);

    let log = job.refuses(&[], &["was deleted and created again"])?;
    job.start(&["--until-end", "--accept-loss", token(&log)])?.succeeds()?;
    assert_eq!(job.results()?, ["0", "1", "10", "11", "12", "13", "14"]);
    Ok(())
}

#[test]
fn latest_skips_only_what_preceded_the_first_start_and_new_partitions_are_read_whole() -> Result<()> {
    let mut job = copying(1)?;
    job.pipeline["source"]["start"] = json!("latest");
    job.write(0, [0])?;
    drop(job.running(&[])?);
    job.write(0, [1])?;
    KAFKA.grow_topic(&job.input, 2)?;
    job.write(1, [2])?;
    let mut weir = job.running(&[])?;
    job.catch_up(&mut weir)?;
    KAFKA.grow_topic(&job.input, 3)?;
    job.write(2, [3])?;
    job.catch_up(&mut weir)?;
    let mut results = job.results()?;
    results.sort();
    assert_eq!(results, ["1", "2", "3"]);
    Ok(())
}

#[test]
fn a_bounded_run_ends_with_no_lag_whatever_a_partition_ends_in() -> Result<()> {
    let job = copying(4)?;
    for (partition, commit) in [(1, true), (2, false), (3, false), (3, true), (3, false)] {
        let producer = KAFKA.transaction(&job.name)?;
        send(&producer, &job.input, [Record::new(partition, commit)])?;
        if commit { producer.commit_transaction(WAIT)? } else { producer.abort_transaction(WAIT)? }
    }
    wait_for("the markers", || Ok((KAFKA.ends(&job.input)? == [0, 2, 2, 6]).then_some(())))?;
    job.run_to_end()?;
    assert_eq!(job.results()?, ["true", "true"]);
    assert_eq!(job.offsets()?, [0, 2, 2, 6]);
    assert_eq!(group_offsets(&format!("connect-{}", job.name), &job)?, [0, 2, 2, 6]);
    let shown = weir_rig::tools::run(job.weir().args(["offsets", &job.name, "--json"]))?;
    let shown: Vec<serde_json::Value> = serde_json::from_str(&shown)?;
    assert_eq!(Vec::from_iter(shown.iter().map(|partition| &partition["lag"])), [0; 4].each_ref());

    let open = KAFKA.transaction(&job.name)?;
    send(&open, &job.input, [Record::new(0, 7)])?;
    job.run_to_end()?;
    assert_eq!(job.offsets()?[0], 0);
    let drain = job.running(&["--drain"])?;
    open.commit_transaction(WAIT)?;
    drain.succeeds()?;
    assert_eq!(job.results()?, ["7", "true", "true"]);
    Ok(())
}

#[test]
fn a_compacted_topic_is_read_across_its_gaps() -> Result<()> {
    let job = copying(1)?;
    KAFKA.delete_topic(&job.input)?;
    KAFKA.create_topic(
        &job.input,
        1,
        &[("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")],
    )?;
    for value in 0..6 {
        KAFKA.write(&job.input, [Record { key: Some(b"k".into()), ..Record::new(0, value) }])?;
    }
    let left = wait_for("compaction", || Ok(Some(KAFKA.read(&job.input)?).filter(|left| left.len() == 2)))?;
    job.run_to_end()?;
    assert_eq!((KAFKA.read(&job.output)?, job.offsets()?), (left, vec![6]));
    assert_eq!(KAFKA.topic_setting(&job.output, "retention.ms")?.as_deref(), Some("-1"));
    Ok(())
}

#[test]
fn a_first_start_begins_at_a_time() -> Result<()> {
    let mut job = copying(2)?;
    let at = |partition, second: i64| Record {
        timestamp: Some(1_767_225_600_000 + second * 1000),
        ..Record::new(partition, second)
    };
    KAFKA.write(&job.input, [at(0, 1), at(0, 2), at(0, 3), at(1, 0)])?;
    job.pipeline["source"]["start"] = json!("2026-01-01T01:00:02+01:00");
    job.run_to_end()?;
    assert_eq!((job.results()?, job.offsets()?), (vec!["2".into(), "3".into()], vec![3, 1]));
    Ok(())
}

#[test]
fn a_first_start_begins_at_a_groups_offsets_and_overwrites_nobodys() -> Result<()> {
    let mut job = copying(2)?;
    let (group, mut list) = (format!("connect-{}", job.name), TopicPartitionList::new());
    job.write(0, 0..3)?;
    job.write(1, [9])?;
    list.add_partition_offset(&job.input, 0, Offset::Offset(2))?;
    KAFKA.consumer(&group, "read_committed")?.commit(&list, CommitMode::Sync)?;
    job.refuses(&[], &[&group, "source.mirror_group"])?;

    job.pipeline["source"]["mirror_group"] = json!(job.name);
    job.pipeline["source"]["start"] = json!("group:nobody");
    job.refuses(&[], &["the group nobody has no offsets"])?;
    job.pipeline["source"]["start"] = json!(format!("group:{group}"));
    job.redis.query::<()>(&["HSET", &job.redis_key("offsets"), "theirs:0", "5"])?;
    job.refuses(&[], &["already holds offsets"])?;
    job.redis.query::<()>(&["FLUSHALL"])?;
    job.run_to_end()?;
    assert_eq!(job.results()?, ["2", "9"]);
    assert_eq!((group_offsets(&group, &job)?[0], group_offsets(&job.name, &job)?), (2, vec![3, 1]));
    Ok(())
}
