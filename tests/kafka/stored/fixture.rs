//! A stored checkpoint and savepoint, and how they are put on the test's servers.

use std::{collections::BTreeMap, fs, path::Path, sync::Mutex};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json, value::RawValue};
use weir_core::checkpoint::sha256;
use weir_rig::kafka::Record;

use super::{
    files::{self, Files, stored},
    servers::{self, COMMIT, REDIS},
    tasks::{TASKS, Tasks},
};
use crate::job::{Job, KAFKA};

pub const SAVEPOINT: &str = "savepoint/savepoint.json";
/// What a pipeline reads, in this order. The checkpoint is taken before the last.
pub const INPUTS: [&str; 3] = ["before.jsonl", "owed.jsonl", "after.jsonl"];

/// Where a pipeline goes on from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Checkpoint,
    /// With an empty state store and an empty Redis.
    Savepoint,
}

impl Start {
    pub fn flags(self) -> Vec<&'static str> {
        ["--drain"].into_iter().chain((self == Self::Savepoint).then_some("--from-savepoint=savepoint")).collect()
    }
}

#[derive(Clone)]
pub struct Fixture {
    /// Such as `windows/format-1`.
    pub name: String,
    pub files: Files,
    /// The hash that vouches for each file that has one, as it was stored.
    seals: BTreeMap<String, String>,
}

/// Of a file of a pipeline's in `tests/stored`; none if there is no such file.
pub fn lines(pipeline: &str, file: &str) -> Vec<String> {
    fs::read_to_string(stored().join(pipeline).join(file)).unwrap_or_default().lines().map(str::to_owned).collect()
}

fn seal(path: &str, bytes: &[u8]) -> Option<String> {
    if path.contains("/manifests/") {
        return Some(sha256(bytes));
    }
    Some(sha256(serde_json::from_slice::<BTreeMap<&str, &RawValue>>(bytes).ok()?.get("savepoint")?.get()))
}

/// The file that has the id of a Redis sink's topic is named by that topic's hash.
fn with_new_rows_topic((path, bytes): (String, Vec<u8>)) -> Result<(String, Vec<u8>)> {
    let Some((folder, _)) = path.split_once("/rows-") else { return Ok((path, bytes)) };
    let mut origin: Value = serde_json::from_slice(&bytes)?;
    let topic = origin["topic"].as_str().context("no topic")?.to_owned();
    origin["topic_id"] = servers::topic_id(&topic)?.into();
    Ok((format!("{folder}/rows-{:.16}.json", sha256(topic)), origin.to_string().into()))
}

impl Fixture {
    pub fn all() -> Result<Vec<Self>> {
        let names = files::read(&stored())?.into_keys();
        names.filter_map(|path| Some(Self::named(path.strip_suffix(COMMIT)?.trim_end_matches('/')))).collect()
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::below(&stored(), name)
    }

    pub fn below(base: &Path, name: &str) -> Result<Self> {
        let files = files::unpack(base, name)?;
        let seals = files.iter().filter_map(|(path, bytes)| Some((path.clone(), seal(path, bytes)?))).collect();
        Ok(Self { name: name.to_owned(), files, seals })
    }

    pub fn pipeline(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    pub fn json(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_slice(self.files.get(path).with_context(|| format!("{} has no {path}", self.name))?)?)
    }

    /// Some if its pipeline was divided.
    pub fn tasks(&self) -> Result<Option<Tasks>> {
        Ok(self.files.get(TASKS).map(|tasks| serde_json::from_slice(tasks)).transpose()?)
    }

    /// Replaces text in the JSON and YAML files whose paths have `place` in them.
    pub fn replace(&mut self, place: &str, old: &str, new: &str) -> Result<()> {
        let is_text = |path: &str| path.contains(place) && (path.ends_with(".json") || path.ends_with(".yaml"));
        let mut is_found = false;
        for (_, bytes) in self.files.iter_mut().filter(|(path, _)| is_text(path)) {
            let text = str::from_utf8(bytes)?;
            is_found |= text.contains(old);
            *bytes = text.replace(old, new).into();
        }
        ensure!(is_found, "{} has no `{old}` in `{place}`", self.name);
        Ok(())
    }

    /// A job that has it, with all of the input in its topic. Only the pipeline's name and the ids of its topics are
    /// changed, and with them the hashes.
    pub fn install(mut self, start: Start) -> Result<Job> {
        let (mut job, savepoint) = (Job::new(1, json!([]))?, self.json(SAVEPOINT)?);
        let text = |pointer| savepoint["savepoint"].pointer(pointer).and_then(Value::as_str).context(pointer);
        job.input = text("/manifest/partitions/0/topic")?.to_owned();
        self.replace("", text("/manifest/partitions/0/topic_id")?, &self.source(&job.input)?)?;
        let name = text("/name")?;
        self.replace("", name, &job.name)?;
        if let Some(tasks) = self.tasks()?.filter(|_| start == Start::Checkpoint) {
            self.replace("", &tasks.exchange_id, &tasks.restore_packets(&job)?)?;
        }
        for (path, old) in std::mem::take(&mut self.seals) {
            let new = seal(&path, &self.files[&path]).context("it is no longer sealed")?;
            // Nothing vouches for a manifest that is not the last.
            _ = self.replace("", &old, &new);
        }
        job.pipeline = serde_json::from_slice(&self.files["savepoint/pipeline.yaml"])?;

        let is_lost = |path: &str| {
            start == Start::Savepoint && [COMMIT, REDIS, TASKS, "weir-state"].iter().any(|own| path.starts_with(own))
        };
        let kept = self.files.into_iter().filter(|(path, _)| !is_lost(path));
        let files = kept.map(|(path, bytes)| (path.replace(name, &job.name), bytes)).collect();
        servers::restore(&job, &files)?;
        files::write(&files.into_iter().map(with_new_rows_topic).collect::<Result<_>>()?, job.folder.path())?;
        Ok(job)
    }

    /// The id of its source topic, which keeps its name since state may have that in it. So tests share the topic.
    fn source(&self, topic: &str) -> Result<String> {
        static IDS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
        let mut ids = IDS.lock().expect("no holder panics");
        if !ids.contains_key(topic) {
            KAFKA.create_topic(topic, 1, &[])?;
            let input = INPUTS.iter().flat_map(|file| lines(self.pipeline(), file));
            KAFKA.write(topic, input.map(|line| Record::new(0, line)))?;
            ids.insert(topic.to_owned(), servers::topic_id(topic)?);
        }
        Ok(ids[topic].clone())
    }
}
