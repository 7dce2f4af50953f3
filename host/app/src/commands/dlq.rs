use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use weir_core::replay::Outcome;
use weir_engine::{
    Stored,
    dead_letters::Letter,
    run::{Handle, Options, Phase},
};

use super::{or_dash, printable, table};
use crate::{
    admin::dead_letters::{self, Counts, DeadLetter, Replay, Selection},
    client::{ClientFlags, name},
    files::PipelineFile,
    settings::Settings,
};

/// Of a value, unless the output is JSON.
const SHOWN_CHARACTERS: usize = 500;

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline
    #[arg(value_parser = name)]
    name: String,
    /// Show records that have not been replayed, 20 unless --limit says otherwise
    #[arg(long)]
    show: bool,
    /// Send the chosen records through the pipeline again, each once
    #[arg(long, conflicts_with = "show")]
    replay: bool,
    #[command(flatten)]
    selection: Selection,
    /// For a replay with no host: the pipeline file to send them through
    #[arg(long, value_name = "FILE", requires = "replay")]
    pipeline: Option<PathBuf>,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(settings: &Settings, Args { name, show, replay, selection, pipeline, client: flags }: Args) -> Result<()> {
    let reach = flags.reach(settings, &name)?;
    if replay {
        ensure!(
            pipeline.is_none() || !reach.is_served(),
            "a host has this pipeline, so it replays with its own file; leave out --pipeline"
        );
        let replayed = reach.call("POST", "dead-letters/replay", &selection, |stored| {
            let file = pipeline.context("no host has this pipeline, so name its file with --pipeline")?;
            dead_letters::replay(stored, &selection, |letters| replay_alone(stored, &file, letters))
        });
        return flags.print(&replayed?, report);
    }
    let Selection { reason, ids, limit, .. } = &selection;
    if !show && reason.is_none() && ids.is_empty() && limit.is_none() {
        return flags.print(&reach.call("GET", "dead-letters", &(), dead_letters::count)?, counts);
    }
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(reason.iter().map(|reason| ("reason", reason)).chain(ids.iter().map(|id| ("id", id))));
    let path = format!(
        "dead-letters/records?{}",
        query.extend_pairs(limit.map(|limit| ("limit", limit.to_string()))).finish()
    );
    let letters = reach.call("GET", &path, &(), |stored| dead_letters::show(stored, &selection))?;
    flags.print(&letters, |letters, out| letters.iter().try_for_each(|letter| describe(letter, out)))
}

/// Runs the pipeline, paused, for as long as the replay takes.
fn replay_alone(stored: &Stored, path: &Path, letters: Vec<Letter>) -> Result<Vec<Outcome>> {
    let (file, handle) = (PipelineFile::read(path)?, Handle::default());
    ensure!(file.pipeline.name == stored.name, "{} is of the pipeline {}", path.display(), file.pipeline.name);
    stored.refuse_if_running()?;
    handle.set_paused(true);
    let outcomes = thread::scope(|scope| {
        let run = scope.spawn(|| {
            let ending = weir_engine::run::run(stored.host, &file.pipeline, &Options::default(), &handle);
            handle.enter(Phase::Ended);
            ending
        });
        let outcomes = stored.host.wait(handle.replay(letters));
        handle.stop.cancel();
        let ending = run.join().expect("the run does not panic");
        outcomes.or_else(|error| ending.and(Err(error)))
    });
    outcomes.map_err(|error| file.explain(error))
}

fn counts(Counts { topic, reasons }: &Counts, out: &mut dyn Write) -> io::Result<()> {
    if reasons.is_empty() {
        return writeln!(out, "{topic} has no dead letters of this pipeline");
    }
    let rows = reasons
        .iter()
        .map(|(reason, count)| [printable(reason), count.waiting.to_string(), count.replayed.to_string()]);
    table(out, ["REASON", "WAITING", "REPLAYED"], 1, rows)
}

fn describe(letter: &DeadLetter, out: &mut dyn Write) -> io::Result<()> {
    let by = letter.operator.as_ref().map(|id| format!(" at `{id}`")).unwrap_or_default();
    let (source, replayed) = (or_dash(letter.source.as_ref()), if letter.replayed { ", replayed" } else { "" });
    writeln!(
        out,
        "{}",
        printable(&format!("{}  from {source}{replayed}  {}{by}: {}", letter.id, letter.reason, letter.message))
    )?;
    writeln!(out, "    {:.SHOWN_CHARACTERS$}", letter.value.as_deref().map_or("(a tombstone)".into(), printable))
}

fn report(Replay { letters, remaining }: &Replay, out: &mut dyn Write) -> io::Result<()> {
    let mut totals = BTreeMap::<&str, usize>::new();
    for letter in letters {
        let detail = letter.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        writeln!(
            out,
            "{}",
            printable(&format!("{}  from {}  {}{detail}", letter.id, or_dash(letter.source.as_ref()), letter.outcome))
        )?;
        *totals.entry(&letter.outcome).or_default() += 1;
    }
    let totals: String = totals.iter().map(|(outcome, count)| format!(", {count} {outcome}")).collect();
    writeln!(out, "{} chosen{totals}", letters.len())?;
    if *remaining > 0 { writeln!(out, "{remaining} more are waiting; run this again for them") } else { Ok(()) }
}
