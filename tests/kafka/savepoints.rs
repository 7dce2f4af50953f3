//! Savepoints and restore points.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{redis::Redis, tools, weir::Weir};

use crate::{
    job::{Job, KAFKA, Ledger, assert_mentions},
    upgrades::{OWN_FOLDER, install, upgrade},
};

fn savepoint(job: &Job, arguments: &[&str]) -> Result<String> {
    tools::run(job.weir().arg("savepoint").args(arguments))
}

fn list(job: &Job) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&savepoint(job, &["list", &job.name, "--json"])?)?)
}

#[test]
fn a_savepoint_moves_a_pipeline_to_an_empty_store_and_redis_and_is_applied_once() -> Result<()> {
    let mut ledger = Ledger::new()?;
    ledger.feed(20_000)?;
    let mut weir = ledger.job.running(&["--threads=1"])?;
    ledger.job.catch_up(&mut weir)?;
    savepoint(&ledger.job, &[&ledger.job.name, "--to", "saved"])?;
    weir.stop()?;
    fs::rename(ledger.job.path("saved"), ledger.job.path("moved"))?;
    fs::remove_dir_all(ledger.job.path("weir-state"))?;
    fs::create_dir(ledger.job.path("no-plugins"))?;
    ledger.job.redis = Redis::start()?;

    for _ in 0..2 {
        ledger.feed(5000)?;
        ledger
            .job
            .start(&["--until-end", "--from-savepoint=moved", "--threads=4", "--plugins=no-plugins"])?
            .succeeds()?;
        ledger.assert_exactly_once("after the move")?;
    }
    Ok(())
}

#[test]
fn a_clone_has_the_originals_state_but_not_its_sinks() -> Result<()> {
    let mut job = Job::new(1, json!([{"id": "unique", "plugin": "dedup", "key": "$value", "config": {"ttl": "1d"}}]))?;
    let keys = format!("{}:{{}}", job.name);
    let table = |topic: String| json!({"redis": {"key": keys, "by": "$value", "type": "string", "topic": topic}});
    job.pipeline["sinks"] = json!([{"kafka": {"topic": job.output}}, table(format!("{}.rows", job.name))]);
    job.write(0, [1, 2])?;
    job.run_to_end()?;
    let folder = savepoint(&job, &[&job.name])?;
    let flags = ["--until-end", "--from-savepoint", folder.trim()];
    job.write(0, [2, 3])?;

    job.pipeline["name"] = json!(format!("{}-clone", job.name));
    job.pipeline["sinks"] = json!([{"kafka": {"topic": job.output}}]);
    job.refuses(&flags, &[&format!("also writes to {}", job.output), "--share-sinks"])?;
    let own = format!("{}.own", job.name);
    job.pipeline["sinks"] = json!([{"kafka": {"topic": own}}, table(format!("{own}.rows"))]);
    job.refuses(&flags, &[&format!("also writes to the Redis keys {keys}")])?;
    job.pipeline["sinks"] = json!([{"kafka": {"topic": own}}]);
    job.start(&flags)?.succeeds()?;
    assert_eq!(
        (KAFKA.read(&own)?.iter().map(|record| record.text()).collect(), job.results()?),
        (vec!["3".to_owned()], vec!["1".into(), "2".into()])
    );
    Ok(())
}

#[test]
fn an_upgrade_is_taken_back_through_its_restore_point() -> Result<()> {
    let job =
        Job::new(1, json!([{"id": "total", "plugin": "running-total", "key": "k", "config": {"ttl": "forever"}}]))?;
    let order = json!({"k": 1, "amount": 1});
    install(&job, "running-total")?;
    job.write(0, [&order])?;
    let mut weir = job.running(&[OWN_FOLDER])?;
    job.catch_up(&mut weir)?;
    install(&job, "running-total-v2")?;
    upgrade(&job, &weir)?;
    for _ in 0..3 {
        job.write(0, [&order])?;
        job.catch_up(&mut weir)?;
    }
    weir.stop()?;

    let points = list(&job)?;
    assert_eq!(points.iter().map(|point| &point["reason"]).collect::<Vec<_>>(), ["upgrade", "stop"]);
    let id = points[0]["id"].as_str().unwrap_or_default();
    assert_mentions(
        &savepoint(&job, &["inspect", &job.name, id])?,
        &["total: running-total 0.1.0, state version 1", &format!("{}:0 1", job.input)],
    );
    job.start(&[OWN_FOLDER, "--until-end", "--from-savepoint", id])?.succeeds()?;
    let result = |total, by| format!(r#"{{"k":1,"amount":1,"running":{{"total":{total}}}{by}}}"#);
    let expected = [(1..2, ""), (2..5, r#","by":"v2""#), (2..5, "")]
        .into_iter()
        .flat_map(|(totals, by)| totals.map(move |total| result(total, by)));
    assert_eq!(job.results()?, expected.collect::<Vec<_>>());

    savepoint(&job, &["delete", &job.name, id])?;
    assert_eq!(list(&job)?.len(), 1);
    Ok(())
}

#[test]
fn a_damaged_or_outrun_savepoint_is_refused_while_the_pipeline_runs_on() -> Result<()> {
    let mut ledger = Ledger::new()?;
    ledger.feed(2000)?;
    let mut weir = ledger.job.running(&[])?;
    ledger.job.catch_up(&mut weir)?;
    let job = &ledger.job;
    savepoint(job, &[&job.name, "--to=saved"])?;
    let only_file = |folder: &str| anyhow::Ok(job.path(folder).read_dir()?.next().expect("a file")?.path());
    for file in [job.path("saved/savepoint.json"), only_file("saved/task-0/state")?, only_file("saved/plugins")?] {
        let whole = fs::read(&file)?;
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        fs::write(&file, flipped)?;
        job.refuses(&["--from-savepoint=saved"], &["damaged"])?;
        assert_mentions(&Weir::start(job.weir().args(["savepoint", "inspect", "saved"]))?.fails()?, &["damaged"]);
        fs::write(&file, whole)?;
    }
    job.refuses(&["--from-savepoint=weir-state"], &["is not a savepoint"])?;
    assert!(savepoint(job, &["../elsewhere"]).is_err() && savepoint(job, &["delete", "weir-state"]).is_err());

    ledger.feed(2000)?;
    ledger.job.catch_up(&mut weir)?;
    KAFKA.delete_records(&ledger.job.input, 0, KAFKA.ends(&ledger.job.input)?[0])?;
    ledger.job.refuses(&["--from-savepoint=saved"], &["were deleted before they were read"])?;
    savepoint(&ledger.job, &["delete", "saved"])?;
    assert!(!ledger.job.path("saved").exists() && !weir.stop()?.contains("going back"));
    ledger.assert_exactly_once("after the refusals")
}

#[test]
fn a_savepoint_that_was_interrupted_can_be_taken_again_and_only_its_user_can_read_state() -> Result<()> {
    let mut ledger = Ledger::new()?;
    ledger.feed(100)?;
    let job = &ledger.job;
    job.run_to_end()?;
    let folder = job.path(savepoint(job, &[&job.name])?.trim());
    fs::remove_file(folder.join("savepoint.json"))?;
    savepoint(job, &[&job.name])?;
    savepoint(job, &["inspect", &folder.to_string_lossy()])?;
    savepoint(job, &[&job.name, "--to", "saved"])?;
    for folder in ["weir-state", "saved"] {
        assert_eq!(fs::metadata(job.path(folder))?.permissions().mode() & 0o777, 0o700);
    }
    Ok(())
}

#[test]
fn a_damaged_restore_point_keeps_its_files_and_holds_up_no_other_clean_up() -> Result<()> {
    let mut ledger = Ledger::new()?;
    ledger.feed(100)?;
    let mut weir = ledger.job.running(&[])?;
    ledger.job.catch_up(&mut weir)?;
    weir.stop()?;
    let point = ledger.job.stored("restore-points").read_dir()?.next().expect("a stop keeps one")?.path();
    let whole = fs::read(&point)?;
    fs::write(&point, "{")?;
    for _ in 0..3 {
        ledger.feed(2000)?;
        ledger.job.run_to_end()?;
    }
    assert!(ledger.job.stored("manifests").read_dir()?.count() <= 2);
    assert_mentions(&savepoint(&ledger.job, &["list", &ledger.job.name])?, &["it is damaged"]);
    fs::write(&point, whole)?;
    let id = point.file_stem().unwrap_or_default().to_string_lossy();
    savepoint(&ledger.job, &["inspect", &ledger.job.name, &id]).map(drop)
}
