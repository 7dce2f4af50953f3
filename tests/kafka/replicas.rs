//! What only a cluster of several brokers can do wrong. `./x torture` has the faults that a pipeline goes on through.

use std::ops::Range;

use anyhow::Result;
use rdkafka::admin::TopicReplication;
use serde_json::json;
use weir_rig::{cluster::Cluster, kafka::Record, wait_for};

use crate::job::{Job, assert_mentions};

#[test]
#[ignore = "slow: ./x test --all"]
fn a_source_that_an_unclean_election_cuts_back_stops_the_pipeline_even_once_it_has_grown_again() -> Result<()> {
    let (cluster, mut job) = (Cluster::start()?, Job::new(1, json!([]))?);
    let (kafka, [leader, follower]) = (&cluster.client, [0, 1].map(|id| &cluster.brokers[id].server));
    job.variables.push(("WEIR_KAFKA", kafka.address.clone()));
    let careless = [("unclean.leader.election.enable", "true"), ("min.insync.replicas", "1")];
    kafka.create_topic_on(TopicReplication::Variable(&[&[0, 1]]), &job.input, 1, &careless)?;
    let write = |values: Range<u32>| kafka.write(&job.input, values.map(|value| Record::new(0, value)));
    write(0..10)?;
    job.run_to_end()?;
    assert_eq!(kafka.topic_setting(&format!("weir.{}.commits", job.name), "min.insync.replicas")?, Some("2".into()));

    // Only the leader has these, and the pipeline is stopped while they are lost.
    follower.kill()?;
    write(10..20)?;
    wait_for("a run", || Ok(job.run_to_end().ok()))?;
    leader.kill()?;
    follower.restart()?;
    write(100..115)?;
    leader.restart()?;
    let token = format!("{}:0@20", job.input);
    // A start fails for other reasons too, until the leaders are settled.
    let log =
        wait_for("the refusal", || Ok(Some(job.refuses(&["--until-end"], &[])?).filter(|log| log.contains(&token))))?;
    assert_mentions(&log, &[&format!("Kafka has lost records of {}:0", job.input), "weir offsets"]);
    wait_for("a run", || Ok(job.start(&["--until-end", "--accept-loss", &token])?.succeeds().ok()))?;
    let written = Vec::from_iter(kafka.read(&job.output)?.iter().map(Record::text));
    assert_eq!(written, Vec::from_iter((0..20).chain(110..115).map(|value| value.to_string())));
    Ok(())
}
