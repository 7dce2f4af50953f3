//! Lookup tables: rows in Redis behind a bounded cache, or rows from a file.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use quick_cache::{Weighter, sync::Cache};
use redis::{RedisResult, Value, aio::MultiplexedConnection};
use weir_core::pipeline;
use weir_formats::json;
use weir_wit::{Cell, Kind};

use super::Redis;
use crate::{Fault, Result};

const MAX_ROW_BYTES: usize = 1 << 20;
/// What the cache spends on an entry besides its key and its row.
const ENTRY_BYTES: usize = 128;
const RETRY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
const REMINDER: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub enum Row {
    Missing,
    Found(Kind, Box<[u8]>),
    /// The key holds something that is no row. This says what.
    Unusable(&'static str),
}

pub struct Table {
    spec: pipeline::Table,
    rows: Rows,
}

enum Rows {
    Fixed { rows: HashMap<Vec<u8>, Arc<Row>>, missing: Arc<Row> },
    Redis(Box<RedisRows>),
}

struct RedisRows {
    redis: Arc<Redis>,
    cache: Cache<Vec<u8>, (Arc<Row>, Instant), BySize>,
    learned: Mutex<Learned>,
}

#[derive(Clone, Default)]
struct Learned {
    /// The last row was a string and not a hash, so ask for strings first.
    strings: bool,
    /// A key of the table. While it exists the table is not empty, and so a miss is a miss.
    witness: Option<Vec<u8>>,
    /// When the present outage was last reported.
    reported: Option<Instant>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Vec<u8>, (Arc<Row>, Instant)> for BySize {
    fn weight(&self, key: &Vec<u8>, (row, _): &(Arc<Row>, Instant)) -> u64 {
        (ENTRY_BYTES + key.len() + if let Row::Found(_, bytes) = &**row { bytes.len() } else { 0 }) as u64
    }
}

impl Table {
    pub fn in_redis(spec: pipeline::Table, redis: Arc<Redis>) -> Self {
        let cache = Cache::with_weighter(spec.cache.bytes as usize / (2 * ENTRY_BYTES) + 1, spec.cache.bytes, BySize);
        Self { spec, rows: Rows::Redis(Box::new(RedisRows { redis, cache, learned: Mutex::default() })) }
    }

    /// A table of keys and their rows as valid JSON. A key stands for its pattern from the first `{}` to the last.
    pub fn fixed<'a>(spec: pipeline::Table, rows: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let (prefix, suffix) = (&spec.key_parts[0], &spec.key_parts[spec.key_parts.len() - 1]);
        let entry = |(key, row): (&str, &str)| {
            (format!("{prefix}{key}{suffix}").into(), Arc::new(Row::from_string(row.into())))
        };
        let rows = rows.filter(|&(_, row)| row != "null").map(entry).collect();
        Self { rows: Rows::Fixed { rows, missing: Arc::new(Row::Missing) }, spec }
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub async fn probe(&self) -> Result<()> {
        match &self.rows {
            Rows::Redis(rows) => rows.redis.probe().await,
            Rows::Fixed { .. } => Ok(()),
        }
    }

    /// Puts the Redis key for these fields in `key`. False if one is null, which no row matches.
    #[inline]
    pub fn write_key<'a>(&self, fields: impl Iterator<Item = Cell<'a>>, key: &mut Vec<u8>) -> bool {
        key.clear();
        key.extend_from_slice(self.spec.key_parts[0].as_bytes());
        fields.zip(&self.spec.key_parts[1..]).all(|(field, after)| {
            key.extend_from_slice(field.bytes);
            key.extend_from_slice(after.as_bytes());
            !field.kind.is_null()
        })
    }

    #[inline]
    pub fn cached(&self, key: &[u8], now: Instant) -> Option<Arc<Row>> {
        match &self.rows {
            Rows::Fixed { rows, missing } => Some(rows.get(key).unwrap_or(missing).clone()),
            Rows::Redis(rows) => rows.cache.get(key).filter(|(_, expiry)| now < *expiry).map(|(row, _)| row),
        }
    }

    /// Fetches and caches rows. It waits out an outage, which is never taken for a miss.
    pub async fn fetch(&self, keys: &[Vec<u8>]) -> Vec<Arc<Row>> {
        let Rows::Redis(table) = &self.rows else {
            return keys.iter().flat_map(|key| self.cached(key, Instant::now())).collect();
        };
        let (name, mut pause) = (&self.spec.name, RETRY.0);
        let (rows, asked) = loop {
            let asked = Instant::now();
            match self.try_fetch(table, keys).await {
                Ok(rows) => break (rows, asked),
                Err(fault) => table.learn(|learned| {
                    if learned.reported.is_none_or(|reported| reported.elapsed() > REMINDER) {
                        learned.reported = Some(asked);
                        tracing::warn!("waiting for the table `{name}`: {fault}");
                    }
                }),
            }
            tokio::time::sleep(pause).await;
            pause = RETRY.1.min(pause * 2);
        };
        if table.learn(|learned| learned.reported.take()).is_some() {
            tracing::info!("the table `{name}` is back");
        }
        let cache = |(key, row): (&Vec<u8>, Row)| {
            let ttl = if matches!(row, Row::Found(..)) { self.spec.cache.ttl } else { self.spec.cache.miss_ttl };
            let row = Arc::new(row);
            table.cache.insert(key.clone(), (row.clone(), asked + ttl));
            row
        };
        keys.iter().zip(rows).map(cache).collect()
    }

    async fn try_fetch(&self, table: &RedisRows, keys: &[Vec<u8>]) -> Result<Vec<Row>> {
        loop {
            let Learned { strings, witness, .. } = table.learn(|learned| learned.clone());
            let read = table.redis.run(|connection| read_rows(connection, keys, strings, witness.as_deref()));
            let (rows, strings, witnessed) = read.await?;
            let hit = keys.iter().zip(&rows).find(|(_, row)| **row != Row::Missing).map(|(key, _)| key.clone());
            table.learn(|learned| learned.strings = strings);
            if witnessed {
                return Ok(rows);
            }
            if self.spec.allow_empty || !rows.contains(&Row::Missing) {
                table.learn(|learned| learned.witness = hit);
                return Ok(rows);
            }
            // The misses may be from a moment when the table was empty: find a witness, and ask again.
            let witness = match hit {
                Some(hit) => hit,
                None => {
                    table.redis.run(|connection| any_key(connection, &self.spec.key_parts)).await?.ok_or_else(|| {
                        Fault::passing(format_args!(
                            "{} has no key like `{}`. Load the table, or set `allow_empty` if it may have no rows",
                            table.redis,
                            self.spec.key_parts.join("{}"),
                        ))
                    })?
                }
            };
            table.learn(|learned| learned.witness = Some(witness));
        }
    }
}

impl RedisRows {
    fn learn<T>(&self, update: impl FnOnce(&mut Learned) -> T) -> T {
        update(&mut self.learned.lock().expect("no holder panics"))
    }
}

/// One round trip, and a second for keys of the other type. Gives the rows, whether most were strings, and
/// whether the witness existed after them.
async fn read_rows(
    mut connection: MultiplexedConnection,
    keys: &[Vec<u8>],
    strings: bool,
    witness: Option<&[u8]>,
) -> RedisResult<(Vec<Row>, bool, bool)> {
    let mut rows: Vec<Row> = keys.iter().map(|_| Row::Unusable("neither a hash nor a string")).collect();
    let (mut unread, mut switch, mut witnessed): (Vec<usize>, _, _) = ((0..keys.len()).collect(), false, false);
    for as_strings in [strings, !strings] {
        let mut pipe = redis::pipe();
        unread.iter().for_each(|&index| _ = pipe.cmd(if as_strings { "GET" } else { "HGETALL" }).arg(&keys[index]));
        witness.inspect(|witness| _ = pipe.cmd("EXISTS").arg(witness));
        let mut replies: Vec<Value> = pipe.ignore_errors().query_async(&mut connection).await?;
        witnessed = witness.is_some() && replies.pop() == Some(Value::Int(1));
        let mut found = 0;
        for (index, reply) in std::mem::take(&mut unread).into_iter().zip(replies) {
            rows[index] = match reply {
                Value::ServerError(error) if error.code() == "WRONGTYPE" => {
                    unread.push(index);
                    continue;
                }
                Value::ServerError(error) => return Err(error.into()),
                Value::BulkString(bytes) => Row::from_string(bytes),
                hash => Row::from_hash(redis::from_redis_value(hash)?),
            };
            found += usize::from(rows[index] != Row::Missing);
        }
        switch |= as_strings == strings && unread.len() > found;
        if unread.is_empty() {
            break;
        }
    }
    Ok((rows, strings != switch, witnessed))
}

/// Any key that fits the pattern and is not Weir's own.
async fn any_key(mut connection: MultiplexedConnection, key_parts: &[String]) -> RedisResult<Option<Vec<u8>>> {
    let escape = |part: &String| part.chars().flat_map(|character| ['\\', character]).collect::<String>();
    let (pattern, mut cursor) = (key_parts.iter().map(escape).collect::<Vec<_>>().join("*"), 0);
    loop {
        let scan = redis::cmd("SCAN").arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(5000).take();
        let (next, keys): (u64, Vec<Vec<u8>>) = scan.query_async(&mut connection).await?;
        let found = keys.into_iter().find(|key| !key.starts_with(b"weir:{"));
        if found.is_some() || next == 0 {
            return Ok(found);
        }
        cursor = next;
    }
}

impl Row {
    /// A JSON object, array or quoted string, or else plain text. Digits stay text, as they do in a hash.
    fn from_string(bytes: Vec<u8>) -> Self {
        let Ok(text) = str::from_utf8(&bytes) else { return Self::Unusable("not UTF-8 text") };
        let json = text.trim_start_matches('\u{feff}').trim_start();
        if json.starts_with(['{', '[']) && json::validate(json.as_bytes()).is_ok() {
            return Self::found(Kind::Json, json::minify(json.as_bytes()));
        }
        Self::found(Kind::Text, serde_json::from_str::<String>(json).map_or(bytes, String::into_bytes))
    }

    fn from_hash(fields: Vec<(Vec<u8>, Vec<u8>)>) -> Self {
        let mut object = Vec::new();
        for (name, value) in &fields {
            for (before, text) in [(if object.is_empty() { b'{' } else { b',' }, name), (b':', value)] {
                object.push(before);
                if json::write(Cell::new(Kind::Text, text), &mut object).is_err() {
                    return Self::Unusable("not UTF-8 text");
                }
            }
        }
        object.push(b'}');
        if fields.is_empty() { Self::Missing } else { Self::found(Kind::Json, object) }
    }

    fn found(kind: Kind, bytes: Vec<u8>) -> Self {
        if bytes.len() > MAX_ROW_BYTES { Self::Unusable("larger than 1 MiB") } else { Self::Found(kind, bytes.into()) }
    }
}
