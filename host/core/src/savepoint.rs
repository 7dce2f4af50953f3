//! Checkpoints that are kept: restore points inside a pipeline's store, and savepoints in folders of their own.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    Millis,
    checkpoint::{BadFormat, Manifest, decode, sha256},
};

pub const SAVEPOINT_FORMAT: u32 = 4;
/// How long a restore point lasts.
pub const RESTORE_POINT_LIFE: Millis = 14 * weir_wit::duration::DAY;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Savepoint {
    /// The pipeline's name.
    pub name: String,
    /// The store that it came from.
    pub deployment: String,
    pub created: Millis,
    /// Why it was kept, such as `upgrade`.
    pub reason: String,
    pub manifest: Manifest,
}

/// No commit record vouches for a savepoint, so it carries its own hash.
#[derive(Serialize, Deserialize)]
struct Sealed {
    format: u32,
    sha256: String,
    savepoint: Box<RawValue>,
}

impl Savepoint {
    /// The same for every copy of one checkpoint.
    pub fn identity(&self) -> String {
        format!("{}/{}", self.deployment, self.manifest.id)
    }

    pub fn encode(&self) -> Vec<u8> {
        let savepoint = serde_json::value::to_raw_value(self).expect("a savepoint is JSON");
        let sealed = Sealed { format: SAVEPOINT_FORMAT, sha256: sha256(savepoint.get()), savepoint };
        serde_json::to_vec(&sealed).expect("a savepoint is JSON")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, BadFormat> {
        let Sealed { sha256: hash, savepoint, .. } = decode(bytes, SAVEPOINT_FORMAT)?;
        if sha256(savepoint.get()) != hash {
            return Err(BadFormat::Damaged(serde::de::Error::custom("it does not have its hash")));
        }
        let savepoint: Self = serde_json::from_str(savepoint.get())?;
        savepoint.manifest.check_formats().map(|()| savepoint)
    }
}
