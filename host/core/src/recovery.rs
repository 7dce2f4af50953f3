//! How a start goes on from what Kafka, Redis and the state store hold. The Kafka commit decides.

use std::collections::BTreeMap;

use crate::checkpoint::{BadFormat, CheckpointId, CommitRecord, Manifest, sha256};

/// What was found after the earlier producer had been fenced.
pub struct Facts {
    pub commit: Option<Committed>,
    pub redis: InRedis,
    /// The newest manifest in the store that has a parent, and so proves an earlier commit.
    pub manifest_with_parent: Option<CheckpointId>,
}

/// The last commit record, and the bytes of the manifest that it names, if the store has them.
pub struct Committed {
    pub record: CommitRecord,
    pub manifest: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InRedis {
    pub checkpoint: Option<Recorded>,
    pub offsets: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recorded {
    pub id: CheckpointId,
    pub manifest_sha256: String,
    /// Of the offsets as Weir wrote them, to notice an edit even when Redis is behind.
    pub offsets_sha256: String,
}

impl InRedis {
    /// What Redis holds once it has recorded a checkpoint.
    pub fn of(manifest: &Manifest, manifest_sha256: &str) -> Self {
        let (offsets, manifest_sha256) = (manifest.offsets(), manifest_sha256.to_owned());
        let checkpoint = Recorded { id: manifest.id, manifest_sha256, offsets_sha256: digest(&offsets) };
        Self { checkpoint: Some(checkpoint), offsets }
    }
}

fn digest(offsets: &BTreeMap<String, String>) -> String {
    sha256(offsets.iter().map(|(partition, offset)| format!("{partition}={offset}\n")).collect::<String>())
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    FirstStart,
    Resume(Manifest),
    /// Redis is behind or empty: record this checkpoint there, then resume.
    CatchUp(Manifest),
}

/// A reason to stop, with the operator's choices. `NAME` stands for the pipeline's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error(
        "the last commit in Kafka is of checkpoint {0}, whose manifest is not in the state store. Point --state at \
         the store that this pipeline has used, or restore that store from a backup. {START_OVER}"
    )]
    ManifestMissing(CheckpointId),
    #[error("the manifest of checkpoint {0} cannot be used: {1}. Restore it from a backup. {START_OVER}")]
    ManifestUnusable(CheckpointId, String),
    #[error("the manifest of checkpoint {0}: {1}")]
    ManifestNewer(CheckpointId, String),
    #[error(
        "Redis has checkpoint {redis}, but the last commit in Kafka is of {kafka}: Kafka has lost commits, and their \
         output with them, or this is another cluster. Check --kafka and --redis. To go on from Kafka's checkpoint, \
         delete the Redis keys weir:{{NAME}}:checkpoint and weir:{{NAME}}:offsets"
    )]
    RedisAhead { redis: CheckpointId, kafka: CheckpointId },
    #[error(
        "the topic weir.NAME.commits has no commit, but {place} has checkpoint {id}: the topic was deleted, or this \
         is another cluster. Check --kafka. {START_OVER}"
    )]
    CommitsLost { place: &'static str, id: CheckpointId },
    #[error(
        "the offsets in the Redis hash weir:{{NAME}}:offsets were changed by hand, and no longer match the \
         checkpoint's state. Delete that key to go on from the last checkpoint. To read from other offsets, then use \
         `weir offsets NAME --to`"
    )]
    OffsetsEdited,
    #[error(
        "this is a first start, but the Redis hash weir:{{NAME}}:offsets already holds offsets that Weir has no \
         checkpoint for. Give the pipeline another name, or delete that key"
    )]
    ForeignOffsets,
}

const START_OVER: &str = "To start over, which repeats output, give the pipeline a new name";

/// The manifest that a commit record names, from the bytes that the store has for it.
pub fn committed_manifest(record: &CommitRecord, bytes: Option<Vec<u8>>) -> Result<Manifest, Doubt> {
    let id = record.checkpoint;
    let bytes = bytes.ok_or(Doubt::ManifestMissing(id))?;
    if sha256(&bytes) != record.manifest_sha256 {
        return Err(Doubt::ManifestUnusable(id, "it does not have the hash that was committed".into()));
    }
    Manifest::decode(&bytes).map_err(|error| match error {
        BadFormat::Damaged(_) => Doubt::ManifestUnusable(id, error.to_string()),
        newer => Doubt::ManifestNewer(id, newer.to_string()),
    })
}

pub fn decide(facts: Facts) -> Result<Decision, Doubt> {
    let InRedis { checkpoint: recorded, offsets } = &facts.redis;
    let Some(Committed { record, manifest }) = facts.commit else {
        return match (recorded, facts.manifest_with_parent) {
            (Some(recorded), _) => Err(Doubt::CommitsLost { place: "Redis", id: recorded.id }),
            (None, Some(id)) => Err(Doubt::CommitsLost { place: "the state store", id }),
            (None, None) if offsets.is_empty() => Ok(Decision::FirstStart),
            (None, None) => Err(Doubt::ForeignOffsets),
        };
    };

    let (id, manifest) = (record.checkpoint, committed_manifest(&record, manifest)?);
    let expected = InRedis::of(&manifest, &record.manifest_sha256);
    match recorded {
        _ if facts.redis == expected => Ok(Decision::Resume(manifest)),
        Some(redis) if redis.id > id || redis.id == id && redis.manifest_sha256 != record.manifest_sha256 => {
            Err(Doubt::RedisAhead { redis: redis.id, kafka: id })
        }
        // The offsets in Redis are the tasks' to keep.
        _ if manifest.division.is_some() => Ok(Decision::Resume(manifest)),
        _ if offsets.is_empty() || *offsets == expected.offsets => Ok(Decision::CatchUp(manifest)),
        Some(redis) if redis.id < id && redis.offsets_sha256 == digest(offsets) => Ok(Decision::CatchUp(manifest)),
        _ => Err(Doubt::OffsetsEdited),
    }
}
