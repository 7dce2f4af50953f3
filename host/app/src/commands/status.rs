use std::{
    io::{self, IsTerminal, Write},
    thread,
    time::Duration,
};

use anyhow::Result;
use bytesize::ByteSize;

use super::{or_dash, printable, table};
use crate::{
    admin::Plugin,
    client::{ClientFlags, name},
    serve::{PipelineStatus, TaskStatus},
    settings::Settings,
    watch::{Activity, Stage},
};

const REFRESH: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// A pipeline to show in full [default: a line for each]
    #[arg(value_parser = name)]
    name: Option<String>,
    /// Show it again every two seconds, until Ctrl-C
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(settings: &Settings, Args { name, watch, client: flags }: Args) -> Result<()> {
    let show = || match (flags.client(settings)?, &name) {
        (client, Some(name)) => flags.print(&client.call("GET", &format!("/pipelines/{name}"), &())?, describe),
        (client, None) => flags.print(&client.call("GET", "/pipelines", &())?, |all: &Vec<_>, out| list(all, out)),
    };
    if !watch {
        return show();
    }
    loop {
        // It is flushed with the first line, so the screen is not blank while the host answers.
        write!(io::stdout(), "{}", if io::stdout().is_terminal() && !flags.json { CLEAR_SCREEN } else { "" })?;
        match show() {
            Err(error) if error.is::<io::Error>() => return Err(error),
            Err(error) => eprintln!("error: {}", printable(&format!("{error:#}"))),
            Ok(()) => {}
        }
        thread::sleep(REFRESH);
    }
}

fn rate(rate: f64) -> String {
    format!("{rate:.*}", usize::from(rate > 0.0 && rate < 10.0))
}

fn list(all: &[PipelineStatus], out: &mut dyn Write) -> io::Result<()> {
    let row = |status: &PipelineStatus| {
        let [read, written, dead] =
            [status.read, status.written, status.dead_letters.values().sum()].map(|count| count.to_string());
        let (name, state, lag) = (status.name.clone(), status.state.to_string(), or_dash(status.lag));
        [name, state, lag, read, written, dead, rate(status.rate_read), rate(status.rate_written)]
    };
    table(out, ["NAME", "STATE", "LAG", "READ", "WRITTEN", "DEAD", "IN/S", "OUT/S"], 2, all.iter().map(row))?;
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
    if status.tasks.len() > 1 || status.tasks.iter().any(|task| task.host.is_some()) {
        let row = |task: &TaskStatus| {
            let state = or_dash(task.state_bytes.map(ByteSize));
            [
                task.id.to_string(),
                or_dash(task.host.as_deref().map(printable)),
                task.state.to_string(),
                or_dash(task.lag),
                state,
            ]
        };
        writeln!(out)?;
        table(out, ["TASK", "HOST", "STATE", "LAG", "STORED"], 3, status.tasks.iter().map(row))?;
    }
    status.activity.iter().try_for_each(|activity| describe_activity(activity, out))?;
    notes(status).iter().try_for_each(|note| writeln!(out, "\n{note}"))
}

fn describe_activity(activity: &Activity, out: &mut dyn Write) -> io::Result<()> {
    const PARTITIONS_SHOWN: usize = 12;
    if let Some(watermark) = &activity.watermark {
        let holder = activity.held_back_by.as_ref().map(|partition| format!(", held back by {partition}"));
        writeln!(out, "  watermark {watermark}{}", holder.unwrap_or_default())?;
    }
    let stage = |(index, own): (usize, &Stage)| {
        let name = own.operator.as_deref().unwrap_or(if index == 0 { "(source)" } else { "(sinks)" });
        let [taken, given, removed, dead] = [own.rate_in, own.rate_out, own.rate_removed, own.rate_dead].map(rate);
        let mark = if own.is_busiest { "busiest" } else { "" };
        [name.to_owned(), taken, given, removed, dead, format!("{:.0}%", own.busy * 100.0), mark.to_owned()]
    };
    writeln!(out)?;
    let head = ["STAGE", "IN/S", "OUT/S", "REMOVED/S", "DEAD/S", "BUSY", ""];
    table(out, head, 1, activity.stages.iter().enumerate().map(stage))?;

    let mut partitions = Vec::from_iter(&activity.partitions);
    partitions.sort_by_key(|own| std::cmp::Reverse(own.lag));
    let rows = partitions.iter().take(PARTITIONS_SHOWN).map(|own| {
        let (name, note) = (format!("{}:{}", own.topic, own.partition), if own.idle { "idle" } else { "" });
        let [position, end] = [own.position, own.end].map(|offset| offset.to_string());
        [name, position, end, own.lag.to_string(), or_dash(own.watermark.as_ref()), note.to_owned()]
    });
    writeln!(out)?;
    table(out, ["PARTITION", "POSITION", "END", "LAG", "WATERMARK", ""], 1, rows)?;
    match partitions.len().saturating_sub(PARTITIONS_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "and {more} with no more lag, which `weir offsets` shows"),
    }
}

fn plugin(Plugin { name, version, sha256, .. }: &Plugin) -> String {
    format!("{name} {} ({sha256:.8})", printable(version))
}

/// What may need the reader's attention.
fn notes(status: &PipelineStatus) -> Vec<String> {
    let mut notes = Vec::from_iter(status.error.iter().chain(&status.waiting).chain(&status.memory_warning).cloned());
    notes.extend(status.why_no_output.as_ref().map(|why| format!("No output. {why}")));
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
