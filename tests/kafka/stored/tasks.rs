//! What a cluster has in Kafka when it is killed with records between a pipeline's tasks.

use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::{Message, producer::Producer};
use serde::{Deserialize, Serialize};
use weir_rig::kafka::{self, Record};

use super::servers::topic_id;
use crate::{
    job::{Job, KAFKA},
    serve::Host,
};

pub const TASKS: &str = "tasks.json";
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Tasks {
    /// The tasks' commit records, with their partitions.
    commits: Vec<(i32, String)>,
    /// The keys and values in the cluster's topic.
    pub registers: Vec<(String, Option<String>)>,
    pub exchange_id: String,
    /// Each one's partition, offset and bytes. None has been read.
    pub packets: Vec<(i32, i64, Vec<u8>)>,
}

fn topic(job: &Job, kind: &str) -> String {
    format!("weir.{}.{kind}", job.name)
}

/// A host of the cluster that has the job's name.
pub fn member(job: &Job) -> Result<Host> {
    Host::of(job, job.weir().env("WEIR_CLUSTER", &job.name))
}

/// An open transaction hides what comes after it, and an aborted one takes up offsets.
fn hold(exchange: &str, records: i64) -> Result<impl FnOnce() -> Result<()>> {
    let open = KAFKA.transaction(exchange)?;
    kafka::send(&open, exchange, (0..records).flat_map(|_| [0, 1].map(|task| Record::new(task, "held"))))?;
    Ok(move || Ok(open.abort_transaction(PATIENCE)?))
}

impl Tasks {
    /// Kills a host whose two tasks have sent each other these records, and read none.
    pub fn capture(job: &Job, lines: Vec<String>) -> Result<Self> {
        let exchange = topic(job, "exchange");
        let (release, host) = (hold(&exchange, 1)?, member(job)?);
        host.apply(job, &[])?;
        job.write(0, lines)?;
        host.catch_up(job)?;
        drop(host);
        release()?;

        let mut packets = Vec::new();
        KAFKA.visit(&exchange, |own| {
            packets.push((own.partition(), own.offset(), own.payload().context("no packet")?.to_vec()));
            Ok(())
        })?;
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let commits = KAFKA.read(&topic(job, "commits"))?.into_iter().filter(|own| own.partition > 0);
        let registers = KAFKA.read(&topic(job, "cluster"))?.into_iter();
        Ok(Self {
            commits: commits.map(|own| (own.partition, own.text())).collect(),
            registers: registers.map(|own| (text(own.key.unwrap_or_default()), own.value.map(text))).collect(),
            exchange_id: topic_id(&exchange)?,
            packets,
        })
    }

    /// Gives the id of the new exchange topic.
    pub fn restore_packets(&self, job: &Job) -> Result<String> {
        let exchange = topic(job, "exchange");
        KAFKA.create_topic(&exchange, 2, &[])?;
        hold(&exchange, self.packets.iter().map(|packet| packet.1).max().unwrap_or(1))?()?;
        let record = |&(partition, _, ref bytes): &(_, _, Vec<u8>)| Record {
            partition,
            value: Some(bytes.clone()),
            ..Record::default()
        };
        KAFKA.write(&exchange, self.packets.iter().map(record))?;
        topic_id(&exchange)
    }

    /// After the pipeline's own commit record.
    pub fn restore_the_rest(self, job: &Job) -> Result<()> {
        let (commits, cluster) = (topic(job, "commits"), topic(job, "cluster"));
        let keyed = |partition, (key, value): (String, Option<String>)| Record {
            partition,
            key: Some(key.into()),
            value: value.map(Vec::from),
            ..Record::default()
        };
        KAFKA.grow_topic(&commits, 3)?;
        let commit = |(partition, text)| keyed(partition, (job.name.clone(), Some(text)));
        KAFKA.write(&commits, self.commits.into_iter().map(commit))?;
        KAFKA.create_topic(&cluster, 1, &[("cleanup.policy", "compact")])?;
        KAFKA.write(&cluster, self.registers.into_iter().map(|register| keyed(0, register)))
    }
}
