//! What only a cluster of several brokers can do wrong. `./x torture` has the faults that a pipeline goes on through.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Duration,
};

use anyhow::Result;
use rdkafka::admin::TopicReplication;
use serde_json::json;
use weir_rig::{cluster::Cluster, kafka::Record};

use crate::job::{Job, assert_mentions};

#[test]
#[ignore = "slow: ./x test --all"]
fn a_busy_source_that_an_unclean_election_cuts_back_stops_the_pipeline() -> Result<()> {
    let (cluster, mut job) = (Cluster::start()?, Job::new(1, json!([]))?);
    job.pipeline["checkpoint"] = json!({"interval": "1h"});
    let (kafka, [leader, follower]) = (&cluster.client, [0, 1].map(|id| &cluster.brokers[id].server));
    let careless = [("unclean.leader.election.enable", "true"), ("min.insync.replicas", "1")];
    kafka.create_topic_on(TopicReplication::Variable(&[&[0, 1], &[2, 0]]), &job.input, 2, &careless)?;
    let write = |partition, count| kafka.write(&job.input, (0..count).map(|value| Record::new(partition, value)));
    write(0, 10)?;
    let mut weir = job.running(&["--kafka", &kafka.address])?;
    assert_eq!(kafka.topic_setting(&format!("weir.{}.commits", job.name), "min.insync.replicas")?, Some("2".into()));

    // The other partition has records all along, since a quiet pipeline takes a new client, which cannot tell.
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| (0..600).take_while(|_| !is_over.load(SeqCst)).for_each(|_| _ = write(1, 1)));
        let mut cut_back = || {
            follower.kill()?;
            write(0, 10)?;
            // Time for the pipeline to read those, which only the leader has.
            thread::sleep(Duration::from_secs(3));
            leader.kill()?;
            follower.restart()?;
            weir.wait()
        };
        let ended = cut_back();
        is_over.store(true, SeqCst);
        ended
    })?;
    assert_mentions(&weir.fails()?, &[&format!("Kafka has lost records of {}:0", job.input), "weir offsets"]);
    Ok(())
}
