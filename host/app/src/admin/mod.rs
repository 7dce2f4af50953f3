//! Savepoints, offsets, state and dead letters, as the API's requests and replies. The CLI calls these itself for a pipeline
//! that no host has.

pub mod dead_letters;
pub mod offsets;
pub mod plugins;
pub mod savepoints;
pub mod state;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::plugin::PluginPin;

/// One plugin binary.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Plugin {
    pub name: String,
    pub version: String,
    pub sha256: String,
    pub state_version: u32,
}

impl From<&PluginPin> for Plugin {
    fn from(pin: &PluginPin) -> Self {
        let PluginPin { name, version, sha256, state_version } = pin.clone();
        Self { name, version, sha256, state_version }
    }
}
