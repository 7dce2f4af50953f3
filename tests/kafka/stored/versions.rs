//! No version of a stored format goes without a fixture.

use std::{collections::BTreeSet, process::Command};

use anyhow::{Context, Result};
use serde_json::Value;
use weir_rig::{root, tools};

use super::{
    files,
    fixture::{Fixture, SAVEPOINT},
    servers::{COMMIT, REDIS, ROWS},
    tasks::TASKS,
};

/// A format, by the constant that has its version or by its plugin, and a version of it.
type Version = (String, u64);

fn number(text: &str) -> Option<u64> {
    text.split(|character: char| !character.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

/// Each constant named `...FORMAT` in the host or the SDK, the contract's minor version, and the standard plugins' state.
fn current() -> Result<BTreeSet<Version>> {
    let mut versions = BTreeSet::new();
    let sources = [files::read(&root().join("host"))?, files::read(&root().join("sdk"))?];
    // The templates link to the SDK.
    for (path, source) in sources.into_iter().flatten().filter(|(path, _)| !path.contains("templates/")) {
        for line in String::from_utf8_lossy(&source).lines() {
            let constant = line.split_once("const ").and_then(|(_, rest)| rest.split_once("FORMAT: "));
            let Some((prefix, rest)) = constant else { continue };
            let name = if prefix.is_empty() { path.clone() } else { format!("{prefix}FORMAT") };
            versions.extend(rest.split_once('=').and_then(|(_, value)| Some((name, number(value)?))));
        }
    }
    let wit = std::fs::read(root().join("wit/plugin.wit"))?;
    versions.insert(("contract".into(), contract(&wit).context("the WIT has no version")?));
    for plugin in ["dedup", "window"] {
        let mut weir = Command::new(env!("CARGO_BIN_EXE_weir"));
        let described = tools::run(weir.current_dir(files::stored()).args(["plugin", "inspect", plugin, "--json"]))?;
        let version = described.split_once("\"state_version\"").and_then(|(_, rest)| number(rest));
        versions.insert((plugin.into(), version.context("the plugin has no state version")?));
    }
    Ok(versions)
}

/// 1 for 1.0, 2 for 1.1, and so on.
fn contract(bytes: &[u8]) -> Option<u64> {
    let text = String::from_utf8_lossy(bytes);
    let (_, minor) =
        text.split_once("weir:plugin/operator@1.").or_else(|| text.split_once("package weir:plugin@1."))?;
    Some(number(minor)? + 1)
}

fn items(json: &Value) -> Vec<&Value> {
    json.as_object().into_iter().flat_map(|all| all.values()).chain(json.as_array().into_iter().flatten()).collect()
}

fn versions_in(fixture: &Fixture) -> Result<Vec<Version>> {
    let mut found = Vec::new();
    let mut note = |format: &str, version: Option<u64>| found.extend(version.map(|version| (format.into(), version)));
    let sealed = fixture.json(SAVEPOINT)?;
    let manifest = &sealed["savepoint"]["manifest"];
    note("SAVEPOINT_FORMAT", sealed["format"].as_u64());
    note("MANIFEST_FORMAT", manifest["format"].as_u64());
    note("COMMIT_FORMAT", fixture.json(COMMIT)?["format"].as_u64());
    for operator in items(&manifest["operators"]) {
        let name = operator["plugin"]["name"].as_str().unwrap_or_default();
        items(&operator["shards"]).iter().for_each(|chain| note(name, chain["links"][0]["state_version"].as_u64()));
    }
    for table in items(&manifest["tables"]) {
        note("WORK_FORMAT", table["pending"]["work"]["state_version"].as_u64());
    }
    for value in items(&fixture.json(REDIS)?) {
        note("io/src/redis/ledger.rs", value["format"].as_str().and_then(number));
        let mark = items(value).into_iter().filter_map(Value::as_str).find(|text| text.contains(" whole "));
        note("io/src/redis/marks.rs", mark.and_then(number));
    }
    if let Some(tasks) = fixture.tasks()? {
        tasks.packets.iter().for_each(|(.., packet)| note("PACKET_FORMAT", Some(packet[0].into())));
        let identity = tasks.registers.iter().find(|(key, _)| key.starts_with("identity/"));
        note("CLUSTER_FORMAT", identity.and_then(|(_, value)| number(value.as_ref()?)));
    }
    for (path, bytes) in &fixture.files {
        let text = String::from_utf8_lossy(bytes);
        match path.rsplit('.').next() {
            Some("wasm") => note("contract", contract(bytes)),
            Some("state") => {
                note("FILE_FORMAT", Some(bytes[8].into()));
                // The SDK writes chunks, and `weir state` reads them too.
                ["src/state/mod.rs", "CHUNK_FORMAT"].iter().for_each(|format| note(format, Some(bytes[12].into())));
            }
            _ if path == TASKS => {}
            _ if path == ROWS => note("io/src/redis/sink.rs", number(&text)),
            _ if path.contains("/rows-") => {
                note("engine/src/run/rows/origin.rs", fixture.json(path)?["format"].as_u64())
            }
            _ if path.contains("/weir/log/") => note("lake/src/hudi/log.rs", fixture.json(path)?["format"].as_u64()),
            _ if path.contains("@serve") => note("ENTRY_FORMAT", fixture.json(path)?["format"].as_u64()),
            Some("json") => {
                note("MARKER_FORMAT", text.split_once(r#"{\"format\":"#).and_then(|(_, rest)| number(rest)))
            }
            _ => {}
        }
    }
    Ok(found)
}

#[test]
fn every_version_of_every_format_has_a_fixture() -> Result<()> {
    let stored = Fixture::all()?.iter().map(versions_in).collect::<Result<Vec<_>>>()?.concat();
    let so_far = |(format, last): Version| (1..=last).map(move |version| (format.clone(), version));
    let expected: BTreeSet<Version> = current()?.into_iter().flat_map(so_far).collect();
    let lacking = Vec::from_iter(expected.iter().filter(|version| !stored.contains(version)));
    assert!(lacking.is_empty(), "no fixture has {lacking:?}; tests/stored/README.md says how to add one");
    let unknown = Vec::from_iter(stored.iter().filter(|(format, _)| !expected.contains(&(format.clone(), 1))));
    assert!(unknown.is_empty(), "the sources have no version for {unknown:?}");
    Ok(())
}
