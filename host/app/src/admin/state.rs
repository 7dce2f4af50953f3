//! One key's state.

use std::sync::Arc;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_core::{checkpoint::Manifest, time};
use weir_engine::{
    Host, Stored,
    savepoints::Found,
    state::{Entry, of_key},
};
use weir_io::store::StateStore;

/// How often to start again when a running pipeline cleans a checkpoint up while it is being read.
const TRIES: usize = 20;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KeyState {
    /// The checkpoint that it is from.
    pub checkpoint: String,
    pub entries: Vec<StateEntry>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StateEntry {
    /// What the plugin calls this state.
    pub state: String,
    /// The key in a map, or the number in a list.
    pub item: Option<Value>,
    /// As it is stored.
    pub value: Value,
    /// In event time. Null for never.
    pub expires: Option<String>,
    pub state_version: u32,
}

pub fn latest(
    stored: &Stored,
    last_checkpoint: impl Fn() -> Result<Option<Arc<Manifest>>>,
    operator: &str,
    key: &[String],
) -> Result<KeyState> {
    let last = || last_checkpoint()?.with_context(|| format!("{} has no checkpoint yet", stored.name));
    let (mut manifest, mut tries) = (last()?, 0..TRIES);
    loop {
        match read(stored.host, &stored.store, &manifest, operator, key) {
            Err(_) if std::mem::replace(&mut manifest, last()?).id != manifest.id && tries.next().is_some() => {}
            state => return state,
        }
    }
}

pub fn saved(host: &Host, found: &Found, operator: &str, key: &[String]) -> Result<KeyState> {
    read(host, &found.store, &found.savepoint.manifest, operator, key)
}

/// `null` stands for that text if it has any state, and else for a missing field.
fn read(host: &Host, store: &StateStore, manifest: &Manifest, operator: &str, key: &[String]) -> Result<KeyState> {
    let find = |null: Option<&str>| {
        let fields: Vec<_> = key.iter().map(|field| if field == "null" { null } else { Some(&**field) }).collect();
        of_key(host, store, manifest, operator, &fields)
    };
    let mut entries = find(Some("null"))?;
    if entries.is_empty() && key.iter().any(|field| field == "null") {
        entries = find(None)?;
    }
    let view = |Entry { state, item, value, expires, state_version }| StateEntry {
        state,
        item,
        value,
        expires: expires.map(time::display),
        state_version,
    };
    Ok(KeyState { checkpoint: manifest.id.to_string(), entries: entries.into_iter().map(view).collect() })
}
