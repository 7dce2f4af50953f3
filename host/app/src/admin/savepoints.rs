use anyhow::Result;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{
    checkpoint::{CheckpointId, OperatorState},
    time,
};
use weir_engine::{Stored, savepoints::Found};

use super::Plugin;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TakeSavepoint {
    /// A new or empty folder on the host's machine, or a URL. The default is one in the state store.
    pub to: Option<String>,
}

/// A savepoint or a restore point.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Savepoint {
    pub id: String,
    pub pipeline: String,
    /// Its folder or URL. Null for a restore point.
    pub path: Option<String>,
    pub reason: String,
    pub created: String,
    pub operators: Vec<SavedOperator>,
    /// From `TOPIC:PARTITION` to the next offset to read.
    pub offsets: IndexMap<String, i64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SavedOperator {
    pub id: String,
    pub plugin: Plugin,
    pub state_bytes: u64,
}

impl From<Found> for Savepoint {
    fn from(Found { savepoint, location, .. }: Found) -> Self {
        let manifest = &savepoint.manifest;
        let operator = |operator: &OperatorState| SavedOperator {
            id: operator.id.clone(),
            plugin: (&operator.plugin).into(),
            state_bytes: operator.bytes(),
        };
        Self {
            id: manifest.id.to_string(),
            operators: manifest.operators.iter().map(operator).collect(),
            offsets: manifest.partitions.iter().map(|state| (state.name(), state.offset.0)).collect(),
            pipeline: savepoint.name,
            path: location,
            reason: savepoint.reason,
            created: time::display(savepoint.created),
        }
    }
}

pub fn take(stored: &Stored, request: &TakeSavepoint) -> Result<Savepoint> {
    Ok(stored.take_savepoint(request.to.as_deref())?.into())
}

pub fn list(stored: &Stored) -> Result<Vec<Savepoint>> {
    let (all, unreadable) = stored.savepoints()?;
    unreadable.iter().for_each(|why| tracing::warn!("{why}"));
    Ok(all.into_iter().map(Into::into).collect())
}

/// By its id, which is never taken for a path.
pub fn find(stored: &Stored, id: &str) -> Result<Found> {
    Ok(stored.savepoint(id.parse::<CheckpointId>().map_err(anyhow::Error::msg)?)?)
}
