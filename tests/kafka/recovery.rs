//! What a start does about what it finds in Redis, the commit topic and the state store.

use std::fs;

use anyhow::Result;
use serde_json::json;

use crate::job::{KAFKA, Ledger, assert_mentions};

fn committed() -> Result<Ledger> {
    let mut ledger = Ledger::new()?;
    ledger.feed(2000)?;
    ledger.job.run_to_end()?;
    ledger.feed(2000)?;
    Ok(ledger)
}

#[test]
fn a_flushed_redis_is_brought_up_again_while_down_or_running() -> Result<()> {
    let mut ledger = committed()?;
    ledger.job.redis.query::<()>(&["FLUSHALL"])?;
    let mut weir = ledger.job.running(&[])?;
    ledger.job.catch_up(&mut weir)?;
    ledger.job.redis.query::<()>(&["FLUSHALL"])?;
    ledger.job.catch_up(&mut weir)?;
    ledger.feed(2000)?;
    ledger.job.catch_up(&mut weir)?;
    assert_mentions(&weir.stop()?, &["Redis was behind Kafka"]);
    ledger.assert_exactly_once("after two flushes")
}

#[test]
fn offsets_edited_by_hand_or_a_redis_ahead_stop_the_start() -> Result<()> {
    let ledger = committed()?;
    let (job, offsets, checkpoint) = (&ledger.job, ledger.job.redis_key("offsets"), ledger.job.redis_key("checkpoint"));
    job.redis.query::<()>(&["HSET", &offsets, &format!("{}:0", job.input), "0"])?;
    job.refuses(&[], &["changed by hand", &offsets])?;
    job.redis.query::<()>(&["DEL", &offsets])?;
    job.redis.query::<()>(&["HSET", &checkpoint, "id", "0000000099-000000000001"])?;
    job.refuses(&[], &["Kafka has lost commits", &checkpoint])?;
    job.redis.query::<()>(&["DEL", &checkpoint])?;
    job.run_to_end()?;
    ledger.assert_exactly_once("after doing as the messages say")
}

#[test]
fn a_deleted_commit_topic_is_never_taken_for_a_first_start() -> Result<()> {
    let job = committed()?.job;
    KAFKA.delete_topic(&format!("weir.{}.commits", job.name))?;
    job.refuses(&[], &["has no commit, but Redis has checkpoint"])?;
    job.redis.query::<()>(&["FLUSHALL"])?;

    job.refuses(&[], &["has no commit, but the state store has checkpoint"]).map(drop)
}

#[test]
fn a_damaged_or_missing_file_stops_the_start_and_harms_nothing() -> Result<()> {
    let ledger = committed()?;
    for (folder, words) in [("manifests", "manifest"), ("state", "is missing or damaged")] {
        let file = ledger
            .job
            .stored(folder)
            .read_dir()?
            .map(|file| Ok(file?.path()))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .max()
            .expect("a file");
        let whole = fs::read(&file)?;
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [Some(&flipped[..]), Some(&whole[..20]), None] {
            damaged.map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes))?;
            ledger.job.refuses(&[], &[words, "backup"])?;
        }
        fs::write(&file, whole)?;
    }
    ledger.job.run_to_end()?;
    ledger.assert_exactly_once("with the files put back")
}

#[test]
fn old_checkpoints_are_cleaned_up_and_a_quiet_pipeline_writes_none() -> Result<()> {
    let mut ledger = committed()?;
    fs::write(ledger.job.stored("state").join("0000000001-000000000009.0.state#1"), "left by a crash")?;
    let mut weir = ledger.job.running(&[])?;
    for _ in 0..10 {
        ledger.feed(2000)?;
        ledger.job.catch_up(&mut weir)?;
    }
    let files = |folder| {
        anyhow::Ok(ledger.job.stored(folder).read_dir()?.flatten().map(|file| file.file_name()).collect::<Vec<_>>())
    };
    let manifests = weir.until("one manifest", || Ok(Some(files("manifests")?).filter(|files| files.len() == 1)))?;
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(files("manifests")?, manifests);
    weir.stop()?;
    assert!(files("state")?.len() <= 3 && files("generations")?.len() == 1, "{:?}", files("state")?);
    assert!(files("state")?.iter().all(|name| !name.to_string_lossy().contains('#')));
    ledger.feed(2000)?;
    ledger.job.run_to_end()?;
    ledger.assert_exactly_once("after the clean-up")
}

#[test]
fn a_changed_file_keeps_state_by_id_and_is_refused_where_state_would_be_misread() -> Result<()> {
    let mut ledger = committed()?;
    let original = ledger.job.pipeline.clone();
    for (pointer, value, words) in [
        ("/operators/0/key", json!("id"), "its key was [$partition, id] and is now [id]"),
        ("/operators/0/id", json!("renamed"), "`unique` holds state, and is no longer in the file"),
        ("/operators/1/config/ttl", json!("1h"), "its settings were"),
        ("/operators/1/plugin", json!("dedup"), "its plugin was `running-total`"),
    ] {
        *ledger.job.pipeline.pointer_mut(pointer).expect(pointer) = value;
        ledger.job.refuses(&[], &["pipeline.yaml:", words])?;
        ledger.job.pipeline = original.clone();
    }
    ledger.job.pipeline["operators"][0]["config"]["ttl"] = json!("2d");
    let filter = json!({"id": "new", "plugin": "filter", "config": {"where": "amount = 1"}});
    ledger.job.pipeline["operators"].as_array_mut().expect("a list").insert(0, filter);
    ledger.job.run_to_end()?;
    ledger.assert_exactly_once("with an operator added in front")
}
