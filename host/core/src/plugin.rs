//! What a plugin says about itself, in the host's terms. `wit/plugin.wit` has the meanings.

use serde::{Deserialize, Serialize};

/// One plugin binary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginPin {
    /// As the pipeline file names it.
    pub name: String,
    pub version: String,
    pub sha256: String,
    pub state_version: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub key: bool,
    pub fields: Vec<String>,
    /// A table, and the fields of its key.
    pub lookups: Vec<(String, Vec<String>)>,
    pub time: bool,
    pub state_settings: Option<String>,
}
