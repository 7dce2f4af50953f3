//! What a pipeline has in Kafka and Redis, as a fixture's files.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_io::kafka::{Cluster, Settings};
use weir_rig::kafka::Record;

use super::{
    files::Files,
    tasks::{TASKS, Tasks},
};
use crate::job::{Job, KAFKA};

pub const COMMIT: &str = "commit.json";
pub const REDIS: &str = "redis.json";
/// The records of a Redis sink's topic.
pub const ROWS: &str = "rows-topic.json";

type Rows = Vec<(String, Option<String>)>;

fn topics(job: &Job) -> [String; 2] {
    [format!("weir.{}.commits", job.name), format!("{}.rows", job.name)]
}

pub fn topic_id(topic: &str) -> Result<String> {
    let cluster = Cluster::connect(&Settings::new(&KAFKA.address, BTreeMap::new())?, "rig")?;
    Ok(weir_io::kafka::Kafka::extents(&cluster, &[topic.into()])?.remove(0).id)
}

/// Each key that matches, with its text or its hash.
pub fn redis_keys(job: &Job, pattern: &str) -> Result<BTreeMap<String, Value>> {
    let value = |key: &str| match &*job.redis.query::<String>(&["TYPE", key])? {
        "hash" => anyhow::Ok(json!(job.redis.query::<BTreeMap<String, String>>(&["HGETALL", key])?)),
        _ => Ok(json!(job.redis.query::<String>(&["GET", key])?)),
    };
    let keys = job.redis.query::<Vec<String>>(&["KEYS", pattern])?;
    let lasts = |key: &String| !key.ends_with(":running") && !key.contains(":note:");
    keys.into_iter().filter(lasts).map(|key| value(&key).map(|own| (key, own))).collect()
}

/// A Redis sink's rows are left out, so that only their topic can bring them back.
pub fn capture(job: &Job) -> Result<Files> {
    let [commits, rows] = topics(job);
    let commit = KAFKA.read(&commits)?.into_iter().rfind(|own| own.partition == 0);
    let commit = commit.and_then(|last| last.value).context("no commit")?;
    let redis = serde_json::to_vec_pretty(&redis_keys(job, "weir:*")?)?;
    let mut files = Files::from([(COMMIT.into(), commit), (REDIS.into(), redis)]);
    if KAFKA.partitions(&rows)? > 0 {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let row = |record: Record| (text(record.key.unwrap_or_default()), record.value.map(text));
        files.insert(ROWS.into(), serde_json::to_vec(&Rows::from_iter(KAFKA.read(&rows)?.into_iter().map(row)))?);
    }
    Ok(files)
}

/// Puts back those of them that are among the files.
pub fn restore(job: &Job, files: &Files) -> Result<()> {
    let commit = files.get(COMMIT).map(|commit| vec![(job.name.clone(), Some(String::from_utf8_lossy(commit).into()))]);
    let rows = files.get(ROWS).map(|rows| serde_json::from_slice::<Rows>(rows)).transpose()?;
    for (topic, records) in topics(job).iter().zip([commit, rows]) {
        let Some(records) = records else { continue };
        KAFKA.create_topic(topic, 1, &[("cleanup.policy", "compact")])?;
        let record = |(key, value): (String, Option<String>)| Record {
            key: Some(key.into()),
            value: value.map(Vec::from),
            ..Record::default()
        };
        KAFKA.write(topic, records.into_iter().map(record))?;
    }
    files.get(TASKS).map(|tasks| serde_json::from_slice::<Tasks>(tasks)?.restore_the_rest(job)).transpose()?;
    let keys = files.get(REDIS).map(|keys| serde_json::from_slice::<BTreeMap<String, Value>>(keys)).transpose()?;
    for (key, value) in keys.iter().flatten() {
        match value.as_object() {
            Some(hash) => hash.iter().try_for_each(|(field, text)| {
                job.redis.query::<()>(&["HSET", key, field, text.as_str().unwrap_or_default()])
            })?,
            None => job.redis.query(&["SET", key, value.as_str().unwrap_or_default()])?,
        }
    }
    Ok(())
}
