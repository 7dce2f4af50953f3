//! `weir apply`, `weir upgrade` and `weir rollback`. Each shows its plan before it acts.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Serialize;
use weir_core::checkpoint::CheckpointId;

use super::savepoint::Origin;
use crate::{
    api::pipelines::{Apply, Rollback, Upgrade},
    client::{ClientFlags, name},
    files::{self, read_text},
    serve::{Changed, Outcome},
    settings::Settings,
};

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// The pipeline file
    pipeline: PathBuf,
    /// Also take the plugins now in the host's folder or built in
    #[arg(long)]
    upgrade: bool,
    #[command(flatten)]
    origin: Origin,
    #[command(flatten)]
    change: Upgrade,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Args)]
pub struct UpgradeArgs {
    /// The pipeline
    #[arg(value_parser = name)]
    name: String,
    #[command(flatten)]
    change: Upgrade,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// Go back to that version's own state, and repeat the output since
    #[arg(long)]
    replay: bool,
    /// Let that append rows to a table that has them already
    #[arg(long, requires = "replay")]
    repeat_rows: bool,
    #[command(flatten)]
    rest: UpgradeArgs,
}

pub fn apply(settings: &Settings, args: ApplyArgs) -> Result<()> {
    let ApplyArgs {
        pipeline,
        upgrade,
        origin: Origin { from_savepoint, share_sinks, repeat_rows },
        change: Upgrade { drop_state, dry_run },
        client,
    } = args;
    let file_name = pipeline.display().to_string();
    let file = read_text(&pipeline).context(file_name.clone())?;
    let path = format!("/pipelines/{}", files::name_in(&file_name, &file)?);
    let is_id = |which: &String| which.parse::<CheckpointId>().is_ok() && !Path::new(which).exists();
    let from_savepoint = from_savepoint
        .map(|which| if is_id(&which) { Ok(which) } else { crate::client::absolute(which) })
        .transpose()?;
    let request = Apply {
        file,
        file_name: Some(file_name),
        upgrade,
        from_savepoint,
        share_sinks,
        repeat_rows,
        drop_state,
        dry_run,
    };
    plan_and_act(settings, &client, ("PUT", &path), dry_run, |dry_run| Apply { dry_run, ..request.clone() })
}

pub fn upgrade(settings: &Settings, UpgradeArgs { name, change, client }: UpgradeArgs) -> Result<()> {
    let path = format!("/pipelines/{name}/upgrade");
    plan_and_act(settings, &client, ("POST", &path), change.dry_run, |dry_run| Upgrade { dry_run, ..change.clone() })
}

pub fn rollback(settings: &Settings, RollbackArgs { replay, repeat_rows, rest }: RollbackArgs) -> Result<()> {
    let request = |dry_run| Rollback { replay, repeat_rows, drop_state: rest.change.drop_state.clone(), dry_run };
    plan_and_act(
        settings,
        &rest.client,
        ("POST", &format!("/pipelines/{}/rollback", rest.name)),
        rest.change.dry_run,
        request,
    )
}

fn plan_and_act<T: Serialize>(
    settings: &Settings,
    flags: &ClientFlags,
    (method, path): (&str, &str),
    only_plan: bool,
    request: impl Fn(bool) -> T,
) -> Result<()> {
    let client = flags.client(settings)?;
    if only_plan || !flags.json {
        flags.print(&client.call(method, path, &request(true))?, |Changed { name, plan, .. }, out| {
            writeln!(out, "Plan for {name}:{}", if plan.is_empty() { " no operator or setting changes" } else { "" })?;
            plan.iter().try_for_each(|line| writeln!(out, "  {line}"))
        })?;
    }
    if only_plan { Ok(()) } else { flags.print(&client.call(method, path, &request(false))?, describe) }
}

fn describe(Changed { name, outcome, swapped, pause_ms, .. }: &Changed, out: &mut dyn Write) -> io::Result<()> {
    let swap = format!("swapped [{}], pause_ms {:.1}", swapped.join(", "), pause_ms.unwrap_or_default());
    match outcome {
        Outcome::Planned | Outcome::Unchanged => writeln!(out, "{name} is unchanged"),
        Outcome::Created => writeln!(out, "created {name}"),
        Outcome::Swapped => writeln!(out, "{swap}"),
        Outcome::SwappedCold => writeln!(out, "{swap}\n{}", super::run::COLD_SWAP),
        Outcome::Restarted => writeln!(out, "restarted {name} with the change"),
        Outcome::Stored => writeln!(out, "{name} is stopped, and takes the change when it is resumed"),
    }
}
