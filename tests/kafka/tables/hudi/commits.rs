//! Each row once, whatever befalls the pipeline or the timeline.

use std::{fs, thread};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_rig::{lake::Table, wait_for};

use super::{assert_is_tidy, files_of, remove_instant, short_timeline, unfinished};
use crate::{
    job::{Job, assert_mentions},
    tables::{
        commits::{crash_between_commits, loss_token, reset},
        hudi_job, ids, kill_at_random, write_ids,
    },
};

#[test]
fn a_topic_and_a_table_agree_through_kills_archiving_and_a_second_pipeline() -> Result<()> {
    let ((mut job, table), mut other) = (hudi_job(json!({"properties": short_timeline()}))?, Job::new(1, json!([]))?);
    other.pipeline["sinks"] = job.pipeline["sinks"].clone();
    job.pipeline["sinks"].as_array_mut().expect("a list").push(json!({"kafka": {"topic": job.output}}));
    let rounds = |job: &Job, first: i64| {
        let mut random = fastrand::Rng::with_seed(first as u64);
        let feed =
            |start: i64| (start..start + 1000).step_by(200).try_for_each(|start| write_ids(job, start..start + 200));
        (0..5).try_for_each(|round| kill_at_random(job, &mut random, || feed(first + round * 1000)))?;
        write_ids(job, first + 5000..first + 5001)?;
        job.run_to_end()
    };
    thread::scope(|scope| {
        let second = scope.spawn(|| rounds(&other, -5001));
        rounds(&job, 0).and(second.join().expect("it does not panic"))
    })?;
    assert_eq!(ids(table.rows()?), Vec::from_iter(-5001..5001));
    assert_eq!(job.results()?, Vec::from_iter((0..5001).map(|id| json!({"id": id}).to_string())));
    assert_is_tidy(&table);
    Ok(())
}

#[test]
fn only_rows_make_a_commit_each_says_how_far_it_goes_and_the_timeline_stays_short() -> Result<()> {
    const COMMITS: i64 = 30;
    let (mut job, table) = hudi_job(json!({"properties": short_timeline()}))?;
    job.pipeline["source"]["time"] = json!({"field": "ts", "delay": "1s"});
    job.pipeline["operators"] = json!([{"id": "some", "plugin": "filter", "config": {"where": "id >= 0"}}]);
    job.run_to_end()?;
    assert!(!job.path("orders").exists());
    let mut weir = job.running(&[])?;
    for id in (0..COMMITS).chain([-1]) {
        job.write(0, [json!({"id": id, "ts": 1_767_225_600 + id})])?;
        job.catch_up(&mut weir)?;
    }
    weir.stop()?;
    let before = files_of(&table)?;
    job.run_to_end()?;
    assert_eq!((files_of(&table)?, ids(table.rows()?)), (before, Vec::from_iter(0..COMMITS)));

    // With the one that gave the table its schema, 28 are archived, two at a time: ten of those files have become one.
    let commits: Vec<Value> = serde_json::from_value(table.ask("commits", Value::Null)?)?;
    let manifest: Value = serde_json::from_slice(&fs::read(job.path("orders/.hoodie/timeline/history/manifest_14"))?)?;
    let levels = manifest["files"]
        .as_array()
        .context("no files")?
        .iter()
        .flat_map(|file| file["fileName"].as_str()?.get(36..37));
    assert_eq!((commits.len(), &*levels.collect::<String>()), (3, "10000"));
    assert_eq!(table.names_in(".hoodie/timeline/history").len(), "10000".len() + 3 + 1);
    assert!(table.names_in(".hoodie/weir/log").len() <= 8);
    let last =
        ["weir.offsets", "weir.watermark"].map(|key| commits[2]["extraMetadata"][key].as_str().unwrap_or_default());
    assert_eq!(last, [&*format!(r#"{{"{}:0":30}}"#, job.input), "2026-01-01T00:00:28Z"]);
    assert!(commits[2]["extraMetadata"]["weir.checkpoint"].is_string());
    Ok(())
}

#[test]
fn files_of_a_commit_that_never_completes_are_not_read_and_are_removed_by_the_next() -> Result<()> {
    let (mut job, table) = hudi_job(json!({"properties": {"hoodie.parquet.max.file.size": 1000}}))?;
    job.pipeline["checkpoint"]["interval"] = "1h".into();
    let weir = job.running(&[])?;
    write_ids(&job, 0..5000)?;
    wait_for("a file", || Ok(files_of(&table).unwrap_or_default().into_iter().find(|file| file.contains(".parquet"))))?;
    drop(weir);
    assert_eq!((ids(table.rows()?), unfinished(&table).len()), (vec![], 1));
    let left = unfinished(&table).remove(0);
    // Even by a pipeline that has nothing left of the earlier one but its name.
    reset(&job)?;
    job.run_to_end()?;
    assert_eq!(ids(table.rows()?), Vec::from_iter(0..5000));
    assert!(files_of(&table)?.iter().all(|file| !file.contains(&left)));
    assert_is_tidy(&table);
    Ok(())
}

#[test]
fn a_table_that_is_restored_or_dropped_or_loses_a_file_stops_the_pipeline_but_a_rollback_does_not() -> Result<()> {
    let (job, table) = hudi_job(json!({}))?;
    crash_between_commits(&job, 0..1)?;
    remove_instant(&table, &unfinished(&table)[0])?;
    write_ids(&job, 1..2)?;
    job.run_to_end()?;
    assert_eq!(ids(table.increments()?), [0, 1]);

    // A restore takes the last commit away.
    let last = table.names_in(".hoodie/timeline").pop().context("no instant")?;
    remove_instant(&table, &last[..17])?;
    write_ids(&job, 2..3)?;
    let token = loss_token(&job.refuses(&["--until-end"], &[&format!("{} has been rolled back", table.name())])?)?;
    job.start(&["--until-end", "--accept-loss", &token])?.succeeds()?;
    assert_eq!(ids(table.rows()?), [0, 2]);

    crash_between_commits(&job, 3..4)?;
    fs::remove_dir_all(job.path("orders/.hoodie/weir/staged"))?;
    job.refuses(&["--until-end"], &["has lost the file"])?;
    fs::remove_dir_all(job.path("orders"))?;
    job.refuses(&["--until-end", "--accept-loss", &token], &["has been dropped", "reset"])?;
    reset(&job)?;
    job.run_to_end()?;
    assert_eq!(ids(table.rows()?), [0, 1, 2, 3]);
    Ok(())
}

#[test]
fn another_writer_stops_the_pipeline_unless_there_is_a_lock_which_then_holds_it_back() -> Result<()> {
    let (mut job, table) = hudi_job(json!({}))?;
    let mut weir = job.running(&[])?;
    write_ids(&job, 0..1)?;
    job.catch_up(&mut weir)?;
    fs::write(job.path("orders/.hoodie/timeline/20260101000000000.clean.requested"), "")?;
    write_ids(&job, 1..2)?;
    let words = ["another writer has begun the clean 20260101000000000", "lock: filesystem"];
    assert_mentions(&weir.fails()?, &words);
    job.refuses(&["--until-end"], &words)?;

    job.pipeline["sinks"][0]["hudi"]["lock"] = "filesystem".into();
    fs::write(job.path("orders/.hoodie/lock"), "")?;
    let mut weir = job.running(&[])?;
    weir.until_logged("another writer holds .hoodie/lock")?;
    assert_eq!(ids(table.rows()?), [0]);
    fs::remove_file(job.path("orders/.hoodie/lock"))?;
    job.catch_up(&mut weir)?;
    assert_eq!((ids(table.rows()?), job.path("orders/.hoodie/lock").exists()), (vec![0, 1], false));
    Ok(())
}

#[test]
fn a_table_that_weir_cannot_keep_correct_is_refused_before_anything_is_written() -> Result<()> {
    let (job, table) = hudi_job(json!({}))?;
    write_ids(&job, 0..1)?;
    fs::create_dir_all(job.path("orders/2026"))?;
    job.refuses(&["--until-end"], &["cannot be created: its folder has `2026`"])?;
    fs::create_dir(job.path("orders/.hoodie"))?;
    let schema = |kind: Value| json!({"type": "record", "name": "r", "fields": [{"name": "id", "type": kind}]});
    let usual = format!(
        "\u{feff}#\r\nhoodie.table.name=t\r\nhoodie.table.version=9\r\nhoodie.table.create.schema={}\r\n",
        schema(json!("long"))
    );
    let millis =
        format!("hoodie.table.create.schema={}", schema(json!({"type": "long", "logicalType": "timestamp-millis"})));
    for (line, reason) in [
        ("hoodie.table.version=6", "it has table version 6, and Weir writes versions 8 and 9"),
        ("hoodie.table.version=10", "it has table version 10"),
        ("hoodie.table.type=MERGE_ON_READ", "is not copy-on-write"),
        ("hoodie.table.metadata.partitions=files,record_index", "it has a metadata table"),
        ("hoodie.index.type=bucket", "it has a bucket index"),
        ("hoodie.table.base.file.format=ORC", "its files are not Parquet"),
        ("hoodie.populate.meta.fields=FALSE", "it lacks Hudi's meta columns"),
        ("hoodie.table.keygenerator.class=com.example.Keys", "the generator COM.EXAMPLE.KEYS"),
        ("hoodie.table.recordkey.fields=to.id", "its key `to.id` is no top-level column"),
        ("hoodie.table.keygenerator.type=TIMESTAMP_AVRO", "the generator TIMESTAMP"),
        ("hoodie.table.create.schema=", "it has no schema yet"),
        (&millis, "its column `id` has the type"),
    ] {
        fs::write(job.path("orders/.hoodie/hoodie.properties"), format!("{usual}{line}"))?;
        let before = files_of(&table)?;
        job.refuses(&["--until-end"], &[&format!("Weir cannot write {}", table.name()), reason])?;
        assert_eq!(files_of(&table)?, before);
    }
    Ok(())
}
