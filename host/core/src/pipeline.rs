//! A pipeline file, once read. `docs/pipeline.md` says what each setting means.

use std::time::Duration;

use jiff::tz::TimeZone;

use crate::{Millis, field::Field};

#[derive(Clone, Debug, PartialEq)]
pub struct Pipeline {
    pub name: String,
    /// The file as written, with its references to secrets unresolved.
    pub text: String,
    pub source: Source,
    pub tables: Vec<Table>,
    pub operators: Vec<Operator>,
    /// The Kafka topics that each result goes to.
    pub sinks: Vec<String>,
    pub dead_letters: DeadLetters,
    pub checkpoint_interval: Duration,
    /// The shards of each operator from the first `key` on.
    pub shards: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub topics: Vec<Topic>,
    pub start: Start,
    pub mirror_group: String,
    /// The file has `time`, so the pipeline uses time even if no operator does.
    pub names_time: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Topic {
    pub name: String,
    pub format: Format,
    pub time: TimeRules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Raw,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    Group(String),
    Time(Millis),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TimeRules {
    /// None for the Kafka timestamp.
    pub field: Option<Field>,
    /// Of times written as numbers. None to tell it from their size.
    pub unit: Option<TimeUnit>,
    /// Of times written without an offset.
    pub timezone: Option<TimeZone>,
    pub delay: Millis,
    pub max_ahead: Millis,
    pub idle: Duration,
    pub advance_when_quiet: bool,
}

impl Default for TimeRules {
    fn default() -> Self {
        Self {
            field: None,
            unit: None,
            timezone: None,
            delay: 30_000,
            max_ahead: weir_wit::duration::DAY,
            idle: Duration::from_secs(60),
            advance_when_quiet: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub name: String,
    /// The text around each `{}` of the key's pattern.
    pub key_parts: Vec<String>,
    /// None for the host's Redis.
    pub redis: Option<String>,
    pub allow_empty: bool,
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

/// Whether a name is safe in a topic, a Redis key and a path.
pub fn is_plain_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) && !["", ".", ".."].contains(&name)
}

impl Pipeline {
    pub fn commit_topic(&self) -> String {
        commit_topic(&self.name)
    }

    /// The topics of its sinks and its dead letters.
    pub fn outputs(&self) -> impl Iterator<Item = &String> {
        self.sinks.iter().chain([&self.dead_letters.topic])
    }

    /// Whether all is the same but for the operators and the tables, which can change while it runs.
    pub fn has_surroundings_of(&self, other: &Self) -> bool {
        (&self.source, &self.sinks, &self.dead_letters, self.checkpoint_interval)
            == (&other.source, &other.sinks, &other.dead_letters, other.checkpoint_interval)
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
