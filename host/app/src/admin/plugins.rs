//! The plugins that a host offers.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_engine::Library;

use super::Plugin;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Offered {
    /// What a pipeline file writes for it: `NAME` or `NAME@VERSION`.
    pub reference: String,
    pub built_in: bool,
    /// Null if its file cannot be used.
    pub plugin: Option<Plugin>,
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Inspected {
    pub plugin: Plugin,
    /// The other state versions that it reads.
    pub migrates_from: Vec<u32>,
    /// A JSON Schema.
    pub config: Value,
}

pub fn list(library: &Library) -> Vec<Offered> {
    let offered = |reference: String| {
        let offer = library.offer(&reference);
        let plugin = offer.as_ref().ok().map(|plugin| Plugin::from(&plugin.pin));
        Offered { built_in: library.is_built_in(&reference), reference, plugin, error: offer.err() }
    };
    library.references().into_iter().map(offered).collect()
}

pub fn inspect(plugin: &weir_engine::Plugin) -> Result<Inspected> {
    let config = serde_json::from_str(&plugin.config_schema).context("the plugin's config schema")?;
    Ok(Inspected { plugin: Plugin::from(&plugin.pin), migrates_from: plugin.migrates_from.clone(), config })
}
