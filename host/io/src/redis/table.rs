//! Lookup tables: rows in Redis behind a bounded cache, or rows from a file.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Once, RwLock},
    time::{Duration, Instant},
};

use redis::Value;
use weir_core::pipeline;
use weir_wit::Cell;

use super::{
    Connection, Redis,
    cache::{Cache, Keys},
    invalidation,
    marks::Marks,
    rows::{Row, any_key, read_rows},
};
use crate::{Fault, OrFault, Result, outage::Outage};

pub struct Table {
    spec: pipeline::Table,
    cache: Arc<RwLock<Cache>>,
    /// None if the cache is the whole table.
    redis: Option<RedisRows>,
}

struct RedisRows {
    redis: Arc<Redis>,
    learned: Mutex<Learned>,
    outage: Outage,
    following: Once,
}

#[derive(Clone, Default)]
struct Learned {
    /// The last row was a string and not a hash, so ask for strings first.
    strings: bool,
    /// A key of the table. While it exists the table is not empty, and so a miss is a miss.
    witness: Option<Vec<u8>>,
    /// For each sink that keeps the table, the fill that was last seen whole. While that stays, so does the table.
    fills: BTreeMap<String, String>,
}

impl Table {
    /// In the server that it names, or else in the host's.
    pub fn in_redis(spec: pipeline::Table, hosts: &Arc<Redis>) -> Result<Self> {
        let redis = hosts.or_named(spec.redis.as_deref())?;
        let cache = Arc::new(RwLock::new(Cache::new(spec.cache.bytes, spec.cache.ttl)));
        Ok(Self {
            spec,
            cache,
            redis: Some(RedisRows {
                redis,
                learned: Mutex::default(),
                outage: Outage::default(),
                following: Once::new(),
            }),
        })
    }

    /// A table of keys and their rows as valid JSON. A key stands for its pattern from the first `{}` to the last.
    pub fn fixed<'a>(spec: pipeline::Table, rows: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let (mut cache, now) = (Cache::new(u64::MAX, Duration::MAX), Instant::now());
        for (key, row) in rows.filter(|&(_, row)| row != "null") {
            cache.insert(key.as_bytes(), &Row::from_string(row.into()), now, Duration::MAX);
        }
        Self { spec, cache: Arc::new(RwLock::new(cache)), redis: None }
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// How long a record waits for a row that is missing. None comes to a fixed table.
    pub fn retry(&self) -> weir_core::Millis {
        if self.redis.is_some() { self.spec.retry } else { 0 }
    }

    pub async fn probe(&self) -> Result<()> {
        let Some(rows) = &self.redis else { return Ok(()) };
        rows.redis.probe().await
    }

    /// Why lookups are waiting, if they are.
    pub fn outage(&self) -> Option<String> {
        self.redis.as_ref()?.outage.reason()
    }

    /// Whether a lookup would be answered now.
    pub async fn try_lookup(&self) -> Result<()> {
        let Some(rows) = &self.redis else { return Ok(()) };
        self.try_fetch(rows, &[self.spec.key_parts.join("{}").into()]).await.map(drop)
    }

    /// Adds the key for these fields: the pattern from its first `{}` to its last. False, adding nothing, if a field
    /// is null, which no row matches.
    #[inline]
    pub fn push_key<'a>(&self, fields: impl Iterator<Item = Cell<'a>> + Clone, keys: &mut Keys) -> bool {
        let has_key = fields.clone().all(|field| !field.kind.is_null());
        if has_key {
            keys.push_with(|key| {
                for (index, field) in fields.enumerate() {
                    if index > 0 {
                        key.extend_from_slice(self.spec.key_parts[index].as_bytes());
                    }
                    weir_wit::short::append(key, field.bytes);
                }
            });
        }
        has_key
    }

    /// Shows the row of each key in turn, or None if it has to be fetched.
    #[inline]
    pub fn cached(&self, keys: &Keys, mut visit: impl FnMut(Option<Row<&[u8]>>)) {
        let otherwise = self.redis.is_none().then_some(Row::Missing);
        self.cache.read().expect("no holder panics").get_all(keys, Instant::now(), |row| visit(row.or(otherwise)));
    }

    /// Fetches and caches rows. It waits out an outage, which is never taken for a miss.
    pub async fn fetch(&self, keys: &[&[u8]]) -> Result<Vec<Row>> {
        let table = self.redis.as_ref().expect("a fixed table has nothing to fetch");
        let (prefix, suffix) = (&self.spec.key_parts[0], &self.spec.key_parts[self.spec.key_parts.len() - 1]);
        let full_keys: Vec<_> = keys.iter().map(|key| [prefix.as_bytes(), key, suffix.as_bytes()].concat()).collect();
        table.following.call_once(|| {
            tokio::spawn(invalidation::follow(
                table.redis.clone(),
                Arc::downgrade(&self.cache),
                (prefix.clone(), suffix.clone()),
            ));
        });
        let attempt = || async {
            let asked = Instant::now();
            self.try_fetch(table, &full_keys).await.map(|rows| (rows, asked))
        };
        let (rows, asked) = table.outage.wait_out(&format!("the table `{}`", self.spec.name), attempt).await?;
        let mut cache = self.cache.write().expect("no holder panics");
        for (key, row) in keys.iter().zip(&rows) {
            let ttl = if matches!(row, Row::Found(..)) { self.spec.cache.ttl } else { self.spec.cache.miss_ttl };
            cache.insert(key, row, asked, ttl);
        }
        Ok(rows)
    }

    async fn try_fetch(&self, table: &RedisRows, keys: &[Vec<u8>]) -> Result<Vec<Row>> {
        loop {
            let before = table.learn(|learned| learned.clone());
            let (rows, witnessed, marks) = table.read(keys, &before).await?;
            let fills = marks.fills(&self.spec.key_parts).map_err(|sink| {
                Fault::passing(format_args!(
                    "the sink `{sink}` has yet to write all its rows to {}. Its pipeline must run; if that is gone for \
                     good, delete that field of each hash weir:{{*}}:tables",
                    table.redis
                ))
            })?;
            if fills != before.fills {
                table.learn(|learned| learned.fills = fills);
                continue;
            }
            let hit = keys.iter().zip(&rows).find(|(_, row)| **row != Row::Missing).map(|(key, _)| key.clone());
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
                None => any_key(table.redis.primaries().await?, &self.spec.key_parts)
                    .await
                    .or_passing(&table.redis)?
                    .ok_or_else(|| {
                    Fault::passing(format_args!(
                        "{} has no key like `{}`. Load the table, or set `allow_empty` if it may have no rows",
                        table.redis,
                        self.spec.key_parts.join("{}"),
                    ))
                })?,
            };
            table.learn(|learned| learned.witness = Some(witness));
        }
    }
}

impl RedisRows {
    /// The rows; and as they were after those, whether the witness existed, and the sinks' marks.
    async fn read(&self, keys: &[Vec<u8>], learned: &Learned) -> Result<(Vec<Row>, bool, Marks)> {
        let read = async |mut connection: Connection| {
            let tags = self.redis.tags.get(&mut connection).await?;
            let exists = learned.witness.as_ref().map(|witness| redis::cmd("EXISTS").arg(witness).take());
            let checks: Vec<_> = Marks::questions(&tags).chain(exists).collect();
            let (rows, strings, mut checked) = read_rows(connection, keys, learned.strings, &checks).await?;
            self.learn(|learned| learned.strings = strings);
            let witnessed = checked.split_off(tags.len()) == [Value::Int(1)];
            Ok((rows, witnessed, Marks::from_replies(&tags, checked)?))
        };
        self.redis.run(read).await
    }

    fn learn<T>(&self, update: impl FnOnce(&mut Learned) -> T) -> T {
        update(&mut self.learned.lock().expect("no holder panics"))
    }
}
