//! `weir apply`, `weir upgrade`, `weir rollback` and savepoints, on a host.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{redis::Redis, wait_for, weir::Weir};

use super::{Host, column, dedup, total, totals};
use crate::{
    job::{Job, KAFKA, Ledger, assert_mentions},
    upgrades::{OWN_FOLDER, install, kill_at_commit},
};

/// Feeds the ledger for as long as the work takes.
fn under_load<T>(ledger: &mut Ledger, work: impl FnOnce() -> Result<T>) -> Result<T> {
    struct Raise<'a>(&'a AtomicBool);
    impl Drop for Raise<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let feeder = scope.spawn(|| {
            std::iter::repeat(200).take_while(|_| !is_done.load(SeqCst)).try_for_each(|count| ledger.feed(count))
        });
        let outcome = {
            let _even_in_a_panic = Raise(&is_done);
            work()
        };
        feeder.join().expect("the feeder does not panic").and(outcome)
    })
}

fn until_passed(host: &Host, name: &str, version: &str) -> Result<Value> {
    host.until(name, |status| {
        let versions = column(&status["operators"], "/plugin/version");
        status["state"] == "RUNNING"
            && status["on_trial"] == false
            && versions.as_array().and_then(|all| all.last()) == Some(&json!(version))
    })
}

/// A host that runs a ledger on the first version, with the second in its folder.
fn before_an_upgrade(interval: &str) -> Result<(Ledger, Host)> {
    let mut ledger = Ledger::new()?;
    ledger.job.pipeline["checkpoint"] = json!({"interval": interval});
    install(&ledger.job, "running-total-two-way")?;
    ledger.feed(5000)?;
    let host = Host::running(&ledger.job, &[OWN_FOLDER])?;
    install(&ledger.job, "running-total-v2")?;
    Ok((ledger, host))
}

/// For each stretch of partition 0's results, whether the second version made it.
fn stretches(job: &Job) -> Result<Vec<bool>> {
    let first = KAFKA.read(&job.output)?.into_iter().filter(|record| record.partition == 0);
    let mut stretches: Vec<_> = first.map(|record| record.text().contains("v2")).collect();
    stretches.dedup();
    Ok(stretches)
}

#[test]
fn a_plugin_goes_to_another_state_layout_and_back_under_load() -> Result<()> {
    let (mut ledger, host) = before_an_upgrade("50ms")?;
    let name = ledger.job.name.clone();
    under_load(&mut ledger, || {
        let upgraded = host.json(&["upgrade", &name])?;
        assert_eq!((&upgraded["outcome"], &upgraded["swapped"]), (&json!("swapped"), &json!(["total"])));
        assert!(upgraded["pause_ms"].is_number());
        until_passed(&host, &name, "0.2.0")?;
        assert_mentions(
            &host.ask(&["rollback", &name])?,
            &["today's state is migrated from version 2 to 1", "swapped [total]"],
        );
        until_passed(&host, &name, "0.1.1")
    })?;
    ledger.feed(1000)?;
    host.catch_up(&ledger.job)?;
    assert!(!host.weir.stop()?.contains("going back"));
    assert_eq!(stretches(&ledger.job)?, [false, true, false]);
    ledger.assert_exactly_once("after an upgrade and a rollback")
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_host_killed_at_any_commit_of_a_swap_finishes_it_at_its_next_start() -> Result<()> {
    let (mut ledger, mut host) = before_an_upgrade("300ms")?;
    let name = ledger.job.name.clone();
    // The checkpoints that the new version follows, the swap's own, and the trial's.
    for (commit, after) in (0..3).flat_map(|commit| [(commit, false), (commit, true)]) {
        for (command, version) in [("upgrade", "0.2.0"), ("rollback", "0.1.1")] {
            let rule = kill_at_commit(&ledger.job, host.weir.id(), commit, after);
            let _client = Weir::start(&mut host.client(&[command, &name]))?;
            wait_for("the request", || {
                Ok(host.status(&name).map_or(true, |status| status["on_trial"] == true).then_some(()))
            })?;
            under_load(&mut ledger, || host.weir.wait())?;
            drop(rule);
            host = Host::start(&ledger.job, &[OWN_FOLDER])?;
            under_load(&mut ledger, || until_passed(&host, &name, version))?;
            ledger.feed(200)?;
            host.catch_up(&ledger.job)?;
        }
    }
    host.weir.stop()?;
    assert_eq!(stretches(&ledger.job)?.len(), 13);
    ledger.assert_exactly_once("after twelve kills")
}

#[test]
fn a_version_that_traps_on_its_tenth_record_is_taken_back_for_good() -> Result<()> {
    let mut job = Job::new(1, json!([total()]))?;
    job.pipeline["checkpoint"] = json!({"interval": "1s"});
    install(&job, "running-total")?;
    let order = |n| if n == 10 { json!({"k": 1, "amount": 1, "poison": true}) } else { json!({"k": 1, "amount": 1}) };
    job.write(0, [order(0)])?;
    let host = Host::running(&job, &[OWN_FOLDER])?;
    install(&job, "running-total-v2")?;
    host.ask(&["upgrade", &job.name])?;
    job.write(0, (1..=10).map(order))?;
    host.catch_up(&job)?;
    assert_mentions(
        &host.ask(&["status", &job.name])?,
        &["is RUNNING", "running-total 0.1.0", "was taken back", "poisoned"],
    );

    // The same when the trial begins at a start.
    host.ask(&["upgrade", &job.name])?;
    drop(host);
    job.write(0, (1..=10).map(order))?;
    let host = Host::start(&job, &[OWN_FOLDER])?;
    host.catch_up(&job)?;
    assert_mentions(&until_passed(&host, &job.name, "0.1.0")?["failed_upgrade"].to_string(), &["poisoned"]);
    assert_eq!((totals(&job)?, stretches(&job)?), ((1..=21).collect(), vec![false]));
    Ok(())
}

#[test]
fn a_version_that_cannot_read_todays_state_comes_back_only_with_a_replay() -> Result<()> {
    let (job, order) = (Job::new(1, json!([total()]))?, json!({"k": 1, "amount": 1}));
    install(&job, "running-total")?;
    job.write(0, [&order])?;
    let host = Host::running(&job, &[OWN_FOLDER])?;
    host.refuses(&["rollback", &job.name], &["no earlier version"])?;
    install(&job, "running-total-v2")?;
    host.ask(&["upgrade", &job.name])?;
    job.write(0, [&order, &order])?;
    until_passed(&host, &job.name, "0.2.0")?;
    host.catch_up(&job)?;

    host.refuses(&["rollback", &job.name], &["the state has version 2", "--replay"])?;
    assert_mentions(
        &host.ask(&["rollback", &job.name, "--replay"])?,
        &["any output since then is repeated", "restarted"],
    );
    until_passed(&host, &job.name, "0.1.0")?;
    host.catch_up(&job)?;
    assert_eq!((totals(&job)?, stretches(&job)?), (json!([1, 2, 3, 2, 3]), vec![false, true, false]));

    // A replay needs the records.
    host.ask(&["upgrade", &job.name])?;
    job.write(0, [&order, &order])?;
    until_passed(&host, &job.name, "0.2.0")?;
    host.catch_up(&job)?;
    KAFKA.delete_records(&job.input, 0, 4)?;
    host.refuses(&["rollback", &job.name, "--replay"], &["were deleted before they were read"])?;
    assert_eq!(host.status(&job.name)?["state"], "RUNNING");
    Ok(())
}

#[test]
fn apply_shows_its_plan_and_refuses_what_would_lose_state_or_close_a_window() -> Result<()> {
    let window = json!({"id": "w", "plugin": "window", "config": {"tumbling": "5200w", "aggregates": {"n": "count"}}, "key": "k"});
    let filter = json!({"id": "all", "plugin": "filter", "config": {"where": "k > 0"}});
    let mut job = Job::new(1, json!([dedup("id"), window]))?;
    let record = |id| json!({"id": id, "k": 1});
    job.write(0, [record(1)])?;
    let (host, original) = (Host::running(&job, &[])?, job.pipeline.clone());

    for (pointer, value, reason) in [
        ("/operators/1/config/tumbling", json!("1d"), "its settings were"),
        ("/operators/0/key", json!("k"), "its key was [id] and is now [k]"),
        ("/operators/0/id", json!("renamed"), "`unique` holds state, and is no longer in the file"),
        ("/operators/0/config/ttl", json!("soon"), "config.ttl"),
    ] {
        *job.pipeline.pointer_mut(pointer).expect(pointer) = value;
        host.save(&job)?.refuses(&["apply", "pipeline.yaml"], &["pipeline.yaml:", reason])?;
        job.pipeline = original.clone();
    }

    job.pipeline["operators"] = json!([filter, dedup("id"), window]);
    job.pipeline["operators"][1]["config"]["ttl"] = json!("2d");
    let plan = ["add `all`: filter", "swap `unique`: new `config.ttl`; today's state is kept"];
    assert_mentions(&host.apply(&job, &["--dry-run"])?, &plan);
    assert_eq!(column(&host.status(&job.name)?["operators"], "/id"), json!(["unique", "w"]));
    assert_mentions(&host.apply(&job, &[])?, &[plan[0], plan[1], "swapped [all, unique]"]);
    // That version is still on trial, with no input.
    job.pipeline["operators"] = json!([dedup("id"), filter, window]);
    assert_mentions(&host.apply(&job, &[])?, &["move `all` after `unique`"]);
    job.write(0, [record(1), record(2)])?;
    host.catch_up(&job)?;

    job.pipeline["operators"] = json!([window]);
    assert_mentions(&host.apply(&job, &["--drop-state", "unique"])?, &["remove `all`", "drop the state of `unique`"]);
    job.write(0, [record(1)])?;
    host.catch_up(&job)?;
    for command in ["savepoint", "pause", "stop"] {
        host.ask(&[command, &job.name])?;
    }
    host.weir.stop()?;
    assert_eq!(job.results()?, [""; 0]);
    job.start(&["--drain"])?.succeeds()?;
    assert!(matches!(&job.results()?[..], [only] if only.ends_with(r#""n":3}"#)), "{:?}", job.results()?);
    Ok(())
}

#[test]
fn a_file_that_is_no_plugin_of_this_contract_is_refused_while_the_old_one_runs_on() -> Result<()> {
    let mut ledger = Ledger::new()?;
    install(&ledger.job, "running-total")?;
    let (host, file) = (Host::running(&ledger.job, &[OWN_FOLDER])?, ledger.job.path("running-total.wasm"));
    let whole = fs::read(&file)?;
    let mut next_contract = whole.clone();
    for at in (0..whole.len()).filter(|&at| whole[at..].starts_with(b"@1.1.0")) {
        next_contract[at + 1] = b'2';
    }
    for (binary, reason) in [
        (&whole[..whole.len() / 2], "cut short"),
        (b"\0asm\x01\0\0\0", "module"),
        (b"\0asm\x0d\0\x01\0", "weir:plugin"),
        (&next_contract, "2.1.0"),
    ] {
        fs::write(&file, binary)?;
        host.refuses(&["upgrade", &ledger.job.name], &["running-total.wasm", reason])?;
        ledger.feed(100)?;
    }
    host.catch_up(&ledger.job)?;
    assert!(!host.weir.stop()?.contains("going back"));
    ledger.assert_exactly_once("after the refusals")
}

#[test]
fn without_memory_for_two_copies_the_state_is_restored_in_the_pause() -> Result<()> {
    let mut job = Job::new(1, json!([dedup("$value")]))?;
    job.pipeline["shards"] = json!(8);
    let keys = |range: std::ops::Range<u32>| range.map(|key| format!("\"{key:0500}\""));
    job.write(0, keys(0..80_000))?;
    let host = Host::running(&job, &["--plugin-memory=100MiB"])?;
    job.pipeline["operators"][0]["config"]["ttl"] = json!("2d");
    assert_mentions(&host.apply(&job, &[])?, &["swapped [unique]", "shard by shard"]);
    job.write(0, keys(60_000..80_010))?;
    host.catch_up(&job)?;
    assert!(!host.weir.stop()?.contains("going back"));
    assert!(job.results()?.into_iter().eq(keys(0..80_010)));
    Ok(())
}

#[test]
fn a_savepoint_of_one_host_starts_the_pipeline_and_a_clone_on_another() -> Result<()> {
    let mut ledger = Ledger::new()?;
    ledger.job.variables.push(("WEIR_ALLOW_LOCATION", "saved".into()));
    ledger.feed(5000)?;
    let (host, name) = (Host::running(&ledger.job, &["--threads=1"])?, ledger.job.name.clone());
    let id = host.json(&["savepoint", &name])?["id"].as_str().unwrap_or_default().to_owned();
    assert_eq!(column(&host.json(&["savepoint", "list", &name])?, "/id"), json!([id]));
    assert_mentions(&host.ask(&["savepoint", "inspect", &name, &id])?, &["total: running-total 0.1.0", "next offsets"]);
    host.ask(&["savepoint", "delete", &name, &id])?;
    assert_eq!(host.json(&["savepoint", "list", &name])?, json!([]));
    host.ask(&["savepoint", &name, "--to", "saved"])?;
    host.weir.stop()?;

    ledger.job.redis = Redis::start()?;
    let host = Host::start(&ledger.job, &["--state=elsewhere", "--threads=3"])?;
    for said in ["created", "applied already"] {
        ledger.feed(1000)?;
        assert_mentions(&host.apply(&ledger.job, &["--from-savepoint", "saved"])?, &[said]);
        host.catch_up(&ledger.job)?;
    }
    ledger.job.pipeline["name"] = json!(format!("{name}-clone"));
    host.save(&ledger.job)?.refuses(&["apply", "pipeline.yaml", "--from-savepoint", "saved"], &["--share-sinks"])?;
    let own = format!("{name}.own");
    ledger.job.pipeline["sinks"] = json!([{"kafka": {"topic": own}}]);
    host.apply(&ledger.job, &["--from-savepoint", "saved"])?;
    host.until(&format!("{name}-clone"), |status| status["read"] == 2000)?;
    host.weir.stop()?;
    let results = ledger.job.results()?;
    assert!(KAFKA.read(&own)?.iter().all(|record| results.contains(&record.text())));
    ledger.assert_exactly_once("after the move")
}

#[test]
fn a_pipeline_that_names_a_version_stays_on_it_and_keeps_its_state_when_it_names_another() -> Result<()> {
    let mut job = Job::new(1, json!([total()]))?;
    fs::create_dir(job.folder.path().join("own"))?;
    let host = Host::start(&job, &["--plugins=own"])?;
    let install = |version| {
        fs::write(
            job.folder.path().join("running-total.wasm"),
            weir_rig::plugins::with_version("running-total", version)?,
        )?;
        host.ask(&["plugin", "install", "running-total.wasm"])
    };
    install("1.0.0")?;
    install("2.0.0")?;
    assert_eq!(host.json(&["plugin", "inspect", "running-total@1"])?["plugin"]["version"], "1.0.0");
    assert!(host.ask(&["plugin", "list"])?.contains("running-total@2.0.0"));
    for (reference, version) in [("running-total@1", "1.0.0"), ("running-total@2", "2.0.0")] {
        job.pipeline["operators"][0]["plugin"] = reference.into();
        host.apply(&job, &[])?;
        job.write(0, [json!({"k": 1, "amount": 1})])?;
        host.catch_up(&job)?;
        host.ask(&["upgrade", &job.name])?;
        assert_eq!(host.status(&job.name)?["operators"][0]["plugin"]["version"], version);
    }
    assert_eq!(totals(&job)?, json!([1, 2]));
    Ok(())
}
