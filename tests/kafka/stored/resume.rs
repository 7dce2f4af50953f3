//! Each fixture goes on as if its pipeline had never stopped.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{
    hudi::{Hudi, without_meta_columns},
    lake::TABLE,
    root, tools,
};

use super::{
    files::{self, stored},
    fixture::{Fixture, Start, lines},
    servers::redis_keys,
    tasks::{TASKS, member},
};
use crate::{
    job::{Job, KAFKA, assert_mentions},
    serve::Host,
};

/// With the plugins that it pins, and then with today's.
pub fn assert_goes_on(fixture: &Fixture, start: Start) -> Result<()> {
    for upgrade in [None, Some("--upgrade")] {
        let (job, case) = (fixture.clone().install(start)?, format!("{}, {start:?}, {upgrade:?}", fixture.name));
        job.start(&Vec::from_iter(start.flags().into_iter().chain(upgrade)))?.succeeds()?;
        assert_eq!(job.results()?, lines(fixture.pipeline(), "expected.jsonl"), "{case}");
        assert_eq!((job.offsets()?, job.reasons()?), (KAFKA.ends(&job.input)?, Vec::new()), "{case}");
        let rows = lines(fixture.pipeline(), "rows.jsonl");
        if !rows.is_empty() {
            let in_redis = redis_keys(&job, "row:*")?.into_values();
            assert_eq!(Vec::from_iter(in_redis.flat_map(|row| row.as_str().map(str::to_owned))), rows, "{case}");
            assert_eq!(table_rows(&job)?, rows, "{case}");
        }
        let appended = lines(fixture.pipeline(), "appended.jsonl");
        if !appended.is_empty() {
            assert_eq!(
                by_id(without_meta_columns(Hudi::at(&job.path("lake/orders")).increments()?)),
                appended,
                "{case}"
            );
        }
    }
    Ok(())
}

/// As pyiceberg reads them from the job's folder, since the table's paths are relative to that.
fn table_rows(job: &Job) -> Result<Vec<String>> {
    let mut python = Command::new(tools::pyiceberg_python()?);
    python.current_dir(&job.folder).arg("-B").arg(root().join("tests/rig/lake/tables.py"));
    python.args([&job.pipeline["sinks"][2]["iceberg"]["catalog"].to_string(), TABLE, "rows", "null"]);
    Ok(by_id(serde_json::from_str(&tools::run(&mut python)?)?))
}

fn by_id(rows: Vec<Value>) -> Vec<String> {
    crate::tables::by_id(rows).iter().map(Value::to_string).collect()
}

#[test]
fn every_stored_checkpoint_resumes_with_its_own_plugins_and_with_todays() -> Result<()> {
    Fixture::all()?.iter().try_for_each(|fixture| assert_goes_on(fixture, Start::Checkpoint))
}

#[test]
fn every_stored_savepoint_restores_with_its_own_plugins_and_with_todays() -> Result<()> {
    Fixture::all()?.iter().try_for_each(|fixture| assert_goes_on(fixture, Start::Savepoint))
}

#[test]
fn a_host_runs_the_pipeline_of_every_stored_entry() -> Result<()> {
    let has_entry = |own: &Fixture| own.files.keys().any(|path| path.contains("@serve") || path == TASKS);
    for fixture in Fixture::all()?.into_iter().filter(has_entry) {
        let is_cluster = fixture.files.contains_key(TASKS);
        let (expected, job) = (lines(fixture.pipeline(), "expected.jsonl"), fixture.install(Start::Checkpoint)?);
        let host = if is_cluster { member(&job) } else { Host::start(&job, &[]) }?;
        host.until_state(&job.name, "RUNNING")?;
        host.catch_up(&job)?;
        host.weir.stop()?;
        job.start(&["--drain"])?.succeeds()?;
        assert_eq!(job.results()?, expected);
    }
    Ok(())
}

/// Weir 0.1.0 took it of a dedup that had seen 1 and 2.
#[test]
fn a_savepoint_that_the_first_release_took_opens_whole() -> Result<()> {
    let mut job =
        Job::new(1, json!([{"id": "unique", "plugin": "dedup", "key": "$value", "config": {"ttl": "forever"}}]))?;
    files::write(&files::unpack(&stored(), "savepoint-1")?, &job.path("old"))?;
    let inspected = tools::run(job.weir().args(["savepoint", "inspect", "old"]))?;
    assert_mentions(&inspected, &["unique: dedup 0.1.0", "old:0 2"]);
    job.write(0, [1, 2, 3])?;
    for (name, upgrade) in [("own", None), ("upgraded", Some("--upgrade"))] {
        job.pipeline["name"] = json!(format!("{}-{name}", job.name));
        job.start(&Vec::from_iter(["--until-end", "--from-savepoint=old"].into_iter().chain(upgrade)))?.succeeds()?;
    }
    assert_eq!(job.results()?, ["3", "3"]);
    Ok(())
}
