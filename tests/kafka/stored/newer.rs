//! What a later Weir has stored is refused by name, and left as it is.

use anyhow::{Context, Result};
use serde_json::Value;
use weir_rig::weir::Weir;

use super::{
    files::{self, Files},
    fixture::{Fixture, SAVEPOINT, Start},
    servers::{COMMIT, REDIS, ROWS, redis_keys},
    tasks::TASKS,
};
use crate::{
    job::{Job, KAFKA, assert_mentions},
    serve::Host,
};

const NEWER: &str = "has format 99, from a newer Weir";

/// One that has a table and a Redis sink, with some text replaced.
fn upserts_with(place: &str, old: &str, new: &str) -> Result<Fixture> {
    let mut fixture = Fixture::named("upserts/format-3")?;
    fixture.replace(place, old, new).map(|()| fixture)
}

/// All that the pipeline has. It includes the claims, so a start that leaves it alone has disturbed no running host.
fn everything(job: &Job) -> Result<(Files, String, Vec<i64>)> {
    let mut files = files::read(job.folder.path())?;
    // SQLite writes even to open the catalog, and a commit would add a file to the table.
    files.retain(|path, _| !["pipeline.yaml", "catalog.db", "@serve/address"].iter().any(|own| path.contains(own)));
    let ends = [KAFKA.ends(&format!("weir.{}.commits", job.name))?, KAFKA.ends(&job.output)?].concat();
    Ok((files, format!("{:?}", redis_keys(job, "*")?), ends))
}

#[track_caller]
fn assert_refused(fixture: Fixture, start: Start, words: &[&str]) -> Result<()> {
    let job = fixture.install(start)?;
    let before = everything(&job)?;
    let log = job.refuses(&start.flags(), words)?;
    assert!(everything(&job)? == before, "something was changed: {log}");
    assert!(!log.contains("backup") && !log.contains("--accept-loss"), "it is taken for damage: {log}");
    Ok(())
}

#[test]
fn a_newer_commit_record_is_refused() -> Result<()> {
    assert_refused(upserts_with(COMMIT, r#""format":1"#, r#""format":99"#)?, Start::Checkpoint, &[".commits", NEWER])
}

#[test]
fn a_newer_manifest_is_refused_even_with_its_commit_lost() -> Result<()> {
    let mut fixture = upserts_with("/manifests/", r#""format":3"#, r#""format":99"#)?;
    assert_refused(fixture.clone(), Start::Checkpoint, &["manifest", NEWER])?;
    fixture.files.retain(|path, _| path != COMMIT && path != REDIS);
    assert_refused(fixture, Start::Checkpoint, &["manifest", NEWER])
}

#[test]
fn a_newer_savepoint_or_one_with_a_newer_manifest_is_refused() -> Result<()> {
    for field in ["sha256", "id"] {
        let [old, new] = [3, 99].map(|format| format!(r#""format":{format},"{field}""#));
        assert_refused(upserts_with(SAVEPOINT, &old, &new)?, Start::Savepoint, &["savepoint.json", NEWER])?;
    }
    Ok(())
}

#[test]
fn a_newer_state_file_is_refused() -> Result<()> {
    let mut fixture = Fixture::named("upserts/format-3")?;
    fixture.files.iter_mut().filter(|(path, _)| path.ends_with(".state")).for_each(|(_, bytes)| bytes[8] = 99);
    assert_refused(fixture.clone(), Start::Checkpoint, &[".state", NEWER])?;
    assert_refused(fixture, Start::Savepoint, &[".state", NEWER])
}

#[test]
fn newer_redis_keys_are_refused_by_a_start_and_by_a_change_of_offsets() -> Result<()> {
    let fixture = upserts_with(REDIS, r#""format": "1""#, r#""format": "99""#)?;
    assert_refused(fixture.clone(), Start::Checkpoint, &[":checkpoint", NEWER])?;
    let job = fixture.install(Start::Checkpoint)?;
    let before = everything(&job)?;
    assert_mentions(&Weir::start(job.weir().args(["offsets", &job.name, "--reset", "--yes"]))?.fails()?, &[NEWER]);
    assert!(everything(&job)? == before);
    Ok(())
}

#[test]
fn a_newer_position_of_a_redis_sink_is_refused() -> Result<()> {
    assert_refused(upserts_with(REDIS, r#".rows": "1 "#, r#".rows": "99 "#)?, Start::Checkpoint, &[":applied:", NEWER])
}

#[test]
fn newer_rows_of_a_redis_sink_are_refused_and_not_applied() -> Result<()> {
    let job = upserts_with(ROWS, r#""[1,"#, r#""[99,"#)?.install(Start::Checkpoint)?;
    job.refuses(&["--drain"], &[".rows", NEWER])?;
    assert_eq!(redis_keys(&job, "row:*")?, [].into());
    let position = redis_keys(&job, "*:applied:*")?.pop_first().context("no position")?.1;
    assert_eq!(position.as_str().and_then(|text| text.rsplit(' ').next()), Some("0"));
    Ok(())
}

#[test]
fn a_newer_note_of_a_redis_sinks_topic_is_refused() -> Result<()> {
    let mut fixture = Fixture::named("upserts/format-3-marks")?;
    fixture.replace("/rows-", r#""format":1"#, r#""format":99"#)?;
    fixture.install(Start::Checkpoint)?.refuses(&["--drain"], &["rows-", NEWER]).map(drop)
}

#[test]
fn a_newer_pending_commit_or_marker_of_a_table_is_refused() -> Result<()> {
    let sealed = Fixture::named("upserts/format-3")?.json(SAVEPOINT)?;
    let tables = sealed["savepoint"]["manifest"]["tables"].as_object().context("no tables")?;
    let work = tables.values().next().context("no table")?["pending"]["work"]["checkpoint"].to_string();
    let [old, new] = [1, 99].map(|format| format!(r#""work":{{"checkpoint":{work},"state_version":{format}"#));
    for start in [Start::Checkpoint, Start::Savepoint] {
        assert_refused(upserts_with("", &old, &new)?, start, &["the table shop.orders", NEWER])?;
    }
    let marked = upserts_with("lake/", r#"{\"format\":1"#, r#"{\"format\":99"#)?;
    assert_refused(marked, Start::Checkpoint, &["the table shop.orders", NEWER])
}

#[test]
fn a_newer_log_in_a_hudi_table_is_refused() -> Result<()> {
    let mut fixture = Fixture::named("appends/format-4")?;
    fixture.replace("/weir/log/", r#"{"format":1,"number""#, r#"{"format":99,"number""#)?;
    assert_refused(fixture, Start::Checkpoint, &[".hoodie/weir/log/", NEWER])
}

#[test]
fn a_newer_entry_is_left_out_by_a_host() -> Result<()> {
    let mut fixture = Fixture::named("aggregates/format-3")?;
    fixture.replace("@serve", r#""format": 1"#, r#""format": 99"#)?;
    let job = fixture.install(Start::Checkpoint)?;
    let (before, host) = (everything(&job)?, Host::start(&job, &[])?);
    assert_eq!(host.get("/connectors")?, Value::Array(Vec::new()));
    assert_mentions(&host.weir.stop()?, &[&format!("{}.json", job.name), NEWER]);
    assert!(everything(&job)? == before);
    Ok(())
}

#[test]
fn a_newer_packet_or_cluster_topic_is_refused() -> Result<()> {
    let mut fixture = Fixture::named("tasks/format-4")?;
    fixture.replace(TASKS, ",[1,0,", ",[99,0,")?;
    fixture.replace(TASKS, r#"{\"format\":1,\"store"#, r#"{\"format\":99,\"store"#)?;
    let job = fixture.install(Start::Checkpoint)?;
    job.refuses(&["--drain"], &[".exchange", NEWER])?;
    assert_eq!(job.results()?, [""; 0]);
    let serve = ["serve", "--listen=127.0.0.1:0", "--cluster", &job.name];
    assert_mentions(&Weir::start(job.weir().args(serve))?.fails()?, &[".cluster", NEWER]);
    Ok(())
}

#[test]
fn a_newer_version_of_a_plugins_state_is_refused() -> Result<()> {
    let mut fixture = Fixture::named("aggregates/format-3")?;
    fixture.replace("/manifests/", r#""state_version":1,"chunks""#, r#""state_version":99,"chunks""#)?;
    assert_refused(fixture, Start::Checkpoint, &["the state has version 99, which dedup", "cannot read"])
}

/// Only its plugin can tell, so the start has taken the pipeline over by then.
#[test]
fn a_newer_chunk_of_the_sdk_is_refused_with_no_output_and_its_state_kept() -> Result<()> {
    let mut fixture = Fixture::named("aggregates/format-3")?;
    let sealed = fixture.json(SAVEPOINT)?;
    let shards = sealed["savepoint"]["manifest"]["operators"][0]["shards"].as_object().context("no shards")?;
    let chunk = &shards.values().next().context("no state")?["links"][0]["chunks"][0];
    let [start, len] = ["offset", "len"].map(|name| chunk[name].as_u64().unwrap_or_default() as usize);
    let is_state = |path: &str| path.starts_with("savepoint/") && path.ends_with(".state");
    let bytes = fixture.files.iter_mut().find(|(path, _)| is_state(path)).context("no state file")?.1;
    bytes[start] = 99;
    let newer = bytes[start..][..len].to_vec();
    fixture.replace(SAVEPOINT, &chunk["crc32"].to_string(), &crc32fast::hash(&newer).to_string())?;

    let job = fixture.install(Start::Savepoint)?;
    job.refuses(&Start::Savepoint.flags(), &["`unique`", "newer format than this SDK's"])?;
    assert_eq!(job.results()?, [""; 0]);
    assert!(files::read(&job.path("savepoint"))?.values().any(|file| file.windows(len).any(|own| own == newer)));
    Ok(())
}
