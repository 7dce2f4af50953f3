//! Weir's own calls, which the CLI uses.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use weir_core::{assignment::Assignment, checkpoint::CheckpointId};

use super::{
    Refusal,
    routes::{Call, Routes, Wasm},
};
use crate::{
    admin::{
        Plugin,
        dead_letters::{self, DeadLetter, Replay, Selection},
        offsets::{self, ChangeOffsets, OffsetsChanged},
        plugins,
        savepoints::{self, Savepoint, TakeSavepoint},
    },
    files::{self, Definition},
    serve::{Change, Changed, Outcome, PipelineStatus, Plugins, Target, WaysPast},
};

const FILE_NAME: &str = "pipeline.yaml";

/// What every change of version takes.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Upgrade {
    /// Go on without this operator's state if it was removed, or changed so that it cannot keep it; repeatable
    #[arg(long, value_name = "ID")]
    pub drop_state: Vec<String>,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Apply {
    /// The pipeline file's text.
    pub file: String,
    /// What messages call the file.
    pub file_name: Option<String>,
    /// Also take the plugins that are now in the host's folder or built in.
    pub upgrade: bool,
    /// A savepoint's folder on the host's machine or its URL, or a restore point's id.
    pub from_savepoint: Option<String>,
    /// Let a clone write to the original's sinks.
    pub share_sinks: bool,
    /// Let the rows since the savepoint be appended to a table that has them already.
    pub repeat_rows: bool,
    pub drop_state: Vec<String>,
    pub dry_run: bool,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollback {
    /// Go back to that version's own state, and repeat the output since.
    pub replay: bool,
    /// Let that append rows to a table that has them already.
    pub repeat_rows: bool,
    pub drop_state: Vec<String>,
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SetState {
    pub state: Target,
    #[serde(flatten)]
    pub ways_past: WaysPast,
}

#[derive(Serialize, JsonSchema)]
struct ClusterStatus {
    /// By their URLs.
    hosts: Vec<String>,
    /// By pipeline, the host of each task.
    tasks: BTreeMap<String, Vec<String>>,
}

pub fn add(routes: &mut Routes) {
    routes.add("GET /pipelines", &[200], "Every pipeline's status", |call, ()| {
        let named = |all: Vec<PipelineStatus>| all.into_iter().map(|status| (status.name.clone(), status)).collect();
        Ok(Vec::from_iter(call.each_pipeline(|served| Ok(served.status()), named)?.into_values()))
    });
    routes.add("GET /cluster", &[200], "The cluster's hosts, and which is to run each task", |call, ()| {
        let alone = || Refusal::NotFound("this host is in no cluster".into());
        let Assignment { hosts, tasks } =
            Assignment::clone(&call.supervisor.surroundings.cluster().ok_or_else(alone)?.assignment());
        Ok(ClusterStatus { hosts, tasks })
    });
    routes.add("GET /pipelines/{name}", &[200], "A pipeline's status", |call, ()| Ok(call.pipeline()?.full_status()));
    routes.add("PUT /pipelines/{name}", &[200], "Create a pipeline from a file, or upgrade it to that file", apply);
    routes.add("POST /pipelines", &[200], "Create the pipeline that a file names, unless it exists", create);
    routes.add("PUT /pipelines/{name}/state", &[200], "Pause, resume or stop, and wait for it", set_state);
    routes.add("POST /pipelines/{name}/upgrade", &[200], "Swap to the plugins now in the folder or built in", upgrade);
    routes.add(
        "POST /pipelines/{name}/rollback",
        &[200],
        "Go back to the previous version",
        |call, Json(request): Json<Rollback>| {
            let Rollback { replay, repeat_rows, drop_state, dry_run } = request;
            let changed =
                call.pipeline()?.roll_back(replay, Change { repeat_rows, drop_state, dry_run, ..Change::default() });
            noted(call, changed)
        },
    );

    routes.add(
        "GET /pipelines/{name}/savepoints",
        &[200],
        "The savepoints in the state store, and the restore points",
        |call, ()| savepoints::list(&call.pipeline()?.stored()?),
    );
    routes.add("POST /pipelines/{name}/savepoints", &[201], "Copy the last checkpoint into a folder", take_savepoint);
    routes.add(
        "GET /pipelines/{name}/savepoints/{id}",
        &[200],
        "Check that one is whole, and describe it",
        |call, ()| savepoint(call, false),
    );
    routes.add("DELETE /pipelines/{name}/savepoints/{id}", &[200], "Delete one", |call, ()| savepoint(call, true));

    routes.add("GET /pipelines/{name}/offsets", &[200], "Each partition's position, end and lag", |call, ()| {
        offsets::show(&call.pipeline()?.stored()?)
    });
    routes.add(
        "POST /pipelines/{name}/offsets",
        &[200],
        "Move or reset the offsets, or reset the watermark",
        change_offsets,
    );

    routes.add("GET /pipelines/{name}/dead-letters", &[200], "The dead letters, counted by reason", |call, ()| {
        dead_letters::count(&call.pipeline()?.stored()?)
    });
    routes.add(
        "GET /pipelines/{name}/dead-letters/records?reason&id&limit",
        &[200],
        "Dead letters that have not been replayed",
        show_letters,
    );
    routes.add(
        "POST /pipelines/{name}/dead-letters/replay",
        &[200],
        "Send dead letters through again, each once",
        replay,
    );

    routes.add("GET /plugins", &[200], "The plugins in the folder or built in, with every version", |call, ()| {
        Ok(plugins::list(&call.supervisor.surroundings.host.library))
    });
    routes.add("GET /plugins/{plugin}", &[200], "A plugin's versions and the schema of its config", |call, ()| {
        let found = call.supervisor.surroundings.host.library.find(call.part("plugin"));
        plugins::inspect(&*found.map_err(|error| Refusal::NotFound(format!("{error:#}")))?)
    });
    routes.add(
        "PUT /plugins/{plugin}",
        &[200],
        "Put a component in the plugin folder. No pipeline takes it until an upgrade",
        upload,
    );
}

/// Compiling cannot be cut short, so no more than one upload takes the CPU and the memory for it.
fn upload(call: &mut Call, Wasm(binary): Wasm) -> Result<Plugin> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let _turn = TURN.try_acquire().map_err(|_| Refusal::Busy("another upload is being compiled"))?;
    let plugin = call.supervisor.surroundings.host.library.install(call.part("plugin"), binary.into())?;
    call.supervisor.surroundings.cluster().map(|cluster| cluster.share_plugin(&plugin)).transpose()?;
    call.note = plugin.pin.to_string();
    Ok(Plugin::from(&plugin.pin))
}

fn noted(call: &mut Call, changed: Result<Changed>) -> Result<Changed> {
    changed
        .inspect(|own| call.note = if own.outcome == Outcome::Planned { "dry run".into() } else { own.plan.join("; ") })
}

fn take_savepoint(call: &mut Call, Json(request): Json<TakeSavepoint>) -> Result<Savepoint> {
    request.to.iter().try_for_each(|to| call.supervisor.surroundings.grants.locations.check(to))?;
    savepoints::take(&call.pipeline()?.stored()?, &request).inspect(|taken| call.note.extend(taken.path.clone()))
}

fn create(call: &mut Call, Json(request): Json<Apply>) -> Result<Changed> {
    let name = files::name_in(request.file_name.as_deref().unwrap_or(FILE_NAME), &request.file)?;
    call.supervisor.refuse_if_taken(&name)?;
    call.concerns(name);
    apply(call, Json(request))
}

fn apply(call: &mut Call, Json(request): Json<Apply>) -> Result<Changed> {
    let Apply { file, file_name, upgrade, from_savepoint, share_sinks, repeat_rows, drop_state, dry_run } = request;
    let mut outside = from_savepoint.iter().filter(|which| which.parse::<CheckpointId>().is_err());
    outside.try_for_each(|location| call.supervisor.surroundings.grants.savepoints.check(location))?;
    let definition = |text| Definition::File { name: file_name.unwrap_or(FILE_NAME.into()), text };
    let plugins = if upgrade { Plugins::Latest } else { Plugins::Kept };
    let change = Change { plugins, drop_state, from_savepoint, share_sinks, repeat_rows, dry_run };
    let changed = match call.supervisor.find(call.part("name")) {
        Some(served) => served.change(change, |latest| latest.unmask(&file).map(definition)),
        None => call.supervisor.create(call.part("name"), definition(file), &change, Target::Running, true),
    };
    noted(call, changed)
}

fn set_state(call: &mut Call, Json(SetState { state, ways_past }): Json<SetState>) -> Result<PipelineStatus> {
    let served = call.pipeline()?;
    let ways = ways_past.dead_letter.iter().chain(&ways_past.accept_loss).map(|way| format!(", past {way}"));
    call.note = format!("{state:?}{}", ways.collect::<String>()).to_lowercase();
    served.set_target(state, ways_past)?;
    served.settle();
    Ok(served.status())
}

fn upgrade(call: &mut Call, Json(Upgrade { drop_state, dry_run }): Json<Upgrade>) -> Result<Changed> {
    let change = Change { plugins: Plugins::Latest, drop_state, dry_run, ..Change::default() };
    let changed = call.pipeline()?.change(change, |latest| Ok(latest.clone()));
    noted(call, changed)
}

fn savepoint(call: &Call, deletes: bool) -> Result<Savepoint> {
    let served = call.pipeline()?;
    let stored = served.stored()?;
    let found = savepoints::find(&stored, call.part("id"))?;
    if deletes { found.delete(stored.host) } else { found.verify(stored.host) }?;
    Ok(found.into())
}

fn change_offsets(call: &mut Call, Json(request): Json<ChangeOffsets>) -> Result<OffsetsChanged> {
    let changed = OffsetsChanged::from(call.pipeline()?.change_offsets(&request.read()?, request.dry_run, false)?);
    call.note = changed.restore_point.as_ref().map_or("dry run".into(), |id| format!("restore point {id}"));
    Ok(changed)
}

fn show_letters(call: &mut Call, (): ()) -> Result<Vec<DeadLetter>> {
    let selection = Selection {
        reason: call.query("reason").last().map(str::to_owned),
        ids: call.query("id").map(str::to_owned).collect(),
        limit: call.query("limit").last().map(str::parse).transpose().context("limit")?,
        all: false,
    };
    dead_letters::show(&call.pipeline()?.stored()?, &selection)
}

fn replay(call: &mut Call, Json(selection): Json<Selection>) -> Result<Replay> {
    let served = call.pipeline()?;
    dead_letters::replay(&served.stored()?, &selection, |letters| served.replay(letters))
}
