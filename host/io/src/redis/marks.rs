//! The marks by which a sink tells lookups whether its table is whole.
//!
//! Each server has a hash `weir:{TAG}:tables`, with a field for each sink. In a cluster a sink puts the same mark on every
//! primary, so one that has lost its rows has lost that too. The mark under the first tag says which others there are.

use std::{collections::BTreeMap, fmt};

use redis::{Cmd, RedisResult, Script, Value};

use super::{Connection, OWN_PREFIX, tags::FIRST_TAG};

const FORMAT: &str = "1";

#[derive(Clone, PartialEq)]
pub struct Mark {
    /// Random, and new each time that the table is written from its beginning.
    pub fill: String,
    pub is_whole: bool,
    pub tags: Vec<u32>,
    /// Of the table's keys.
    pub pattern: String,
}

impl Mark {
    fn parse(text: &str) -> Option<Self> {
        let [FORMAT, fill, state, tags, pattern] = text.splitn(5, ' ').collect::<Vec<_>>()[..] else { return None };
        let tags = tags.split(',').map(|tag| tag.parse().ok()).collect::<Option<_>>()?;
        Some(Self { fill: fill.into(), is_whole: state == "whole", tags, pattern: pattern.into() })
    }

    /// Puts it under its tags. Under those of `old` it must find a mark of the same fill, and is false if it does not.
    pub async fn put(&self, connection: &mut Connection, sink: &str, old: &[u32]) -> RedisResult<bool> {
        let (script, text) = (Script::new(include_str!("mark.lua")), self.to_string());
        let new = self.tags.iter().filter(|tag| !old.contains(tag)).map(|tag| (tag, String::new()));
        // The first tag is last, so that its list changes only once no loss has shown under any other.
        for (&tag, start) in new.chain(old.iter().rev().map(|tag| (tag, format!("{FORMAT} {} ", self.fill)))) {
            if !script.key(key(tag)).arg(sink).arg(start).arg(&text).invoke_async::<bool>(connection).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether any key fits both its pattern and this one.
    fn overlaps(&self, parts: &[String]) -> bool {
        let (start, end) = (self.pattern.split("{}").next(), self.pattern.rsplit("{}").next());
        let (start, end) = (start.unwrap_or_default(), end.unwrap_or_default());
        let (first, last) = (&*parts[0], &*parts[parts.len() - 1]);
        (start.starts_with(first) || first.starts_with(start)) && (end.ends_with(last) || last.ends_with(end))
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (state, tags) = (if self.is_whole { "whole" } else { "filling" }, self.tags.iter().map(u32::to_string));
        write!(f, "{FORMAT} {} {state} {} {}", self.fill, tags.collect::<Vec<_>>().join(","), self.pattern)
    }
}

fn key(tag: u32) -> String {
    format!("{OWN_PREFIX}{tag}}}:tables")
}

/// For each tag that was read, the marks by their sink.
pub struct Marks(BTreeMap<u32, BTreeMap<String, Mark>>);

impl Marks {
    pub fn questions(tags: &[u32]) -> impl Iterator<Item = Cmd> {
        tags.iter().map(|&tag| redis::cmd("HGETALL").arg(key(tag)).take())
    }

    pub fn from_replies(tags: &[u32], replies: Vec<Value>) -> RedisResult<Self> {
        let marks = |(&tag, reply): (&u32, Value)| {
            let fields: Vec<(String, String)> = redis::from_redis_value(reply.extract_error()?)?;
            Ok((tag, fields.into_iter().filter_map(|(sink, text)| Some((sink, Mark::parse(&text)?))).collect()))
        };
        tags.iter().zip(replies).map(marks).collect::<RedisResult<_>>().map(Self)
    }

    pub async fn read(connection: &mut Connection, tags: &[u32]) -> RedisResult<Self> {
        Self::from_replies(tags, connection.replies(Self::questions(tags)).await?)
    }

    /// The sink's mark under the first tag.
    pub fn of(&self, sink: &str) -> Option<&Mark> {
        self.0.get(&FIRST_TAG)?.get(sink)
    }

    /// What the sink has under each tag that its first mark lists, of those that were read.
    pub fn copies(&self, sink: &str) -> impl Iterator<Item = Option<&Mark>> {
        let listed = self.of(sink).into_iter().flat_map(|mark| &mark.tags);
        listed.filter_map(move |tag| Some(self.0.get(tag)?.get(sink)))
    }

    /// The fills of the tables that have keys of this pattern. The error is a sink whose table is not whole.
    pub fn fills(&self, key_parts: &[String]) -> Result<BTreeMap<String, String>, String> {
        let fill = |(sink, _): (&String, _)| {
            let first =
                self.of(sink).filter(|&first| first.is_whole && self.copies(sink).all(|own| own == Some(first)));
            first.map(|first| (sink.clone(), first.fill.clone())).ok_or_else(|| sink.clone())
        };
        self.0.values().flatten().filter(|(_, mark)| mark.overlaps(key_parts)).map(fill).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_concerns_the_patterns_that_share_a_key_with_its_own() {
        let mark = Mark::parse("1 f whole 0,2 item:{}:{} v").unwrap();
        let overlaps = |pattern: &str| mark.overlaps(&Vec::from_iter(pattern.split("{}").map(String::from)));
        assert!(["item:{} v", "item:eu:{}", "{}", "i{}v"].into_iter().all(overlaps));
        assert!(!["items:{}", "item:{}:w"].into_iter().any(overlaps));
    }
}
