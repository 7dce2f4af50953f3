//! Manifests, savepoint files and commit records are refused, by name if they are newer, or come back as they were.

use std::fmt::Debug;

use serde::Serialize;
use serde_json::Value;
use weir_core::{
    chain::LiveChain,
    checkpoint::{BadFormat, COMMIT_FORMAT, CommitRecord, MANIFEST_FORMAT, Manifest, sha256},
    recovery::{Committed, Decision, Facts, InRedis, decide},
    savepoint::{SAVEPOINT_FORMAT, Savepoint},
};

pub fn check(input: &[u8]) {
    round_trip(input, COMMIT_FORMAT, CommitRecord::decode);
    if let Some(manifest) = round_trip(input, MANIFEST_FORMAT, Manifest::decode) {
        resume(manifest, input);
    }
    // No mutation keeps a hash right, so the input is also sealed as a savepoint's contents.
    let seal = format!(r#"{{"format":{SAVEPOINT_FORMAT},"sha256":"{}","savepoint":"#, sha256(input));
    for file in [input, &[seal.as_bytes(), input, b"}"].concat()] {
        if let Ok(savepoint) = Savepoint::decode(file) {
            assert!(savepoint.manifest.format <= MANIFEST_FORMAT, "a newer manifest was read");
            assert_eq!(Savepoint::decode(&savepoint.encode()).unwrap(), savepoint);
        }
    }
}

fn round_trip<T>(bytes: &[u8], known: u32, decode: fn(&[u8]) -> Result<T, BadFormat>) -> Option<T>
where
    T: Debug + PartialEq + Serialize,
{
    let format = serde_json::from_slice::<Value>(bytes).ok().and_then(|json| json.get("format")?.as_u64());
    let read = decode(bytes).ok()?;
    assert!(format.is_none_or(|format| format <= known.into()));
    let mut json = serde_json::to_value(&read).unwrap();
    assert_eq!(decode(json.to_string().as_bytes()).unwrap(), read);
    json["format"] = (known + 1).into();
    assert!(matches!(decode(json.to_string().as_bytes()), Err(BadFormat::Newer(newer)) if newer.found == known + 1));
    Some(read)
}

/// What a start does with it.
fn resume(manifest: Manifest, bytes: &[u8]) {
    let (checkpoint, manifest_sha256) = (manifest.id, sha256(bytes));
    let redis = InRedis::of(&manifest, &manifest_sha256);
    let record = CommitRecord { format: COMMIT_FORMAT, deployment: String::new(), checkpoint, manifest_sha256 };
    let commit = Some(Committed { record, manifest: Some(bytes.to_vec()) });
    assert!(manifest.state_files().len() <= manifest.links().map(|link| link.chunks.len()).sum());
    for operator in &manifest.operators {
        assert_eq!(operator.meaning.conflict_with(&operator.meaning), None);
        for chain in operator.shards.values() {
            LiveChain::new(chain.clone()).next_scope(operator.plugin.state_version);
        }
    }
    assert_eq!(decide(Facts { commit, redis, manifest_with_parent: None }), Ok(Decision::Resume(manifest)));
}

/// The commit records and the savepoints of `tests/stored`, and what is inside those.
pub fn seeds() -> Vec<Vec<u8>> {
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/../stored");
    let below = |folder: std::path::PathBuf| folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut seeds = Vec::new();
    for fixture in below(stored.into()).flat_map(below) {
        seeds.extend(std::fs::read(fixture.join("commit.json")));
        for file in [fixture.join("savepoint/savepoint.json"), fixture].into_iter().flat_map(std::fs::read) {
            let Ok(Value::Object(sealed)) = serde_json::from_slice(&file) else { continue };
            let inner = sealed.get("savepoint").into_iter().flat_map(|inner| [inner, &inner["manifest"]]);
            seeds.extend(inner.map(|json| json.to_string().into_bytes()).chain([file]));
        }
    }
    seeds.sort();
    seeds
}
