//! Three Kafka brokers and a controller. Every topic is on all three, and a fail-over takes seconds.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Stdio},
    sync::Mutex,
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use rdkafka::metadata::MetadataPartition;

use crate::{
    broker::{Broker, Node, QUIET_JVM},
    kafka::Client,
    root,
    server::{Server, free_port},
    tools, wait_for,
};

pub const REPLICAS: usize = 3;
/// Five JVMs share few cores, and are started often.
const JVM: &[&str] = &["-Xmx512m", "-Xmn128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];
/// Small segments are quick to recover after a kill. Retention bounds the disk that a long run takes.
const SETTINGS: &str = "broker.session.timeout.ms=2500
    broker.heartbeat.interval.ms=300
    replica.lag.time.max.ms=5000
    replica.fetch.backoff.ms=100
    auto.leader.rebalance.enable=false
    num.network.threads=1
    num.io.threads=4
    log.cleaner.dedupe.buffer.size=8388608
    log.segment.bytes=16777216
    log.retention.bytes=134217728
    log.retention.check.interval.ms=10000
    log.segment.delete.delay.ms=5000";

pub struct Cluster {
    /// It goes past the proxies.
    pub client: Client,
    /// Each has its index as its id.
    pub brokers: Vec<Broker>,
    /// `Leaders.java`, which ends with its input.
    leaders: Mutex<Child>,
    _controller: Server,
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let controller = (REPLICAS as i32, free_port()?);
        let node = |id| Node { id, controller, replicas: REPLICAS, settings: SETTINGS, jvm: JVM };
        let (_controller, brokers) = thread::scope(|scope| {
            let brokers = Vec::from_iter((0..controller.0).map(|id| scope.spawn(move || node(id).start_broker(None))));
            let controller = node(controller.0).start_controller();
            let brokers: Result<Vec<_>> = brokers.into_iter().map(|own| own.join().expect("no start panics")).collect();
            anyhow::Ok((controller?, brokers?))
        })?;
        let client = Client::connect(Vec::from_iter(brokers.iter().map(|broker| &*broker.address)).join(","))?;
        let cluster = Self { leaders: Mutex::new(start_leaders(&client.address)?), client, brokers, _controller };
        wait_for("three brokers", || Ok(cluster.is_whole()?.then_some(())))?;
        Ok(cluster)
    }

    pub fn proxied_address(&self) -> String {
        Vec::from_iter(self.brokers.iter().map(|broker| &*broker.proxy.address)).join(",")
    }

    /// Whether every broker is in sync for every partition. It is an error if one has ended.
    pub fn is_whole(&self) -> Result<bool> {
        self.brokers.iter().try_for_each(|broker| broker.server.ensure_running())?;
        Ok(self.holds(REPLICAS, |partition| partition.isr().len() == partition.replicas().len()))
    }

    /// Waits until the others have taken over all that a killed broker led.
    pub fn await_fail_over(&self, from: usize) -> Result<()> {
        let is_led = |partition: &MetadataPartition| ![-1, from as i32].contains(&partition.leader());
        wait_for("new leaders", || Ok(self.holds(REPLICAS - 1, is_led).then_some(())))
    }

    /// Gives every partition of these topics another leader. False if a replica was not in sync for that.
    pub fn move_leaders(&self, topics: &[&str]) -> Result<bool> {
        let (mut leaders, mut answer) = (self.leaders.lock().expect("no holder panics"), String::new());
        writeln!(leaders.stdin.as_mut().expect("it is piped"), "{}", topics.join(" "))?;
        BufReader::new(leaders.stdout.as_mut().expect("it is piped")).read_line(&mut answer)?;
        ensure!(!answer.is_empty(), "Leaders.java ended");
        Ok(answer.trim() == "moved")
    }

    /// Whether there are so many brokers, and that holds for every partition.
    fn holds(&self, brokers: usize, holds: impl Fn(&MetadataPartition) -> bool) -> bool {
        self.client.metadata(Duration::from_secs(1)).is_ok_and(|all| {
            all.brokers().len() == brokers && all.topics().iter().flat_map(|topic| topic.partitions()).all(holds)
        })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let leaders = self.leaders.get_mut().expect("no holder panics");
        _ = leaders.kill();
        _ = leaders.wait();
    }
}

fn start_leaders(address: &str) -> Result<Child> {
    let (jars, classes) = (tools::kafka_jars()?, root().join("target/leaders"));
    tools::javac(&jars, &root().join("tests/rig/broker/java"), &classes)?;
    let mut java = tools::jvm_tool("java")?;
    java.args(JVM).args([QUIET_JVM, "-cp", &format!("{}:{jars}", classes.display()), "Leaders", address]);
    Ok(java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?)
}
