//! A Redis sink's table, and the lookups in it, when Redis or Kafka loses rows.

use anyhow::Result;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, ResourceSpecifier};
use serde_json::json;
use weir_rig::{kafka::Record, redis::Redis, wait_for, weir::Weir};

use crate::{
    changes::rows,
    job::{Job, KAFKA, assert_mentions},
    sinks::{Model, feed, to_redis},
};

const WAITING: &str = "has yet to write all its rows";

/// Gives each of so many rows this value.
fn set(job: &Job, count: u32, value: &str) -> Result<()> {
    let row = |id: u32| Record { key: Some(id.to_string().into()), ..Record::new(0, json!({"v": value})) };
    KAFKA.write(&job.input, (0..count).map(row))
}

fn reader_of(keeper: &Job) -> Result<Job> {
    let mut reader = Job::new(1, json!([{"id": "l", "plugin": "lookup", "config": {"table": "item", "by": "id"}}]))?;
    reader.pipeline["tables"] = json!({"item": {"key": "item:{}", "redis": keeper.redis.url()}});
    Ok(reader)
}

fn look_up(reader: &Job, count: u32) -> Result<()> {
    reader.write(0, (0..count).map(|id| json!({"id": id})))
}

#[track_caller]
fn assert_finds(reader: &Job, reading: &mut Weir, value: &str) -> Result<()> {
    reader.catch_up(reading)?;
    let (results, row) = (reader.results()?, json!({"v": value}).to_string());
    assert_eq!(results.iter().find(|result| !result.contains(&row)), None);
    assert_eq!(results.len() as i64, KAFKA.ends(&reader.input)?[0]);
    Ok(())
}

fn all_rows<'a>(nodes: impl IntoIterator<Item = &'a Redis>) -> Result<Model> {
    Ok(nodes.into_iter().map(rows).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// A job on the first primary of a cluster, and the other two.
fn on_cluster(partitions: i32) -> Result<(Job, Vec<Redis>)> {
    let (mut job, mut nodes) = (to_redis(partitions)?, Redis::start_cluster(None)?);
    job.redis = nodes.remove(0);
    Ok((job, nodes))
}

/// Those that do not have the sink's position.
fn without_position<'a>(nodes: &[&'a Redis]) -> Vec<&'a Redis> {
    let lacks =
        |node: &&Redis| node.query::<Vec<String>>(&["KEYS", "weir:*:applied:*"]).is_ok_and(|keys| keys.is_empty());
    nodes.iter().copied().filter(lacks).collect()
}

fn limit_memory(redis: &Redis, room: u64) -> Result<u64> {
    let limit = used_memory(redis)? + room;
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", &limit.to_string()]).map(|()| limit)
}

fn used_memory(redis: &Redis) -> Result<u64> {
    Ok(redis.query::<redis::InfoDict>(&["INFO"])?.get("used_memory").unwrap_or_default())
}

#[test]
fn lookups_wait_while_a_table_is_written_again_and_a_full_redis_holds_that_up() -> Result<()> {
    let (mut keeper, tables) = (to_redis(1)?, Redis::start()?);
    let (mut reader, old) = (reader_of(&keeper)?, "o".repeat(1000));
    keeper.pipeline["sinks"]["redis"]["url"] = tables.url().into();
    reader.pipeline["tables"]["item"]["redis"] = tables.url().into();
    set(&keeper, 6000, &old)?;
    set(&keeper, 6000, "new")?;
    keeper.run_to_end()?;

    tables.query::<()>(&["FLUSHALL"])?;
    let limit = limit_memory(&tables, 2 << 20)?;
    let mut keeping = keeper.running(&[])?;
    keeping.until_logged("maxmemory")?;
    assert!(used_memory(&tables)? < limit + (2 << 20) && (1..6000).contains(&rows(&tables)?.len()));

    let mut reading = reader.running(&[])?;
    look_up(&reader, 6000)?;
    reading.until_logged(WAITING)?;
    tables.query::<()>(&["CONFIG", "SET", "maxmemory", "0"])?;
    assert_finds(&reader, &mut reading, "new")
}

#[test]
fn a_table_from_before_there_were_marks_goes_on_from_its_position() -> Result<()> {
    let job = to_redis(1)?;
    set(&job, 2, "old")?;
    job.run_to_end()?;
    let position: Vec<String> = job.redis.query(&["KEYS", "weir:*:applied:*"])?;
    assert_eq!(job.redis.query::<String>(&["GET", &position[0]])?.split(' ').count(), 3);
    assert_eq!(job.redis.query::<u32>(&["DEL", "weir:{0}:tables", "item:1"])?, 2);
    set(&job, 1, "new")?;
    job.run_to_end()?;
    assert_eq!(json!(rows(&job.redis)?), json!({"0": {"v": "new"}}));
    Ok(())
}

#[test]
fn any_one_emptied_node_of_a_cluster_holds_lookups_back_until_it_is_written_again() -> Result<()> {
    let (keeper, others) = on_cluster(1)?;
    let (reader, nodes) = (reader_of(&keeper)?, [&keeper.redis, &others[0], &others[1]]);
    set(&keeper, 300, "one")?;
    keeper.run_to_end()?;
    for node in nodes {
        node.query::<()>(&["FLUSHALL"])?;
        let mut reading = reader.running(&[])?;
        look_up(&reader, 300)?;
        reading.until_logged(WAITING)?;
        keeper.run_to_end()?;
        assert_finds(&reader, &mut reading, "one")?;
    }
    Ok(())
}

#[test]
fn a_clusters_failover_to_a_replica_that_lags_loses_no_row() -> Result<()> {
    let ((job, others), mut random, mut model) = (on_cluster(2)?, fastrand::Rng::with_seed(3), Model::new());
    let nodes = [&job.redis, &others[0], &others[1]];
    feed(&job, &mut random, &mut model)?;
    job.run_to_end()?;
    let primary = without_position(&nodes)[0];
    let rest = Vec::from_iter(nodes.into_iter().filter(|node| node.port != primary.port));
    let replica = Redis::start_replica(&[primary, rest[0], rest[1]])?;
    let mut weir = job.running(&[])?;
    let mut until_whole = |nodes: [&Redis; 3], model: &Model| {
        weir.until("every row", || Ok((all_rows(nodes).ok().as_ref() == Some(model)).then_some(())))
    };
    feed(&job, &mut random, &mut model)?;
    until_whole([&replica, rest[0], rest[1]], &model)?;

    replica.query::<()>(&["CONFIG", "SET", "masteruser", "nobody", "masterauth", "nothing"])?;
    replica.query::<()>(&["CLIENT", "KILL", "TYPE", "master"])?;
    feed(&job, &mut random, &mut model)?;
    until_whole(nodes, &model)?;
    assert_ne!(rows(&replica)?, rows(primary)?);
    replica.query::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"])?;
    until_whole([&replica, rest[0], rest[1]], &model)
}

#[test]
fn slots_that_move_in_mid_run_lose_no_row_and_are_no_miss() -> Result<()> {
    let (keeper, others) = on_cluster(1)?;
    let (reader, nodes) = (reader_of(&keeper)?, [&keeper.redis, &others[0], &others[1]]);
    set(&keeper, 300, "one")?;
    keeper.run_to_end()?;
    let (mut keeping, mut reading) = (keeper.running(&[])?, reader.running(&[])?);
    let (from, to) = (&others[1], &others[0]);
    let [from_id, to_id] = [from.query::<String>(&["CLUSTER", "MYID"])?, to.query(&["CLUSTER", "MYID"])?];
    // Weir's own keys, and some rows.
    let mut keys: Vec<String> = from.query(&["KEYS", "*"])?;
    keys.sort();
    for key in keys.iter().rev().take(12) {
        let slot = from.query::<u32>(&["CLUSTER", "KEYSLOT", key])?.to_string();
        if from.query::<u32>(&["CLUSTER", "COUNTKEYSINSLOT", &slot])? == 0 {
            continue;
        }
        to.query::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from_id])?;
        from.query::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id])?;
        for key in from.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "100"])? {
            from.query::<()>(&["MIGRATE", "127.0.0.1", &to.port.to_string(), &key, "0", "5000"])?;
        }
        set(&keeper, 300, "one")?;
        look_up(&reader, 300)?;
        [to, from, nodes[0]]
            .iter()
            .try_for_each(|node| node.query::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &to_id]))?;
    }
    assert_finds(&reader, &mut reading, "one")?;
    set(&keeper, 300, "two")?;
    keeping.until("every row", || {
        Ok((all_rows(nodes)?.values().filter(|row| row["v"] == "two").count() == 300).then_some(()))
    })
}

#[test]
fn a_redis_that_may_evict_rows_is_refused_and_gets_all_again_once_it_keeps_them() -> Result<()> {
    let (job, value) = (to_redis(1)?, "x".repeat(1000));
    set(&job, 2000, &value)?;
    let mut weir = job.running(&[])?;
    weir.until("every row", || Ok((rows(&job.redis)?.len() == 2000).then_some(())))?;
    job.redis.query::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "1gb"])?;
    assert_mentions(&weir.fails()?, &["maxmemory-policy allkeys-lru"]);
    job.refuses(&["--until-end"], &["maxmemory-policy allkeys-lru"])?;
    let doctor = || Weir::start(job.weir().args(["doctor", "pipeline.yaml"]));
    assert_mentions(&doctor()?.fails()?, &["CONFIG SET maxmemory-policy noeviction"]);

    job.redis.query::<()>(&["DEL", "item:7"])?;
    job.redis.query::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"])?;
    job.run_to_end()?;
    assert_eq!(rows(&job.redis)?.len(), 2000);
    assert_mentions(&doctor()?.succeeds()?, &["will not be evicted"]);

    job.redis.query::<()>(&["ACL", "SETUSER", "default", "-info"])?;
    assert_mentions(&doctor()?.fails()?, &["+info"]);
    job.refuses(&["--until-end"], &["+info"]).map(drop)
}

fn set_policy(topic: &str, policy: &str) -> Result<()> {
    let admin: AdminClient<_> = KAFKA.config(&[]).create()?;
    let change = AlterConfig::new(ResourceSpecifier::Topic(topic)).set("cleanup.policy", policy);
    tokio::runtime::Builder::new_current_thread()
        .build()?
        .block_on(admin.alter_configs([&change], &AdminOptions::new()))?;
    wait_for("the policy", || Ok(KAFKA.topic_setting(topic, "cleanup.policy")?.filter(|own| own == policy).map(drop)))
}

#[test]
fn a_topic_of_rows_that_was_deleted_or_cut_stops_the_pipeline_until_that_is_accepted() -> Result<()> {
    for is_deleted in [true, false] {
        let mut job = to_redis(1)?;
        let topic = format!("{}.rows", job.name);
        job.pipeline["sinks"]["redis"]["topic"] = topic.clone().into();
        set(&job, 10, "old")?;
        job.run_to_end()?;
        if is_deleted {
            KAFKA.delete_topic(&topic)?;
        } else {
            set_policy(&topic, "compact,delete")?;
            wait_for("the cut", || Ok(KAFKA.delete_records(&topic, 0, 10).ok()))?;
            set_policy(&topic, "compact")?;
        }
        job.redis.query::<()>(&["FLUSHALL"])?;
        set(&job, 1, "new")?;
        let log = job.refuses(&["--until-end"], &[&topic, if is_deleted { "was deleted" } else { "was cut" }])?;
        let token = log.split("--accept-loss ").last().and_then(|rest| rest.split(". ").next()).unwrap_or_default();
        job.refuses(&["--until-end"], &[token])?;
        job.start(&["--until-end", "--accept-loss", token])?.succeeds()?;
        job.redis.query::<()>(&["FLUSHALL"])?;
        job.run_to_end()?;
        assert_eq!(json!(rows(&job.redis)?), json!({"0": {"v": "new"}}));
    }
    Ok(())
}
