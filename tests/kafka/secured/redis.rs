use anyhow::Result;
use serde_json::json;
use weir_rig::{certificates::Certificates, kafka::Record, redis::Redis, wait_for};

use super::{documented, survives};
use crate::job::{Job, KAFKA, Ledger};

const LOGIN: &str = "weir:PASSWORD@";

fn add_user(server: &Redis, job: &Job) -> Result<()> {
    let rules = documented("ACL SETUSER", job).join(" ");
    server.query(&rules.split_whitespace().collect::<Vec<_>>())
}

fn flags(url: String, certificates: &Certificates) -> Vec<String> {
    let files = [("ca", "ca.pem"), ("cert", "client.pem"), ("key", "client.key")];
    let files = files.map(|(flag, file)| format!("--redis-{flag}={}", certificates.file(file)));
    [format!("--redis={url}")].into_iter().chain(files).collect()
}

/// One pipeline keeps a table in the host's Redis, and another looks rows up in it, and hears when one changes.
fn keeps_and_reads_a_table(flags: &[String], between: impl FnOnce() -> Result<()>) -> Result<()> {
    let flags: Vec<&str> = flags.iter().map(|flag| &**flag).collect();
    let mut keeper = Job::new(1, json!([]))?;
    keeper.pipeline["sinks"] = json!({"redis": {"key": "product:{}"}});
    let set = |price: u32| {
        let row = |id: u32| Record { key: Some(id.to_string().into()), ..Record::new(0, json!({"price": price})) };
        KAFKA.write(&keeper.input, (0..20).map(row))
    };
    let mut reader = Job::new(1, json!([{"id": "l", "plugin": "lookup", "config": {"table": "product", "by": "id"}}]))?;
    reader.pipeline["tables"] = json!({"product": {"key": "product:{}", "cache": {"ttl": "1h"}}});
    let (_keeping, mut reading) = (keeper.running(&flags)?, reader.running(&flags)?);
    let mut finds = |price: u32| {
        set(price)?;
        let expected =
            Vec::from_iter((0..20).map(|id| json!({"id": id, "product": {"price": price.to_string()}}).to_string()));
        reading.until("the rows", || {
            reader.write(0, (0..20).map(|id| json!({"id": id})))?;
            Ok(reader.results()?.ends_with(&expected).then_some(()))
        })
    };
    finds(1)?;
    between()?;
    finds(2)
}

#[test]
fn output_is_exactly_once_on_a_cluster_with_tls_and_the_least_rights() -> Result<()> {
    let (certificates, mut ledger) = (Certificates::new()?, Ledger::new()?);
    let mut nodes = Redis::start_cluster(Some(&certificates))?;
    nodes.iter().try_for_each(|node| add_user(node, &ledger.job))?;
    // The first that it is told of is away.
    let url = format!("rediss://{LOGIN}127.0.0.1:{},{}", weir_rig::free_port()?, nodes[0].tls_address());
    let flags = flags(url, &certificates);
    ledger.job.redis = nodes.remove(0);
    let cut =
        |_: &mut Ledger, _| nodes.iter().try_for_each(|node| node.query::<()>(&["CLIENT", "KILL", "USER", "weir"]));
    survives(&mut ledger, &flags, cut)?;
    keeps_and_reads_a_table(&flags, || Ok(()))
}

#[test]
fn output_is_exactly_once_across_sentinel_failovers_that_lose_writes() -> Result<()> {
    let (certificates, mut ledger) = (Certificates::new()?, Ledger::new()?);
    let start = |job: &Job| {
        Redis::start_secured("redis-server", &certificates).and_then(|own| add_user(&own, job).map(|()| own))
    };
    ledger.job.redis = start(&ledger.job)?;
    let mut replica = start(&ledger.job)?;
    replica.follow(&ledger.job.redis)?;
    let sentinel = Redis::start_sentinel(&ledger.job.redis, &certificates)?;
    let url = format!(
        "rediss+sentinel://{LOGIN}{}/main?sentinel_username=weir&sentinel_password=watchword",
        sentinel.tls_address()
    );
    let flags = flags(url, &certificates);
    survives(&mut ledger, &flags, |ledger, round| {
        if round != 1 {
            return Ok(());
        }
        // The replica hears nothing of the last checkpoints, and then the primary dies.
        sentinel.await_replica()?;
        replica.query::<()>(&["CONFIG", "SET", "masteruser", "nobody", "masterauth", "nothing"])?;
        replica.query::<()>(&["CLIENT", "KILL", "TYPE", "master"])?;
        ledger.feed(500)?;
        wait_for("a commit", || Ok((ledger.job.offsets()? == KAFKA.ends(&ledger.job.input)?).then_some(())))?;
        std::mem::swap(&mut ledger.job.redis, &mut replica);
        assert_ne!(ledger.job.offsets()?, KAFKA.ends(&ledger.job.input)?);
        drop(std::mem::replace(&mut replica, start(&ledger.job)?));
        Ok(())
    })?;

    // A planned one, which leaves the old primary up as a replica.
    replica.follow(&ledger.job.redis)?;
    keeps_and_reads_a_table(&flags, || {
        wait_for("a failover", || Ok(sentinel.query::<()>(&["SENTINEL", "FAILOVER", "main"]).ok()))?;
        wait_for("the demotion", || {
            Ok(ledger.job.redis.query::<String>(&["INFO"])?.contains("role:slave").then_some(()))
        })
    })
}

#[test]
#[ignore = "slow: ./x test --all"]
fn valkey_keeps_offsets_and_tables() -> Result<()> {
    let (certificates, mut ledger) = (Certificates::new()?, Ledger::new()?);
    ledger.job.redis = Redis::start_secured("valkey-server", &certificates)?;
    add_user(&ledger.job.redis, &ledger.job)?;
    let flags = flags(format!("rediss://{LOGIN}{}", ledger.job.redis.tls_address()), &certificates);
    survives(&mut ledger, &flags, |_, _| Ok(()))?;
    keeps_and_reads_a_table(&flags, || Ok(()))
}
