//! `weir dlq`.

use anyhow::Result;
use serde_json::json;
use weir_rig::{kafka::Record, tools, wait_for, weir::Weir};

use super::{Host, column, dedup, total, totals};
use crate::{
    job::{Job, KAFKA, assert_mentions},
    upgrades::kill_at_commit,
};

/// A lookup after a dedup, which rejects a record whose row is missing. Only the row `a` is there.
fn with_missing_rows() -> Result<Job> {
    let lookup =
        json!({"id": "row", "plugin": "lookup", "config": {"table": "row", "by": "r", "missing": "dead-letter"}});
    let mut job = Job::new(1, json!([dedup("id"), lookup, total()]))?;
    job.pipeline["tables"] = json!({"row": {"key": "row:{}", "cache": {"ttl": "0s"}}});
    job.redis.query::<()>(&["SET", "row:a", "A"])?;
    Ok(job)
}

fn order(id: u32, row: &str) -> serde_json::Value {
    json!({"id": id, "r": row, "k": 1, "amount": 1})
}

#[test]
fn dead_letters_are_counted_shown_and_replayed_each_once_past_a_dedup() -> Result<()> {
    let job = with_missing_rows()?;
    let headers = vec![("trace".into(), Some(b"7".into()))];
    let marked = Record {
        timestamp: Some(1_767_225_600_000),
        key: Some(b"key".into()),
        headers,
        ..Record::new(0, order(2, "b"))
    };
    KAFKA.write(
        &job.input,
        [Record::new(0, order(1, "a")), marked.clone(), Record::new(0, order(3, "c")), Record::new(0, "{\u{1b}[2J")],
    )?;
    let (host, name) = (Host::running(&job, &[])?, &*job.name);
    let counts = || anyhow::Ok(host.json(&["dlq", name])?["reasons"].take());
    assert_eq!(counts()?, json!({"decode": {"waiting": 1, "replayed": 0}, "rejected": {"waiting": 2, "replayed": 0}}));
    let shown = host.json(&["dlq", name, "--reason", "rejected"])?;
    assert_eq!(column(&shown, "/source"), json!([1, 2].map(|offset| format!("{}:0@{offset}", job.input))));
    assert!(!host.ask(&["dlq", name, "--show"])?.contains('\u{1b}'));
    host.refuses(&["dlq", name, "--replay"], &["choose what to replay"])?;
    host.refuses(&["dlq", name, "--replay", "--id", "0@999"], &["no dead letter"])?;

    job.redis.query::<()>(&["SET", "row:b", "B"])?;
    let replay = |arguments: &[&str]| {
        anyhow::Ok(column(&host.json(&[&["dlq", name, "--replay"], arguments].concat())?["letters"], "/outcome"))
    };
    assert_eq!(replay(&["--reason", "rejected"])?, json!(["written", "dead-letter"]));
    assert_eq!(replay(&["--id", shown[0]["id"].as_str().unwrap_or_default()])?, json!(["refused"]));
    assert_eq!(counts()?["rejected"], json!({"waiting": 1, "replayed": 2}));
    job.redis.query::<()>(&["SET", "row:c", "C"])?;
    host.ask(&["stop", name])?;
    assert_eq!(replay(&["--reason", "rejected"])?, json!(["written"]));
    assert_eq!((replay(&["--reason", "rejected"])?, &host.status(name)?["state"]), (json!([]), &json!("STOPPED")));

    // The dedup still knows them, and the source was not written to.
    host.ask(&["resume", name])?;
    job.write(0, [order(2, "b")])?;
    host.catch_up(&job)?;
    assert_eq!((totals(&job)?, KAFKA.ends(&job.input)?), (json!([1, 2, 3]), vec![5]));
    assert_eq!(Record { value: marked.value.clone(), ..KAFKA.read(&job.output)?.remove(1) }, marked);
    Ok(())
}

#[test]
fn a_replay_that_is_killed_at_its_commit_and_asked_for_again_happens_once() -> Result<()> {
    for after in [false, true] {
        let job = with_missing_rows()?;
        job.write(0, [order(1, "a"), order(2, "b"), order(3, "b")])?;
        let mut host = Host::running(&job, &[])?;
        job.redis.query::<()>(&["SET", "row:b", "B"])?;
        let (rule, replay) = (kill_at_commit(&job, host.weir.id(), 0, after), ["dlq", &job.name, "--replay", "--all"]);
        Weir::start(&mut host.client(&replay))?.fails()?;
        wait_for("the kill", || host.weir.ended())?;
        drop(rule);
        let host = Host::start(&job, &[])?;
        host.until_state(&job.name, "RUNNING")?;
        assert_mentions(&host.ask(&replay)?, &[if after { "0 chosen" } else { "2 chosen, 2 written" }]);
        assert_eq!(totals(&job)?, json!([1, 2, 3]));
    }
    Ok(())
}

#[test]
fn with_no_host_a_replay_counts_in_the_window_of_its_own_time_and_never_twice() -> Result<()> {
    let hopping = json!({"hopping": {"size": "2m", "every": "1m"}, "aggregates": {"sum": "sum(n)"}});
    let filter = json!({"id": "f", "plugin": "filter", "config": {"where": "size > 0"}});
    let mut job = Job::new(1, json!([filter, {"id": "w", "plugin": "window", "key": "k", "config": hopping}]))?;
    job.pipeline["source"]["time"] = json!({"field": "ts", "delay": "0s"});
    let record = |n, minute, size| json!({"k": 1, "n": n, "size": size, "ts": format!("2026-01-01T00:0{minute}:00Z")});
    // The second is rejected, the third is late for one of its two windows, and the fourth for both.
    job.write(0, [record(1, 5, "1"), record(10, 5, "large"), record(100, 4, "1"), record(1000, 0, "1")])?;
    job.run_to_end()?;

    job.pipeline["operators"][0]["config"]["where"] = json!("size <> '0'");
    job.command(&[])?;
    let said = tools::run(job.weir().args(["dlq", &job.name, "--replay", "--all", "--pipeline", "pipeline.yaml"]))?;
    assert_mentions(&said, &[":0@1  removed: w", ":0@2  refused: it has counted in part", ":0@3  dead-letter: late"]);
    job.start(&["--drain"])?.succeeds()?;
    let sums: Vec<_> = job.results()?.iter().flat_map(|result| Some(result.rsplit_once(':')?.1.to_owned())).collect();
    assert_eq!(sums, ["111}", "11}"]);
    Ok(())
}
