//! Single requests to Kafka that are lost, late or refused, where librdkafka does not say so plainly.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use anyhow::Result;
use jiff::Timestamp;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, ResourceSpecifier};
use serde_json::json;
use weir_rig::{
    kafka::Record,
    proxy::{Verdict, contains},
    wait_for,
};

use crate::job::{END_TXN, Job, KAFKA, Ledger, PRODUCE};

const LIST_OFFSETS: i16 = 2;

/// A JSON string of so many bytes, which does not compress.
fn noise(bytes: usize) -> String {
    json!(std::iter::repeat_with(fastrand::alphanumeric).take(bytes - 2).collect::<String>()).to_string()
}

#[test]
fn a_start_at_a_time_skips_nothing_when_the_question_is_lost() -> Result<()> {
    const START: i64 = 1_767_225_600_000;
    let mut job = Job::new(1, json!([]))?;
    job.pipeline["source"]["start"] = json!("2026-01-01T00:00:00Z");
    KAFKA.write(&job.input, [-1, 0, 1].map(|at| Record { timestamp: Some(START + at), ..Record::new(0, at) }))?;
    let was_lost = Arc::new(AtomicBool::new(false));
    let own = was_lost.clone();
    let _rule = job.intercept(move |api, request| {
        let asks_for_time = api == LIST_OFFSETS && request.windows(8).any(|bytes| bytes == START.to_be_bytes());
        if asks_for_time && !own.swap(true, SeqCst) { Verdict::LoseRequest } else { Verdict::Pass }
    });
    job.run_to_end()?;
    assert!(was_lost.load(SeqCst));
    assert_eq!(job.results()?, ["0", "1"]);
    Ok(())
}

#[test]
fn a_commit_request_that_arrives_late_does_not_commit_the_next_transaction() -> Result<()> {
    let mut ledger = Ledger::new()?;
    ledger.job.pipeline["checkpoint"] = json!({"interval": "300ms"});
    let mut weir = ledger.job.running(&[])?;
    let held = Arc::new(Mutex::new(None));
    let own = held.clone();
    let hold = ledger.job.intercept(move |api, request| match &mut *own.lock().expect("no holder panics") {
        held @ None if api == END_TXN => {
            *held = Some(request.to_vec());
            Verdict::LoseRequest
        }
        _ => Verdict::Pass,
    });
    ledger.feed(2000)?;
    ledger.job.catch_up(&mut weir)?;
    drop(hold);

    // It arrives when the next transaction has its output, and not yet its commit record.
    let own = held.clone();
    let _release = ledger.job.intercept(move |api, request| {
        let is_due = |_: &mut Vec<u8>| api == PRODUCE && contains(request, "manifest_sha256");
        if let Some(late) = own.lock().expect("no holder panics").take_if(is_due) {
            let mut broker = TcpStream::connect(&KAFKA.address).expect("the broker is there");
            broker.write_all(&late).and_then(|()| broker.read_exact(&mut [0; 4])).expect("the broker answers");
        }
        Verdict::Pass
    });
    ledger.feed(2000)?;
    ledger.job.catch_up(&mut weir)?;
    weir.stop()?;
    assert_eq!(*held.lock().expect("no holder panics"), None);
    ledger.assert_exactly_once("after the late request")
}

#[test]
fn a_record_that_the_broker_refuses_for_a_new_limit_is_a_dead_letter() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    let mut weir = job.running(&[])?;
    let admin: AdminClient<_> = KAFKA.config(&[]).create()?;
    let lower = AlterConfig::new(ResourceSpecifier::Topic(&job.output)).set("max.message.bytes", "5000");
    tokio::runtime::Builder::new_current_thread()
        .build()?
        .block_on(admin.alter_configs([&lower], &AdminOptions::new()))?;
    wait_for("the limit", || Ok(KAFKA.topic_setting(&job.output, "max.message.bytes")?.filter(|now| now == "5000")))?;
    job.write(0, ["1".into(), noise(20_000), "3".into()])?;
    job.catch_up(&mut weir)?;
    assert_eq!(job.results()?, ["1", "3"]);
    let notes = |dead: &Record| ["weir.reason", "__connect.errors.offset"].map(|name| dead.header(name));
    assert_eq!(Vec::from_iter(job.dead_letters()?.iter().map(notes)), [[Some("too-large".into()), Some("1".into())]]);
    Ok(())
}

#[test]
fn a_topic_that_a_field_chooses_gets_batches_that_it_can_take() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    job.pipeline["sinks"] = json!([{"kafka": {"topic": format!("{}.{{to}}", job.name)}}]);
    KAFKA.create_topic(&job.output, 1, &[("max.message.bytes", "20000")])?;
    let records: Vec<_> = (0..1000).map(|_| format!(r#"{{"to":"out","text":{}}}"#, noise(1000))).collect();
    job.write(0, &records)?;
    job.run_to_end()?;
    assert!(job.results()? == records);
    Ok(())
}

#[test]
fn a_record_that_would_grow_too_old_on_its_way_is_a_dead_letter() -> Result<()> {
    const HOUR: i64 = 3_600_000;
    let (job, now) = (Job::new(1, json!([]))?, Timestamp::now().as_millisecond());
    KAFKA.create_topic(&job.output, 1, &[("message.timestamp.before.max.ms", &HOUR.to_string())])?;
    let aged = |age: i64| Record { timestamp: Some(now - age), ..Record::new(0, age) };
    KAFKA.write(&job.input, [aged(HOUR - 100_000), aged(HOUR / 2)])?;
    job.run_to_end()?;
    assert_eq!(job.results()?, [(HOUR / 2).to_string()]);
    assert_eq!(job.reasons()?, [("timestamp".into(), (HOUR - 100_000).to_string())]);
    Ok(())
}

#[test]
fn a_property_under_its_other_name_or_above_the_size_of_a_fetch_is_taken_and_one_against_order_is_not() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    job.write(0, [1])?;
    job.refuses(&["-X", "partitioner=random"], &["out of order"])?;
    job.start(&["--until-end", "-X", "message.max.bytes=50000000", "-X", "compression.codec=zstd"])?.succeeds()?;
    assert_eq!(job.results()?, ["1"]);
    Ok(())
}
