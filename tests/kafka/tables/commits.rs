//! Each row once, whatever befalls the pipeline or the table.

use std::{fs, thread};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_rig::{
    lake::Table,
    proxy::Verdict,
    tools,
    weir::{Weir, signal},
};

use super::{each_format, ids, job, kill_at_random, write_ids};
use crate::job::{END_TXN, Job, KAFKA, assert_mentions};

#[test]
fn a_topic_and_a_table_agree_through_kills_a_second_writer_and_expiry() -> Result<()> {
    let (mut job, lake) = job(json!({"schema": {"id": "long"}}))?;
    job.pipeline["sinks"].as_array_mut().expect("a list").push(json!({"kafka": {"topic": job.output}}));
    job.run_to_end()?;
    let (mut random, theirs) = (fastrand::Rng::with_seed(38), Value::from_iter((-10..0).map(|id| json!({"id": id}))));
    thread::scope(|scope| {
        let other = scope.spawn(|| lake.ask("append", theirs));
        (0..5).try_for_each(|round| {
            kill_at_random(&job, &mut random, || write_ids(&job, round * 1000..round * 1000 + 1000))
        })?;
        other.join().expect("it does not panic")
    })?;
    job.run_to_end()?;
    // The last checkpoint still names its commit, whose snapshot is then gone.
    write_ids(&job, 5000..5001)?;
    job.run_to_end()?;
    lake.ask("rewrite", Value::Null)?;
    write_ids(&job, 5001..6000)?;
    job.run_to_end()?;
    assert_eq!(ids(lake.rows()?), Vec::from_iter(-10..6000));
    assert_eq!(job.results()?, Vec::from_iter((0..6000).map(|id| json!({"id": id}).to_string())));
    Ok(())
}

pub(super) fn crash_between_commits(job: &Job, ids: std::ops::Range<i64>) -> Result<()> {
    crash_owing(job, || write_ids(job, ids))
}

/// Kills the pipeline when Kafka has committed what it is fed, and the table has not.
pub fn crash_owing(job: &Job, feed: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut weir = job.running(&[])?;
    job.catch_up(&mut weir)?;
    let id = weir.id();
    let _rule = job.intercept(move |api, _| match api {
        END_TXN => Verdict::LoseReply(Box::new(move || _ = signal(id, "KILL"))),
        _ => Verdict::Pass,
    });
    feed()?;
    assert_eq!(weir.wait()?.code(), None, "{}", weir.log());
    Ok(())
}

pub(super) fn loss_token(log: &str) -> Result<String> {
    Ok(log.split_once("--accept-loss ").context("no token")?.1.trim().to_owned())
}

#[test]
fn a_commit_that_a_crash_left_owing_is_made_at_the_next_start_even_from_a_savepoint_elsewhere() -> Result<()> {
    each_format(json!({"schema": {"id": "long"}}), |job, lake| {
        crash_between_commits(&job, 0..1)?;
        assert_eq!(ids(lake.rows()?), [0; 0]);
        job.run_to_end()?;
        crash_between_commits(&job, 1..2)?;
        assert_eq!(ids(lake.rows()?), [0]);
        tools::run(job.weir().args(["savepoint", &job.name, "--to", "saved"]))?;
        job.start(&["--until-end", "--state", "moved", "--from-savepoint", "saved"])?.succeeds()?;
        assert_eq!(ids(lake.rows()?), [0, 1]);
        Ok(())
    })
}

#[test]
fn a_sink_that_a_crash_left_owing_cannot_be_removed_until_it_has_its_rows() -> Result<()> {
    let (mut job, lake) = job(json!({"schema": {"id": "long"}}))?;
    let (with_table, without) = (job.pipeline["sinks"].clone(), json!([{"kafka": {"topic": job.output}}]));
    crash_between_commits(&job, 0..1)?;
    job.pipeline["sinks"] = without.clone();
    job.refuses(&["--until-end"], &["no longer writes to the table shop.orders", "--accept-loss"])?;
    job.pipeline["sinks"] = with_table.clone();
    write_ids(&job, 1..2)?;
    job.run_to_end()?;
    job.pipeline["sinks"] = without.clone();
    job.run_to_end()?;
    assert_eq!(ids(lake.rows()?), [0, 1]);

    job.pipeline["sinks"] = with_table;
    crash_between_commits(&job, 2..3)?;
    job.pipeline["sinks"] = without;
    let token = loss_token(&job.refuses(&["--until-end"], &[])?)?;
    job.start(&["--until-end", "--accept-loss", &token])?.succeeds().map(drop)
}

#[test]
fn a_host_that_froze_before_its_table_commit_adds_nothing_when_it_wakes() -> Result<()> {
    each_format(json!({"schema": {"id": "long"}}), |job, lake| {
        let mut zombie = job.running(&[])?;
        job.catch_up(&mut zombie)?;
        let (id, (frozen, is_frozen)) = (zombie.id(), std::sync::mpsc::channel());
        // The request goes on, and its answer waits for the host to wake.
        let freeze = job.intercept(move |api, _| {
            _ = (api == END_TXN).then(|| frozen.send(signal(id, "STOP")));
            Verdict::Pass
        });
        write_ids(&job, 0..1)?;
        is_frozen.recv()??;
        drop(freeze);
        write_ids(&job, 1..2)?;
        job.run_to_end()?;
        signal(id, "CONT")?;
        assert_mentions(&zombie.fails()?, &["another host has taken this pipeline over"]);
        assert_eq!(ids(lake.rows()?), [0, 1]);
        Ok(())
    })
}

#[test]
fn a_table_that_is_rolled_back_or_dropped_or_loses_a_file_stops_the_pipeline() -> Result<()> {
    let (job, lake) = job(json!({}))?;
    let mut weir = job.running(&[])?;
    for id in 0..2 {
        write_ids(&job, id..id + 1)?;
        job.catch_up(&mut weir)?;
    }
    lake.ask("roll_back", Value::Null)?;
    write_ids(&job, 2..3)?;
    let token = loss_token(&weir.fails()?)?;
    job.refuses(&["--until-end"], &["the table shop.orders in lake has been rolled back", &token])?;
    job.start(&["--until-end", "--accept-loss", &token])?.succeeds()?;
    assert_eq!(ids(lake.rows()?), [0, 2]);

    crash_between_commits(&job, 3..4)?;
    fs::remove_dir_all(job.path("lake/shop/orders/data"))?;
    job.refuses(&["--until-end"], &["has lost the file"])?;
    lake.ask("drop", Value::Null)?;
    job.refuses(&["--until-end", "--accept-loss", &token], &["has been dropped", "reset"])?;
    reset(&job)?;
    job.run_to_end()?;
    assert_eq!(ids(lake.rows()?), [0, 1, 2, 3]);
    Ok(())
}

pub(super) fn reset(job: &Job) -> Result<String> {
    // A host that was killed counts as running for some seconds more.
    job.redis.query::<()>(&["DEL", &job.redis_key("running")])?;
    Weir::start(job.weir().args(["offsets", &job.name, "--reset", "--yes"]))?.succeeds()
}

#[test]
fn a_reset_or_a_rewind_appends_again_and_a_rewind_only_when_told_to() -> Result<()> {
    each_format(json!({}), |mut job, lake| {
        write_ids(&job, 0..1)?;
        job.run_to_end()?;
        tools::run(job.weir().args(["savepoint", &job.name, "--to", "saved"]))?;
        write_ids(&job, 1..2)?;
        job.run_to_end()?;
        let rewind = ["--until-end", "--from-savepoint", "saved", "--repeat-rows"];
        job.refuses(&rewind[..3], &[&format!("{} has rows from after the savepoint", lake.name()), "--repeat-rows"])?;
        job.refuses(&[&rewind[..3], &["--state", "moved"]].concat(), &["--repeat-rows"])?;
        job.start(&rewind)?.succeeds()?;
        assert_eq!(ids(lake.rows()?), [0, 1, 1]);
        reset(&job)?;
        job.run_to_end()?;
        assert_eq!(ids(lake.rows()?), [0, 0, 1, 1, 1]);

        // With nothing left of it but its name.
        KAFKA.delete_topic(&format!("weir.{}.commits", job.name))?;
        fs::remove_dir_all(job.stored(""))?;
        job.redis.query::<()>(&["FLUSHALL"])?;
        job.pipeline["source"]["mirror_group"] = format!("{}-again", job.name).into();
        job.run_to_end()?;
        assert_eq!(ids(lake.rows()?), [0, 0, 0, 1, 1, 1, 1]);
        job.pipeline["name"] = format!("{}-clone", job.name).into();
        job.pipeline["source"]["mirror_group"] = Value::Null;
        job.refuses(&rewind[..3], &[&format!("also writes to {}", lake.name())])?;
        Ok(())
    })
}

#[test]
fn only_rows_make_a_snapshot_each_says_how_far_it_goes_and_manifests_do_not_pile_up() -> Result<()> {
    const COMMITS: i64 = 20;
    let (mut job, lake) = job(json!({"partition_by": "day(ts)"}))?;
    job.pipeline["source"]["time"] = json!({"field": "ts", "delay": "1s"});
    job.pipeline["operators"] = json!([{"id": "some", "plugin": "filter", "config": {"where": "id >= 0"}}]);
    let mut weir = job.running(&[])?;
    for id in (0..COMMITS).chain([-1]) {
        job.write(0, [json!({"id": id, "ts": 1_767_225_600 + id})])?;
        job.catch_up(&mut weir)?;
    }
    weir.stop()?;
    job.run_to_end()?;
    let table = lake.describe()?;
    let summaries = table["summaries"].as_array().context("no snapshots")?;
    assert_eq!((summaries.len() as i64, ids(lake.rows()?)), (COMMITS, Vec::from_iter(0..COMMITS)));
    let last =
        ["weir.offsets", "weir.watermark", "total-records"].map(|key| summaries[19][key].as_str().unwrap_or_default());
    assert_eq!(last, [&*format!(r#"{{"{}:0":20}}"#, job.input), "2026-01-01T00:00:18Z", "20"]);
    // Two of eight files each, and four of one.
    assert_eq!(table["manifests"], 6);
    Ok(())
}

#[test]
fn a_run_with_no_rows_makes_no_catalog_and_a_warehouse_that_cannot_be_written_stops_the_pipeline() -> Result<()> {
    let (mut job, _) = job(json!({}))?;
    job.run_to_end()?;
    assert!(!job.path("lake").exists());
    write_ids(&job, 0..1)?;
    job.pipeline["sinks"][0]["iceberg"]["catalog"]["warehouse"] = json!(job.path("pipeline.yaml"));
    job.refuses(&["--until-end"], &["the table shop.orders", "Not a directory"]).map(drop)
}
