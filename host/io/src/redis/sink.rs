//! The table that a Redis sink keeps, and the records of the topic that it is kept from.
//!
//! In format 1, a record's key is a JSON array: 1, the row's key in Redis, and the names of any fields that keep their
//! value. Its value is the row, or null to delete it. So compaction leaves a partial update beside the whole row before it.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::try_join_all;
use redis::{Script, ScriptInvocation};
use serde_json::{Value, json};
use weir_core::{
    checkpoint::{Newer, Offset, check_format},
    sink::RedisSink,
};
use weir_formats::json;

use super::{
    Connection, OWN_PREFIX, Redis,
    marks::{Mark, Marks},
    primaries::Primaries,
    tags::FIRST_TAG,
};
use crate::{Fault, OrFault, Result};

const FORMAT: u32 = 1;

pub struct RowChange {
    pub key: String,
    /// Fields whose value is not known, and is as it was.
    pub kept: Vec<String>,
    /// As JSON. None deletes it.
    pub row: Option<Vec<u8>>,
}

impl RowChange {
    /// The key of its record. The error is for a row that no sink may write.
    pub fn record_key(key: &[u8], kept: &[String]) -> Result<Vec<u8>, &'static str> {
        let key = str::from_utf8(key).map_err(|_| "its key in Redis would not be UTF-8")?;
        let parts = [json!(FORMAT), json!(key)].into_iter().chain(kept.iter().map(|name| json!(name)));
        if key.starts_with(OWN_PREFIX) {
            Err("its key in Redis would be among Weir's own")
        } else {
            Ok(Value::from_iter(parts).to_string().into())
        }
    }

    /// Of a record with this key.
    pub fn check_format(key: &[u8]) -> Result<(), Newer> {
        check_leading_format(key.strip_prefix(b"[").unwrap_or_default())
    }

    /// None if the record is not in the format.
    pub fn from_record(key: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let parts: Vec<Value> = serde_json::from_slice(key).ok()?;
        let mut texts = parts
            .first()
            .filter(|&format| *format == FORMAT)
            .map(|_| parts[1..].iter().map(|text| text.as_str().map(str::to_owned)))?;
        Some(Self { key: texts.next()??, kept: texts.collect::<Option<_>>()?, row: value.map(Vec::from) })
    }

    fn add_to(&self, call: &mut ScriptInvocation, as_json: bool) {
        call.key(&self.key);
        let Some(row) = self.row.as_deref().filter(|_| as_json) else {
            let members = self.row.as_deref().and_then(json::members).unwrap_or_default();
            let known = members.iter().filter(|(name, _)| !self.kept.contains(name));
            let fields: Vec<_> = known.filter_map(|(name, json)| Some((name, json::unquoted(json)?))).collect();
            call.arg("hash").arg(self.kept.len()).arg(&self.kept).arg(fields.len() * 2);
            return fields.iter().for_each(|(name, text)| _ = call.arg(name).arg(&**text));
        };
        call.arg("string").arg(0).arg(1).arg(row);
    }
}

/// Whatever else a later format changes, it starts with its number.
fn check_leading_format(text: &[u8]) -> Result<(), Newer> {
    let digits = text.split(|byte| !byte.is_ascii_digit()).next().unwrap_or_default();
    check_format(String::from_utf8_lossy(digits).parse().unwrap_or(0), FORMAT)
}

pub struct SinkTable {
    redis: Arc<Redis>,
    as_json: bool,
    pattern: String,
    /// Its field among the marks.
    name: String,
    /// Holds the format, the topic's id, a cluster's history, and the next offset to apply.
    position_key: String,
    script: Script,
}

/// How much of the topic a table has.
pub struct Position {
    /// As Redis has it.
    text: String,
    /// What stands before the offset in one that is right.
    prefix: String,
    /// None if Redis may have lost rows, or has them from an earlier topic of the name.
    offset: Option<Offset>,
    mark: Option<Mark>,
    /// Each primary that should have that mark has the same.
    marks_agree: bool,
}

impl Position {
    /// The next to apply.
    pub fn offset(&self) -> Offset {
        self.offset.unwrap_or_default()
    }

    pub fn is_lost(&self) -> bool {
        self.offset.is_none()
    }
}

impl SinkTable {
    /// In the server that it names, or else in the host's.
    pub fn new(sink: &RedisSink, hosts: &Arc<Redis>, pipeline: &str, topic: &str) -> Result<Self> {
        Ok(Self {
            redis: hosts.or_named(sink.url.as_deref())?,
            as_json: sink.as_json,
            pattern: sink.key.parts.join("{}"),
            name: format!("{pipeline}:{topic}"),
            position_key: format!("{OWN_PREFIX}{pipeline}}}:applied:{topic}"),
            script: Script::new(include_str!("apply.lua")),
        })
    }

    /// Whether its servers would keep rows. It writes nothing.
    pub async fn try_out(&self) -> Result<()> {
        Primaries::ask(&self.redis).await?.eviction.map_or(Ok(()), Err)
    }

    /// As Redis has it, unless a newer Weir wrote that. It writes nothing.
    pub async fn stored_position(&self) -> Result<String> {
        let get = redis::cmd("GET").arg(&self.position_key).take();
        let text: Option<String> =
            self.redis.run(async |mut connection| get.query_async(&mut connection).await).await?;
        let text = text.unwrap_or_default();
        check_leading_format(text.as_bytes()).or_fatal(format_args!("the Redis key {}", self.position_key))?;
        Ok(text)
    }

    /// One server keeps or loses the position together with the rows. A cluster's primaries each have a replica and a disk
    /// of their own, so there it holds only while they are the same, and each has its mark.
    pub async fn position(&self, topic_id: &str) -> Result<Position> {
        let Primaries { history, eviction } = Primaries::ask(&self.redis).await?;
        let prefix = format!("{FORMAT} {topic_id} {}", history.map(|history| history + " ").unwrap_or_default());
        // In the reverse of the order of `begin`, so that no new mark is seen with an old position.
        let read = async |mut connection: Connection| {
            let mut marks = Marks::read(&mut connection, &[FIRST_TAG]).await?;
            if let Some(tags) = marks.of(&self.name).map(|mark| mark.tags.clone()).filter(|tags| tags.len() > 1) {
                marks = Marks::read(&mut connection, &tags).await?;
            }
            Ok((marks, connection.is_cluster()))
        };
        let (marks, is_cluster) = self.redis.run(read).await?;
        let text = self.stored_position().await?;
        let mark = marks.of(&self.name);
        let is_of_fill =
            |first: &Mark| marks.copies(&self.name).all(|own| own.is_some_and(|own| own.fill == first.fill));
        let is_kept = mark.map_or(!is_cluster, is_of_fill);
        let offset = text.strip_prefix(&prefix).filter(|_| is_kept).and_then(|offset| offset.parse().ok()).map(Offset);
        let marks_agree = marks.copies(&self.name).all(|own| own == mark);
        let mut position = Position { text, prefix, offset, mark: mark.cloned(), marks_agree };
        let Some(eviction) = eviction else { return Ok(position) };
        // Any row may be gone by the time that the policy is mended.
        self.begin(&mut position).await.and(Err(eviction))
    }

    /// Goes back to the topic's beginning, and has lookups wait.
    pub async fn begin(&self, position: &mut Position) -> Result<()> {
        let text = format!("{}0", position.prefix);
        let begin = async |mut connection: Connection| {
            redis::cmd("SET").arg(&self.position_key).arg(&text).exec_async(&mut connection).await?;
            let mark = self.mark(None, false, self.redis.tags.get(&mut connection).await?);
            mark.put(&mut connection, &self.name, &[]).await.map(|_| mark)
        };
        let mark = self.redis.run(begin).await?;
        (position.text, position.offset, position.mark, position.marks_agree) =
            (text, Some(Offset(0)), Some(mark), true);
        Ok(())
    }

    /// Lets lookups go on. It fails if a mark has been lost since the position was read.
    pub async fn declare_whole(&self, position: &Position) -> Result<()> {
        let old = position.mark.as_ref();
        let declare = async |mut connection: Connection| {
            let mark = self.mark(old, true, self.redis.tags.get(&mut connection).await?);
            if position.marks_agree && old == Some(&mark) {
                return Ok(true);
            }
            mark.put(&mut connection, &self.name, old.map_or(&[][..], |old| &old.tags)).await
        };
        let lost = || Fault::passing(format_args!("the mark of `{}` has changed in {}", self.name, self.redis));
        self.redis.run(declare).await?.then_some(()).ok_or_else(lost)
    }

    /// Of the same fill as `old`, or else of a new one.
    fn mark(&self, old: Option<&Mark>, is_whole: bool, tags: Vec<u32>) -> Mark {
        let fill = old.map_or_else(|| format!("{:016x}", fastrand::u64(..)), |old| old.fill.clone());
        Mark { fill, is_whole, tags, pattern: self.pattern.clone() }
    }

    /// Applies the changes that lie between the position and `next`. It fails if someone else has moved the position.
    pub async fn apply(&self, position: &mut Position, changes: &[RowChange], next: Offset) -> Result<()> {
        let text = format!("{}{next}", position.prefix);
        let call = |changes: &[&RowChange], next: &str| {
            let mut call = self.script.prepare_invoke();
            call.arg(&position.text).arg(next);
            changes.iter().for_each(|change| change.add_to(&mut call, self.as_json));
            call.key((!next.is_empty()).then_some(&self.position_key));
            call
        };
        let apply = async |mut connection: Connection| {
            if !connection.is_cluster() {
                return call(&Vec::from_iter(changes), &text).invoke_async(&mut connection).await;
            }
            // No script spans a cluster's slots. If these were stale, the table is applied again from its beginning.
            let mut by_key = HashMap::<_, Vec<_>>::new();
            changes.iter().for_each(|change| by_key.entry(&change.key).or_default().push(change));
            let row = |own: &Vec<&RowChange>| {
                let (call, mut connection) = (call(own, ""), connection.clone());
                async move { call.invoke_async::<()>(&mut connection).await }
            };
            try_join_all(by_key.values().map(row).collect::<Vec<_>>()).await?;
            let was_current: bool = call(&[], &text).invoke_async(&mut connection).await?;
            if !was_current {
                redis::cmd("DEL").arg(&self.position_key).exec_async(&mut connection).await?;
            }
            Ok(was_current)
        };
        if !self.redis.run(apply).await? {
            return Err(Fault::passing(format_args!("the key {} has changed in {}", self.position_key, self.redis)));
        }
        (position.text, position.offset) = (text, Some(next));
        Ok(())
    }
}
