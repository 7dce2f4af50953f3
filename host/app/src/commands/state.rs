//! `weir state`.

use std::{
    io::{self, Write},
    sync::Arc,
};

use anyhow::{Result, ensure};
use weir_core::{checkpoint::CheckpointId, pipeline::is_plain_name};

use super::{or_dash, table};
use crate::{
    admin::{
        savepoints,
        state::{self, KeyState, StateEntry},
    },
    client::{ClientFlags, name},
    settings::Settings,
};

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline
    #[arg(value_parser = name)]
    name: String,
    /// The operator's id
    id: String,
    /// A value for each field of the operator's key
    #[arg(allow_negative_numbers = true)]
    key: Vec<String>,
    /// Look in this savepoint's folder or URL, or in the one with this id [default: the last checkpoint]
    #[arg(long, value_name = "PATH|ID")]
    savepoint: Option<String>,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(settings: &Settings, Args { name, id, key, savepoint, client: flags }: Args) -> Result<()> {
    ensure!(is_plain_name(&id), "`{id}` is no operator's id");
    if let Some(location) = savepoint.as_ref().filter(|which| which.parse::<CheckpointId>().is_err()) {
        let host = settings.host()?;
        let found = weir_engine::savepoints::open(&host, location)?;
        ensure!(found.savepoint.name == name, "{location} is a savepoint of {}", found.savepoint.name);
        return flags.print(&state::saved(&host, &found, &id, &key)?, describe);
    }
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(key.iter().map(|field| ("key", field)).chain(savepoint.iter().map(|id| ("savepoint", id))));
    let path = format!("state/{id}?{}", query.finish());
    let found = flags.reach(settings, &name)?.call("GET", &path, &(), |stored| match &savepoint {
        Some(savepoint) => state::saved(stored.host, &savepoints::find(stored, savepoint)?, &id, &key),
        None => state::latest(stored, || Ok(stored.last_checkpoint(&*stored.connect()?)?.map(Arc::new)), &id, &key),
    })?;
    flags.print(&found, describe)
}

fn describe(KeyState { checkpoint, entries }: &KeyState, out: &mut dyn Write) -> io::Result<()> {
    if entries.is_empty() {
        return writeln!(out, "this key has no state in checkpoint {checkpoint}");
    }
    let row = |StateEntry { state, item, value, expires, .. }: &StateEntry| {
        let name = item.as_ref().map_or_else(|| state.clone(), |item| format!("{state}[{item}]"));
        [name, or_dash(expires.as_ref()), value.to_string()]
    };
    writeln!(out, "in checkpoint {checkpoint}")?;
    table(out, ["STATE", "EXPIRES", "VALUE"], 3, entries.iter().map(row))
}
