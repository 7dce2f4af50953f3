//! Pipelines as Kafka Connect's sink connectors.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use axum::Json;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_engine::lock;

use super::{
    Refusal,
    routes::{Call, Routes},
};
use crate::{
    files::{Definition, flat::Flat, mask},
    serve::{self, Change, Served, State, Target},
};

/// A config as clients send it. A number or a boolean stands for its text.
pub type SentConfig = IndexMap<String, Value>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CreateConnector {
    name: String,
    config: SentConfig,
    /// RUNNING, PAUSED or STOPPED.
    initial_state: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct ConnectorInfo {
    name: String,
    config: Flat,
    tasks: Vec<TaskId>,
    r#type: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct TaskId {
    connector: String,
    task: u32,
}

#[derive(Serialize, JsonSchema)]
struct TaskInfo {
    id: TaskId,
    config: Flat,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct ConnectorStatus {
    name: String,
    connector: WorkerState,
    tasks: Vec<TaskStatus>,
    r#type: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct WorkerState {
    state: String,
    worker_id: String,
    /// The plugin's, or with several operators Weir's.
    version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct TaskStatus {
    id: u32,
    #[serde(flatten)]
    state: WorkerState,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Connectors {
    Names(Vec<String>),
    Expanded(BTreeMap<String, Expanded>),
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Expanded {
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<ConnectorStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    info: Option<ConnectorInfo>,
}

#[derive(Serialize, JsonSchema)]
struct ActiveTopics {
    topics: Vec<String>,
}

pub fn add(routes: &mut Routes) {
    routes.add("GET /connectors?expand", &[200], "The connectors' names, or their `status` and `info`", list);
    routes.add("POST /connectors", &[201], "Create a connector", create);
    routes.add("GET /connectors/{name}", &[200], "A connector's config and tasks", |call, ()| info(&*call.pipeline()?));
    routes.add("DELETE /connectors/{name}", &[204], "Delete a connector. Its checkpoint is kept", |call, ()| {
        call.supervisor.delete(call.part("name"))
    });
    routes.add("GET /connectors/{name}/config", &[200], "A connector's config", |call, ()| config(&*call.pipeline()?));
    routes.add(
        "PUT /connectors/{name}/config",
        &[200, 201],
        "Swap to this config, or create the connector",
        put_config,
    );
    routes.add("PATCH /connectors/{name}/config", &[200], "Change some keys. Null removes one", patch_config);
    routes
        .add("GET /connectors/{name}/status", &[200], "A connector's state", |call, ()| Ok(status(&*call.pipeline()?)));
    routes.add(
        "POST /connectors/{name}/restart?includeTasks&onlyFailed",
        &[204, 202],
        "Restart from a checkpoint",
        restart,
    );
    routes.add("PUT /connectors/{name}/pause", &[202], "Stop reading", |call, ()| set_target(call, Target::Paused));
    routes.add("PUT /connectors/{name}/resume", &[202], "Go on", |call, ()| set_target(call, Target::Running));
    routes.add("PUT /connectors/{name}/stop", &[204], "Take a last checkpoint", |call, ()| {
        set_target(call, Target::Stopped)
    });
    routes.add("GET /connectors/{name}/tasks", &[200], "The tasks and their configs", |call, ()| {
        tasks(&*call.pipeline()?)
    });
    routes.add("GET /connectors/{name}/tasks-config", &[200], "The same, as Connect 3 gave it", |call, ()| {
        let named = |task: TaskInfo| (format!("{}-{}", task.id.connector, task.id.task), task.config);
        Ok(tasks(&*call.pipeline()?)?.into_iter().map(named).collect::<BTreeMap<_, _>>())
    });
    routes.add("GET /connectors/{name}/tasks/{task}/status", &[200], "A task's state", |call, ()| task_status(call));
    routes.add("POST /connectors/{name}/tasks/{task}/restart", &[204], "Restart from a checkpoint", |call, ()| {
        task_status(call).and_then(|_| call.pipeline()?.restart())
    });
    routes.add("GET /connectors/{name}/topics", &[200], "The topics read since the last reset", |call, ()| {
        let topics = call.pipeline().map_or(Ok(Vec::new()), |served| active_topics(&served))?;
        Ok(BTreeMap::from([(call.part("name").to_owned(), ActiveTopics { topics })]))
    });
    routes.add("PUT /connectors/{name}/topics/reset", &[202], "Empty that list", |call, ()| {
        call.pipeline()
            .map_or(Ok(()), |served| committed_offsets(&served).map(|offsets| *lock(&served.topics_reset_at) = offsets))
    });
}

/// Sets or removes these keys. Those that stay keep their order, on which a plugin's state may depend.
pub fn merge(mut config: Flat, sent: SentConfig) -> Result<Flat> {
    for (key, value) in sent {
        match value {
            Value::Null => _ = config.shift_remove(&key),
            Value::String(text) => _ = config.insert(key, text),
            Value::Number(_) | Value::Bool(_) => _ = config.insert(key, value.to_string()),
            _ => bail!("{key}: expected text; a list or a map is written as JSON within the text"),
        }
    }
    Ok(config)
}

fn named(mut config: Flat, name: &str) -> Result<Definition> {
    let own = config.entry("name".into()).or_insert(name.into());
    ensure!(own.trim() == name, "the config has the name {own}, but the connector is {name}");
    Ok(Definition::Config(config))
}

fn list(call: &mut Call, (): ()) -> Result<Connectors> {
    let all = call.supervisor.all();
    if call.query("expand").next().is_none() {
        return Ok(Connectors::Names(all.iter().map(|served| served.name.clone()).collect()));
    }
    let wants = |part| call.query("expand").any(|asked| asked == part);
    let expand = |served: &Served| {
        Ok(Expanded {
            status: wants("status").then(|| status(served)),
            info: wants("info").then(|| info(served)).transpose()?,
        })
    };
    call.each_pipeline(expand, |all: BTreeMap<_, _>| all.into_iter().collect()).map(Connectors::Expanded)
}

fn create(call: &mut Call, Json(request): Json<CreateConnector>) -> Result<ConnectorInfo> {
    let state = request.initial_state.map_or("RUNNING".into(), |state| state.trim().to_uppercase());
    let target = serde_json::from_value(state.into()).context("initial_state")?;
    create_with(call, request.name.trim(), request.config, target)
}

fn create_with(call: &mut Call, name: &str, config: SentConfig, target: Target) -> Result<ConnectorInfo> {
    call.concerns(name.to_owned());
    call.note = format!("create {name:.200}");
    call.supervisor.create(name, named(merge(Flat::new(), config)?, name)?, &Change::default(), target, false)?;
    (call.status, call.location) = (201, Some(format!("/connectors/{name}")));
    info(&*call.supervisor.get(name)?)
}

fn put_config(call: &mut Call, Json(sent): Json<SentConfig>) -> Result<ConnectorInfo> {
    let name = call.part("name").to_owned();
    let Some(served) = call.supervisor.find(&name) else { return create_with(call, &name, sent, Target::Running) };
    reconfigure(&served, |mut config| {
        config.retain(|key, _| sent.contains_key(key));
        merge(config, sent)
    })
}

fn patch_config(call: &mut Call, Json(sent): Json<SentConfig>) -> Result<ConnectorInfo> {
    reconfigure(&call.pipeline()?, |config| merge(config, sent))
}

fn reconfigure(served: &std::sync::Arc<Served>, edit: impl FnOnce(Flat) -> Result<Flat>) -> Result<ConnectorInfo> {
    served.change(Change::default(), |latest| {
        let before = latest.to_config()?;
        let mut config = edit(before.clone())?;
        // A value that comes back as it was shown keeps the password that was masked in it.
        for (key, value) in &mut config {
            before.get(key).filter(|old| mask(key, old) == *value).inspect(|old| value.clone_from(old));
        }
        let definition = named(config, &served.name)?;
        Ok(if definition == Definition::Config(before) { latest.clone() } else { definition })
    })?;
    info(served)
}

fn config(served: &Served) -> Result<Flat> {
    Ok(served.definition().to_config()?.into_iter().map(|(key, value)| (key.clone(), mask(&key, &value))).collect())
}

fn task_ids(served: &Served) -> Vec<TaskId> {
    served.status().tasks.iter().map(|task| TaskId { connector: served.name.clone(), task: task.id }).collect()
}

fn info(served: &Served) -> Result<ConnectorInfo> {
    Ok(ConnectorInfo {
        name: served.name.clone(),
        config: config(served)?,
        tasks: task_ids(served),
        r#type: "sink".into(),
    })
}

fn tasks(served: &Served) -> Result<Vec<TaskInfo>> {
    task_ids(served).into_iter().map(|id| Ok(TaskInfo { id, config: config(served)? })).collect()
}

fn status(served: &Served) -> ConnectorStatus {
    let status = served.status();
    let version = if let [only] = &status.operators[..] { &only.plugin.version } else { env!("CARGO_PKG_VERSION") };
    let worker = |state: State, host: Option<&str>, trace: Option<String>| WorkerState {
        state: if state == State::Starting { "UNASSIGNED".into() } else { state.to_string() },
        worker_id: host
            .and_then(|url| url.split_once("://"))
            .map_or_else(|| served.address().to_string(), |own| own.1.into()),
        version: version.to_owned(),
        trace,
    };
    let task = |own: &serve::TaskStatus| TaskStatus {
        id: own.id,
        state: worker(own.state, own.host.as_deref(), own.error.clone()),
    };
    let (lead, tasks) =
        (status.tasks.first().and_then(|task| task.host.as_deref()), status.tasks.iter().map(task).collect());
    let state = worker(status.state, lead, status.error);
    ConnectorStatus { name: status.name, connector: state, tasks, r#type: "sink".into() }
}

fn task_status(call: &Call) -> Result<TaskStatus> {
    let task = status(&*call.pipeline()?).tasks.into_iter().find(|task| call.part("task").parse() == Ok(task.id));
    let unknown = || {
        Refusal::NotFound("there is no such task: they are numbered from 0, and a stopped connector has none".into())
    };
    Ok(task.ok_or_else(unknown)?)
}

fn restart(call: &mut Call, (): ()) -> Result<Option<ConnectorStatus>> {
    let (served, only_failed) = (call.pipeline()?, call.flag("onlyFailed"));
    let restarts = served.state() != State::Stopped && (!only_failed || served.state() == State::Failed);
    if restarts {
        served.restart()?;
    }
    if !only_failed && !call.flag("includeTasks") {
        return Ok(None);
    }
    let mut status = status(&served);
    let states = status.tasks.iter_mut().map(|task| &mut task.state).chain([&mut status.connector]);
    states.filter(|_| restarts).for_each(|state| (state.state, state.trace) = (State::Restarting.to_string(), None));
    call.status = 202;
    Ok(Some(status))
}

fn set_target(call: &Call, target: Target) -> Result<()> {
    call.pipeline()?.set_target(target, Default::default())
}

fn committed_offsets(served: &Served) -> Result<BTreeMap<String, String>> {
    Ok(served.last_checkpoint()?.map(|checkpoint| checkpoint.offsets()).unwrap_or_default())
}

fn active_topics(served: &Served) -> Result<Vec<String>> {
    let (now, then) = (committed_offsets(served)?, lock(&served.topics_reset_at).clone());
    let moved = now.iter().filter(|&(partition, offset)| then.get(partition).map_or("0", |then| then) != offset);
    let mut topics: Vec<_> =
        moved.filter_map(|(partition, _)| Some(partition.rsplit_once(':')?.0.to_owned())).collect();
    topics.dedup();
    Ok(topics)
}
