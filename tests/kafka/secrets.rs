//! What must not be shown: passwords, masked fields, and records in a log.

use std::process::Command;

use anyhow::Result;
use serde_json::json;
use weir_rig::{tools, weir::Weir};

use crate::job::{Job, assert_mentions};

#[test]
fn no_password_reaches_a_savepoint() -> Result<()> {
    let total = json!({"id": "total", "plugin": "running-total", "key": "k", "config": {"ttl": "${env:TTL}"}});
    let mut job = Job::new(1, json!([total]))?;
    let url = format!("redis://:hunter2@127.0.0.1:{}", job.redis.port);
    job.pipeline["sinks"] = json!({"redis": {"key": "row:{}", "by": "k", "url": url}});
    job.variables = vec![("TTL", "31337 hours".into()), ("WEIR_REDIS", url)];
    job.redis.query::<()>(&["CONFIG", "SET", "requirepass", "hunter2"])?;
    job.write(0, [json!({"k": 1, "amount": 1})])?;
    job.run_to_end()?;
    tools::run(job.weir().args(["savepoint", &job.name, "--to", "saved"]))?;
    let words = ["hunter2", "31337 hours", "env:TTL"].map(|word| format!("--regexp={word}"));
    let found = tools::run(Command::new("grep").arg("-raho").args(words).arg(job.path("saved")))?;
    assert!(found.contains("env:TTL") && found.lines().all(|line| line == "env:TTL"), "{found}");
    Ok(())
}

#[test]
fn a_url_that_its_password_makes_a_mistake_is_shown_without_it() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    job.pipeline["sinks"] = json!({"redis": {"key": "row:{}", "url": "redis://:hun/ter2@127.0.0.1"}});
    let log = job.refuses(&[], &["redis://:***@127.0.0.1"])?;
    assert!(!log.contains("ter2"), "{log}");
    Ok(())
}

#[test]
fn a_masked_field_does_not_stay_under_a_repeat_of_its_name_or_its_parents() -> Result<()> {
    let steps = json!([{"mask": {"customer.card": "*", "pin": "*"}}]);
    let job = Job::new(1, json!([{"id": "hide", "plugin": "transform", "config": {"steps": steps}}]))?;
    let records = [
        (r#"{"customer":{"card":"1"},"n":1,"customer":{"card":"2"}}"#, r#"{"n":1,"customer":{"card":"*"}}"#),
        (r#"{"customer":{"card":"1"},"cust\u006fmer":{}}"#, r#"{"cust\u006fmer":{}}"#),
        (r#"{"pin":1,"pin":null}"#, r#"{"pin":null}"#),
        (r#"{"pin":1,"pin":2,"pin":3,"customer":{"card":"1","card":"2"}}"#, r#"{"pin":"*","customer":{"card":"*"}}"#),
    ];
    job.write(0, records.map(|(record, _)| record))?;
    job.run_to_end()?;
    assert_eq!(job.results()?, records.map(|(_, masked)| masked));
    Ok(())
}

#[test]
fn a_run_whose_errors_go_to_no_terminal_leaves_the_record_out_of_them() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    job.pipeline["dead_letters"] = json!({"tolerate": "none"});
    job.write(0, ["card 4111 1111"])?;
    let log = job.refuses(&["--until-end"], &["at offset 0", "`source.format`"])?;
    assert!(!log.contains("4111 1111"), "{log}");
    assert_mentions(&Weir::start(job.weir().args(["try", "pipeline.yaml", "--sample", "1"]))?.fails()?, &["4111 1111"]);
    Ok(())
}
