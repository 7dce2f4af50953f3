//! What is done to a pipeline as a whole keeps its promises across tasks.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{
    hudi::Hudi,
    lake::{Lake, Table},
    tools,
};

use super::{ledger, sorted};
use crate::{
    job::{Job, KAFKA, assert_mentions},
    serve::{Host, column, dedup, total, totals},
    upgrades::{OWN_FOLDER, install, upgrade},
};

#[test]
fn the_number_of_tasks_changes_after_a_stop_a_kill_or_an_apply() -> Result<()> {
    let mut ledger = ledger(1)?;
    for (tasks, is_killed) in [(1, false), (4, true), (2, false), (3, true), (1, false)] {
        ledger.job.pipeline["tasks"] = tasks.into();
        let weir = ledger.job.running(&[])?;
        ledger.feed(3000)?;
        sleep(Duration::from_millis(100));
        if !is_killed {
            weir.stop()?;
        }
    }
    let host = Host::running(&ledger.job, &[])?;
    for tasks in [4, 2, 1] {
        ledger.feed(3000)?;
        ledger.job.pipeline["tasks"] = tasks.into();
        assert_mentions(&host.apply(&ledger.job, &[])?, &["change `tasks`"]);
        assert_eq!(column(&host.status(&ledger.job.name)?["tasks"], "/state"), json!(vec!["RUNNING"; tasks]));
    }
    ledger.job.pipeline["tasks"] = 9.into();
    host.save(&ledger.job)?.refuses(&["apply", "pipeline.yaml"], &["there is work for at most 8", "3 partitions"])?;
    host.catch_up(&ledger.job)?;
    host.weir.stop()?;
    ledger.assert_exactly_once_by_key("after each change")
}

#[test]
fn a_savepoint_of_busy_tasks_restores_under_any_number() -> Result<()> {
    let mut ledger = ledger(3)?;
    let weir = ledger.job.running(&[])?;
    ledger.feed(20_000)?;
    tools::run(ledger.job.weir().args(["savepoint", &ledger.job.name, "--to=saved"]))?;
    ledger.feed(2000)?;
    weir.stop()?;
    ledger.job.run_to_end()?;
    ledger.assert_exactly_once_by_key("beside the savepoint")?;

    // A clone writes just what the original wrote of the records after the savepoint.
    let job = &mut ledger.job;
    let saved: Value =
        serde_json::from_str(&tools::run(job.weir().args(["savepoint", "inspect", "saved", "--json"]))?)?;
    let is_new = |record: &&weir_rig::kafka::Record, seen: &mut std::collections::HashSet<_>| {
        seen.insert((record.partition, record.text().split(',').next().map(str::to_owned)))
    };
    let (input, mut seen, mut later) = (KAFKA.read(&job.input)?, Default::default(), 0);
    for partition in 0..3 {
        let from = saved["offsets"][format!("{}:{partition}", job.input)].as_u64().unwrap_or(u64::MAX);
        let own = (0..).zip(input.iter().filter(|record| record.partition == partition));
        later += own.filter(|(offset, record)| is_new(record, &mut seen) && *offset >= from).count();
    }
    let highest = |job: &Job| Ok::<_, anyhow::Error>(sorted(serde_json::from_value::<Vec<u32>>(totals(job)?)?).pop());
    let original = highest(job)?;
    for tasks in [1, 2] {
        job.rename(&format!("clone-{tasks}"));
        job.pipeline["tasks"] = tasks.into();
        job.start(&["--until-end", "--from-savepoint=saved"])?.succeeds()?;
        assert_eq!((job.results()?.len(), highest(job)?), (later, original));
    }
    Ok(())
}

#[test]
fn tasks_swap_together_and_fall_back_together_with_no_reader_the_wiser() -> Result<()> {
    let mut job = Job::new(2, json!([total()]))?;
    job.pipeline["tasks"] = 3.into();
    job.pipeline["checkpoint"]["interval"] = "1s".into();
    install(&job, "running-total")?;
    let orders = |job: &Job, more: Value| {
        let order = |k: i32| {
            Value::from_iter(
                more.as_object()
                    .into_iter()
                    .flatten()
                    .map(|(name, own)| (name.clone(), own.clone()))
                    .chain([("k".into(), k.into())]),
            )
        };
        (0..2).try_for_each(|partition| job.write(partition, (0..6).map(|k| order(partition * 6 + k))))
    };
    let mut weir = job.running(&[OWN_FOLDER])?;
    orders(&job, json!({"amount": 1}))?;
    job.until_results(&mut weir, 12)?;

    install(&job, "running-total-v2")?;
    assert_mentions(&upgrade(&job, &weir)?, &["swapped [total]"]);
    orders(&job, json!({"amount": 1, "poison": true}))?;
    job.until_results(&mut weir, 24)?;
    assert_mentions(&weir.log(), &["the upgrade failed its trial", "poisoned"]);
    assert!(job.results()?.iter().all(|result| !result.contains("v2")));

    assert_mentions(&upgrade(&job, &weir)?, &["swapped [total]"]);
    orders(&job, json!({"amount": 1}))?;
    let results = job.until_results(&mut weir, 36)?;
    assert_eq!(
        results.iter().filter(|result| result.contains(r#""by":"v2""#) && result.contains(r#""total":3"#)).count(),
        12
    );
    assert_mentions(&weir.stop()?, &["has passed its trial"]);
    assert_eq!(job.results()?.len(), 36);
    Ok(())
}

#[test]
fn a_swap_that_one_task_cannot_restore_changes_none() -> Result<()> {
    let mut job = Job::new(1, json!([total()]))?;
    job.pipeline["tasks"] = 3.into();
    install(&job, "running-total")?;
    let mut weir = job.running(&[OWN_FOLDER])?;
    job.write(0, (0..9).map(|k| json!({"k": k, "amount": if k == 4 { 0.001 } else { 1.0 }})))?;
    job.until_results(&mut weir, 9)?;
    install(&job, "running-total-v2")?;
    assert_mentions(&upgrade(&job, &weir)?, &["is refused", "task "]);
    job.write(0, (0..9).map(|k| json!({"k": k, "amount": 1})))?;
    assert!(job.until_results(&mut weir, 18)?.iter().all(|result| !result.contains("v2")));
    weir.stop().map(drop)
}

#[test]
fn a_host_pauses_moves_and_rolls_back_a_pipeline_of_tasks() -> Result<()> {
    let mut job = Job::new(2, json!([total()]))?;
    job.pipeline["tasks"] = 2.into();
    install(&job, "running-total")?;
    let orders = || {
        (0..2).try_for_each(|partition| {
            job.write(partition, (0..4).map(|k| json!({"k": partition * 4 + k, "amount": 1})))
        })
    };
    let (host, name) = (Host::running(&job, &[OWN_FOLDER])?, &*job.name);
    let until = |count: usize| {
        weir_rig::wait_for("results", || {
            Ok(Some(totals(&job)?).filter(|all| all.as_array().is_some_and(|all| all.len() >= count)))
        })
    };
    let highest = |all: Value| all.as_array().into_iter().flatten().filter_map(Value::as_f64).fold(0.0, f64::max);
    orders()?;
    until(8)?;
    assert_mentions(&host.ask(&["state", name, "total", "5"])?, &["1"]);

    assert_mentions(&host.ask(&["pause", name])?, &["is PAUSED"]);
    orders()?;
    assert_mentions(&host.ask(&["offsets", name, "--to=latest", "--yes"])?, &["8 records are skipped"]);
    host.ask(&["resume", name])?;
    install(&job, "running-total-v2")?;
    assert_eq!(host.json(&["upgrade", name])?["swapped"], json!(["total"]));
    orders()?;
    assert_eq!(highest(until(16)?), 2.0);

    host.until(name, |status| status["on_trial"] == false)?;
    host.ask(&["rollback", name, "--replay"])?;
    assert_eq!(highest(until(24)?), 2.0);
    assert_eq!(job.results()?.iter().filter(|result| result.contains("v2")).count(), 8);
    job.write(0, ["{bad"])?;
    host.catch_up(&job)?;
    host.refuses(&["dlq", name, "--replay", "--all"], &["`tasks: 1`"])?;
    host.weir.stop().map(drop)
}

#[test]
fn tasks_fill_tables_and_a_redis_sink_once_through_kills() -> Result<()> {
    let (mut job, mut random) = (Job::new(3, json!([dedup("id")]))?, fastrand::Rng::with_seed(3));
    let (lake, hudi) = (Lake::in_folder(&job.path("lake")), Hudi::at(&job.path("orders")));
    job.pipeline["sinks"] =
        json!([lake.sink(json!({})), hudi.sink(json!({})), {"redis": {"key": "row:{}", "by": "id"}}]);
    job.pipeline["checkpoint"]["interval"] = "200ms".into();
    for (round, tasks) in (0..).zip([3, 3, 2, 2]) {
        job.pipeline["tasks"] = tasks.into();
        let weir = job.running(&[])?;
        (0..3).try_for_each(|partition| {
            job.write(partition, (round * 200..round * 200 + 300).map(|id| json!({"id": id})))
        })?;
        sleep(Duration::from_millis(random.u64(200..900)));
        drop(weir);
    }
    job.run_to_end()?;
    for rows in [lake.rows()?, hudi.rows()?, hudi.increments()?] {
        assert_eq!(sorted(Vec::from_iter(rows.iter().flat_map(|row| row["id"].as_i64()))), Vec::from_iter(0..900));
    }
    assert_eq!(job.redis.query::<Vec<String>>(&["KEYS", "row:*"])?.len(), 900);

    // The stop was clean, so the sinks may go.
    job.pipeline["sinks"] = json!([{"kafka": {"topic": job.output}}]);
    job.run_to_end().map(drop)
}

#[test]
#[ignore = "slow: ./x test --all"]
fn tasks_upsert_into_one_table_whichever_had_a_key_before() -> Result<()> {
    let mut job = Job::new(2, json!([total()]))?;
    let lake = Lake::in_folder(&job.path("lake"));
    job.pipeline["sinks"] = lake.sink(json!({"key": "k"}));
    for tasks in [3, 1, 2] {
        job.pipeline["tasks"] = tasks.into();
        let mut weir = job.running(&[])?;
        for partition in [0, 1, 0] {
            job.write(partition, (0..50).map(|k| json!({"k": k, "amount": 1})))?;
            job.catch_up(&mut weir)?;
        }
        weir.stop()?;
    }
    assert_eq!(column(&lake.rows()?.into(), "/running/total"), json!(vec![9; 50]));
    Ok(())
}
