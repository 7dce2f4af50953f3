//! Pipelines of several tasks: in one process, and on a cluster.

mod cluster;
mod exchange;
mod flights;
mod whole;

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{
    proxy::{Rule, Verdict, kafka_header},
    wait_for,
};

use crate::{
    job::{Job, KAFKA, Ledger},
    serve::{Host, column},
};

fn ledger(tasks: u32) -> Result<Ledger> {
    let mut ledger = Ledger::new()?;
    (ledger.job.pipeline["tasks"], ledger.job.pipeline["shards"]) = (tasks.into(), 8.into());
    Ok(ledger)
}

fn sorted<T: Ord>(mut all: Vec<T>) -> Vec<T> {
    all.sort();
    all
}

/// A host of the cluster that is named after the job, with a plugin folder and a Kafka client id of its own.
fn member(job: &Job, number: usize) -> Result<Host> {
    let plugins = job.path(&format!("plugins-{number}"));
    std::fs::create_dir_all(&plugins)?;
    let mut weir = job.weir();
    weir.env("WEIR_CLUSTER", &job.name)
        .env("WEIR_PLUGINS", plugins)
        .env("WEIR_KAFKA_CLIENT_ID", client_id(job, number));
    Host::of(job, &mut weir)
}

fn client_id(job: &Job, number: usize) -> String {
    format!("{}/{number}/", job.name)
}

/// Keeps a member from Kafka, for as long as the rule is held.
fn cut_off(job: &Job, number: usize) -> Rule {
    let id = client_id(job, number);
    let is_own = move |request: &[u8]| kafka_header(request).1.starts_with(id.as_bytes());
    KAFKA.proxy.rule(move |request| if is_own(request) { Verdict::LoseRequest } else { Verdict::Pass })
}

/// Waits until so many tasks run, evenly on just these hosts. Gives the host of each.
fn spread(hosts: &[&Host], name: &str, tasks: usize) -> Result<Vec<Value>> {
    let is_spread = |status: &Value| {
        let of = |host: &&Host| {
            status["tasks"].as_array().into_iter().flatten().filter(|task| task["host"] == host.url).count()
        };
        let loads = sorted(hosts.iter().map(of).collect());
        column(&status["tasks"], "/state") == json!(vec!["RUNNING"; tasks])
            && loads.iter().sum::<usize>() == tasks
            && loads[loads.len() - 1] <= loads[0] + 1
    };
    let logs = || hosts.iter().map(|host| format!("{}:\n{}", host.url, host.weir.log())).collect::<String>();
    let status = wait_for("the tasks to be spread", || Ok(hosts[0].status(name).ok().filter(is_spread)));
    let status = anyhow::Context::with_context(status, || format!("{:?}\n{}", hosts[0].status(name), logs()))?;
    Ok(serde_json::from_value(column(&status["tasks"], "/host"))?)
}
