//! Hot swaps, and upgrades at a start.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use anyhow::Result;
use serde_json::json;
use weir_rig::{
    plugins,
    proxy::{Rule, Verdict},
    wait_for,
    weir::{Weir, signal},
};

use crate::job::{END_TXN, Job, KAFKA, Ledger, assert_mentions};

pub const OWN_FOLDER: &str = "--plugins=.";

/// Puts one of the test plugins in the job's own folder, as `running-total`.
pub fn install(job: &Job, plugin: &str) -> Result<()> {
    Ok(fs::write(job.path("running-total.wasm"), fs::read(plugins::for_tests().join(format!("{plugin}.wasm")))?)?)
}

/// Asks for a swap to the job's pipeline and plugins as they are now, and gives what was logged about it.
pub fn upgrade(job: &Job, weir: &Weir) -> Result<String> {
    let before = weir.log().len();
    job.command(&[])?;
    signal(weir.id(), "HUP")?;
    let is_answered = |log: &String| {
        ["swapped", "is refused", "nothing to upgrade", "is a restart"].iter().any(|answer| log.contains(answer))
    };
    wait_for("the upgrade", || Ok(Some(weir.log()[before..].to_owned()).filter(is_answered)))
}

/// Kills a host just before or after the broker takes one of its commits from now on, counted from 0.
pub fn kill_at_commit(job: &Job, host: u32, commit: usize, after: bool) -> Rule {
    let (kill, commits) = (move || signal(host, "KILL").expect("the host can be killed"), AtomicUsize::new(0));
    job.intercept(move |api, _| match api == END_TXN && commits.fetch_add(1, SeqCst) == commit {
        false => Verdict::Pass,
        true if after => Verdict::LoseReply(Box::new(kill)),
        true => (kill(), Verdict::LoseRequest).1,
    })
}

fn on_v1() -> Result<Ledger> {
    let ledger = Ledger::new()?;
    install(&ledger.job, "running-total")?;
    Ok(ledger)
}

fn made_by_v2(job: &Job) -> Result<usize> {
    Ok(job.results()?.iter().filter(|result| result.contains("v2")).count())
}

#[test]
fn a_plugin_is_swapped_under_load_with_its_state_migrated() -> Result<()> {
    let mut ledger = on_v1()?;
    let mut weir = ledger.job.running(&[OWN_FOLDER])?;
    ledger.feed(5000)?;
    ledger.job.catch_up(&mut weir)?;
    install(&ledger.job, "running-total-v2")?;
    signal(weir.id(), "HUP")?;
    weir.until_logged_while("has passed its trial", || ledger.feed(500))?;
    ledger.feed(5000)?;
    ledger.job.catch_up(&mut weir)?;
    assert_mentions(&upgrade(&ledger.job, &weir)?, &["nothing to upgrade"]);

    install(&ledger.job, "running-total")?;
    assert_mentions(&upgrade(&ledger.job, &weir)?, &["the state has version 2, which running-total 0.1.0 cannot read"]);
    let log = weir.stop()?;
    assert!(log.contains("swapped [total], pause_ms") && !log.contains("going back"), "{log}");

    // The checkpoint pins v2 now, whatever the folder has.
    ledger.feed(1000)?;
    ledger.job.start(&[OWN_FOLDER, "--until-end"])?.succeeds()?;
    assert!(ledger.job.results()?.last().is_some_and(|last| last.contains("v2")));
    ledger.assert_exactly_once("after the swap")
}

#[test]
fn a_crash_at_any_commit_of_a_swap_loses_and_repeats_nothing() -> Result<()> {
    // The checkpoints that the new version follows, the swap's own, and the trial's.
    for (commit, after) in (0..4).flat_map(|commit| [(commit, false), (commit, true)]) {
        let mut ledger = on_v1()?;
        ledger.job.pipeline["checkpoint"] = json!({"interval": "300ms"});
        ledger.feed(2000)?;
        let mut weir = ledger.job.running(&[OWN_FOLDER])?;
        ledger.job.catch_up(&mut weir)?;
        install(&ledger.job, "running-total-v2")?;
        let rule = kill_at_commit(&ledger.job, weir.id(), commit, after);
        signal(weir.id(), "HUP")?;
        wait_for("the kill", || ledger.feed(200).and_then(|()| weir.ended()))?;
        drop(rule);
        ledger.feed(200)?;
        ledger.job.start(&[OWN_FOLDER, "--until-end"])?.succeeds()?;
        ledger.feed(200)?;
        ledger.job.start(&[OWN_FOLDER, "--until-end", "--upgrade"])?.succeeds()?;
        assert!(made_by_v2(&ledger.job)? > 0);
        ledger.assert_exactly_once(&format!("killed at commit {commit}, after: {after}"))?;
    }
    Ok(())
}

#[test]
fn a_version_that_traps_on_its_tenth_record_is_never_seen() -> Result<()> {
    let total = json!({"id": "total", "plugin": "running-total", "key": "k", "config": {"ttl": "forever"}});
    let mut job = Job::new(1, json!([total]))?;
    job.pipeline["checkpoint"] = json!({"interval": "2s"});
    install(&job, "running-total")?;
    let order =
        |poison: bool| if poison { json!({"k": 1, "amount": 1, "poison": true}) } else { json!({"k": 1, "amount": 1}) };
    job.write(0, [order(false)])?;
    let mut weir = job.running(&[OWN_FOLDER])?;
    job.catch_up(&mut weir)?;

    install(&job, "running-total-v2")?;
    assert_mentions(&upgrade(&job, &weir)?, &["swapped [total]"]);
    let ends = KAFKA.ends(&job.output)?;
    job.write(0, (1..10).map(|_| order(false)))?;
    weir.until("v2's uncommitted output", || Ok((KAFKA.ends(&job.output)? != ends).then_some(())))?;
    job.write(0, [order(true)])?;
    job.catch_up(&mut weir)?;
    assert_mentions(&weir.stop()?, &["the upgrade failed its trial, and the previous version goes on", "poisoned"]);

    // At a start the run fails instead, and the next one has the old version again.
    job.write(0, [order(true)])?;
    job.refuses(&[OWN_FOLDER, "--upgrade"], &["poisoned"])?;
    job.start(&[OWN_FOLDER, "--until-end"])?.succeeds()?;
    let totals: Vec<_> = job
        .results()?
        .iter()
        .flat_map(|result| result.rsplit_once(':')?.1.trim_end_matches('}').parse().ok())
        .collect::<Vec<u32>>();
    assert_eq!((totals, made_by_v2(&job)?), ((1..=12).collect(), 0));
    Ok(())
}

#[test]
fn a_bad_upgrade_is_refused_while_the_old_version_runs_on() -> Result<()> {
    let total = json!({"id": "total", "plugin": "running-total", "key": "k", "config": {"ttl": "forever"}});
    let window = json!({"id": "w", "plugin": "window", "key": "k", "config": {"tumbling": "5200w", "aggregates": {"max": "max(running.total)"}}});
    let mut job = Job::new(1, json!([total, window]))?;
    install(&job, "running-total")?;
    job.write(0, [json!({"k": 1, "amount": 0.001})])?;
    let (mut weir, original) = (job.running(&[OWN_FOLDER])?, job.pipeline.clone());
    job.catch_up(&mut weir)?;

    for (pointer, value, reason) in [
        ("/operators/1/config/tumbling", json!("1d"), "its settings were `windows of 36400d"),
        ("/operators/1/key", json!("j"), "its key was [k] and is now [j]"),
        ("/operators", json!([total]), "`w` holds state, and is no longer in the file"),
        ("/operators/1/plugin", json!("windo"), "did you mean `window`?"),
        ("/name", json!("other"), "cannot be renamed"),
    ] {
        *job.pipeline.pointer_mut(pointer).expect(pointer) = value;
        assert_mentions(&upgrade(&job, &weir)?, &["is refused", "pipeline.yaml:", reason]);
        job.pipeline = original.clone();
    }
    install(&job, "running-total-v2")?;
    assert_mentions(&upgrade(&job, &weir)?, &["is refused", "0.001 is not in cents"]);
    fs::write(job.path("running-total.wasm"), "garbage")?;
    assert_mentions(&upgrade(&job, &weir)?, &["is refused", "not a WebAssembly file"]);

    // Neither a swap nor a stop closes a window.
    install(&job, "running-total")?;
    job.pipeline["operators"][1]["config"]["aggregates"] = json!({"peak": "max(running.total)"});
    assert_mentions(&upgrade(&job, &weir)?, &["swapped [w]"]);
    job.write(0, [json!({"k": 1, "amount": 1})])?;
    job.catch_up(&mut weir)?;
    assert!(!weir.stop()?.contains("going back") && job.results()?.is_empty());
    job.start(&[OWN_FOLDER, "--drain"])?.succeeds()?;
    assert!(matches!(&job.results()?[..], [only] if only.ends_with(r#""peak":1.001}"#)), "{:?}", job.results()?);
    Ok(())
}

/// The state is large enough for deltas and rounds of slices, which the new version has to follow.
#[test]
fn operators_are_added_changed_and_removed_around_a_large_state() -> Result<()> {
    let mut ledger = Ledger::new()?;
    ledger.job.pipeline["shards"] = json!(2);
    ledger.feed(150_000)?;
    let mut weir = ledger.job.running(&[])?;
    let filter = json!({"id": "all", "plugin": "filter", "config": {"where": "amount = 1"}});
    let [unique, total] = [0, 1].map(|index| ledger.job.pipeline["operators"][index].clone());
    let longer = json!({"id": "unique", "plugin": "dedup", "key": unique["key"], "config": {"ttl": "2d"}});
    for (trials, (operators, swapped)) in (1..).zip([
        (json!([filter, longer, total]), "swapped [all, unique]"),
        (json!([unique, filter, total]), "swapped [all, unique]"),
        (json!([unique, total]), "swapped []"),
    ]) {
        ledger.feed(30_000)?;
        ledger.job.pipeline["operators"] = operators;
        assert_mentions(&upgrade(&ledger.job, &weir)?, &[swapped]);
        ledger.feed(30_000)?;
        wait_for("the trial", || Ok((weir.log().matches("passed its trial").count() == trials).then_some(())))?;
    }

    let second = format!("{}.second", ledger.job.name);
    ledger.job.pipeline["sinks"].as_array_mut().expect("a list").push(json!({"kafka": {"topic": second}}));
    assert_mentions(&upgrade(&ledger.job, &weir)?, &["is a restart"]);
    wait_for("the restart", || Ok((weir.log().matches("is running").count() == 2).then_some(())))?;
    ledger.feed(1000)?;
    ledger.job.catch_up(&mut weir)?;
    drop(weir);
    ledger.feed(30_000)?;
    ledger.job.run_to_end()?;
    assert!(!KAFKA.read(&second)?.is_empty());
    ledger.assert_exactly_once("after four upgrades")
}

#[test]
fn state_is_dropped_only_on_an_explicit_word_and_only_if_it_cannot_be_kept() -> Result<()> {
    let mut job = Job::new(1, json!([{"id": "unique", "plugin": "dedup", "key": "a", "config": {"ttl": "1d"}}]))?;
    let (record, flags) = (json!({"a": 1, "b": 1}), ["--until-end", "--drop-state", "unique"]);
    job.write(0, [&record])?;
    job.run_to_end()?;
    job.pipeline["operators"][0]["key"] = json!("b");
    job.refuses(&["--drop-state", "other"], &["--drop-state unique"])?;
    for _ in 0..2 {
        job.write(0, [&record])?;
        job.start(&flags)?.succeeds()?;
        assert_eq!(job.results()?.len(), 2);
    }
    Ok(())
}
