//! The Redis sink, and topics that a field chooses.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;
use weir_rig::{kafka::Record, proxy::Verdict, redis::Redis, wait_for};

use crate::{
    changes::rows,
    job::{END_TXN, Job, KAFKA},
};

pub type Model = BTreeMap<String, BTreeMap<String, String>>;

pub fn to_redis(partitions: i32) -> Result<Job> {
    let mut job = Job::new(partitions, json!([]))?;
    job.pipeline["sinks"] = json!({"redis": {"key": "item:{}"}});
    Ok(job)
}

/// Writes upserts and tombstones, and applies them to the model.
pub fn feed(job: &Job, random: &mut fastrand::Rng, model: &mut Model) -> Result<()> {
    let record = |_| {
        let (id, column, value) = (random.u32(..200), random.choice(["a", "b"]).unwrap_or_default(), random.u32(..));
        let row = (value % 5 > 0).then(|| json!({column: value, "none": null}));
        match &row {
            Some(_) => model.insert(id.to_string(), [(column.to_owned(), value.to_string())].into()),
            None => model.remove(&id.to_string()),
        };
        Record {
            partition: id as i32 % 2,
            key: Some(id.to_string().into()),
            value: row.map(|row| row.to_string().into()),
            ..Record::default()
        }
    };
    KAFKA.write(&job.input, (0..1500).map(record))
}

#[test]
fn redis_gets_only_what_is_committed_and_all_of_it_through_kills_and_a_flush() -> Result<()> {
    let (job, mut random, mut model) = (to_redis(2)?, fastrand::Rng::with_seed(1), Model::new());
    for _ in 0..6 {
        let weir = job.running(&[])?;
        feed(&job, &mut random, &mut model)?;
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..150)));
        drop(weir);
    }
    job.run_to_end()?;
    assert_eq!(rows(&job.redis)?, model);

    let (mut weir, committed) = (job.running(&[])?, model.clone());
    let rule = job.intercept(|api, _| if api == END_TXN { Verdict::LoseRequest } else { Verdict::Pass });
    feed(&job, &mut random, &mut model)?;
    job.redis.query::<()>(&["FLUSHALL"])?;
    weir.until("the table is back", || Ok((rows(&job.redis)? == committed).then_some(())))?;
    drop(rule);
    weir.until("the rest", || Ok((rows(&job.redis)? == model).then_some(())))
}

#[test]
fn one_pipeline_feeds_anothers_lookups_in_a_cluster_and_they_keep_their_order() -> Result<()> {
    let (mut job, mut nodes, mut model) = (to_redis(2)?, Redis::start_cluster(None)?, Model::new());
    job.redis = nodes.remove(0);
    feed(&job, &mut fastrand::Rng::with_seed(2), &mut model)?;
    job.run_to_end()?;
    let shares = nodes.iter().chain([&job.redis]).map(rows).collect::<Result<Vec<_>>>()?;
    assert!(shares.iter().all(|share| !share.is_empty()));
    assert_eq!(shares.into_iter().flatten().collect::<Model>(), model);

    let mut facts = Job::new(1, json!([{"id": "l", "plugin": "lookup", "config": {"table": "item", "by": "id"}}]))?;
    facts.pipeline["tables"] = json!({"item": {"key": "item:{}", "redis": job.redis.url(), "cache": {"ttl": "1h"}}});
    let mut weir = facts.running(&[])?;
    nodes[0].query::<()>(&["CLIENT", "PAUSE", "1000"])?;
    let ids = || (0..5000).map(|index| (index * 7 % 300).to_string());
    facts.write(0, ids().map(|id| json!({"id": id})))?;
    let expected = Vec::from_iter(ids().map(|id| json!({"id": id, "item": model.get(&id)}).to_string()));
    assert!(facts.until_results(&mut weir, 5000)? == expected);

    KAFKA.write(&job.input, [Record { key: Some(b"0".into()), ..Record::new(0, r#"{"a":"new"}"#) }])?;
    job.run_to_end()?;
    let is_new = || {
        facts.write(0, [json!({"id": 0})]).and_then(|()| Ok(facts.results()?.pop().filter(|last| last.contains("new"))))
    };
    wait_for("the new row", is_new).map(drop)
}

#[test]
fn a_row_can_be_json_under_a_key_of_several_fields_and_never_one_of_weirs() -> Result<()> {
    let mut job = to_redis(1)?;
    job.pipeline["sinks"] = json!({"redis": {"key": "{}:{}", "by": ["a", "b.c"], "type": "string"}});
    let good = r#"{"a":"x y\r\nFLUSHALL","b":{"c":1.50}}"#;
    job.write(0, [good, r#"{"a":"x"}"#, r#"{"a":"weir","b":{"c":"{other}:owner"}}"#])?;
    job.run_to_end()?;
    assert_eq!(job.redis.query::<String>(&["GET", "x y\r\nFLUSHALL:1.50"])?, good);
    assert_eq!(job.reasons()?.len(), 2);
    Ok(())
}

#[test]
fn two_rows_never_share_a_key_of_several_fields() -> Result<()> {
    for by in [json!(["a", "b"]), json!(null)] {
        let mut job = to_redis(1)?;
        job.pipeline["sinks"] = json!({"redis": {"key": "item:{}:{}", "by": by}});
        let (clear, unclear) = (json!({"a": "x", "b": "y:z"}), json!({"a": "x:y", "b": "z"}));
        KAFKA.write(
            &job.input,
            [&clear, &unclear].map(|row| Record { key: Some(row.to_string().into()), ..Record::new(0, row) }),
        )?;
        job.run_to_end()?;
        assert_eq!(json!(rows(&job.redis)?), json!({"x:y:z": clear}));
        assert_eq!(job.reasons()?, [("rejected".into(), unclear.to_string())]);

        job.pipeline["sinks"]["redis"]["key"] = "item:{}{}".into();
        job.refuses(&["--until-end"], &["between each two `{}`"])?;
    }
    Ok(())
}

#[test]
fn a_field_chooses_the_topic_but_cannot_name_any_other() -> Result<()> {
    let mut job = Job::new(
        1,
        json!([{"id": "t", "plugin": "transform", "config": {"steps": [{"rename": {"r": "to.region"}}]}}]),
    )?;
    let topic = |name: &str| format!("{}.{name}", job.name);
    job.pipeline["sinks"] = json!([{"kafka": {"topic": topic("{to.region}")}}, {"kafka": {"topic": topic("all")}}]);
    let regions =
        [json!("eu"), json!(7), json!("eu"), json!("in"), json!("dlq"), json!("all"), json!("a b"), json!(null)];
    for part in regions.chunks(2) {
        job.write(0, part.iter().map(|region| json!({"r": region})))?;
        job.run_to_end()?;
    }
    let counts = ["eu", "7", "all", "dlq"].map(|name| KAFKA.read(&topic(name)).map_or(0, |records| records.len()));
    assert_eq!(counts, [2, 1, 3, 5]);
    Ok(())
}
