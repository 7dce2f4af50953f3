//! Tables on S3 and HDFS. On S3 each request can be the one at which a host fails.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
    mpsc,
};

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{
    hudi::{Hudi, Spark},
    lake::{Hdfs, S3, Table},
    proxy::{Rule, Verdict},
    wait_for,
    weir::signal,
};

use super::short_timeline;
use crate::{
    job::{Job, assert_mentions},
    serve::Host,
    tables::{ids, kill_at_random, write_ids},
};

fn job_on(s3: &S3) -> Result<(Job, Hudi)> {
    let mut job = Job::new(1, json!([]))?;
    job.pipeline["sinks"] = Hudi::on_s3(&s3.proxy.address).sink(json!({"properties": short_timeline()}));
    Ok((job, Hudi::on_s3(&s3.address)))
}

/// It applies to the request of this number, from zero, among those that change something.
fn at_write(s3: &S3, number: usize, verdict: impl Fn() -> Verdict + Send + Sync + 'static) -> Rule {
    let count = AtomicUsize::new(0);
    s3.proxy.rule(move |request| {
        let writes = ["PUT /", "POST /", "DELETE /"].iter().any(|start| request.starts_with(start.as_bytes()));
        if writes && count.fetch_add(1, SeqCst) == number { verdict() } else { Verdict::Pass }
    })
}

/// More than a commit and an archiving make.
const WRITES: usize = 60;

#[test]
#[ignore = "slow: ./x test --all"]
fn each_row_lands_once_whichever_request_loses_its_answer_or_is_a_hosts_last() -> Result<()> {
    let s3 = S3::start()?;
    let ((job, table), mut next) = (job_on(&s3)?, 0);
    for (number, kills) in (0..WRITES).flat_map(|number| [(number, true), (number, false)]) {
        let mut weir = job.running(&[])?;
        let (id, (hit, is_hit)) = (weir.id(), mpsc::channel());
        let _rule = at_write(&s3, number, move || {
            _ = hit.send(());
            Verdict::LoseReply(Box::new(move || _ = kills.then(|| signal(id, "KILL"))))
        });
        while is_hit.try_recv().is_err() {
            write_ids(&job, next..next + 1)?;
            next += 1;
            wait_for(
                "a commit or the end",
                || Ok((weir.ended()?.is_some() || job.offsets()? == [next]).then_some(())),
            )?;
        }
        if kills {
            assert_eq!(weir.wait()?.code(), None, "{}", weir.log());
        }
    }
    job.run_to_end()?;
    assert_eq!(ids(table.rows()?), Vec::from_iter(0..next));
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_replaced_host_changes_no_row_whichever_request_of_its_arrives_after_its_successors_commits() -> Result<()> {
    let s3 = S3::start()?;
    let ((job, table), mut next) = (job_on(&s3)?, 0);
    let mut feed = || {
        next += 1;
        write_ids(&job, next - 1..next).map(|()| next)
    };
    for number in 0..WRITES {
        let ((stalled, is_stalled), (wake, woken)) = (mpsc::channel(), mpsc::channel::<()>());
        let (zombie, woken) = (job.running(&[])?, Arc::new(Mutex::new(woken)));
        let id = zombie.id();
        let _rule = at_write(&s3, number, move || {
            _ = stalled.send(signal(id, "STOP"));
            _ = woken.lock().map(|woken| woken.recv());
            Verdict::Pass
        });
        let mut has_stalled = false;
        while !has_stalled {
            let end = feed()?;
            wait_for("a commit or the stall", || {
                has_stalled = is_stalled.try_recv().is_ok();
                Ok((has_stalled || job.offsets()? == [end]).then_some(()))
            })?;
        }
        // So many that the timeline is archived past all that the zombie has had to do with.
        let mut successor = job.running(&[])?;
        for _ in 0..4 {
            feed()?;
            job.catch_up(&mut successor)?;
        }
        drop(wake);
        signal(id, "CONT")?;
        let end = feed()?;
        assert_mentions(&zombie.fails()?, &["another host has taken this pipeline over"]);
        job.catch_up(&mut successor)?;
        assert_eq!(ids(table.rows()?), Vec::from_iter(0..end), "at write {number}");
    }
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_store_that_is_away_is_waited_for_and_one_that_refuses_the_keys_stops_the_pipeline() -> Result<()> {
    let s3 = S3::start()?;
    let (mut job, table) = job_on(&s3)?;
    Host::start(&job, &[])?.save(&job)?.refuses(&["apply", "pipeline.yaml"], &["--allow-location"])?;
    job.variables.push(("WEIR_ALLOW_LOCATION", "s3://lake".into()));
    let host = Host::running(&job, &[])?;
    let away = s3.proxy.rule(|_| Verdict::LoseRequest);
    write_ids(&job, 0..10)?;
    assert_mentions(&host.until_state(&job.name, "RESTARTING")?["error"].to_string(), &[&table.name()]);
    drop(away);
    host.until(&job.name, |status| status["state"] == "RUNNING" && status["read"] == 10)?;
    let shown = host.get(&format!("/connectors/{}/config", job.name))?.to_string() + &host.weir.stop()?;
    assert!(!shown.contains(S3::KEY.1), "{shown}");
    assert_eq!(ids(table.rows()?), Vec::from_iter(0..10));

    job.pipeline["sinks"]["hudi"]["store"]["s3.secret-access-key"] = "a-wrong-guess".into();
    assert!(!job.refuses(&["--until-end"], &[&table.name(), "403"])?.contains("a-wrong-guess"));
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_table_on_hdfs_gets_each_row_once_through_kills() -> Result<()> {
    let (hdfs, mut job, mut random) = (Hdfs::start()?, Job::new(1, json!([]))?, fastrand::Rng::with_seed(12));
    let table = Hudi { path: format!("{}/orders", hdfs.url), s3: None };
    job.pipeline["sinks"] =
        table.sink(json!({"partition_by": "part", "lock": "filesystem", "properties": short_timeline()}));
    let feed = |start: i64| job.write(0, (start..start + 100).map(|id| json!({"id": id, "part": id % 3})));
    for round in 0..5 {
        kill_at_random(&job, &mut random, || feed(round * 200))?;
        job.run_to_end()?;
        feed(round * 200 + 100)?;
        job.run_to_end()?;
    }
    let rows: Vec<Value> = Spark::start()?.rows(&table)?;
    assert_eq!(ids(rows), Vec::from_iter(0..1000));
    Ok(())
}
