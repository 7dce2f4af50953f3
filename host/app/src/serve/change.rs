//! Creates pipelines, and takes them from one version to another.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{pipeline::Tasks, plugin::Pins};
use weir_engine::{
    Error, Plan, Stored,
    run::{self, Handle, Options, Upgrade, Upgraded},
};

use super::{
    Served, Supervisor, Target,
    entry::{Entry, Pending, Version},
    review,
    served::Turn,
};
use crate::files::{Definition, PipelineFile};

#[derive(Default)]
pub struct Change {
    pub plugins: Plugins,
    pub drop_state: Vec<String>,
    pub from_savepoint: Option<String>,
    pub share_sinks: bool,
    pub repeat_rows: bool,
    pub dry_run: bool,
}

#[derive(Default)]
pub enum Plugins {
    /// The binaries that the pipeline has, or that its savepoint has.
    #[default]
    Kept,
    /// Those that are in the library now.
    Latest,
    These(Pins),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    pub name: String,
    /// What it does, in words.
    pub plan: Vec<String>,
    pub outcome: Outcome,
    /// The ids of the operators that were swapped.
    pub swapped: Vec<String>,
    /// The longest time for which a swapped operator took no records.
    pub pause_ms: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// It was a dry run.
    Planned,
    Unchanged,
    Created,
    Swapped,
    /// There was no memory for two copies of the state, so it was restored shard by shard in the pause.
    SwappedCold,
    Restarted,
    /// The pipeline is stopped, and takes the change at its next start.
    Stored,
}

impl Changed {
    fn new(name: &str, plan: Vec<String>, outcome: Outcome) -> Self {
        Self { name: name.to_owned(), plan, outcome, swapped: Vec::new(), pause_ms: None }
    }
}

impl Change {
    /// `kept` are the binaries that the pipeline has, if they are known.
    fn options(&self, kept: Option<Pins>) -> Options {
        let upgrade = match &self.plugins {
            Plugins::Kept => kept.filter(|_| self.from_savepoint.is_none()),
            Plugins::Latest => Some(Pins::new()),
            Plugins::These(pins) => Some(pins.clone()),
        };
        let (drop_state, from_savepoint) = (self.drop_state.clone(), self.from_savepoint.clone());
        Options {
            upgrade,
            drop_state,
            from_savepoint,
            share_sinks: self.share_sinks,
            repeat_rows: self.repeat_rows,
            ..Options::default()
        }
    }
}

/// Fixes the plan's binaries, if they were chosen, so that a later file in the folder changes nothing.
fn pending(stored: &Stored, definition: Definition, plan: &Plan, options: Options) -> Result<Pending> {
    let Options { upgrade, drop_state, from_savepoint, share_sinks, repeat_rows, .. } = options;
    let pins = upgrade.map(|_| stored.keep_plugins(plan).map(|()| plan.pins())).transpose()?;
    Ok(Pending { version: Version { definition, pins }, drop_state, from_savepoint, share_sinks, repeat_rows })
}

fn check_name(file: &PipelineFile, name: &str) -> Result<()> {
    ensure!(file.pipeline.name == name, "the pipeline is named {}, not {name}", file.pipeline.name);
    Ok(())
}

/// What starting from this savepoint does. None if the pipeline has gone on from it already.
fn rewinding(stored: &Stored, which: &str) -> Result<Option<String>> {
    let (savepoint, last) = (stored.find_savepoint(which)?.savepoint, stored.last_checkpoint(&*stored.connect()?));
    // A pipeline that is moving to this store has its last commit in another.
    let is_applied = last.is_ok_and(|last| last.is_some_and(|last| last.savepoints.contains(&savepoint.identity())));
    let (id, of) = (savepoint.manifest.id, savepoint.name);
    Ok((!is_applied).then(|| format!("go on from checkpoint {id} of {of}; any output since then is repeated")))
}

const APPLIED_ONCE: &str = "the savepoint has been applied already, and is not applied again";

impl Supervisor {
    /// With `is_careful`, what would stop it at its start is refused now, and the start is waited for.
    pub fn create(
        &self,
        name: &str,
        definition: Definition,
        change: &Change,
        target: Target,
        is_careful: bool,
    ) -> Result<Changed> {
        let (host, file) = (&self.surroundings.host, self.surroundings.read(&definition)?);
        check_name(&file, name)?;
        let (stored, options) = (Stored::of(host, name)?, change.options(None));
        let plan = if is_careful { run::check } else { run::plan }(host, &file.pipeline, &options);
        let plan = plan.map_err(|error| file.explain(error))?;
        let mut lines = review::creation(&plan);
        match &change.from_savepoint {
            Some(which) => lines.push(rewinding(&stored, which)?.unwrap_or(APPLIED_ONCE.into())),
            None if is_careful => {
                let last = stored.last_checkpoint(&*stored.connect()?)?;
                lines
                    .extend(last.map(|last| format!("go on from checkpoint {}, which this name already has", last.id)));
            }
            None => {}
        }
        if change.dry_run {
            return Ok(Changed::new(name, lines, Outcome::Planned));
        }
        let served = self.add(name, Entry::new(target, pending(&stored, definition, &plan, options)?))?;
        if is_careful {
            served.await_start()?;
        }
        Ok(Changed::new(name, lines, Outcome::Created))
    }
}

impl Served {
    /// `define` gives the new definition from the latest. After an error, the old version runs on.
    pub fn change(
        self: &Arc<Self>,
        change: Change,
        define: impl FnOnce(&Definition) -> Result<Definition>,
    ) -> Result<Changed> {
        let (_changing, turn) = (self.begin_change()?, self.turn()?);
        let changed = self.change_to(&turn, define(&self.entry().latest().definition)?, change);
        drop(turn);
        self.await_change(changed?)
    }

    /// Swaps the previous version onto today's state, or with `replay` goes back to its last checkpoint.
    pub fn roll_back(self: &Arc<Self>, replay: bool, mut change: Change) -> Result<Changed> {
        let (_changing, turn, entry) = (self.begin_change()?, self.turn()?, self.entry());
        let version = entry.fallback().cloned().context("the pipeline has had no earlier version on this host")?;
        // What has not passed its trial has committed nothing, so there is nothing to repeat.
        if replay && entry.pending.is_empty() {
            let (points, unreadable) = self.stored()?.savepoints()?;
            if let Some(why) = unreadable.first() {
                bail!(
                    "{why}\n  That may be the one to go back to. Restore or delete that file, or apply with --from-savepoint"
                );
            }
            let mut points = points.into_iter().map(|found| found.savepoint.manifest);
            let point = points.rfind(|point| version.is(&point.pipeline, &point.pins()));
            change.from_savepoint =
                Some(point.context("the restore point of that version has expired or was deleted")?.id.to_string());
        }
        change.plugins = version.pins.map_or(Plugins::Kept, Plugins::These);
        let changed = self.change_to(&turn, version.definition, change).map_err(|error| match error.to_string() {
            why if !replay && why.contains("holds state") => {
                anyhow::anyhow!(
                    "{why}\n  With --replay it goes back to that version's own state, and repeats the output since"
                )
            }
            _ => error,
        });
        drop(turn);
        self.await_change(changed?)
    }

    fn change_to(self: &Arc<Self>, turn: &Turn, definition: Definition, mut change: Change) -> Result<Changed> {
        let (stored, entry, file) = (self.stored()?, self.entry(), self.surroundings.read(&definition)?);
        check_name(&file, &self.name)?;
        // What was asked for earlier and has not happened yet still stands.
        if let Some(earlier) = entry.pending.last().filter(|_| !matches!(change.plugins, Plugins::These(_))) {
            change.drop_state.extend(earlier.drop_state.iter().cloned());
            change.from_savepoint = change.from_savepoint.or(earlier.from_savepoint.clone());
            change.share_sinks |= earlier.share_sinks;
            change.repeat_rows |= earlier.repeat_rows;
        }
        let rewind = change.from_savepoint.as_deref().map(|which| rewinding(&stored, which)).transpose()?;
        change.from_savepoint.take_if(|_| rewind == Some(None));

        let live = self.live_handle().filter(|_| change.from_savepoint.is_none());
        let Review { plan, options, old_pins, dropped } =
            review_state(&stored, &entry, live.as_deref(), &file, &change).map_err(|error| file.explain(error))?;
        let mut lines = match self.surroundings.read(&entry.latest().definition) {
            Ok(old) => review::differences(&old.pipeline, &old_pins, &plan, &dropped),
            Err(_) => review::creation(&plan),
        };
        if change.from_savepoint.is_some() {
            lines.iter_mut().for_each(|line| line.truncate(line.find("; today's state").unwrap_or(line.len())));
        }
        let is_same = lines.is_empty() && change.from_savepoint.is_none();
        lines.extend(rewind.map(|rewind| rewind.unwrap_or(APPLIED_ONCE.into())));
        if change.dry_run {
            return Ok(Changed::new(&self.name, lines, Outcome::Planned));
        }
        if is_same && definition == entry.latest().definition {
            return Ok(Changed::new(&self.name, lines, Outcome::Unchanged));
        }

        let pending = pending(&stored, definition, &plan, options)?;
        self.edit(|entry| {
            entry.pending.push(pending.clone());
            entry.failed_upgrade = None;
        })?;
        let mut changed = Changed::new(&self.name, lines, Outcome::Restarted);
        match live {
            Some(handle) => self.swap(&handle, &plan, &pending, &mut changed).map_err(|error| file.explain(error))?,
            None => self.halt(),
        }
        self.edit(|entry| {
            if let Some(place) =
                entry.pending.iter().rposition(|own| own.version.definition == pending.version.definition)
            {
                entry.pending.drain(..place);
            }
        })?;
        self.follow_target(turn)?;
        Ok(if self.target() == Target::Stopped { Changed { outcome: Outcome::Stored, ..changed } } else { changed })
    }

    fn swap(&self, handle: &Handle, plan: &Plan, pending: &Pending, changed: &mut Changed) -> Result<(), Error> {
        let upgrade =
            Upgrade { pipeline: plan.pipeline.clone(), pins: plan.pins(), drop_state: pending.drop_state.clone() };
        let upgraded = self.surroundings.host.wait(handle.upgrade(upgrade));
        let noted = match &upgraded {
            Ok(Upgraded::Swapped { operators, pause, is_cold }) => {
                (changed.swapped, changed.pause_ms) = (operators.clone(), Some(pause.as_micros() as f64 / 1000.0));
                changed.outcome = if *is_cold { Outcome::SwappedCold } else { Outcome::Swapped };
                Ok(())
            }
            Ok(Upgraded::Restarting) => Ok(()),
            Ok(Upgraded::Unchanged) => {
                changed.outcome = Outcome::Unchanged;
                self.edit(|entry| entry.committed(plan, handle.status().on_trial))
            }
            Err(_) => self.edit(|entry| entry.pending.retain(|own| own != pending)),
        };
        upgraded.and(noted.map_err(|error| weir_io::Fault::passing(error).into()))
    }

    fn await_change(&self, changed: Changed) -> Result<Changed> {
        if changed.outcome == Outcome::Restarted {
            self.await_start()?;
        }
        Ok(changed)
    }

    fn await_start(&self) -> Result<()> {
        self.settle();
        match (self.entry().failed_upgrade, self.trouble().filter(|_| self.state() == super::State::Failed)) {
            (Some(why), _) => bail!("the new version failed, and was taken back: {why}"),
            (None, Some(why)) => bail!("the pipeline is on the host, but has failed: {why}"),
            (None, None) => Ok(()),
        }
    }
}

struct Review {
    plan: Arc<Plan>,
    options: Options,
    old_pins: Pins,
    /// The ids of the operators that lose their state.
    dropped: Vec<String>,
}

/// Chooses the binaries, and checks that they can take over the state that the pipeline will have.
fn review_state(
    stored: &Stored,
    entry: &Entry,
    live: Option<&Handle>,
    file: &PipelineFile,
    change: &Change,
) -> Result<Review, Error> {
    let status = live.map(Handle::status).unwrap_or_default();
    let checkpoint = match (&change.from_savepoint, status.checkpoint) {
        (Some(which), _) => Some(Arc::new(stored.find_savepoint(which)?.savepoint.manifest)),
        (None, Some((checkpoint, _))) => Some(checkpoint),
        (None, None) => stored.last_checkpoint(&*stored.connect()?)?.map(Arc::new),
    };
    let kept = entry.latest().pins.clone().or(checkpoint.as_ref().map(|checkpoint| checkpoint.pins()));
    let options = change.options(kept.clone());
    let plan =
        if change.from_savepoint.is_some() { run::check } else { run::plan }(stored.host, &file.pipeline, &options)?;
    if file.pipeline.tasks != Tasks::Exactly(1) || file.pipeline.source.partitioned_by.is_some() {
        let cluster = stored.connect()?;
        plan.tasks(stored.host, &cluster.extents(&cluster.source_topics(&file.pipeline)?)?)?;
    }
    let dropped = match (status.plan.filter(|_| !status.on_trial), checkpoint) {
        (Some(running), _) => plan.succeed(&running, &change.drop_state)?,
        (None, Some(checkpoint)) => plan.inherit(&checkpoint, &change.drop_state)?.1,
        (None, None) => Vec::new(),
    };
    Ok(Review { plan, options, old_pins: kept.unwrap_or_default(), dropped })
}
