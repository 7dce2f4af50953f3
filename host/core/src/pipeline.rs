//! A pipeline file, once read. `docs/pipeline.md` says what each setting means.

use std::time::Duration;

use regex::Regex;
use serde::{Deserialize, Serialize};
use weir_wit::time::Spelling;

use crate::{
    Millis,
    field::Field,
    format::{Format, GivenSchema, Side},
    sink::Sink,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Pipeline {
    pub name: String,
    /// The file as written, with its references to secrets unresolved.
    pub text: String,
    pub source: Source,
    pub tables: Vec<Table>,
    pub operators: Vec<Operator>,
    pub sinks: Vec<Sink>,
    /// Results from before this time only build state.
    pub emit_from: Option<Millis>,
    pub dead_letters: DeadLetters,
    pub checkpoint_interval: Duration,
    /// The shards of each operator from the first `key` on.
    pub shards: u32,
    pub tasks: Tasks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tasks {
    Exactly(u32),
    /// In a cluster, as many as there is work for, up to this. Elsewhere one, which uses every core.
    AtMost(u32),
}

/// How a topic's producers choose a key's partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partitioning {
    pub partitions: i32,
    pub partitioner: Partitioner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Partitioner {
    /// The Java client's default.
    Murmur2,
    /// librdkafka's.
    Crc32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// With a pattern there is one, named [`ANY_TOPIC`], which stands for all that match.
    pub topics: Vec<Topic>,
    pub pattern: Option<TopicPattern>,
    pub start: Start,
    pub mirror_group: String,
    /// The file has `time`, so the pipeline uses time even if no operator does.
    pub names_time: bool,
    /// The only topic is said to be partitioned by this field's text.
    pub partitioned_by: Option<(Field, Partitioning)>,
}

/// Kafka's limit.
pub const LONGEST_TOPIC: usize = 249;
pub const ANY_TOPIC: &str = "*";

/// A regular expression for a topic's whole name.
#[derive(Clone, Debug)]
pub struct TopicPattern {
    pub text: String,
    whole: Regex,
}

impl std::str::FromStr for TopicPattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, regex::Error> {
        // On its own first, so that it cannot close the group around it.
        Regex::new(text)?;
        Ok(Self { text: text.to_owned(), whole: Regex::new(&format!("^(?:{text})$"))? })
    }
}

impl PartialEq for TopicPattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Topic {
    pub name: String,
    pub format: Format,
    pub key_format: Format,
    /// By [`Side`], for records that do not name theirs.
    pub schemas: [Option<GivenSchema>; 2],
    pub time: TimeRules,
}

impl Topic {
    #[inline]
    pub fn format_of(&self, side: Side) -> Format {
        [self.key_format, self.format][side as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    Group(String),
    Time(Millis),
    Redis(ForeignOffsets),
}

/// Where another job has left its offsets in Redis. `{topic}` and `{partition}` stand for a partition's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignOffsets {
    /// None for the host's Redis.
    pub url: Option<String>,
    pub key: String,
    /// None if the keys are strings, not hashes.
    pub field: Option<String>,
    /// Each is the last offset that was read, not the next to read.
    pub are_last_read: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TimeRules {
    /// None for the Kafka timestamp.
    pub field: Option<Field>,
    pub spelling: Spelling,
    pub delay: Millis,
    pub max_ahead: Millis,
    pub idle: Duration,
    pub advance_when_quiet: bool,
}

impl Default for TimeRules {
    fn default() -> Self {
        Self {
            field: None,
            spelling: Spelling::default(),
            delay: 30_000,
            max_ahead: weir_wit::duration::DAY,
            idle: Duration::from_secs(60),
            advance_when_quiet: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub name: String,
    /// The text around each `{}` of the key's pattern.
    pub key_parts: Vec<String>,
    /// None for the host's Redis.
    pub redis: Option<String>,
    pub allow_empty: bool,
    /// How long a record waits for a row that is missing.
    pub retry: Millis,
    pub cache: Cache,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cache {
    pub bytes: u64,
    pub ttl: Duration,
    pub miss_ttl: Duration,
}

impl Default for Cache {
    fn default() -> Self {
        Self { bytes: 64 << 20, ttl: Duration::from_secs(10), miss_ttl: Duration::from_secs(1) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operator {
    pub id: String,
    /// `NAME` or `NAME@VERSION`.
    pub plugin: String,
    /// The key's fields for each source topic; empty if it has no key.
    pub key: Vec<Vec<Field>>,
    pub config: serde_json::Value,
    pub config_has_secrets: bool,
    pub limits: Limits,
}

/// For each shard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub memory: u64,
    /// For one call.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: 4 << 30, time: Duration::from_secs(10) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeadLetters {
    pub topic: String,
    pub tolerate: Tolerance,
    /// Of the topic, if Weir creates it. None for the broker's default.
    pub replication_factor: Option<i16>,
    pub log: Logged,
}

/// What the log says of each dead letter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logged {
    Nothing,
    Reason,
    Record,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    None,
    /// Of a partition's recent records, from 0 to 1.
    Share(f64),
    All,
}

pub fn commit_topic(pipeline: &str) -> String {
    format!("weir.{pipeline}.commits")
}

pub fn exchange_topic(pipeline: &str) -> String {
    format!("weir.{pipeline}.exchange")
}

pub fn cluster_topic(cluster: &str) -> String {
    format!("weir.{cluster}.cluster")
}

pub fn default_mirror_group(pipeline: &str) -> String {
    format!("connect-{pipeline}")
}

/// Whether a name is safe in a topic, a Redis key and a path.
pub fn is_plain_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) && !["", ".", ".."].contains(&name)
}

/// Whether Kafka or some pipeline keeps the topic for itself.
pub fn is_internal(topic: &str) -> bool {
    let has_end = [".commits", ".rows", ".exchange", ".cluster"].iter().any(|end| topic.ends_with(end));
    topic.starts_with("__") || topic.starts_with("weir.") && has_end
}

impl Pipeline {
    pub fn commit_topic(&self) -> String {
        commit_topic(&self.name)
    }

    /// The index in `source.topics` that a Kafka topic is read as. No pattern takes in the pipeline's own output, or
    /// the topics that Kafka and Weir keep for themselves.
    pub fn source_index(&self, topic: &str) -> Option<usize> {
        let Some(pattern) = &self.source.pattern else {
            return self.source.topics.iter().position(|own| own.name == topic);
        };
        let is_routed = self.sinks.iter().flat_map(Sink::topic_template).any(|template| template.matches(topic));
        let is_own = is_routed || self.outputs().any(|output| output == topic);
        (pattern.whole.is_match(topic) && !is_internal(topic) && !is_own).then_some(0)
    }

    /// The topics of its sinks and its dead letters.
    pub fn outputs(&self) -> impl Iterator<Item = &String> {
        self.sinks.iter().flat_map(|sink| &sink.topic).chain([&self.dead_letters.topic])
    }

    /// For a person to read.
    pub fn describe_sinks(&self) -> String {
        self.sinks.iter().map(Sink::to_string).collect::<Vec<_>>().join(", ")
    }

    /// Whether all is the same but for the operators and the tables, which can change while it runs.
    pub fn has_surroundings_of(&self, other: &Self) -> bool {
        (&self.source, &self.sinks, &self.dead_letters, self.checkpoint_interval, self.tasks)
            == (&other.source, &other.sinks, &other.dead_letters, other.checkpoint_interval, other.tasks)
    }
}

/// `orders, payments`, or the pattern.
impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.pattern {
            Some(pattern) => write!(f, "the topics that match {}", pattern.text),
            None => f.write_str(&self.topics.iter().map(|topic| &*topic.name).collect::<Vec<_>>().join(", ")),
        }
    }
}

/// A mistake in a pipeline file, at the keys and indexes that lead to it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", path.join("."))]
pub struct Mistake {
    pub path: Vec<String>,
    pub message: String,
}

impl Mistake {
    pub fn new(path: impl IntoIterator<Item: ToString>, message: impl ToString) -> Self {
        Self { path: path.into_iter().map(|key| key.to_string()).collect(), message: message.to_string() }
    }

    /// The same mistake, seen from further out.
    pub fn within(mut self, path: impl IntoIterator<Item: ToString>) -> Self {
        self.path.splice(..0, path.into_iter().map(|key| key.to_string()));
        self
    }
}
