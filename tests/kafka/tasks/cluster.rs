//! Hosts that share pipelines.

use std::{fs, thread, time::Duration};

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};
use weir_rig::{
    plugins,
    proxy::Verdict,
    wait_for,
    weir::{Weir, signal},
};

use super::{cut_off, ledger, member, spread};
use crate::{
    job::{Job, KAFKA, assert_mentions},
    serve::{Host, column, dedup},
};

fn upload(host: &Host, plugin: &str) -> Result<()> {
    let (folder, binary) = (tempfile::tempdir()?, plugins::for_tests().join(format!("{plugin}.wasm")));
    let file = folder.path().join("running-total.wasm");
    fs::copy(binary, &file)?;
    host.ask(&["plugin", "install", &file.to_string_lossy()]).map(drop)
}

#[test]
fn any_host_answers_and_tasks_move_only_as_hosts_come_and_go() -> Result<()> {
    let mut ledger = ledger(4)?;
    let (name, [first, second]) = (&ledger.job.name.clone(), [member(&ledger.job, 0)?, member(&ledger.job, 1)?]);
    upload(&first, "running-total")?;
    assert_eq!(second.get("/plugins/running-total")?, first.get("/plugins/running-total")?);
    ledger.feed(2000)?;
    assert_mentions(&second.apply(&ledger.job, &[])?, &["created"]);
    let before = spread(&[&first, &second], name, 4)?;

    let third = member(&ledger.job, 2)?;
    ledger.feed(2000)?;
    let after = spread(&[&third, &first, &second], name, 4)?;
    assert_eq!(before.iter().zip(&after).filter(|(before, after)| before != after).count(), 1);
    for host in [&first, &second, &third] {
        assert_eq!(column(&host.get("/pipelines")?[0]["tasks"], "/host"), json!(after));
        let workers = column(&host.get("/connectors?expand=status")?[name]["status"]["tasks"], "/worker_id");
        assert_eq!(workers.to_string(), json!(after).to_string().replace("http://", ""));
        assert_mentions(&host.ask(&["status", name])?, &["TASK", &third.url]);
    }
    assert_eq!(first.get("/cluster")?["tasks"][name], json!(after));

    upload(&third, "running-total-v2")?;
    assert_eq!(first.json(&["upgrade", name])?["swapped"], json!(["total"]));
    ledger.feed(2000)?;
    second.ask(&["savepoint", name])?;
    assert_mentions(&third.ask(&["stop", name])?, &["is STOPPED"]);
    assert_mentions(&first.ask(&["resume", name])?, &["is RUNNING"]);

    // The host that leads goes, in good order, and the tasks that stay where they are go on as they were.
    let before = spread(&[&first, &second, &third], name, 4)?;
    let mut hosts = vec![first, second, third];
    let lead = hosts.remove(hosts.iter().position(|host| before[0] == host.url).unwrap_or_default());
    let (url, starts) = (lead.url.clone(), || {
        hosts.iter().map(|host| host.weir.log().matches("has taken over").count()).sum::<usize>()
    });
    let started = starts();
    ledger.feed(2000)?;
    assert!(!lead.weir.stop()?.contains("going back"));
    spread(&[&hosts[0], &hosts[1]], name, 4)?;
    assert_eq!(starts() - started, before.iter().filter(|host| **host == url).count());

    hosts[0].catch_up(&ledger.job)?;
    hosts[1].ask(&["delete", name])?;
    wait_for("the pipeline to go", || Ok((hosts[0].get("/connectors")? == json!([])).then_some(())))?;
    ledger.assert_exactly_once_by_key("on a cluster")
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_host_that_is_killed_frozen_or_cut_off_loses_its_work_and_can_commit_none_of_it() -> Result<()> {
    let mut ledger = ledger(1)?;
    let (name, mut hosts) = (&ledger.job.name.clone(), vec![member(&ledger.job, 0)?, member(&ledger.job, 1)?]);
    upload(&hosts[0], "running-total")?;
    for tasks in [1, 3] {
        ledger.job.pipeline["tasks"] = tasks.into();
        hosts[0].apply(&ledger.job, &[])?;
        for fault in ["frozen", "cut off", "killed"] {
            let lead = spread(&[&hosts[0], &hosts[1]], name, tasks)?.remove(0);
            let victim = usize::from(lead == hosts[1].url);
            ledger.feed(3000)?;
            let rule = (fault == "cut off").then(|| cut_off(&ledger.job, victim));
            if rule.is_none() {
                signal(hosts[victim].weir.id(), if fault == "frozen" { "STOP" } else { "KILL" })?;
            }
            ledger.feed(3000)?;
            spread(&[&hosts[1 - victim]], name, tasks)?;
            hosts[1 - victim].catch_up(&ledger.job)?;
            ledger.feed(3000)?;
            match fault {
                "frozen" => signal(hosts[victim].weir.id(), "CONT")?,
                "killed" => hosts[victim] = member(&ledger.job, victim)?,
                _ => drop(rule),
            }
            wait_for("it to be back", || {
                Ok((hosts[0].get("/cluster")?["hosts"].as_array().map(Vec::len) == Some(2)).then_some(()))
            })?;
        }
    }
    hosts[0].catch_up(&ledger.job)?;
    hosts[0].ask(&["stop", name])?;
    ledger.assert_exactly_once_by_key("after the faults")
}

#[test]
fn a_cluster_refuses_another_store_another_version_and_a_second_change() -> Result<()> {
    let mut job = Job::new(2, json!([dedup("$value")]))?;
    let serve = |flags: &[&str]| Weir::start(job.weir().args(["serve", "--cluster", &job.name]).args(flags))?.fails();
    assert_mentions(&serve(&["--listen=127.0.0.1:0", "--advertise=http://host/path"])?, &["--advertise"]);
    let hosts = [member(&job, 0)?, member(&job, 1)?];
    assert_mentions(&serve(&["--listen=127.0.0.1:0", "--state=own"])?, &["own is not the state store of the cluster"]);

    let id = [("group.id", &*format!("weir-cluster-{}", job.name)), ("client.id", "x weir:9.9.9.9 7.0.0 http://later")];
    let later: BaseConsumer = KAFKA.config(&id).set("partition.assignment.strategy", "cooperative-sticky").create()?;
    later.subscribe(&[&format!("weir.{}.cluster", job.name)])?;
    wait_for("it to join", || {
        later.poll(Duration::from_millis(100));
        let groups = later.fetch_group_list(Some(id[0].1), Duration::from_secs(5))?;
        Ok(groups.groups().iter().any(|group| group.members().len() == 3).then_some(()))
    })?;
    assert_mentions(&serve(&["--listen=127.0.0.1:0"])?, &["cannot work with the Weir 7.0.0 at http://later"]);
    drop(later);

    // Connect's `tasks.max` is a limit, and a pipeline with no key has work for one task a partition.
    let config = json!({"connector.class": "filter", "where": "$value <> 0", "topics": job.input, "tasks.max": "5", "sinks.kafka.topic": format!("{}.copy", job.name)});
    let created = hosts[1].call("POST /connectors", json!({"name": format!("{}-copy", job.name), "config": config}))?;
    assert_eq!((created.status, &created.body["config"]["tasks.max"]), (201, &json!("5")));
    spread(&[&hosts[0], &hosts[1]], &format!("{}-copy", job.name), 2)?;

    hosts[0].apply(&job, &[])?;
    job.pipeline["operators"][0]["config"]["ttl"] = "2d".into();
    fs::write(job.path("pipeline.yaml"), job.pipeline.to_string())?;
    // The swap's checkpoint is slow, so that the two overlap.
    let _slow = KAFKA.proxy.rule({
        let id = format!("weir-{}-0", job.name);
        move |request| {
            weir_rig::proxy::contains(request, &id).then(|| thread::sleep(Duration::from_millis(700)));
            Verdict::Pass
        }
    });
    let route = format!("PUT /pipelines/{}", job.name);
    let replies: Vec<(u16, Value)> = thread::scope(|scope| {
        let send = |url: &String| weir_rig::http::call(url, &route, &json!({"file": job.pipeline.to_string()}));
        let calls = hosts.each_ref().map(|Host { url, .. }| scope.spawn(move || send(url)));
        calls
            .into_iter()
            .map(|call| call.join().expect("it does not panic").map(|reply| (reply.status, reply.body)))
            .collect::<Result<_>>()
    })?;
    assert_eq!(super::sorted(replies.iter().map(|reply| reply.0).collect()), [200, 409], "{replies:?}");
    assert_mentions(&format!("{replies:?}"), &["another change"]);
    Ok(())
}
