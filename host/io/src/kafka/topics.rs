//! Creates the topics that a pipeline writes to, and learns what they accept.

use std::{
    collections::HashMap,
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication},
    client::DefaultClientContext,
    error::RDKafkaErrorCode as Code,
};
use tokio::runtime::Handle;
use weir_core::{
    Millis,
    batch::{Header, MAX_RECORD_BYTES},
    pipeline::{self, Pipeline},
    positions::TopicExtent,
    sink::{Sink, Target},
};
use weir_wit::duration::DAY;

use super::{Acl, Cluster, Kafka, Operation, OrKafkaFault, Place, REQUEST_TIMEOUT, fault, fault_needing};
use crate::{Fault, Result};

/// Kafka's defaults, which a created topic never falls below.
const RETENTION: Millis = 7 * DAY;
const MESSAGE_BYTES: i64 = 1_048_588;
const ON_ITS_WAY: Millis = 120_000;
/// How long a Redis sink's topic keeps a delete: a century, so that no table misses one.
const DELETES_KEPT: &str = "3155760000000";
/// The largest record, with room for a dead letter's headers.
const DEAD_LETTER_BYTES: usize = MAX_RECORD_BYTES + (1 << 20);

#[derive(Clone, Debug)]
pub struct Destination {
    pub name: String,
    pub partitions: i32,
    /// Of a batch.
    pub max_bytes: usize,
    /// It is compacted.
    pub needs_key: bool,
    /// How far a timestamp may be from the broker's clock.
    pub max_behind: Millis,
    pub max_ahead: Millis,
    /// Its records are compressed already.
    pub is_packed: bool,
}

#[derive(Clone, Debug)]
pub struct Destinations {
    pub sinks: Vec<Destination>,
    pub dead_letters: Destination,
    pub commits: Destination,
}

pub(super) type Admin = AdminClient<DefaultClientContext>;

struct Configs(HashMap<String, String>);

impl Configs {
    fn number(&self, name: &str) -> Option<i64> {
        self.0.get(name)?.parse().ok()
    }

    fn has(&self, name: &str, word: &str) -> bool {
        self.0.get(name).is_some_and(|value| value.contains(word))
    }
}

/// What a topic is for, which decides how it is created.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Sink,
    /// Those of a Redis sink.
    Rows,
    /// With a replication factor.
    DeadLetters(Option<i16>),
    Commits,
    Exchange,
    /// A cluster's pipelines.
    Registers,
}

pub(super) fn prepare_all(
    cluster: &Cluster,
    io: &Handle,
    pipeline: &Pipeline,
    sources: &[TopicExtent],
) -> Result<Destinations> {
    let role = |sink: &Sink| if matches!(sink.target, Target::Redis(_)) { Role::Rows } else { Role::Sink };
    let fixed = pipeline.sinks.iter().filter(|sink| sink.topic_template().is_none());
    let (commits, dead_letters) = (pipeline.commit_topic(), &pipeline.dead_letters);
    let mut wanted: Vec<_> = fixed.filter_map(|sink| Some((sink.topic.as_deref()?, role(sink)))).collect();
    wanted.extend([
        (&*dead_letters.topic, Role::DeadLetters(dead_letters.replication_factor)),
        (&commits, Role::Commits),
    ]);
    let mut sinks = with_admin(cluster, |admin| prepare(cluster, io, admin, &wanted, sources))?;
    let [dead_letters, commits] = sinks.split_off(wanted.len() - 2).try_into().expect("two follow the sinks");
    Ok(Destinations { sinks, dead_letters, commits })
}

pub(super) fn prepare_sink(cluster: &Cluster, io: &Handle, name: &str, sources: &[TopicExtent]) -> Result<Destination> {
    Ok(with_admin(cluster, |admin| prepare(cluster, io, admin, &[(name, Role::Sink)], sources))?.remove(0))
}

/// The commits' first partition is the pipeline's own.
pub(super) fn prepare_tasks(
    cluster: &Cluster,
    io: &Handle,
    pipeline: &str,
    sources: &[TopicExtent],
    tasks: u32,
    has_exchange: bool,
) -> Result<()> {
    let (commits, exchange) = (pipeline::commit_topic(pipeline), pipeline::exchange_topic(pipeline));
    with_admin(cluster, |admin| {
        if has_exchange {
            prepare(cluster, io, admin, &[(&exchange, Role::Exchange)], sources)?;
            cluster.require(&[Operation::Read, Operation::Delete].map(|right| Acl::topic(right, &exchange)))?;
            grow(cluster, io, admin, &exchange, tasks)?;
        }
        grow(cluster, io, admin, &commits, tasks + 1)
    })
}

pub(super) fn prepare_registers(cluster: &Cluster, io: &Handle, name: &str) -> Result<()> {
    with_admin(cluster, |admin| prepare(cluster, io, admin, &[(name, Role::Registers)], &[]).map(drop))
}

/// Gives a topic at least so many partitions.
fn grow(cluster: &Cluster, io: &Handle, admin: &Admin, name: &str, wanted: u32) -> Result<()> {
    let (doing, started) = (format!("giving the topic {name} {wanted} partitions"), Instant::now());
    let has_enough = || Ok(cluster.describe(&[name])?.get(name).is_some_and(|shape| shape.partitions as u32 >= wanted));
    if !has_enough()? {
        let (more, options) = (NewPartitions::new(name, wanted as usize), admin_options());
        for grown in io.block_on(admin.create_partitions([&more], &options)).or_fault(&doing)? {
            // Another host may have been first.
            if let Some((_, code)) = grown.err().filter(|(_, code)| *code != Code::InvalidPartitions) {
                return Err(fault_needing(&doing, Some(code), code, &[Acl::topic(Operation::Alter, name)]));
            }
        }
    }
    let partitions: Vec<_> = (0..wanted as i32).map(|partition| (name, partition)).collect();
    while !has_enough()? || cluster.offsets(&partitions, Place::End).is_err() {
        if started.elapsed() > REQUEST_TIMEOUT {
            return Err(fault(doing, None, "they have not appeared"));
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT / 2))
}

pub(super) fn with_admin<T>(cluster: &Cluster, work: impl FnOnce(&Admin) -> Result<T>) -> Result<T> {
    let admin = cluster.settings.create(&cluster.settings.config([]), |own: &Admin| own.inner().native_ptr())?;
    let outcome = work(&admin);
    // Dropping it waits for its thread's next poll.
    thread::spawn(move || drop(admin));
    outcome
}

fn prepare(
    cluster: &Cluster,
    io: &Handle,
    admin: &Admin,
    wanted: &[(&str, Role)],
    sources: &[TopicExtent],
) -> Result<Vec<Destination>> {
    let names: Vec<&str> = wanted.iter().map(|&(name, _)| name).collect();
    let options = admin_options();
    let configs = |names: &[&str]| {
        let topics: Vec<_> = names.iter().map(|name| ResourceSpecifier::Topic(name)).collect();
        let described = io.block_on(admin.describe_configs(&topics, &options)).or_fault("reading topics' settings")?;
        let read = |(name, described): (&&str, rdkafka::admin::ConfigResourceResult)| {
            let doing = format!("reading the settings of the topic {name}");
            let entries = described.map_err(|code| fault(&doing, Some(code), code))?.entries;
            let configs = Configs(entries.into_iter().flat_map(|entry| Some((entry.name, entry.value?))).collect());
            // The wrapper drops a topic's own error, whether that is a refusal or a topic too new to be known.
            if configs.0.is_empty() {
                cluster.require(&[Acl::topic(Operation::DescribeConfigs, name)])?;
                Err(fault(doing, None, "none came"))
            } else {
                Ok(configs)
            }
        };
        names.iter().zip(described).map(read).collect::<Result<Vec<_>>>()
    };

    let existing = cluster.describe(&names)?;
    if existing.len() < names.len() {
        let partitions = sources.iter().map(|topic| topic.partitions.len() as i32).max().unwrap_or(1);
        let sources: Vec<_> = sources.iter().map(|topic| &*topic.name).collect();
        // Kafka's default is one replica, on any cluster. If the sources have no more either, that default stands.
        let of_sources = match &sources[..] {
            [] => Some(cluster.brokers()?.len().min(3)),
            sources => cluster.describe(sources)?.values().map(|shape| shape.replicas).max(),
        };
        let replicas = match of_sources {
            Some(most @ 2..) => most.max(cluster.brokers()?.len().min(3)) as i32,
            _ => -1,
        };
        let sources = if sources.is_empty() { Vec::new() } else { configs(&sources)? };
        let in_sync = sources.iter().flat_map(|source| source.number("min.insync.replicas")).fold(2, i64::max);
        let in_sync = in_sync.min(i64::from(replicas) - 1).to_string();
        let kept_for = |source: &Configs| {
            source.number("retention.ms").filter(|&kept| kept >= 0 && source.has("cleanup.policy", "delete"))
        };
        let retention = sources.iter().try_fold(RETENTION, |longest, source| Some(longest.max(kept_for(source)?)));
        let retention = retention.unwrap_or(-1).to_string();
        let largest =
            sources.iter().flat_map(|source| source.number("max.message.bytes")).fold(MESSAGE_BYTES, i64::max);
        // With room for what `refusal` allows for a batch, so that any record that the source took fits.
        let largest = (largest + Destination::overhead(largest as usize * 2) as i64).min(i32::MAX.into());
        let (largest, dead_letter_bytes) = (largest.to_string(), DEAD_LETTER_BYTES.to_string());
        let topic = |name, partitions| {
            let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
            if replicas > 2 { topic.set("min.insync.replicas", &in_sync) } else { topic }
        };
        let data = |name, partitions, bytes| {
            let topic = topic(name, partitions).set("cleanup.policy", "delete").set("max.message.bytes", bytes);
            topic
                .set("retention.ms", &retention)
                .set("retention.bytes", "-1")
                .set("message.timestamp.type", "CreateTime")
        };
        let compacted = |name| topic(name, 1).set("cleanup.policy", "compact").set("segment.bytes", "16777216");
        let new = |&(name, role)| match role {
            Role::Sink => data(name, partitions, &largest),
            Role::Rows => {
                compacted(name).set("max.message.bytes", &dead_letter_bytes).set("delete.retention.ms", DELETES_KEPT)
            }
            Role::DeadLetters(None) => data(name, 1, &dead_letter_bytes),
            Role::DeadLetters(Some(factor)) => {
                let mut topic = data(name, 1, &dead_letter_bytes);
                topic.config.retain(|&(setting, _)| setting != "min.insync.replicas" || i32::from(factor) >= replicas);
                NewTopic { replication: TopicReplication::Fixed(factor.into()), ..topic }
            }
            Role::Commits => compacted(name),
            Role::Registers => compacted(name).set("max.message.bytes", &dead_letter_bytes),
            // Its readers trim it, which frees the disk a segment at a time.
            Role::Exchange => topic(name, 1)
                .set("cleanup.policy", "delete")
                .set("max.message.bytes", &dead_letter_bytes)
                .set("retention.ms", "-1")
                .set("retention.bytes", "-1")
                .set("segment.bytes", "134217728"),
        };
        let missing: Vec<_> = wanted.iter().filter(|(name, _)| !existing.contains_key(*name)).map(new).collect();
        for created in io.block_on(admin.create_topics(&missing, &options)).or_fault("creating topics")? {
            match created {
                Ok(_) | Err((_, Code::TopicAlreadyExists)) => {}
                Err((name, code)) => return Err(not_created(&name, code)),
            }
        }
    }

    // Brokers learn of a new topic a moment after the controller.
    let started = Instant::now();
    let (shapes, configs) = loop {
        let shapes = cluster.describe(&names)?;
        let all =
            (shapes.len() == names.len()).then_some(()).ok_or_else(|| Fault::passing("a new topic has not appeared"));
        match all.and_then(|()| configs(&names)) {
            Err(Fault::Passing(_)) if started.elapsed() < REQUEST_TIMEOUT => thread::sleep(Duration::from_millis(10)),
            configs => break (shapes, configs?),
        }
    };
    for (&(name, role), configs) in wanted.iter().zip(&configs) {
        let problem = match (role, configs.has("cleanup.policy", "delete")) {
            (Role::Commits, true) => {
                "must have cleanup.policy=compact, or Kafka would delete the record of the last commit"
            }
            (Role::Rows, true) => "must have cleanup.policy=compact, or Kafka would delete rows of the table",
            (Role::Registers, true) => "must have cleanup.policy=compact, or Kafka would delete the pipelines",
            (Role::Exchange, _)
                if ["retention.ms", "retention.bytes"].iter().any(|limit| configs.number(limit) >= Some(0)) =>
            {
                "must have retention.ms=-1 and retention.bytes=-1, or Kafka could delete records between tasks"
            }
            (Role::Rows | Role::Registers, _) if shapes[name].partitions != 1 => "must have one partition",
            _ => continue,
        };
        return Err(Fault::fatal(format_args!("the topic {name} {problem}")));
    }
    // A transaction that is refused one topic fails for all of them, and does not say which it was.
    cluster.require(&Vec::from_iter(names.iter().map(|name| Acl::topic(Operation::Write, name))))?;
    let destination = |(name, configs): (&&str, &Configs)| {
        let limit = |name| configs.number(name).or(configs.number("message.timestamp.difference.max.ms"));
        let limit = |name| limit(name).filter(|_| !configs.has("message.timestamp.type", "LogAppendTime"));
        Destination {
            name: (*name).to_owned(),
            partitions: shapes[*name].partitions,
            max_bytes: configs.number("max.message.bytes").unwrap_or(MESSAGE_BYTES) as usize,
            needs_key: configs.has("cleanup.policy", "compact"),
            // A record ages on its way to the broker.
            max_behind: limit("message.timestamp.before.max.ms")
                .map_or(Millis::MAX, |most| most - (most / 10).min(ON_ITS_WAY)),
            max_ahead: limit("message.timestamp.after.max.ms").unwrap_or(Millis::MAX),
            is_packed: false,
        }
    };
    Ok(names.iter().zip(&configs).map(destination).collect())
}

pub(super) fn not_created(name: &str, code: Code) -> Fault {
    let doing = format!("the topic {name} does not exist, and cannot be created");
    fault_needing(doing, Some(code), code, &[Acl::topic(Operation::Create, name)])
}

impl Destination {
    /// An exchange topic that is known to exist.
    pub fn for_exchange(name: String, tasks: u32) -> Self {
        Self {
            partitions: tasks as i32,
            max_bytes: DEAD_LETTER_BYTES,
            needs_key: false,
            is_packed: true,
            ..Self::for_commits(name)
        }
    }

    /// A commit topic that is known to exist.
    pub fn for_commits(name: String) -> Self {
        let (max_bytes, max_behind, max_ahead) = (MESSAGE_BYTES as usize, Millis::MAX, Millis::MAX);
        Self { name, partitions: 1, max_bytes, needs_key: true, max_behind, max_ahead, is_packed: false }
    }

    /// A bound on what a batch adds to one record of this size: its header, the record's, and LZ4's frame.
    pub(super) fn overhead(bytes: usize) -> usize {
        128 + bytes / 16_384
    }

    /// A bound on the bytes that headers take in a record.
    #[inline]
    pub fn header_bytes<'a>(headers: impl Iterator<Item = Header<'a>>) -> usize {
        headers.map(|(name, value)| 10 + name.len() + value.map_or(0, <[u8]>::len)).sum()
    }

    /// Why the topic would refuse a record, as a reason and a message. `timestamp` is None for "now".
    #[inline]
    pub fn refusal(
        &self,
        bytes: usize,
        has_key: bool,
        timestamp: Option<Millis>,
        now: Millis,
    ) -> Option<(&'static str, String)> {
        let (name, ahead) = (&self.name, timestamp.map_or(0, |timestamp| timestamp.saturating_sub(now)));
        if bytes + Self::overhead(bytes) > self.max_bytes {
            Some((
                "too-large",
                format!("it has {bytes} bytes, and the topic {name} has max.message.bytes={}", self.max_bytes),
            ))
        } else if self.needs_key && !has_key {
            Some(("no-key", format!("it has no Kafka key, and the topic {name} is compacted")))
        } else if ahead > self.max_ahead || ahead < -self.max_behind {
            let setting = if ahead > 0 { "after" } else { "before" };
            Some((
                "timestamp",
                format!("its Kafka timestamp is past message.timestamp.{setting}.max.ms of the topic {name}"),
            ))
        } else {
            None
        }
    }
}
