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

use super::{Connection, OWN_PREFIX, Redis};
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
    /// Holds the format, the topic's id, and the next offset to apply.
    position_key: String,
    script: Script,
}

/// How much of the topic a table has.
pub struct Position {
    /// As Redis has it.
    text: String,
    topic_id: String,
    pub offset: Offset,
}

impl SinkTable {
    /// In the server that it names, or else in the host's.
    pub fn new(sink: &RedisSink, hosts: &Arc<Redis>, pipeline: &str, topic: &str) -> Result<Self> {
        Ok(Self {
            redis: hosts.or_named(sink.url.as_deref())?,
            as_json: sink.as_json,
            position_key: format!("{OWN_PREFIX}{pipeline}}}:applied:{topic}"),
            script: Script::new(include_str!("apply.lua")),
        })
    }

    /// The beginning, if Redis has lost the table or has it from an earlier topic of the name.
    pub async fn position(&self, topic_id: &str) -> Result<Position> {
        let get = redis::cmd("GET").arg(&self.position_key).take();
        let text: Option<String> =
            self.redis.run(async |mut connection| get.query_async(&mut connection).await).await?;
        let text = text.unwrap_or_default();
        check_leading_format(text.as_bytes()).or_fatal(format_args!("the Redis key {}", self.position_key))?;
        let offset = text.strip_prefix(&format!("{FORMAT} {topic_id} ")).and_then(|offset| offset.parse().ok());
        Ok(Position { offset: Offset(offset.unwrap_or(0)), topic_id: topic_id.to_owned(), text })
    }

    /// Applies the changes that lie between the position and `next`. It fails if someone else has moved the position.
    pub async fn apply(&self, position: &mut Position, changes: &[RowChange], next: Offset) -> Result<()> {
        let text = format!("{FORMAT} {} {next}", position.topic_id);
        let call = |changes: &[&RowChange], next: &str| {
            let mut call = self.script.prepare_invoke();
            call.arg(&position.text).arg(next);
            changes.iter().for_each(|change| change.add_to(&mut call, self.as_json));
            call.key((!next.is_empty()).then_some(&self.position_key));
            call
        };
        let apply = async |mut connection: Connection| {
            if let Connection::Server(_) = connection {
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
        (position.text, position.offset) = (text, next);
        Ok(())
    }
}
