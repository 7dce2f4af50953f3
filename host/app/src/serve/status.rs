use std::{
    collections::BTreeMap,
    fmt,
    net::SocketAddr,
    sync::{Arc, MutexGuard},
};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{checkpoint::Manifest, plugin::PluginPin, tally::Tally, time};
use weir_engine::{
    lock,
    run::{self, Handle, Phase, Status},
};

use super::{Served, Target};
use crate::{
    admin::Plugin,
    files::Definition,
    watch::{Activity, Trend, metrics::Subject, why_no_output},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    Starting,
    Running,
    Paused,
    /// It has met a fault that may pass, and tries again by itself.
    Restarting,
    Failed,
    Stopped,
}

impl State {
    pub const ALL: [Self; 6] =
        [Self::Starting, Self::Running, Self::Paused, Self::Restarting, Self::Failed, Self::Stopped];
}

impl From<Phase> for State {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Starting | Phase::Ended => Self::Starting,
            Phase::Running => Self::Running,
            Phase::Paused => Self::Paused,
            Phase::Recovering(_) => Self::Restarting,
            Phase::Failed(_) => Self::Failed,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PipelineStatus {
    pub name: String,
    pub state: State,
    pub target: Target,
    /// Why it has failed or is restarting.
    pub error: Option<String>,
    /// The servers that it is waiting for. It goes on by itself.
    pub waiting: Vec<String>,
    /// Set if it has no fault, and yet has written nothing lately.
    pub why_no_output: Option<String>,
    /// The offsets between the last checkpoint and the source's end.
    pub lag: Option<u64>,
    /// In records a second over the last 5 s, committed or not.
    pub rate_read: f64,
    pub rate_written: f64,
    /// The id of the last checkpoint since it was started, and its time.
    pub checkpoint: Option<String>,
    pub checkpoint_time: Option<String>,
    /// The records committed since it was started.
    pub read: u64,
    pub written: u64,
    pub dead_letters: BTreeMap<String, u64>,
    /// No checkpoint has this version's work yet, so a failure would bring the previous one back.
    pub on_trial: bool,
    /// Why the last upgrade was taken back.
    pub failed_upgrade: Option<String>,
    /// What its plugins use.
    pub memory_bytes: u64,
    /// Set when that nears what they may use.
    pub memory_warning: Option<String>,
    pub operators: Vec<OperatorStatus>,
    /// Empty while it is stopped.
    #[serde(default)]
    pub tasks: Vec<TaskStatus>,
    /// Only when one pipeline is asked for, and while it is neither stopped nor failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activity: Option<Activity>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct TaskStatus {
    pub id: u32,
    /// In a cluster, the URL of the host that runs it, or that is to.
    pub host: Option<String>,
    pub state: State,
    /// Why it has failed or is restarting.
    pub error: Option<String>,
    pub lag: Option<u64>,
    pub state_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OperatorStatus {
    pub id: String,
    pub plugin: Plugin,
    pub state_bytes: Option<u64>,
    /// The plugin's own, as committed since the pipeline was started.
    pub counters: BTreeMap<String, u64>,
    /// What an upgrade would take from the host's folder or its built-in plugins, if that is another binary.
    pub newer: Option<Plugin>,
    /// Why the file that is in the folder now cannot be used.
    pub unusable_file: Option<String>,
}

impl Served {
    pub fn definition(&self) -> Definition {
        self.entry().latest().definition.clone()
    }

    pub fn address(&self) -> SocketAddr {
        self.surroundings.address
    }

    pub fn last_checkpoint(&self) -> Result<Option<Arc<Manifest>>> {
        if let Some((checkpoint, _)) = self.live_handle().and_then(|handle| handle.status().checkpoint) {
            return Ok(Some(checkpoint));
        }
        let stored = self.stored()?;
        Ok(stored.last_checkpoint(&*stored.connect()?)?.map(Arc::new))
    }

    pub fn state(&self) -> State {
        match self.handle().filter(|_| self.target() != Target::Stopped).map(|handle| handle.status().phase) {
            None if self.target() == Target::Stopped => State::Stopped,
            phase => phase.unwrap_or_default().into(),
        }
    }

    pub fn trend(&self) -> MutexGuard<'_, Trend> {
        lock(&self.trend)
    }

    /// Of a run whose readings still move.
    fn moving_handle(&self) -> Option<Arc<Handle>> {
        self.handle().filter(|handle| !matches!(handle.status().phase, Phase::Failed(_) | Phase::Ended))
    }

    pub(super) fn tick(&self) {
        self.trend().tick(self.moving_handle().as_deref());
    }

    pub fn metrics(&self) -> Subject {
        let upgrade_failed = self.entry().failed_upgrade.is_some();
        Subject { name: self.name.clone(), state: self.state(), handle: self.handle(), upgrade_failed }
    }

    /// With its activity.
    pub fn full_status(&self) -> PipelineStatus {
        let running = self.moving_handle().and_then(|handle| Some((handle.status().plan?, handle)));
        let activity = running.map(|(plan, handle)| Activity::of(&plan, &handle.meter, &self.trend()));
        PipelineStatus { activity, ..self.status() }
    }

    fn why_no_output(&self, state: State, handle: Option<&Handle>) -> Option<String> {
        match (state, handle.and_then(|handle| Some((handle.status().plan?, handle)))) {
            (State::Paused | State::Stopped, _) => {
                Some(format!("It is {}. `weir resume {}` lets it go on.", state.to_string().to_lowercase(), self.name))
            }
            (State::Starting, _) if self.handle().is_some_and(|handle| handle.status().phase == Phase::Ended) => {
                Some("It was drained, and reads no more.".into())
            }
            (State::Starting, _) if !self.surroundings.leads(&self.name) => Some("Its host does not answer.".into()),
            (State::Starting, _) => Some("It is restoring its last checkpoint.".into()),
            (State::Running, Some((plan, handle))) => {
                // In this order, so that the meter is never behind the trend.
                let trend = self.trend();
                trend
                    .is_of(&handle.meter)
                    .then(|| why_no_output(&plan, &handle.meter.read(), &handle.tally(), &trend))?
            }
            _ => None,
        }
    }

    /// `only` is the one task of a pipeline that is not divided.
    fn tasks(&self, divided: Vec<run::TaskStatus>, only: TaskStatus) -> Vec<TaskStatus> {
        let cluster = self.surroundings.cluster();
        let assigned = |id: u32| cluster?.assignment().tasks.get(&self.name)?.get(id as usize).cloned();
        let task = |(id, run::TaskStatus { host, phase, lag, state_bytes })| TaskStatus {
            host: host.or_else(|| assigned(id)),
            error: if let Phase::Failed(why) | Phase::Recovering(why) = &phase {
                Some(self.hider()(why.clone()))
            } else {
                None
            },
            state: match (only.state, State::from(phase)) {
                (State::Failed, _) => State::Failed,
                (State::Running, State::Paused) => State::Running,
                (_, own) => own,
            },
            state_bytes: Some(state_bytes),
            id,
            lag,
        };
        match only.state {
            State::Stopped => Vec::new(),
            _ if divided.is_empty() => {
                vec![TaskStatus { host: cluster.map(|cluster| cluster.lead_of(&self.name)), ..only }]
            }
            _ => (0..).zip(divided).map(task).collect(),
        }
    }

    pub fn status(&self) -> PipelineStatus {
        let (entry, handle, moving, state) = (self.entry(), self.handle(), self.moving_handle(), self.state());
        let readings = moving.as_ref().map(|handle| handle.meter.read());
        let waits = readings.iter().flat_map(|readings| readings.waits.values().cloned());
        let waiting: Vec<_> =
            waits.chain(moving.iter().flat_map(|handle| handle.outages())).map(self.hider()).collect();
        let rate = |count: fn(&Tally) -> u64| self.trend().rate(|readings| count(&readings.tally) as f64);
        let Status { plan, checkpoint, tasks, .. } = handle.as_ref().map(|handle| handle.status()).unwrap_or_default();
        let tally = handle.as_ref().map(|handle| handle.tally()).unwrap_or_default();
        let pins: Vec<(String, PluginPin)> = match plan {
            Some(plan) => {
                plan.operators.iter().map(|operator| (operator.spec.id.clone(), operator.plugin.pin.clone())).collect()
            }
            None => entry.latest().pins.clone().into_iter().flatten().collect(),
        };
        let operator = |(id, pin): (String, PluginPin)| {
            let stored = checkpoint.iter().flat_map(|(manifest, _)| &manifest.operators).find(|stored| stored.id == id);
            let counted = tally.operator(&id);
            let offer = self.surroundings.host.library.prompt_offer(&pin.name).transpose();
            OperatorStatus {
                counters: counted.map(|own| own.counters.clone()).unwrap_or_default(),
                state_bytes: stored.map(|stored| stored.bytes()),
                newer: offer.iter().flatten().find(|offered| offered.pin != pin).map(|offered| (&offered.pin).into()),
                unusable_file: offer.err(),
                plugin: (&pin).into(),
                id,
            }
        };
        let memory = self.surroundings.host.library.memory(&self.name);
        let (error, lag) = (self.trouble(), readings.filter(|_| checkpoint.is_some()).map(|readings| readings.lag()));
        let state_bytes = checkpoint.as_ref().map(|(last, _)| last.state_bytes());
        let only = TaskStatus { id: 0, host: None, state, error: error.clone(), lag, state_bytes };
        PipelineStatus {
            tasks: self.tasks(tasks.unwrap_or_default(), only),
            memory_bytes: memory.used,
            memory_warning: memory.warning(),
            name: self.name.clone(),
            state,
            target: entry.target,
            error,
            why_no_output: self.why_no_output(state, moving.as_deref()).filter(|_| waiting.is_empty()),
            waiting,
            lag,
            rate_read: rate(|tally| tally.read),
            rate_written: rate(|tally| tally.written),
            activity: None,
            operators: pins.into_iter().map(operator).collect(),
            checkpoint: checkpoint.as_ref().map(|(manifest, _)| manifest.id.to_string()),
            checkpoint_time: checkpoint.as_ref().map(|&(_, time)| time::display(time)),
            read: tally.read,
            written: tally.written,
            dead_letters: tally.dead_letters,
            on_trial: entry.current.is_some() && !entry.pending.is_empty(),
            failed_upgrade: entry.failed_upgrade,
        }
    }
}
