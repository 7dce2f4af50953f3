//! A line that says more than a record's value: an object whose keys start with `$`. `docs/testing.md` has the keys.

use std::fmt::Write;

use anyhow::{Context, Error, Result, bail, ensure};
use indexmap::IndexMap;
use serde_json::{json, value::RawValue};
use weir_core::{
    Millis,
    batch::{self, Arena, Origin, Span},
    checkpoint::Offset,
    pipeline::Pipeline,
    spelling,
};
use weir_engine::offline::{Record, Step};
use weir_formats::json::minify;
use weir_wit::{
    Cell, Kind,
    time::{Spelling, TimeUnit},
};

const KEYS: [&str; 9] =
    ["$value", "$text", "$hex", "$key", "$headers", "$topic", "$timestamp", "$watermark", "$upgrade"];

pub fn is_envelope(line: &[u8]) -> bool {
    line.trim_ascii_start().strip_prefix(b"{").is_some_and(|members| members.trim_ascii_start().starts_with(b"\"$"))
}

/// A record that is only a value. Its offset is its line's number.
pub fn plain(partition: usize, number: i64, value: Vec<u8>) -> Record {
    let origin = Origin { partition: partition as u32, offset: Offset(number) };
    Record { origin, timestamp: None, key: None, value: Some(value), headers: Vec::new() }
}

/// Reads a line, for a run that has one partition for each source topic. None for the place of an upgrade.
pub fn parse(pipeline: &Pipeline, default_topic: usize, number: i64, line: &[u8]) -> Result<Option<Step>> {
    if !is_envelope(line) {
        return Ok(Some(Step::Record(plain(default_topic, number, line.to_vec()))));
    }
    let members: IndexMap<String, &RawValue> = serde_json::from_slice(line).context("it is not JSON")?;
    let (mut record, mut values) = (plain(default_topic, number, Vec::new()), 0);
    for (key, &json) in &members {
        let in_key = |error: Error| error.context(key.clone());
        let text = || text(json).context("expected text").map_err(in_key);
        match &**key {
            "$watermark" | "$upgrade" if members.len() > 1 => bail!("`{key}` takes a line of its own"),
            "$watermark" => {
                return Ok(Some(Step::Watermark(
                    time(json, &pipeline.source.topics[default_topic].time.spelling).map_err(in_key)?,
                )));
            }
            "$upgrade" => return Ok(None),
            "$value" => record.value = Some(json.get()).filter(|&json| json != "null").map(Vec::from),
            "$text" => record.value = Some(text()?.into()),
            "$hex" => record.value = Some(hex::decode(text()?).context("$hex")?),
            "$key" => record.key = text().ok().map(Vec::from),
            "$topic" => record.origin.partition = super::topic_index(pipeline, &text()?).map_err(Error::msg)? as u32,
            "$timestamp" => {
                let rules = Spelling { unit: Some(TimeUnit::Millis), ..Spelling::default() };
                record.timestamp = Some(time(json, &rules).map_err(in_key)?);
            }
            "$headers" => {
                let headers: IndexMap<String, &RawValue> = serde_json::from_str(json.get()).context("$headers")?;
                record.headers =
                    headers.into_iter().map(|(name, value)| (name.into(), self::text(value).map(Vec::from))).collect();
            }
            _ => bail!(
                "{}. A value whose first key starts with `$` goes inside `$value`",
                spelling::unknown("key", key, KEYS)
            ),
        }
        values += usize::from(KEYS[..3].contains(&&**key));
    }
    ensure!(values == 1, "expected one of `$value`, `$text` and `$hex`");
    Ok(Some(Step::Record(record)))
}

/// A string without its quotes, or any other value as it is written. None for null.
fn text(json: &RawValue) -> Option<String> {
    serde_json::from_str(json.get()).unwrap_or_else(|_| Some(json.get().to_owned()))
}

fn time(json: &RawValue, rules: &Spelling) -> Result<Millis> {
    let text = text(json).context("expected a time")?;
    weir_wit::time::parse(Cell::text(&text), rules).map_err(|why| anyhow::anyhow!("the time {why}"))
}

/// A record with its key and headers, and its side output if that is given.
pub fn show(arena: &Arena, record: &batch::Record, output: Option<&str>) -> String {
    let quoted = |bytes: Option<&[u8]>| json!(bytes.map(String::from_utf8_lossy));
    let mut line = "{".to_owned();
    let mut member = |name: &str, json: &dyn std::fmt::Display| _ = write!(line, "\"{name}\":{json},");
    output.inspect(|output| member("$output", &json!(output)));
    arena.bytes(record.key).inspect(|key| member("$key", &quoted(Some(key))));
    if record.headers.size() > 0 {
        let headers =
            arena.headers(record.headers).map(|(name, value)| format!("{}:{}", quoted(Some(name)), quoted(value)));
        member("$headers", &format_args!("{{{}}}", headers.collect::<Vec<_>>().join(",")));
    }
    let Cell { kind, bytes } = arena.get(record.value);
    match str::from_utf8(bytes) {
        _ if kind.is_null() => member("$value", &"null"),
        Ok(_) if kind == Kind::Json => {
            member("$value", &String::from_utf8_lossy(&minify(weir_formats::json::without_bom(bytes))))
        }
        Ok(text) => member("$text", &json!(text)),
        Err(_) => member("$hex", &json!(hex::encode(bytes))),
    }
    line.pop();
    line + "}"
}

/// A value on its own, if a line can hold it and be read back as it.
pub fn show_plain(arena: &Arena, value: Span) -> Option<&str> {
    let is_line =
        |text: &&str| !text.contains(['\n', '\r']) && !text.trim_ascii().is_empty() && !is_envelope(text.as_bytes());
    str::from_utf8(arena.bytes(value)?).ok().filter(is_line)
}
