//! What a host remembers of one pipeline.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{checkpoint::decode, plugin::Pins};
use weir_engine::{Plan, run::Options};

use crate::files::Definition;

pub const ENTRY_FORMAT: u32 = 1;

/// The state that a pipeline is to be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Target {
    Running,
    Paused,
    Stopped,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub format: u32,
    pub target: Target,
    /// What the last checkpoint was written by. None before the first.
    pub current: Option<Version>,
    /// What has been asked for and has not passed its trial, oldest first. Each is stored before the pipeline hears of
    /// it, so whatever a checkpoint names is here or in `current`.
    pub pending: Vec<Pending>,
    /// What a rollback goes back to.
    pub previous: Option<Version>,
    /// Why the last upgrade was taken back.
    pub failed_upgrade: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub definition: Definition,
    /// None for those of the checkpoint or the savepoint that it starts from.
    pub pins: Option<Pins>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub version: Version,
    pub drop_state: Vec<String>,
    pub from_savepoint: Option<String>,
    pub share_sinks: bool,
    #[serde(default)]
    pub repeat_rows: bool,
}

impl Version {
    pub fn is(&self, text: &str, pins: &Pins) -> bool {
        self.pins.as_ref().is_none_or(|own| own == pins) && self.definition.text().is_some_and(|own| own == text)
    }
}

impl Pending {
    pub fn options(&self) -> Options {
        let Self { version, drop_state, from_savepoint, share_sinks, repeat_rows } = self.clone();
        Options { upgrade: version.pins, drop_state, from_savepoint, share_sinks, repeat_rows, ..Options::default() }
    }
}

impl Entry {
    pub fn new(target: Target, first: Pending) -> Self {
        Self { format: ENTRY_FORMAT, target, current: None, pending: vec![first], previous: None, failed_upgrade: None }
    }

    pub fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let entry: Self = decode(bytes, ENTRY_FORMAT)?;
        anyhow::ensure!(entry.current.is_some() || !entry.pending.is_empty(), "it has no version");
        Ok(entry)
    }

    /// The latest first.
    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.pending.iter().rev().map(|pending| &pending.version).chain(&self.current).chain(&self.previous)
    }

    /// The version to run.
    pub fn latest(&self) -> &Version {
        self.versions().next().expect("an entry has a version")
    }

    /// The version before it.
    pub fn fallback(&self) -> Option<&Version> {
        if self.pending.is_empty() { self.previous.as_ref() } else { self.current.as_ref() }
    }

    /// Takes note of a commit by this plan.
    pub fn committed(&mut self, plan: &Plan, on_trial: bool) {
        let (text, pins) = (&plan.pipeline.text, plan.pins());
        let Some(index) = self.position(plan) else {
            if let Some(current) =
                self.current.as_mut().filter(|current| current.definition.text().as_ref() == Some(text))
            {
                current.pins = Some(pins);
            }
            return;
        };
        (self.pending[index].from_savepoint, self.pending[index].version.pins) = (None, Some(pins.clone()));
        if !on_trial {
            let passed = self.pending.drain(..=index).next_back().map(|pending| pending.version);
            let replaced = std::mem::replace(&mut self.current, passed).filter(|replaced| !replaced.is(text, &pins));
            self.previous = replaced.or(self.previous.take());
        }
    }

    /// Gives up the version of this plan, or without one the latest, unless there is no other to run.
    pub fn fall_back(&mut self, failed: Option<&Plan>, why: String) -> bool {
        let index = failed.map_or(self.pending.len().checked_sub(1), |plan| self.position(plan));
        let Some(index) = index.filter(|_| self.current.is_some()) else { return false };
        self.pending.drain(..=index);
        self.failed_upgrade = Some(why);
        true
    }

    fn position(&self, plan: &Plan) -> Option<usize> {
        self.pending.iter().rposition(|pending| pending.version.is(&plan.pipeline.text, &plan.pins()))
    }
}
