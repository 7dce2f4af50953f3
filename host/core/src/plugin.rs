//! What a plugin says about itself, in the host's terms. `wit/plugin.wit` has the meanings.

use serde::{Deserialize, Serialize};

/// The binary of each operator, by its id.
pub type Pins = std::collections::BTreeMap<String, PluginPin>;

/// One plugin binary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginPin {
    /// As the pipeline file names it.
    pub name: String,
    pub version: String,
    pub sha256: String,
    pub state_version: u32,
}

/// Such as `dedup 0.1.0 (3fa9c1d2)`.
impl std::fmt::Display for PluginPin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {} ({:.8})", self.name, self.version.escape_debug(), self.sha256)
    }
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
