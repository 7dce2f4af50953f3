//! Exactly once, through crashes, lost replies, time-outs and rivals.

use std::{
    fs,
    net::TcpListener,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::sleep,
    time::Duration,
};

use anyhow::Result;
use rdkafka::consumer::Consumer;
use serde_json::json;
use weir_rig::{
    kafka::WAIT,
    orders::{self, Orders, Workload},
    proxy::{Framing, Proxy, Verdict, contains},
    redis::Redis,
    weir::{Weir, signal},
};

use crate::job::{END_TXN, INIT_PRODUCER_ID, Job, KAFKA, Ledger, OFFSET_COMMIT, PRODUCE, assert_mentions};

/// A request of the protocol: Kafka's API key or else one to Redis, and some text that it contains.
#[derive(Clone, Copy, Debug)]
struct Step(Option<i16>, &'static str);

const CLAIM: Step = Step(None, "SET");
const FENCE: Step = Step(Some(INIT_PRODUCER_ID), "");
const OUTPUT: Step = Step(Some(PRODUCE), "");
/// State and manifest are durable by then.
const COMMIT_RECORD: Step = Step(Some(PRODUCE), "manifest_sha256");
const COMMIT: Step = Step(Some(END_TXN), "");
const REDIS_SCRIPT: Step = Step(None, "EVALSHA");
const MIRROR: Step = Step(Some(OFFSET_COMMIT), "");

/// Kills the host at its next request of this kind: before the server sees it, or before its reply arrives.
/// With `under_load`, that is once it runs and has new input; otherwise from its start.
fn crash_at(ledger: &mut Ledger, Step(api, text): Step, after: bool, under_load: bool) -> Result<()> {
    let (victim, armed) = (Arc::new(OnceLock::new()), Arc::new(AtomicBool::new(!under_load)));
    let (rule_victim, rule_armed) = (victim.clone(), armed.clone());
    let strike = move |seen: Option<i16>, request: &[u8]| {
        if seen != api || !(text.is_empty() || contains(request, text)) || !rule_armed.swap(false, SeqCst) {
            return Verdict::Pass;
        }
        let id = *rule_victim.wait();
        let kill = move || signal(id, "KILL").expect("the host can be killed");
        if after {
            return Verdict::LoseReply(Box::new(kill));
        }
        kill();
        Verdict::LoseRequest
    };
    let redis = Proxy::start(TcpListener::bind("127.0.0.1:0")?, ledger.job.redis.port, Framing::Bytes)?;
    let for_redis = strike.clone();
    let _rules = [
        redis.rule(move |request| for_redis(None, request)),
        ledger.job.intercept(move |api, request| strike(Some(api), request)),
    ];

    let mut weir = ledger.job.start(&["--redis", &redis.address])?;
    victim.get_or_init(|| weir.id());
    if under_load {
        weir.until_logged("is running")?;
        ledger.job.catch_up(&mut weir)?;
        sleep(Duration::from_millis(100));
        armed.store(true, SeqCst);
    }
    ledger.feed(2000)?;
    assert_eq!(weir.wait()?.code(), None, "it was to be killed:\n{}", weir.log());
    Ok(())
}

#[test]
fn a_crash_at_any_step_of_a_checkpoint_loses_and_repeats_nothing() -> Result<()> {
    let mut ledger = Ledger::new()?;
    let steps = [
        (CLAIM, false),
        (FENCE, false),
        (OUTPUT, true),
        (COMMIT_RECORD, true),
        (COMMIT, true),
        (REDIS_SCRIPT, true),
        (MIRROR, true),
    ];
    for ((step, under_load), after) in steps.into_iter().flat_map(|step| [(step, false), (step, true)]) {
        crash_at(&mut ledger, step, after, under_load)?;
        ledger.job.run_to_end()?;
        ledger.assert_exactly_once(&format!("killed at {step:?}, after: {after}"))?;
    }
    Ok(())
}

#[test]
fn a_crash_at_any_step_of_the_first_checkpoint_is_no_obstacle() -> Result<()> {
    for (step, after) in [(FENCE, true), (COMMIT_RECORD, false), (COMMIT, false), (COMMIT, true), (MIRROR, true)] {
        let mut ledger = Ledger::new()?;
        crash_at(&mut ledger, step, after, false)?;
        ledger.job.run_to_end()?;
        ledger.assert_exactly_once(&format!("killed at {step:?}, after: {after}"))?;
    }
    Ok(())
}

#[test]
fn a_crash_with_only_the_state_or_only_the_manifest_written_loses_nothing() -> Result<()> {
    let mut ledger = Ledger::new()?;
    for (generation, folder, ending) in [(1, "manifests", "json"), (3, "state", "0.state")] {
        let mut weir = ledger.job.running(&[])?;
        // Folders in the place of the next checkpoint's file, and a block on the recovery that would follow.
        let obstacle = ledger.job.stored(folder).join(format!("{generation:010}-{:012}.{ending}", 2));
        fs::create_dir_all(obstacle.join("full"))?;
        let _no_fence =
            ledger.job.intercept(|api, _| if api == INIT_PRODUCER_ID { Verdict::LoseRequest } else { Verdict::Pass });
        ledger.feed(2000)?;
        weir.until_logged("going back to the last checkpoint")?;
        weir.until("its next generation", || {
            Ok(ledger.job.stored("generations").join(format!("{:010}", generation + 1)).exists().then_some(()))
        })?;
        drop(weir);
        fs::remove_dir_all(obstacle)?;
    }
    ledger.job.run_to_end()?;
    ledger.assert_exactly_once("after both crashes")
}

fn kill_at_random(kills: usize, records: usize) -> Result<()> {
    let (mut ledger, mut random) = (Ledger::new()?, fastrand::Rng::with_seed(7));
    ledger.job.pipeline["shards"] = json!(4);
    for _ in 0..kills {
        ledger.feed(records)?;
        let threads = format!("--threads={}", random.usize(1..5));
        let weir =
            if random.u8(..4) == 0 { ledger.job.start(&[&threads])? } else { ledger.job.running(&[&threads])? };
        sleep(Duration::from_millis(random.u64(..300)));
        drop(weir);
    }
    ledger.job.run_to_end()?;
    ledger.assert_exactly_once("after the kills")
}

#[test]
fn kills_at_random_moments_lose_and_repeat_nothing() -> Result<()> {
    kill_at_random(8, 30_000)
}

#[test]
#[ignore = "slow: ./x test --all"]
fn many_kills_with_large_state_lose_and_repeat_nothing() -> Result<()> {
    kill_at_random(50, 60_000)
}

#[test]
fn the_main_job_gives_the_right_totals_through_kills() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    job.input = format!("{}.orders", job.name);
    orders::load_products(&job.redis)?;
    let orders = Orders::load(&KAFKA, &job.input, 1_000_000, 200, 1)?;
    job.pipeline = Workload::Chain.pipeline(&job.input, &job.name);
    job.pipeline["checkpoint"] = json!({"interval": "20ms"});
    for share in 1..5 {
        let mut weir = job.start(&[])?;
        weir.until("its share", || Ok((job.offsets()?.iter().sum::<i64>() > share * 150_000).then_some(())))?;
    }
    job.start(&["--drain"])?.succeeds()?;
    assert_eq!(Workload::Chain.totals(&KAFKA, &job.name)?, orders.expected(Workload::Chain));
    assert_eq!(job.reasons()?, []);
    Ok(())
}

#[test]
fn a_back_fill_too_slow_for_one_transaction_gets_sooner_checkpoints() -> Result<()> {
    let mut job = Job::new(1, json!([{"id": "slow", "plugin": "misbehave", "limits": {"time": "1m"}}]))?;
    job.pipeline["checkpoint"] = json!({"interval": "1h"});
    // Quick records make the batches grow. So the slow ones are read before any barrier is due, and each batch of them
    // takes over a second.
    let record = |n| json!({"n": n, "do": {"dawdle": if n < 10_000 { 0 } else { 2 }}}).to_string();
    let records: Vec<_> = (0..24_000).map(record).collect();
    job.write(0, &records)?;
    let log = job.start(&["--until-end", "-X", "transaction.timeout.ms=1000"])?.succeeds()?;
    assert_mentions(&log, &["going back to the last checkpoint", "24000 read"]);
    assert_eq!(job.results()?, records);
    Ok(())
}

#[test]
fn a_commit_of_unknown_outcome_is_settled_by_recovery() -> Result<()> {
    for reaches_broker in [true, false] {
        let mut ledger = Ledger::new()?;
        let mut weir = ledger.job.running(&["-X", "transaction.timeout.ms=3000"])?;
        let commits = AtomicUsize::new(0);
        let lost = ledger.job.intercept(move |api, _| match api {
            END_TXN if commits.fetch_add(1, SeqCst) == 0 && reaches_broker => Verdict::LoseReply(Box::new(|| ())),
            END_TXN => Verdict::LoseRequest,
            _ => Verdict::Pass,
        });
        ledger.feed(2000)?;
        weir.until_logged("committing a transaction")?;
        drop(lost);
        ledger.job.catch_up(&mut weir)?;
        assert_mentions(&weir.stop()?, &["2000 read"]);
        ledger.assert_exactly_once(&format!("reached the broker: {reaches_broker}"))?;
    }
    Ok(())
}

#[test]
fn a_restart_at_once_aborts_the_transaction_that_a_killed_host_left_open() -> Result<()> {
    let mut ledger = Ledger::new()?;
    crash_at(&mut ledger, COMMIT, false, true)?;
    let (job, reader) = (&ledger.job, KAFKA.consumer("reader", "read_committed")?);
    let held_up = || {
        let stable = (0..3).map(|partition| Ok(reader.fetch_watermarks(&job.output, partition, WAIT)?.1));
        anyhow::Ok(stable.collect::<Result<Vec<_>>>()? != KAFKA.ends(&job.output)?)
    };
    assert!(held_up()?);
    job.run_to_end()?;
    assert!(!held_up()?);
    ledger.assert_exactly_once("after the restart")
}

#[test]
fn of_two_hosts_the_older_stops_whether_idle_or_frozen_in_mid_stream() -> Result<()> {
    let mut ledger = Ledger::new()?;
    let first = ledger.job.running(&[])?;
    let second = ledger.job.running(&[])?;
    assert_mentions(&first.fails()?, &["another host has taken this pipeline over"]);

    ledger.feed(50_000)?;
    signal(second.id(), "STOP")?;
    let mut third = ledger.job.running(&[])?;
    ledger.feed(2000)?;
    signal(second.id(), "CONT")?;
    assert_mentions(&second.fails()?, &["another host has taken this pipeline over"]);
    ledger.job.catch_up(&mut third)?;
    assert!(!third.stop()?.contains("going back"), "the zombie fenced its successor");
    ledger.assert_exactly_once("after two takeovers")
}

#[test]
fn another_deployment_of_the_same_name_is_refused_and_fences_nobody() -> Result<()> {
    let mut ledger = Ledger::new()?;
    let (mut first, other_redis) = (ledger.job.running(&[])?, Redis::start()?);
    for redis in [other_redis.url(), ledger.job.redis.url()] {
        let other = Weir::start(&mut ledger.job.command(&["--state", "elsewhere", "--redis", &redis])?)?;
        assert_mentions(&other.fails()?, &["has committed to this Kafka from another state store"]);
    }
    ledger.feed(2000)?;
    ledger.job.catch_up(&mut first)?;
    assert!(!first.stop()?.contains("going back"), "the first was fenced");
    ledger.assert_exactly_once("with a rival")
}
