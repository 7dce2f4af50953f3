//! What a checkpoint stores. `docs/storage.md` describes these formats; each has a version.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::{
    Millis,
    chain::{Chain, Link},
    pipeline::Partitioning,
    plugin::{Pins, PluginPin},
    replay::Replayed,
    table::{TableState, WORK_FORMAT},
    tasks::{Division, Share, split_chain_name},
};

pub const MANIFEST_FORMAT: u32 = 4;
pub const COMMIT_FORMAT: u32 = 1;

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A place in a partition. As a position, it is always the next offset to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub i64);

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Each start and each recovery claims a new generation, so no id is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CheckpointId {
    pub generation: u64,
    pub sequence: u64,
}

/// Padded, so that the text sorts as the id does.
impl fmt::Display for CheckpointId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:010}-{:012}", self.generation, self.sequence)
    }
}

impl FromStr for CheckpointId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.split_once('-').and_then(|(first, second)| first.parse().ok().zip(second.parse().ok()));
        let (generation, sequence) = parsed.ok_or_else(|| format!("`{text}` is not a checkpoint id"))?;
        Ok(Self { generation, sequence })
    }
}

impl From<CheckpointId> for String {
    fn from(id: CheckpointId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for CheckpointId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Everything needed to go on from a checkpoint. It counts only once a commit record names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub id: CheckpointId,
    /// The checkpoint committed before; None for a pipeline's first.
    pub parent: Option<CheckpointId>,
    /// The pipeline file as written.
    pub pipeline: String,
    /// The topics that it reads. Format 1 lacks them.
    #[serde(default)]
    pub inputs: Vec<String>,
    /// The topics that it writes to: the sinks, then the dead letters'.
    pub outputs: Vec<String>,
    /// Where else it writes, as [`Sink::place`](crate::sink::Sink::place) has it. Formats 1 and 2 lack them.
    #[serde(default)]
    pub places: Vec<String>,
    /// Format 1 lacks it.
    #[serde(default)]
    pub mirror_group: Option<String>,
    /// Format 1 has none.
    #[serde(default)]
    pub replayed: Replayed,
    /// The identities of the savepoints that it has been started from.
    pub savepoints: Vec<String>,
    /// It was drained, and reads no more.
    pub finished: bool,
    /// Also of topics that the pipeline no longer names, so that naming them again repeats nothing. Empty after a
    /// reset.
    pub partitions: Vec<PartitionState>,
    pub watermark: Millis,
    /// See [`FloodGuard`](crate::flood::FloodGuard).
    pub probation: Option<u32>,
    pub operators: Vec<OperatorState>,
    /// By [`chain_name`](crate::tasks::chain_name). Also those that are no longer sinks, since a commit may still be
    /// owed. Formats 1 and 2 have none.
    #[serde(default)]
    pub tables: BTreeMap<String, TableState>,
    /// Some if tasks have gone on from it, and so it no longer says where the pipeline stands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub division: Option<Division>,
    /// Some if it is a task's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    pub topic: String,
    /// Kafka's id, which tells a topic from an earlier one of the same name.
    pub topic_id: String,
    pub partition: i32,
    pub offset: Offset,
    pub watermark: Millis,
    /// None if no record has been read up to `offset`, or Kafka has deleted it since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<LastRead>,
}

/// The last record before a position. An offset and a leader epoch name one record and all that came before it, so a
/// partition that still has this one has lost nothing that was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastRead {
    pub offset: Offset,
    pub leader_epoch: i32,
}

impl PartitionState {
    pub fn name(&self) -> String {
        format!("{}:{}", self.topic, self.partition)
    }

    /// What `--accept-loss` takes when Kafka no longer has this position.
    pub fn loss_token(&self) -> String {
        format!("{}@{}", self.name(), self.offset)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperatorState {
    pub id: String,
    pub plugin: PluginPin,
    pub meaning: StateMeaning,
    /// By shard number, or before the first key by `TOPIC:PARTITION`. Shards without state are left out.
    pub shards: BTreeMap<String, Chain>,
}

impl OperatorState {
    /// In the state store.
    pub fn bytes(&self) -> u64 {
        self.shards.values().flat_map(|chain| &chain.links).map(Link::bytes).sum()
    }

    /// Of each link of each shard.
    pub fn state_versions(&self) -> impl Iterator<Item = u32> {
        self.shards.values().flat_map(|chain| &chain.links).map(|link| link.state_version)
    }
}

/// What an operator's state can only be read under.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateMeaning {
    /// None for a shard for each partition.
    pub shards: Option<u32>,
    /// For each topic, the fields that choose a record's shard.
    pub key: BTreeMap<String, Vec<String>>,
    /// Of the plugin's `state-settings`.
    pub settings_sha256: String,
    /// The settings themselves, for messages. Left out if they might hold a secret.
    pub settings: Option<String>,
    /// Some if it has a key, and yet a shard for each partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partitioning: Option<Partitioning>,
}

impl StateMeaning {
    /// Whether a record goes to the same shard under both.
    pub fn has_shards_of(&self, other: &Self) -> bool {
        (self.shards, &self.key, self.partitioning) == (other.shards, &other.key, other.partitioning)
    }

    /// Why state written under `self` cannot be read under `new`.
    pub fn conflict_with(&self, new: &Self) -> Option<String> {
        let changed_key = self.key.iter().find_map(|(topic, old)| {
            let new = new.key.get(topic).or(new.key.values().find(|new| new.len() != old.len()))?;
            (new != old).then(|| format!("its key was [{}] and is now [{}]", old.join(", "), new.join(", ")))
        });
        let shards = |shards: Option<u32>| shards.map_or("one for each partition".into(), |count| count.to_string());
        match (&self.settings, &new.settings) {
            _ if self.shards != new.shards => {
                Some(format!("its shards were {} and are now {}", shards(self.shards), shards(new.shards)))
            }
            _ if self.partitioning != new.partitioning => Some("`source.partitioned_by` has changed".into()),
            _ if changed_key.is_some() || self.settings_sha256 == new.settings_sha256 => changed_key,
            (Some(old), Some(new)) => Some(format!("its settings were `{old}` and are now `{new}`")),
            _ => Some("its config has changed".into()),
        }
    }
}

impl Manifest {
    /// As in Redis: `TOPIC:PARTITION` to the next offset to read.
    pub fn offsets(&self) -> BTreeMap<String, String> {
        self.partitions.iter().map(|partition| (partition.name(), partition.offset.to_string())).collect()
    }

    /// The topics that it reads; for format 1, all that it has read.
    pub fn inputs(&self) -> Vec<&str> {
        let mut all: Vec<&str> = self.partitions.iter().map(|state| &*state.topic).collect();
        all.dedup();
        if self.inputs.is_empty() { all } else { self.inputs.iter().map(|topic| &**topic).collect() }
    }

    /// The positions in those topics.
    pub fn positions(&self) -> impl Iterator<Item = &PartitionState> {
        self.partitions.iter().filter(|state| self.inputs.is_empty() || self.inputs.contains(&state.topic))
    }

    /// Of its operators' state, as stored.
    pub fn state_bytes(&self) -> u64 {
        self.operators.iter().map(OperatorState::bytes).sum()
    }

    /// Of a task's.
    pub fn share(&self) -> &Share {
        self.share.as_ref().expect("it is a task's")
    }

    /// That of the operators after so many cuts.
    pub fn watermark_at(&self, stage: usize) -> Millis {
        let of_cuts = self.share.iter().flat_map(|share| &share.watermarks);
        of_cuts.take(stage).last().map_or(self.watermark, |&watermark| watermark)
    }

    /// Its own chain of commits to a table, and each task's.
    pub fn chains_of<'a>(&'a self, place: &'a str) -> impl Iterator<Item = &'a TableState> {
        self.tables.iter().filter(move |(name, _)| split_chain_name(name).0 == place).map(|(_, state)| state)
    }

    pub fn pins(&self) -> Pins {
        self.operators.iter().map(|operator| (operator.id.clone(), operator.plugin.clone())).collect()
    }

    /// Whether some state is still in an earlier version than its plugin's.
    pub fn is_migrating(&self) -> bool {
        self.operators
            .iter()
            .any(|operator| operator.state_versions().any(|version| version != operator.plugin.state_version))
    }

    /// All that it has in state files.
    pub fn links(&self) -> impl Iterator<Item = &Link> {
        let state = self.operators.iter().flat_map(|operator| operator.shards.values()).flat_map(|chain| &chain.links);
        state.chain(self.tables.values().filter_map(|table| Some(&table.pending.as_ref()?.work)))
    }

    pub fn links_mut(&mut self) -> Vec<&mut Link> {
        let chains = self.operators.iter_mut().flat_map(|operator| operator.shards.values_mut());
        let work = self.tables.values_mut().filter_map(|table| Some(&mut table.pending.as_mut()?.work));
        chains.flat_map(|chain| &mut chain.links).chain(work).collect()
    }

    /// The state files that it needs: a checkpoint, and the file's number in it.
    pub fn state_files(&self) -> BTreeSet<(CheckpointId, u32)> {
        self.links().flat_map(|link| link.chunks.iter().map(|chunk| (link.checkpoint, chunk.file))).collect()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, BadFormat> {
        let manifest: Self = decode(bytes, MANIFEST_FORMAT)?;
        manifest.check_formats().map(|()| manifest)
    }

    /// Its own, and those of the commits that tables are owed.
    pub(crate) fn check_formats(&self) -> Result<(), BadFormat> {
        check_format(self.format, MANIFEST_FORMAT)?;
        for (table, pending) in self.tables.iter().filter_map(|(table, state)| Some((table, state.pending.as_ref()?))) {
            let of_table = |newer| BadFormat::NewerWork { table: table.clone(), newer };
            check_format(pending.work.state_version, WORK_FORMAT).map_err(of_table)?;
        }
        Ok(())
    }
}

/// Written in the Kafka transaction of a checkpoint's output. Its commit is the checkpoint's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitRecord {
    pub format: u32,
    /// Names the state store that holds the manifest.
    pub deployment: String,
    pub checkpoint: CheckpointId,
    pub manifest_sha256: String,
}

impl CommitRecord {
    pub fn decode(bytes: &[u8]) -> Result<Self, BadFormat> {
        decode(bytes, COMMIT_FORMAT)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it has format {found}, from a newer Weir; this one reads up to {known}")]
pub struct Newer {
    pub found: u32,
    pub known: u32,
}

pub fn check_format(found: u32, known: u32) -> Result<(), Newer> {
    if found > known { Err(Newer { found, known }) } else { Ok(()) }
}

#[derive(Debug, thiserror::Error)]
pub enum BadFormat {
    #[error(transparent)]
    Newer(#[from] Newer),
    #[error("the commit that {table} is owed: {newer}")]
    NewerWork { table: String, newer: Newer },
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

impl BadFormat {
    /// What was read, or None if it is damaged. What is newer stays an error, since it must never be taken for absent.
    pub fn unless_damaged<T>(read: Result<T, Self>) -> Result<Option<T>, Self> {
        if let Err(Self::Damaged(_)) = read { Ok(None) } else { read.map(Some) }
    }
}

/// Reads a JSON object whose `format` is at most `known`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], known: u32) -> Result<T, BadFormat> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    check_format(serde_json::from_slice::<Versioned>(bytes)?.format, known)?;
    Ok(serde_json::from_slice(bytes)?)
}
