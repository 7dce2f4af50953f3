//! What only a cluster of several brokers can do wrong. `./x torture` has the faults that a pipeline goes on through.

use anyhow::Result;
use rdkafka::admin::TopicReplication;
use serde_json::json;
use weir_rig::{
    cluster::Cluster,
    kafka::{Record, WAIT},
    wait_for,
    weir::signal,
};

use crate::job::{Job, assert_mentions};

#[test]
#[ignore = "slow: ./x test --all"]
fn a_source_that_an_unclean_election_cuts_back_stops_the_pipeline() -> Result<()> {
    let (cluster, job) = (Cluster::start()?, Job::new(1, json!([]))?);
    let (kafka, [leader, follower]) = (&cluster.client, [0, 1].map(|id| &cluster.brokers[id].server));
    let careless = [("unclean.leader.election.enable", "true"), ("min.insync.replicas", "1")];
    kafka.create_topic_on(TopicReplication::Variable(&[&[0, 1]]), &job.input, 1, &careless)?;
    let write = |values: std::ops::Range<u32>| kafka.write(&job.input, values.map(|value| Record::new(0, value)));
    write(0..10)?;
    let mut weir = job.running(&["--kafka", &kafka.address])?;
    assert_eq!(kafka.topic_setting(&format!("weir.{}.commits", job.name), "min.insync.replicas")?, Some("2".into()));

    follower.kill()?;
    write(10..20)?;
    weir.until("all input is committed", || Ok((job.offsets()? == [20]).then_some(())))?;
    signal(weir.id(), "STOP")?;
    leader.kill()?;
    follower.restart()?;
    let is_elected = |all: rdkafka::metadata::Metadata| {
        all.topics().iter().any(|topic| topic.name() == job.input && topic.partitions()[0].leader() == 1)
    };
    wait_for("the election", || Ok(kafka.metadata(WAIT).is_ok_and(is_elected).then_some(())))?;
    // The position is in range again.
    write(100..130)?;
    signal(weir.id(), "CONT")?;
    assert_mentions(&weir.fails()?, &[&format!("Kafka has lost records of {}:0", job.input), "weir offsets"]);
    assert_eq!(job.offsets()?, [20]);
    Ok(())
}
