//! `weir savepoint`.

use std::io::{self, Write};

use anyhow::Result;
use bytesize::ByteSize;
use weir_core::checkpoint::CheckpointId;
use weir_engine::{Host, savepoints::Found};

use crate::{
    admin::savepoints::{self, Savepoint, TakeSavepoint},
    client::{ClientFlags, absolute, name},
    settings::Settings,
};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The pipeline whose last checkpoint to save. It may be running
    #[arg(required = true, value_parser = name)]
    name: Option<String>,
    /// A new or empty folder, or a URL [default: one in the state store]
    #[arg(long, value_name = "PATH")]
    to: Option<String>,
    #[command(flatten)]
    client: ClientFlags,
}

/// The flags of a start from a savepoint.
#[derive(clap::Args)]
pub struct Origin {
    /// Go on from a savepoint's folder or URL, or a restore point's id, which repeats the output since. It is applied once
    #[arg(long, value_name = "PATH")]
    pub from_savepoint: Option<String>,
    /// Let a clone, from another pipeline's savepoint, write to that pipeline's sinks
    #[arg(long, requires = "from_savepoint")]
    pub share_sinks: bool,
    /// Let the rows since the savepoint be appended to a table that has them already
    #[arg(long, requires = "from_savepoint")]
    pub repeat_rows: bool,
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

pub fn run(settings: &Settings, Args { action, name: pipeline, to, client: flags }: Args) -> Result<()> {
    let act_on = |Which { first, id }, method, act: fn(&Found, &Host) -> weir_io::Result<()>| -> Result<Savepoint> {
        let finish = |found: Found, host: &Host| Ok(act(&found, host).map(|()| found.into())?);
        let Some(id) = id else {
            let host = settings.host()?;
            return finish(weir_engine::savepoints::open(&host, &first)?, &host);
        };
        let path = format!("savepoints/{}", id.parse::<CheckpointId>().map_err(anyhow::Error::msg)?);
        flags
            .reach(settings, &name(&first)?)?
            .call(method, &path, &(), |stored| finish(savepoints::find(stored, &id)?, stored.host))
    };
    match action {
        None => {
            let reach = flags.reach(settings, &pipeline.expect("required"))?;
            let request =
                TakeSavepoint { to: to.map(|to| if reach.is_served() { absolute(to) } else { Ok(to) }).transpose()? };
            let taken = reach.call("POST", "savepoints", &request, |stored| savepoints::take(stored, &request))?;
            flags.print(&taken, |taken, out| writeln!(out, "{}", taken.path.clone().unwrap_or_default()))
        }
        Some(Action::List { name }) => {
            let all = flags.reach(settings, &name)?.call("GET", "savepoints", &(), savepoints::list)?;
            flags.print(&all, |all, out| all.iter().try_for_each(|savepoint| writeln!(out, "{}", headline(savepoint))))
        }
        Some(Action::Inspect(which)) => flags.print(&act_on(which, "GET", Found::verify)?, describe),
        Some(Action::Delete(which)) => flags.print(&act_on(which, "DELETE", Found::delete)?, |deleted, out| {
            writeln!(out, "deleted {}", headline(deleted))
        }),
    }
}

fn headline(Savepoint { id, path, reason, created, operators, .. }: &Savepoint) -> String {
    let what = path.clone().unwrap_or_else(|| format!("restore point ({reason})"));
    let size = ByteSize(operators.iter().map(|operator| operator.state_bytes).sum());
    format!("{id}  {created:.19}Z  {size:>10}  {what}")
}

fn describe(savepoint: &Savepoint, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}\npipeline {}\noperators", headline(savepoint), savepoint.pipeline)?;
    for operator in &savepoint.operators {
        let (plugin, size) = (&operator.plugin, ByteSize(operator.state_bytes));
        let (version, state_version) = (plugin.version.escape_debug(), plugin.state_version);
        writeln!(out, "  {}: {} {version}, state version {state_version}, {size}", operator.id, plugin.name)?;
    }
    writeln!(out, "next offsets")?;
    savepoint.offsets.iter().try_for_each(|(partition, offset)| writeln!(out, "  {partition} {offset}"))
}
