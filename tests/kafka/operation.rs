//! Starting, stopping and failing.

use std::{
    fs,
    net::TcpListener,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use anyhow::Result;
use rdkafka::admin::{AdminClient, AdminOptions};
use serde_json::json;
use weir_rig::{
    kafka::{Kafka, Record},
    plugins,
    proxy::Verdict,
    root, tools,
    weir::{Weir, signal},
};

use crate::job::{Job, KAFKA, Ledger, PRODUCE, assert_mentions};

#[test]
fn sigterm_and_ctrl_c_take_a_last_checkpoint() -> Result<()> {
    let mut ledger = Ledger::new()?;
    ledger.job.pipeline["checkpoint"] = json!({"interval": "1h"});
    for name in ["TERM", "INT"] {
        let mut weir = ledger.job.running(&[])?;
        let (offsets, ends) = (ledger.job.offsets()?, KAFKA.ends(&ledger.job.output)?);
        ledger.feed(100)?;
        weir.until("uncommitted output", || Ok((KAFKA.ends(&ledger.job.output)? != ends).then_some(())))?;
        std::thread::sleep(std::time::Duration::from_millis(500));
        assert!(offsets.is_empty() || ledger.job.offsets()? == offsets);
        signal(weir.id(), name)?;
        assert_mentions(&weir.succeeds()?, &["stopped after", "100 read"]);
        ledger.assert_exactly_once(name)?;
    }
    Ok(())
}

#[test]
fn a_server_or_a_topic_that_is_not_there_at_the_start_is_named() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let address = silent.local_addr()?.to_string();
    let log = job.refuses(&["--kafka", &address, "--redis", &format!("redis://:hunter2@{address}")], &[])?;
    assert_mentions(&log, &[&format!("Kafka at {address} cannot be reached"), &format!("Redis at {address}")]);
    assert!(!log.contains("hunter2"));

    job.pipeline["source"]["topics"] = json!(["nowhere"]);
    job.refuses(&[], &["the source topic nowhere does not exist"]).map(drop)
}

#[test]
fn a_broker_that_is_away_for_longer_than_a_transaction_lasts_is_waited_for() -> Result<()> {
    let mut ledger = Ledger::new()?;
    ledger.job.pipeline["checkpoint"] = json!({"interval": "1h"});
    let mut weir = ledger.job.running(&["-X", "transaction.timeout.ms=3000"])?;
    // From the first output on, so that a transaction is open.
    let is_away = AtomicBool::new(false);
    let outage = ledger.job.intercept(move |api, _| {
        if is_away.fetch_or(api == PRODUCE, SeqCst) { Verdict::LoseRequest } else { Verdict::Pass }
    });
    ledger.feed(4000)?;
    weir.until_logged("Kafka at")?;
    drop(outage);
    ledger.job.catch_up(&mut weir)?;
    assert_mentions(&weir.stop()?, &["4000 read"]);
    ledger.assert_exactly_once("after the outage")
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_pipeline_goes_on_when_kafka_has_forgotten_its_transactional_id_and_its_group() -> Result<()> {
    let forgetful = "transactional.id.expiration.ms=2000
        transaction.remove.expired.transaction.cleanup.interval.ms=200
        producer.id.expiration.ms=2000
        producer.id.expiration.check.interval.ms=200";
    let kafka = Kafka::start_configured(None, forgetful)?;
    let job = Job::new(1, json!([{"id": "unique", "plugin": "dedup", "key": "$value", "config": {"ttl": "1d"}}]))?;
    kafka.create_topic(&job.input, 1, &[])?;
    let write = |values: [u32; 2], weir: &mut Weir| {
        kafka.write(&job.input, values.map(|value| Record::new(0, value)))?;
        weir.until("all input is committed", || Ok((job.offsets()? == kafka.ends(&job.input)?).then_some(())))
    };
    let forget = || {
        std::thread::sleep(std::time::Duration::from_secs(6));
        let (admin, group): (AdminClient<_>, _) = (kafka.config(&[]).create()?, format!("connect-{}", job.name));
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        assert_eq!(runtime.block_on(admin.delete_groups(&[&group], &AdminOptions::new()))?, [Ok(group)]);
        anyhow::Ok(())
    };
    // While it runs, and then while it is down.
    let mut weir = job.running(&["--kafka", &kafka.address])?;
    write([1, 2], &mut weir)?;
    forget()?;
    write([2, 3], &mut weir)?;
    assert_mentions(&weir.stop()?, &["going back to the last checkpoint"]);
    forget()?;
    let mut weir = job.running(&["--kafka", &kafka.address])?;
    write([1, 4], &mut weir)?;
    weir.stop()?;
    assert_eq!(Vec::from_iter(kafka.read(&job.output)?.iter().map(Record::text)), ["1", "2", "3", "4"]);
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_stop_while_the_pipeline_is_stuck_ends_by_the_deadline() -> Result<()> {
    let mut job = Job::new(1, json!([{"id": "row", "plugin": "lookup", "config": {"table": "row", "by": "k"}}]))?;
    job.pipeline["tables"] = json!({"row": {"key": "row:{}"}});
    job.write(0, [json!({"k": 1})])?;
    let mut weir = job.running(&[])?;
    weir.until_logged("waiting for the table")?;
    let _outage = job.intercept(|_, _| Verdict::LoseRequest);
    signal(weir.id(), "TERM")?;
    let asked = std::time::Instant::now();
    assert_mentions(&weir.fails()?, &["stopping without waiting for the last checkpoint"]);
    assert!(asked.elapsed().as_secs() < 30, "the deadline is 20 s, and it took {:?}", asked.elapsed());
    Ok(())
}

#[test]
fn a_plugin_failure_leaves_the_last_checkpoint_intact_and_its_binary_pinned() -> Result<()> {
    let job = Job::new(1, json!([{"id": "wild", "plugin": "own", "key": "n"}]))?;
    let (file, flags) = (job.path("own.wasm"), ["--until-end", "--plugins", "."]);
    fs::copy(plugins::for_tests().join("misbehave.wasm"), &file)?;
    job.write(0, [json!({"n": 1})])?;
    job.start(&flags)?.succeeds()?;

    // The file is now garbage, yet the pinned plugin runs, and traps.
    fs::write(&file, "garbage")?;
    job.write(0, [json!({"n": 2, "do": "panic"})])?;
    job.refuses(
        &flags,
        &["the plugin own 0.1.0 of the operator `wild`", &format!("{}:0 at offset 1", job.input), "asked to panic"],
    )?;
    assert_eq!((job.results()?.len(), job.offsets()?), (1, vec![1]));

    let mut job = job;
    fs::copy(root().join("plugins/built/filter.wasm"), &file)?;
    job.refuses(&flags, &["asked to panic"])?;
    job.pipeline["operators"][0]["config"] = json!({"where": "n > 0"});
    job.start(&[&flags[..], &["--upgrade"]].concat())?.succeeds()?;
    assert_eq!(job.results()?, [r#"{"n":1}"#, r#"{"n":2,"do":"panic"}"#]);
    Ok(())
}

#[test]
fn the_record_that_a_plugin_fails_on_is_named_and_can_be_set_aside() -> Result<()> {
    for action in ["panic", "loop", "leak"] {
        let limits = json!({"time": "1s", "memory": "16MiB"});
        let job = Job::new(2, json!([{"id": "wild", "plugin": "misbehave", "key": "n", "limits": limits}]))?;
        let record = |n| if n == 7777 { json!({"n": n, "do": action}) } else { json!({"n": n}) };
        job.write(0, (10_000..20_000).map(record))?;
        job.write(1, (0..10_000).map(record))?;
        let address = format!("{}:1@7777", job.input);
        job.refuses(
            &["--until-end"],
            &[&format!("{}:1 at offset 7777", job.input), &format!("--dead-letter {address}")],
        )?;
        job.start(&["--until-end", "--dead-letter", &address])?.succeeds()?;
        assert_eq!(
            (job.results()?.len(), job.reasons()?),
            (19_999, vec![("set-aside".into(), record(7777).to_string())])
        );
    }
    Ok(())
}

#[test]
fn a_flood_commits_none_of_its_dead_letters() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    job.pipeline["checkpoint"] = json!({"interval": "1ms"});
    job.write(0, (0..3000).map(|line| format!("line {line}")))?;
    job.refuses(&["--until-end"], &["the first 1000 records are all bad", "`source.format`"])?;
    assert_eq!(job.dead_letters()?, []);
    job.pipeline["source"]["format"] = json!("raw");
    job.run_to_end()?;
    assert_eq!((job.results()?.len(), job.dead_letters()?), (3000, vec![]));
    Ok(())
}

#[test]
fn no_password_reaches_the_log_or_the_state_store() -> Result<()> {
    let total = json!({"id": "total", "plugin": "running-total", "key": "k", "config": {"ttl": "${env:TTL}"}});
    let mut job =
        Job::new(1, json!([{"id": "row", "plugin": "lookup", "config": {"table": "row", "by": "k"}}, total]))?;
    let url = format!("redis://:hunter2@127.0.0.1:{}", job.redis.port);
    job.pipeline["tables"] = json!({"row": {"key": "row:{}", "redis": url, "allow_empty": true}});
    job.redis.query::<()>(&["CONFIG", "SET", "requirepass", "hunter2"])?;
    job.write(0, [json!({"k": 1, "amount": 1})])?;
    let log = Weir::start(job.command(&["--until-end", "--redis", &url])?.env("TTL", "31337 hours"))?.succeeds()?;
    let stored = tools::run(
        std::process::Command::new("grep")
            .args(["-rah", "-e", "hunter2", "-e", "31337", "-e", "env:TTL"])
            .arg(job.path("weir-state")),
    )?;
    assert!(stored.contains("${env:TTL}"));
    assert!(
        ["hunter2", "31337 hours"].iter().all(|secret| !log.contains(secret) && !stored.contains(secret)),
        "{log}{stored}"
    );
    Ok(())
}
