//! Tests of `weir serve` and its clients.

mod access;
mod api;
mod changes;
mod connect;
mod dead_letters;
mod hostile;
mod hosting;
mod insight;
mod offsets;
mod page;
mod side_outputs;

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use weir_rig::{
    http::{self, Reply},
    tools, wait_for,
    weir::Weir,
};

use crate::job::{Job, KAFKA, assert_mentions};

/// A `weir serve` with a job's folder and Redis.
pub struct Host {
    pub weir: Weir,
    pub url: String,
    folder: PathBuf,
}

impl Host {
    pub fn start(job: &Job, flags: &[&str]) -> Result<Self> {
        Self::of(job, job.weir().args(flags))
    }

    /// Also creates the job's pipeline, and waits until it has committed its input so far.
    pub fn running(job: &Job, flags: &[&str]) -> Result<Self> {
        let host = Self::start(job, flags)?;
        host.apply(job, &[])?;
        host.catch_up(job)?;
        Ok(host)
    }

    pub fn of(job: &Job, command: &mut Command) -> Result<Self> {
        let mut weir = Weir::start(command.args(["serve", "--listen", "127.0.0.1:0"]))?;
        Ok(Self { url: weir.url()?, weir, folder: job.folder.path().to_owned() })
    }

    /// A client, which knows nothing but the host's address.
    pub fn client(&self, arguments: &[&str]) -> Command {
        let mut weir = Command::new(env!("CARGO_BIN_EXE_weir"));
        weir.current_dir(&self.folder).env("WEIR_URL", &self.url).args(arguments);
        weir
    }

    pub fn ask(&self, arguments: &[&str]) -> Result<String> {
        tools::run(&mut self.client(arguments)).with_context(|| self.weir.log())
    }

    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.ask(&[arguments, &["--json"]].concat())?)?)
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &[&str], words: &[&str]) -> Result<()> {
        assert_mentions(&Weir::start(&mut self.client(arguments))?.fails()?, words);
        Ok(())
    }

    /// Writes the job's pipeline to `pipeline.yaml`.
    pub fn save(&self, job: &Job) -> Result<&Self> {
        fs::write(self.folder.join("pipeline.yaml"), format!("{:#}", job.pipeline))?;
        Ok(self)
    }

    pub fn apply(&self, job: &Job, flags: &[&str]) -> Result<String> {
        self.save(job)?.ask(&[&["apply", "pipeline.yaml"], flags].concat())
    }

    pub fn call(&self, route: &str, body: Value) -> Result<Reply> {
        http::call(&self.url, route, &body)
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        let reply = self.call(&format!("GET {path}"), Value::Null)?;
        ensure!(reply.status == 200, "{path}: {reply:?}");
        Ok(reply.body)
    }

    pub fn status(&self, name: &str) -> Result<Value> {
        self.get(&format!("/pipelines/{name}"))
    }

    pub fn until(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        let waited = wait_for("a status", || Ok(Some(self.status(name)?).filter(&holds)));
        waited.with_context(|| format!("{:?}\n{}", self.status(name), self.weir.log()))
    }

    pub fn until_state(&self, name: &str, state: &str) -> Result<Value> {
        self.until(name, |status| status["state"] == state)
    }

    /// Waits until all the input so far is committed.
    pub fn catch_up(&self, job: &Job) -> Result<()> {
        let (ends, path) = (json!(KAFKA.ends(&job.input)?), format!("/connectors/{}/offsets", job.name));
        let committed = || anyhow::Ok(column(&self.get(&path)?["offsets"], "/offset/kafka_offset"));
        wait_for("all input to be committed", || Ok((committed()? == ends).then_some(())))
            .with_context(|| self.weir.log())
    }
}

/// One part of each item of a list, by its JSON pointer.
pub fn column(list: &Value, pointer: &str) -> Value {
    list.as_array().into_iter().flatten().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

pub fn dedup(key: &str) -> Value {
    json!({"id": "unique", "plugin": "dedup", "key": key, "config": {"ttl": "1d"}})
}

pub fn total() -> Value {
    json!({"id": "total", "plugin": "running-total", "key": "k", "config": {"ttl": "forever"}})
}

/// The running totals that a job has committed.
pub fn totals(job: &Job) -> Result<Value> {
    let results =
        job.results()?.iter().map(|result| serde_json::from_str::<Value>(result)).collect::<Result<_, _>>()?;
    Ok(column(&results, "/running/total"))
}
