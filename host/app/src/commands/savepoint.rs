//! `weir savepoint`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use serde_json::{Value, json};
use weir_core::{chain::Link, checkpoint::OperatorState, pipeline, time};
use weir_engine::savepoints::{Found, Savepoints};

use crate::settings::Settings;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The pipeline whose last checkpoint to save. It may be running
    #[arg(required = true, value_parser = name)]
    name: Option<String>,
    /// A new or empty folder [default: one in the state store]
    #[arg(long, value_name = "PATH")]
    to: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a pipeline's restore points, and its savepoints in the state store
    List {
        #[arg(value_parser = name)]
        name: String,
    },
    /// Show the operators, versions, sizes and offsets in one, and check that it is whole
    Inspect(Which),
    /// Delete one
    Delete(Which),
}

#[derive(clap::Args)]
struct Which {
    /// A savepoint's folder; or a pipeline's name, followed by an id
    #[arg(value_name = "PATH|NAME")]
    first: String,
    /// As `list` shows it
    id: Option<String>,
}

fn name(text: &str) -> Result<String> {
    pipeline::is_plain_name(text)
        .then(|| text.to_owned())
        .context("a pipeline's name has only letters, digits, `.`, `_` and `-`")
}

pub fn run(settings: &Settings, args: Args) -> Result<()> {
    let (host, mut out) = (settings.host()?, io::stdout().lock());
    let find = |Which { first, id }: &Which| match id {
        Some(id) => anyhow::Ok(Savepoints::of(&host, &name(first)?)?.find(id)?),
        None => Ok(weir_engine::savepoints::open(&host, first.as_ref())?),
    };
    let found = match &args.action {
        None => Savepoints::of(&host, args.name.as_deref().expect("required"))?.take(args.to.as_deref())?,
        Some(Action::List { name }) => {
            let all = Savepoints::of(&host, name)?.list()?;
            if args.json {
                return Ok(writeln!(out, "{:#}", all.iter().map(to_json).collect::<Value>())?);
            }
            return all.iter().try_for_each(|found| Ok(writeln!(out, "{}", headline(found))?));
        }
        Some(Action::Inspect(which)) => {
            let found = find(which)?;
            host.workers.io().block_on(found.store.verify(&found.savepoint.manifest))?;
            found
        }
        Some(Action::Delete(which)) => {
            let found = find(which)?;
            found.delete(&host)?;
            found
        }
    };
    match args.action {
        _ if args.json => writeln!(out, "{:#}", to_json(&found))?,
        Some(Action::Inspect(_)) => describe(&found, &mut out)?,
        Some(_) => writeln!(out, "deleted {}", headline(&found))?,
        None => writeln!(out, "{}", found.folder.unwrap_or_default().display())?,
    }
    Ok(())
}

fn bytes(operator: &OperatorState) -> u64 {
    operator.shards.values().flat_map(|chain| &chain.links).map(Link::bytes).sum()
}

fn headline(Found { savepoint, folder, .. }: &Found) -> String {
    let what = folder
        .as_ref()
        .map_or_else(|| format!("restore point ({})", savepoint.reason), |folder| folder.display().to_string());
    let size = ByteSize(savepoint.manifest.operators.iter().map(bytes).sum());
    format!("{}  {}  {size:>10}  {what}", savepoint.manifest.id, time::display(savepoint.created / 1000 * 1000))
}

fn describe(found: &Found, out: &mut impl Write) -> io::Result<()> {
    let manifest = &found.savepoint.manifest;
    writeln!(out, "{}\npipeline {}\noperators", headline(found), found.savepoint.name)?;
    for operator @ OperatorState { id, plugin, .. } in &manifest.operators {
        let (version, size) = (plugin.version.escape_debug(), ByteSize(bytes(operator)));
        writeln!(out, "  {id}: {} {version}, state version {}, {size}", plugin.name, plugin.state_version)?;
    }
    writeln!(out, "next offsets")?;
    manifest.partitions.iter().try_for_each(|state| writeln!(out, "  {} {}", state.name(), state.offset))
}

fn to_json(Found { savepoint, folder, .. }: &Found) -> Value {
    let manifest = &savepoint.manifest;
    let operator = |operator: &OperatorState| json!({"id": operator.id, "plugin": operator.plugin, "state_bytes": bytes(operator)});
    json!({
        "id": manifest.id,
        "pipeline": savepoint.name,
        "path": folder,
        "reason": savepoint.reason,
        "created": time::display(savepoint.created),
        "operators": manifest.operators.iter().map(operator).collect::<Value>(),
        "offsets": manifest.partitions.iter().map(|state| (state.name(), state.offset.0)).collect::<Value>(),
    })
}
