//! Table sinks, as each format's own libraries read them. What is in `hudi` or takes `each_format` is for Hudi too.

mod columns;
pub mod commits;
mod hudi;
mod servers;
mod upserts;

use std::{ops::Range, thread::sleep, time::Duration};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_rig::{
    hudi::Hudi,
    lake::{Lake, Table},
};

use crate::job::Job;

/// A pipeline with no operators, into a table in its own folder.
fn job(settings: Value) -> Result<(Job, Lake)> {
    let mut job = Job::new(1, json!([]))?;
    let lake = Lake::in_folder(&job.path("lake"));
    job.pipeline["sinks"] = json!([lake.sink(settings)]);
    Ok((job, lake))
}

/// Runs a test on such a pipeline into an Iceberg table, and on one into a Hudi table.
fn each_format(settings: Value, test: impl Fn(Job, &dyn Table) -> Result<()>) -> Result<()> {
    let ((iceberg_job, iceberg), (hudi_job, hudi)) = (job(settings.clone())?, hudi_job(settings)?);
    test(iceberg_job, &iceberg).context("Iceberg")?;
    test(hudi_job, &hudi).context("Hudi")
}

fn hudi_job(settings: Value) -> Result<(Job, Hudi)> {
    let mut job = Job::new(1, json!([]))?;
    let table = Hudi::at(&job.path("orders"));
    job.pipeline["sinks"] = json!([table.sink(settings)]);
    Ok((job, table))
}

fn write_ids(job: &Job, ids: Range<i64>) -> Result<()> {
    job.write(0, ids.map(|id| json!({"id": id})))
}

pub fn by_id(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(|row| row["id"].as_i64());
    rows
}

fn ids(rows: Vec<Value>) -> Vec<i64> {
    by_id(rows).iter().flat_map(|row| row["id"].as_i64()).collect()
}

/// Of each dead letter.
fn messages(job: &Job) -> Result<Vec<String>> {
    Ok(job.dead_letters()?.iter().flat_map(|dead| dead.header("__connect.errors.exception.message")).collect())
}

/// Starts the pipeline, gives it input, and kills it within some checkpoints of that.
fn kill_at_random(job: &Job, random: &mut fastrand::Rng, feed: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut weir = job.running(&[])?;
    feed()?;
    sleep(Duration::from_millis(random.u64(..400)));
    assert_eq!(weir.ended()?, None, "{}", weir.log());
    Ok(())
}
