use std::io::{self, Write};

use anyhow::Result;
use bytesize::ByteSize;

use super::{or_dash, printable, table};
use crate::{
    admin::Plugin,
    client::{ClientFlags, name},
    serve::PipelineStatus,
    settings::Settings,
};

#[derive(clap::Args)]
pub struct Args {
    /// A pipeline to show in full [default: a line for each]
    #[arg(value_parser = name)]
    name: Option<String>,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(settings: &Settings, Args { name, client: flags }: Args) -> Result<()> {
    let client = flags.client(settings)?;
    match name {
        Some(name) => flags.print(&client.call("GET", &format!("/pipelines/{name}"), &())?, describe),
        None => flags.print(&client.call("GET", "/pipelines", &())?, |all: &Vec<_>, out| list(all, out)),
    }
}

fn list(all: &[PipelineStatus], out: &mut dyn Write) -> io::Result<()> {
    let row = |status: &PipelineStatus| {
        let [read, written, dead] =
            [status.read, status.written, status.dead_letters.values().sum()].map(|count| count.to_string());
        [status.name.clone(), status.state.to_string(), or_dash(status.lag), read, written, dead]
    };
    table(out, ["NAME", "STATE", "LAG", "READ", "WRITTEN", "DEAD"], 2, all.iter().map(row))?;
    let notes = all.iter().flat_map(|status| notes(status).into_iter().map(|note| (&status.name, note)));
    notes.into_iter().try_for_each(|(name, note)| writeln!(out, "{name}: {}", note.lines().next().unwrap_or_default()))
}

fn describe(status: &PipelineStatus, out: &mut dyn Write) -> io::Result<()> {
    let PipelineStatus { name, state, read, written, .. } = status;
    writeln!(out, "{name} is {state}")?;
    if let (Some(id), Some(time)) = (&status.checkpoint, &status.checkpoint_time) {
        let dead: String = status.dead_letters.iter().map(|(reason, count)| format!(", {count} {reason}")).collect();
        writeln!(out, "  checkpoint {id} at {time}, lag {}", or_dash(status.lag))?;
        writeln!(out, "  since its start: {read} read, {written} written{dead}")?;
    }
    for operator in &status.operators {
        let state =
            operator.state_bytes.filter(|&bytes| bytes > 0).map(|bytes| format!(", {} of state", ByteSize(bytes)));
        let counters = crate::summary::counters(&operator.counters);
        writeln!(out, "  {}: {}{}{counters}", operator.id, plugin(&operator.plugin), state.unwrap_or_default())?;
    }
    notes(status).iter().try_for_each(|note| writeln!(out, "{note}"))
}

fn plugin(Plugin { name, version, sha256, .. }: &Plugin) -> String {
    format!("{name} {} ({sha256:.8})", printable(version))
}

/// What may need the reader's attention.
fn notes(status: &PipelineStatus) -> Vec<String> {
    let mut notes = Vec::from_iter(status.error.iter().chain(&status.memory_warning).cloned());
    notes.extend(status.failed_upgrade.as_ref().map(|why| format!("the last upgrade was taken back: {why}")));
    notes.extend(status.on_trial.then(|| "this version is on trial until a checkpoint has its work".into()));
    for operator in &status.operators {
        let (id, name) = (&operator.id, &status.name);
        notes.extend(
            operator
                .newer
                .as_ref()
                .map(|newer| format!("{} is there for `{id}`; `weir upgrade {name}` takes it", plugin(newer))),
        );
        notes.extend(
            operator
                .unusable_file
                .as_ref()
                .map(|why| format!("`{id}` keeps its binary, but could not be upgraded: {why}")),
        );
    }
    notes
}
