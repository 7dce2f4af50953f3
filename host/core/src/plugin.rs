//! What a plugin says about itself, in the host's terms. `wit/plugin.wit` has the meanings.

use serde::{Deserialize, Serialize};

use crate::pipeline::is_plain_name;

/// The binary of each operator, by its id.
pub type Pins = std::collections::BTreeMap<String, PluginPin>;

/// One plugin binary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginPin {
    /// As the pipeline file names it, without any version.
    pub name: String,
    pub version: String,
    pub sha256: String,
    pub state_version: u32,
}

/// A plugin's name and version, from `NAME` or `NAME@VERSION`. None unless both are safe in a file's name.
pub fn split_reference(reference: &str) -> Option<(&str, Option<&str>)> {
    let (name, version) = reference.split_once('@').map_or((reference, None), |(name, version)| (name, Some(version)));
    (is_plain_name(name) && version.is_none_or(|version| version.split('+').all(is_plain_name)))
        .then_some((name, version))
}

/// Whether it is the wanted version or one below it: `1.2` stands for `1.2.7`, and not for `1.20`.
pub fn is_within(version: &str, wanted: &str) -> bool {
    version.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl PluginPin {
    /// Whether a pipeline file can mean it by this `NAME` or `NAME@VERSION`.
    pub fn answers_to(&self, reference: &str) -> bool {
        split_reference(reference).is_some_and(|(name, wanted)| {
            name == self.name && wanted.is_none_or(|wanted| is_within(&self.version, wanted))
        })
    }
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
    pub allows_no_key: bool,
    pub fields: Vec<String>,
    /// A table, and the fields of its key.
    pub lookups: Vec<(String, Vec<String>)>,
    pub time: bool,
    pub state_settings: Option<String>,
    pub side_outputs: Vec<String>,
    /// Its results are a change stream.
    pub gives_changes: bool,
}
