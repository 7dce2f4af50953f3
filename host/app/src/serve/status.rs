use std::{collections::BTreeMap, fmt, net::SocketAddr, sync::Arc};

use anyhow::Result;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{checkpoint::Manifest, plugin::PluginPin, time};
use weir_engine::run::{Phase, Status};

use super::{Served, Target};
use crate::{admin::Plugin, files::Definition};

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
    /// The offsets between the last checkpoint and the source's end.
    pub lag: Option<u64>,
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
        Ok(stored.last_checkpoint(&stored.connect()?)?.map(Arc::new))
    }

    pub fn state(&self) -> State {
        match self.handle().filter(|_| self.target() != Target::Stopped).map(|handle| handle.status().phase) {
            None if self.target() == Target::Stopped => State::Stopped,
            None | Some(Phase::Starting | Phase::Ended) => State::Starting,
            Some(Phase::Running) => State::Running,
            Some(Phase::Paused) => State::Paused,
            Some(Phase::Recovering(_)) => State::Restarting,
            Some(Phase::Failed(_)) => State::Failed,
        }
    }

    pub fn status(&self) -> PipelineStatus {
        let (entry, handle) = (self.entry(), self.handle());
        let Status { plan, checkpoint, .. } = handle.as_ref().map(|handle| handle.status()).unwrap_or_default();
        let tally = handle.as_ref().map(|handle| handle.tally()).unwrap_or_default();
        let pins: Vec<(String, PluginPin)> = match plan {
            Some(plan) => {
                plan.operators.iter().map(|operator| (operator.spec.id.clone(), operator.plugin.pin.clone())).collect()
            }
            None => entry.latest().pins.clone().into_iter().flatten().collect(),
        };
        let operator = |(id, pin): (String, PluginPin)| {
            let stored = checkpoint.iter().flat_map(|(manifest, _)| &manifest.operators).find(|stored| stored.id == id);
            let counted = tally.operators.iter().find(|(own, _)| *own == id);
            let offer = self.surroundings.host.library.offer(&pin.name);
            OperatorStatus {
                counters: counted.map(|(_, own)| own.counters.clone()).unwrap_or_default(),
                state_bytes: stored.map(|stored| stored.bytes()),
                newer: offer.as_ref().ok().filter(|offered| offered.pin != pin).map(|offered| (&offered.pin).into()),
                unusable_file: offer.err(),
                plugin: (&pin).into(),
                id,
            }
        };
        let memory = self.surroundings.host.library.memory(&self.name);
        PipelineStatus {
            memory_bytes: memory.used,
            memory_warning: memory.warning(),
            name: self.name.clone(),
            state: self.state(),
            target: entry.target,
            error: self.trouble(),
            lag: handle.and_then(|handle| handle.lag()),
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
