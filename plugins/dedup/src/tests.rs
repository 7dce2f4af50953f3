use std::collections::BTreeMap;

use weir_sdk::testing::{Harness, Json, json};

use super::*;

fn on_changes(config: Json) -> Result<Harness<Dedup>> {
    Harness::open_on_changes(config, &["id"])
}

fn postgres(op: &str, id: u32, value: u64, lsn: u64) -> Json {
    json!({"$op": op, "id": id, "v": value, "$source.lsn": lsn, "$source.ts_ms": lsn})
}

fn mysql(server: u32, file: &str, pos: u32, gtid: Option<&str>, time: u32) -> Json {
    json!({"$op": "u", "id": 1, "v": time, "$source.server_id": server, "$source.file": file, "$source.pos": pos,
        "$source.row": 0, "$source.gtid": gtid, "$source.ts_ms": time})
}

/// Whether each is kept, with a restart after each.
fn kept(mut harness: Harness<Dedup>, records: &[Json]) -> Result<Vec<bool>> {
    let push = |record: &Json| {
        harness.push(0, record.clone())?;
        harness.restart()?;
        Ok(!harness.take_output().is_empty())
    };
    records.iter().map(push).collect()
}

fn table(changes: &[Json]) -> BTreeMap<String, Json> {
    let mut rows = BTreeMap::new();
    for change in changes {
        match change["$op"].as_str() {
            Some("d") => rows.remove(&change["id"].to_string()),
            _ => rows.insert(change["id"].to_string(), change["v"].clone()),
        };
    }
    rows
}

/// With `is_awkward`, it also has what makes a repeat ambiguous: incremental snapshots, and transactions that were open
/// during a snapshot.
fn log(random: &mut fastrand::Rng, is_awkward: bool) -> Vec<Json> {
    let (mut log, mut rows) = (Vec::new(), [None; 4]);
    for step in 1..60 {
        let (id, lsn) = (random.u32(..4), step * 10);
        match (random.u8(..10), rows[id as usize]) {
            (0, Some(value)) => {
                log.push(postgres("r", id, value, lsn));
                if is_awkward && random.bool() {
                    log.push(postgres("u", id, step, lsn - 1));
                    rows[id as usize] = Some(step);
                }
            }
            (1, Some(value)) if is_awkward => {
                log.push(
                    json!({"$op": "r", "id": id, "v": value, "$source.snapshot": "incremental", "$source.ts_ms": lsn}),
                );
            }
            (2 | 3, Some(value)) => {
                log.extend([postgres("d", id, value, lsn), json!({"$op": "d", "id": id})]);
                rows[id as usize] = None;
            }
            (_, row) => {
                log.push(postgres(if row.is_some() { "u" } else { "c" }, id, step, lsn));
                rows[id as usize] = Some(step);
            }
        }
    }
    log
}

#[test]
fn repeated_stretches_of_a_log_are_dropped_and_nothing_else() -> Result<()> {
    for seed in 0..400 {
        let (mut random, is_awkward) = (fastrand::Rng::with_seed(seed), seed % 2 == 1);
        let (log, mut harness) = (log(&mut random, is_awkward), on_changes(json!({"ttl": "forever"}))?);
        let (mut sent, mut output) = (Vec::new(), Vec::new());
        let starts_change = |at: &usize| log.get(*at).is_none_or(|next| next.get("$source.ts_ms").is_some());
        for end in 1..=log.len() {
            sent.push(&log[end - 1]);
            if random.u8(..8) == 0 && starts_change(&end) {
                sent.extend(&log[(random.usize(..end)..).find(starts_change).unwrap_or(end)..end]);
            }
        }
        for record in sent {
            harness.push(0, record.clone())?;
            output.extend(harness.take_output());
        }
        assert_eq!(table(&output), table(&log), "seed {seed}");
        assert!(is_awkward || output == log, "seed {seed}");
    }
    Ok(())
}

#[test]
fn different_changes_at_one_position_are_all_kept_once() -> Result<()> {
    let (delete, create) = (postgres("d", 1, 5, 10), postgres("c", 1, 5, 10));
    assert_eq!(
        kept(on_changes(json!({"ttl": "1h"}))?, &[delete.clone(), create.clone(), delete, create])?,
        [true, true, false, false]
    );
    Ok(())
}

#[test]
fn a_tombstone_alone_is_a_delete_and_a_truncate_passes_once() -> Result<()> {
    let (create, truncate) = (postgres("c", 1, 5, 10), json!({"$op": "t", "$source.lsn": 20}));
    let records = [create.clone(), json!({"$op": "d", "id": 1}), create, truncate.clone(), truncate];
    assert_eq!(kept(on_changes(json!({"ttl": "1h"}))?, &records)?, [true, true, true, true, false]);
    Ok(())
}

#[test]
fn a_failover_is_followed_by_gtids_and_stops_the_pipeline_without() -> Result<()> {
    let harness = || on_changes(json!({"ttl": "forever"}));
    let (old, new) = (mysql(1, "a.000009", 900, Some("aa:7"), 1), mysql(2, "b.000001", 50, Some("bb:1"), 2));
    let replicated = mysql(1, "b.000001", 10, Some("aa:6"), 0);
    assert_eq!(kept(harness()?, &[old.clone(), replicated, new.clone(), old, new])?, [true, false, true, false, false]);
    let rotated =
        [mysql(1, "a.999999", 900, None, 1), mysql(1, "a.1000000", 4, None, 2), mysql(1, "a.999999", 900, None, 1)];
    assert_eq!(kept(harness()?, &rotated)?, [true, true, false]);

    for (after, words) in [
        (mysql(2, "a.000001", 50, None, 2), "another server"),
        (mysql(1, "a.000001", 50, None, 2), "earlier in the log"),
        (json!({"$op": "u", "id": 1, "$source.ts_ms": 3}), "no position"),
    ] {
        let error = kept(harness()?, &[mysql(1, "a.000009", 900, None, 1), after]).unwrap_err().to_string();
        assert!(error.contains(words) && error.contains("--drop-state"), "{error}");
    }
    Ok(())
}

#[test]
fn a_field_orders_changes_and_the_position_breaks_its_ties() -> Result<()> {
    let with =
        |op, version: u64, lsn, note: &str| json!({"$op": op, "id": 1, "v": version, "note": note, "$source.lsn": lsn});
    let records = [
        with("c", 5, 20, "a"),
        with("u", 4, 30, "older"),
        with("u", 6, 10, "newer, though earlier in the log"),
        with("u", 6, 40, "tie"),
        with("u", 6, 35, "tie, earlier"),
        with("d", 0, 50, ""),
        with("c", 1, 60, "its versions begin again"),
        with("u", 6, 40, "tie"),
    ];
    let kept = kept(on_changes(json!({"ttl": "1h", "newest": "v"}))?, &records)?;
    assert_eq!(kept, [true, false, true, true, false, true, true, false]);
    Ok(())
}

#[test]
fn outside_a_change_stream_times_compare_by_their_instant() -> Result<()> {
    let times = [
        "2027-01-02T10:00:00Z",
        "2027-01-02T10:00:00.5Z",
        "2027-01-02T11:00:00.5+01:00",
        "2027-01-02T10:00:00.4Z",
        "2027-01-02 10:00:01Z",
    ];
    let harness = Harness::open(json!({"ttl": "1h", "newest": "at"}), &["id"])?;
    assert_eq!(kept(harness, &times.map(|at| json!({"id": 1, "at": at})))?, [true, true, false, false, true]);
    Ok(())
}
