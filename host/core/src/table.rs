//! A sink that is a lakehouse table, and what a checkpoint keeps of it. `docs/iceberg.md` and `docs/hudi.md` have its settings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{chain::Link, tasks::Seat};

pub const DEFAULT_CATALOG: &str = "default";
/// Of a [`Pending`] commit's work.
pub const WORK_FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableSink {
    /// None for an Iceberg table.
    pub hudi: Option<Hudi>,
    pub namespace: Vec<String>,
    pub name: String,
    /// Under pyiceberg's keys. Hudi has no catalog, so for it these are only the store's.
    pub catalog: BTreeMap<String, String>,
    /// None to upsert if there is a key or a change stream.
    pub upserts: Option<bool>,
    pub key: Vec<String>,
    pub evolves: bool,
    /// Names and types. This and the two below count only for a table that is created.
    pub columns: Vec<(String, String)>,
    pub partition_by: Vec<String>,
    pub properties: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hudi {
    /// A URL or an absolute path, with no `/` at its end.
    pub path: String,
    /// Whether it takes the lock that the table's other writers take.
    pub locks: bool,
}

impl TableSink {
    pub fn catalog_name(&self) -> &str {
        self.catalog.get("name").map_or(DEFAULT_CATALOG, |name| name)
    }

    /// Such as `shop.orders`.
    pub fn full_name(&self) -> String {
        self.namespace.iter().map(|part| format!("{part}.")).collect::<String>() + &self.name
    }
}

impl std::fmt::Display for TableSink {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if let Some(Hudi { path, .. }) = &self.hudi {
            return write!(f, "the table {path}");
        }
        write!(f, "the table {}", self.full_name())?;
        match self.catalog_name() {
            DEFAULT_CATALOG => Ok(()),
            catalog => write!(f, " in {catalog}"),
        }
    }
}

/// Who writes to a table. Kafka's fencing lets only one host at a time commit checkpoints as the same author.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    pub kafka_cluster: String,
    pub pipeline: String,
    pub seat: Option<Seat>,
}

impl Author {
    /// Whether, once it commits rows, `other` will never commit any that it had begun earlier.
    pub fn succeeds(&self, other: &Self) -> bool {
        let division = |author: &Self| author.seat.map(|seat| seat.since);
        (&self.kafka_cluster, &self.pipeline) == (&other.kafka_cluster, &other.pipeline)
            && (self.seat == other.seat || division(self) != division(other))
    }
}

/// Whether a catalog's key holds a secret.
pub fn is_secret(key: &str) -> bool {
    key.starts_with("header.")
        || ["token", "credential", "secret", "secret-access-key", "account-key"].iter().any(|end| key.ends_with(end))
}

/// Where a pipeline stands with a table.
///
/// Its commits form a chain. Each sets a property of the table to name itself, and is made only if that property names
/// the one before. So none is made twice, by whichever host, and expiry of snapshots changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableState {
    /// None until the table exists.
    pub uuid: Option<String>,
    /// The property's name. A chain that starts anew gets another.
    pub marker: String,
    /// The last commit before this checkpoint's.
    pub committed: Option<TableCommit>,
    /// None if the checkpoint has nothing for the table.
    pub pending: Option<Pending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableCommit {
    pub snapshot: i64,
    /// It grows from each of the table's snapshots to the next.
    pub order: i64,
}

/// A commit that follows its checkpoint's, and so may not have been made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    /// The id that its snapshot is to have.
    pub snapshot: i64,
    /// What that snapshot says of the checkpoint.
    pub summary: BTreeMap<String, String>,
    /// Its files and keys, as the table has encoded them.
    pub work: Link,
}

impl TableState {
    /// The snapshot that has the checkpoint's rows. None if there have been none.
    pub fn latest(&self) -> Option<i64> {
        self.pending.as_ref().map(|pending| pending.snapshot).or(self.committed.map(|commit| commit.snapshot))
    }
}
