//! Many pipelines in one host: their states, and their faults.

use std::fs;

use anyhow::Result;
use serde_json::json;
use weir_rig::{
    proxy::Verdict,
    weir::{Weir, signal},
};

use super::{Host, column, dedup, total};
use crate::{
    job::{Job, KAFKA, Ledger, assert_mentions},
    upgrades::{OWN_FOLDER, install},
};

fn misbehaving() -> Result<Job> {
    Job::new(1, json!([{"id": "wild", "plugin": "misbehave", "key": "n", "limits": {"time": "10m"}}]))
}

#[test]
fn a_host_remembers_its_pipelines_and_their_states_through_a_kill() -> Result<()> {
    let mut ledger = Ledger::new()?;
    ledger.feed(1000)?;
    let host = Host::running(&ledger.job, &[])?;
    let [paused, stopped, deleted] = [(); 3].map(|()| Job::new(1, json!([dedup("$value")])).expect("a job"));
    for (job, command, said) in
        [(&paused, "pause", "is PAUSED"), (&stopped, "stop", "is STOPPED"), (&deleted, "delete", "deleted")]
    {
        job.write(0, [1])?;
        assert_mentions(&host.apply(job, &[])?, &["add `unique`: dedup", "created"]);
        host.catch_up(job)?;
        assert_mentions(&host.ask(&[command, &job.name])?, &[said]);
        job.write(0, [1, 2])?;
    }
    let rival = Weir::start(ledger.job.weir().args(["serve", "--listen=127.0.0.1:0"]))?.fails()?;
    assert_mentions(&rival, &["another `weir serve`", host.url.trim_start_matches("http://")]);
    ledger.feed(1000)?;
    drop(host);

    let host = Host::start(&ledger.job, &[])?;
    ledger.feed(1000)?;
    host.catch_up(&ledger.job)?;
    host.until_state(&paused.name, "PAUSED")?;
    assert_eq!(host.status(&stopped.name)?["state"], "STOPPED");
    assert_eq!(column(&host.json(&["status"])?, "/name").as_array().map(Vec::len), Some(3));
    host.refuses(&["status", &deleted.name], &["unknown pipeline"])?;
    for job in [&paused, &stopped, &deleted] {
        assert_eq!(job.results()?, ["1"]);
        if job.name == deleted.name { host.apply(job, &[]) } else { host.ask(&["resume", &job.name]) }?;
        host.catch_up(job)?;
        assert_eq!(job.results()?, ["1", "2"]);
    }
    assert_mentions(&host.ask(&["status"])?, &["NAME", "RUNNING", &paused.name]);
    host.weir.stop()?;
    ledger.assert_exactly_once("after the host's kill")
}

#[test]
fn a_pipeline_that_cannot_reach_kafka_starts_by_itself_when_it_can() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    Host::running(&job, &[])?.weir.stop()?;
    job.write(0, [1])?;
    let outage = job.intercept(|_, _| Verdict::LoseRequest);
    let host = Host::start(&job, &[])?;
    assert_mentions(&host.until_state(&job.name, "RESTARTING")?["error"].to_string(), &["cannot be reached"]);
    drop(outage);
    host.until_state(&job.name, "RUNNING")?;
    host.catch_up(&job)?;
    assert_eq!(job.results()?, ["1"]);
    Ok(())
}

#[test]
fn a_pipeline_that_traps_leaks_or_loops_stops_no_other() -> Result<()> {
    let mut ledger = Ledger::new()?;
    let host = Host::running(&ledger.job, &["--plugin-memory=512MiB", "--threads=1"])?;
    for (action, error) in [("panic", Some("asked to panic")), ("leak", Some("ran out of memory")), ("loop", None)] {
        let wild = misbehaving()?;
        host.apply(&wild, &[])?;
        wild.write(0, [json!({"n": 1, "do": action})])?;
        ledger.feed(2000)?;
        if let Some(error) = error {
            let status = host.until_state(&wild.name, "FAILED")?;
            assert_mentions(
                &status["error"].to_string(),
                &["misbehave", error, &format!("{}:0 at offset 0", wild.input)],
            );
        }
        ledger.feed(2000)?;
        host.catch_up(&ledger.job)?;
    }
    // Its counts start again with each start.
    assert_eq!(host.status(&ledger.job.name)?["read"], 12_000);
    host.ask(&["stop", &ledger.job.name])?;
    ledger.assert_exactly_once("beside three bad neighbours")
}

#[test]
#[ignore = "slow: ./x test --all"]
fn state_that_nears_the_memory_is_warned_of_and_past_it_fails_with_its_checkpoint_intact() -> Result<()> {
    let mut job = Job::new(1, json!([dedup("$value")]))?;
    job.pipeline["shards"] = json!(2);
    let keys = |range: std::ops::Range<u32>| range.map(|key| format!("\"{key:01000}\""));
    let (host, mut count) = (Host::running(&job, &["--plugin-memory=32MiB"])?, 0);
    while host.status(&job.name)?["memory_warning"].is_null() {
        job.write(0, keys(count..count + 500))?;
        host.catch_up(&job)?;
        count += 500;
    }
    assert_mentions(&host.ask(&["status"])?, &["of the 32.0 MiB that they can have"]);
    job.write(0, keys(0..40_000))?;
    assert_mentions(&host.until_state(&job.name, "FAILED")?["error"].to_string(), &["`unique`", "ran out of memory"]);
    assert_mentions(&host.weir.stop()?, &["that they can have"]);
    job.run_to_end()?;
    assert!(job.results()?.into_iter().eq(keys(0..40_000)));
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_pipeline_that_has_been_quiet_goes_on_where_it_was() -> Result<()> {
    let mut ledger = Ledger::new()?;
    ledger.feed(1000)?;
    let host = Host::running(&ledger.job, &[])?;
    // By then it reads with another client.
    std::thread::sleep(std::time::Duration::from_secs(11));
    ledger.feed(1000)?;
    host.catch_up(&ledger.job)?;
    assert!(!host.weir.stop()?.contains("going back"));
    ledger.assert_exactly_once("after the quiet")
}

#[test]
fn one_command_gets_a_failed_pipeline_past_each_bad_record() -> Result<()> {
    let job = misbehaving()?;
    let host = Host::running(&job, &[])?;
    job.write(0, (0..100).map(|n| if n == 30 || n == 60 { json!({"n": n, "do": "panic"}) } else { json!({"n": n}) }))?;
    for _ in 0..2 {
        let error = host.until_state(&job.name, "FAILED")?["error"].as_str().unwrap_or_default().to_owned();
        assert_eq!(host.get(&format!("/connectors/{}/status", job.name))?["tasks"][0]["trace"], error);
        let address = error.rsplit("--dead-letter ").next().unwrap_or_default();
        Weir::start(&mut host.client(&["resume", &job.name, "--dead-letter", address]))?.wait()?;
    }
    host.catch_up(&job)?;
    let offsets: Vec<_> = job.dead_letters()?.iter().flat_map(|dead| dead.header("__connect.errors.offset")).collect();
    assert_eq!((job.results()?.len(), offsets), (98, vec!["30".into(), "60".into()]));
    Ok(())
}

#[test]
fn status_tells_of_a_newer_plugin_and_nothing_takes_it_but_an_upgrade() -> Result<()> {
    let job = Job::new(1, json!([total()]))?;
    install(&job, "running-total")?;
    job.write(0, [json!({"k": 1, "amount": 1})])?;
    let host = Host::running(&job, &[OWN_FOLDER])?;
    assert_eq!(host.status(&job.name)?["operators"][0]["newer"], json!(null));
    fs::write(job.path("running-total.wasm"), "half a file")?;
    assert_mentions(&host.ask(&["status", &job.name])?, &["keeps its binary", "not a WebAssembly file"]);
    install(&job, "running-total-v2")?;
    assert_mentions(&host.ask(&["status"])?, &["running-total 0.2.0", "`weir upgrade"]);

    drop(host);
    let host = Host::start(&job, &[OWN_FOLDER])?;
    let operator = &host.until_state(&job.name, "RUNNING")?["operators"][0];
    assert_eq!((&operator["plugin"]["version"], &operator["newer"]["version"]), (&json!("0.1.0"), &json!("0.2.0")));
    assert_mentions(&host.apply(&job, &[])?, &["is unchanged"]);
    Ok(())
}

#[test]
fn a_pattern_takes_in_topics_that_appear_but_never_the_pipelines_own() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    job.pipeline["source"] = json!({"topics_regex": format!(".*{}.*", job.name)});
    job.write(0, [1])?;
    let mut host = Host::running(&job, &[])?;
    let later = format!("{}.later", job.name);
    KAFKA.create_topic(&later, 1, &[])?;
    KAFKA.write(&later, [weir_rig::kafka::Record::new(0, 2)])?;
    assert_eq!(job.until_results(&mut host.weir, 2)?, ["1", "2"]);
    assert_eq!(column(&host.json(&["offsets", &job.name])?, "/topic"), json!([job.input, later]));
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_host_whose_broker_is_away_ends_by_the_deadline() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    let mut host = Host::running(&job, &[])?;
    let outage = job.intercept(|_, _| Verdict::LoseRequest);
    signal(host.weir.id(), "TERM")?;
    host.weir.wait()?;
    drop(outage);
    job.write(0, [1])?;
    Host::start(&job, &[])?.catch_up(&job)?;
    assert_eq!(job.results()?, ["1"]);
    Ok(())
}
