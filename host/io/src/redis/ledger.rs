//! A pipeline's or a task's keys in Redis: its owner, its last checkpoint, its offsets, and a sign that it is running.
//! Also the notes that a pipeline's hosts leave each other.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use redis::Script;
use weir_core::{
    recovery::{InRedis, Recorded},
    tasks::Seat,
};

use super::Redis;
use crate::{Fault, Result};

const FORMAT: &str = "1";

#[async_trait]
pub trait Ledger: Send + Sync {
    /// Whether the server answers at all.
    async fn probe(&self) -> Result<()>;

    async fn owner(&self) -> Result<Option<String>>;

    async fn set_owner(&self, token: &str) -> Result<()>;

    /// A task is given all tasks' offsets, and the pipeline none while they are its tasks'.
    async fn read(&self) -> Result<InRedis>;

    /// Records a checkpoint, unless a later one is there; or with none, only that the owner is running. False if
    /// another host is the owner.
    async fn record(&self, token: &str, state: &InRedis) -> Result<bool>;

    /// Whether a host is running the pipeline. After a crash this waits until its sign has lapsed, 6 s at most.
    async fn is_running(&self) -> Result<bool>;

    /// Takes away the sign that each [`record`](Self::record) renews.
    async fn mark_stopped(&self) -> Result<()>;

    /// Whether that sign is there now.
    async fn has_sign(&self) -> Result<bool>;

    /// Leaves a note for so long, or with None takes it away. Notes only say when to act: no promise rests on one.
    async fn post(&self, name: &str, text: Option<String>, life: Duration) -> Result<()>;

    async fn notes(&self, names: &[String]) -> Result<Vec<Option<String>>>;

    /// Takes the pipeline from whoever had it, and gives the token that proves it.
    async fn claim(&self, generation: u64) -> Result<String> {
        let token = format!("{generation}:{:032x}", fastrand::u128(..));
        self.set_owner(&token).await.map(|()| token)
    }

    /// Whether another host has claimed the pipeline since this token did.
    async fn is_superseded(&self, token: &str) -> Result<bool> {
        Ok(self.owner().await?.is_some_and(|owner| supersedes(&owner, token)))
    }
}

/// `record.lua` has the same rule.
pub fn supersedes(owner: &str, token: &str) -> bool {
    let generation = |token: &str| token.split(':').next().and_then(|generation| generation.parse::<u64>().ok());
    owner != token && generation(owner) >= generation(token)
}

pub struct RedisLedger {
    redis: Arc<Redis>,
    /// The braces put all keys in one slot of a cluster.
    prefix: String,
    /// As `record.lua` takes them.
    keys: [String; 6],
    seat: Option<Seat>,
}

impl RedisLedger {
    pub fn new(redis: Arc<Redis>, pipeline: &str, seat: Option<Seat>) -> Self {
        let prefix = format!("weir:{{{pipeline}}}:");
        let own = seat.map_or_else(|| prefix.clone(), |seat| format!("{prefix}task-{}:", seat.task));
        let [owner, checkpoint, running] = ["owner", "checkpoint", "running"].map(|key| format!("{own}{key}"));
        let [offsets, whole, divided] = ["offsets", "checkpoint", "divided"].map(|key| format!("{prefix}{key}"));
        Self { redis, prefix, keys: [owner, checkpoint, offsets, running, whole, divided], seat }
    }

    fn note(&self, name: &str) -> String {
        format!("{}note:{name}", self.prefix)
    }

    /// Removes all its keys.
    pub async fn erase(&self) -> Result<()> {
        let delete = redis::cmd("DEL").arg(&self.keys).take();
        self.redis.run(async |mut connection| delete.exec_async(&mut connection).await).await
    }
}

#[async_trait]
impl Ledger for RedisLedger {
    async fn probe(&self) -> Result<()> {
        self.redis.probe().await
    }

    async fn owner(&self) -> Result<Option<String>> {
        let get = redis::cmd("GET").arg(&self.keys[0]).take();
        self.redis.run(async |mut connection| get.query_async(&mut connection).await).await
    }

    async fn set_owner(&self, token: &str) -> Result<()> {
        let set = redis::cmd("SET").arg(&self.keys[0]).arg(token).take();
        self.redis.run(async |mut connection| set.exec_async(&mut connection).await).await
    }

    async fn is_running(&self) -> Result<bool> {
        let (ask, mut before) = (redis::cmd("PTTL").arg(&self.keys[3]).take(), i64::MAX);
        loop {
            let left: i64 = self.redis.run(async |mut connection| ask.query_async(&mut connection).await).await?;
            if left < 0 || left > std::mem::replace(&mut before, left) {
                return Ok(left >= 0);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn mark_stopped(&self) -> Result<()> {
        let delete = redis::cmd("DEL").arg(&self.keys[3]).take();
        self.redis.run(async |mut connection| delete.exec_async(&mut connection).await).await
    }

    async fn has_sign(&self) -> Result<bool> {
        let ask = redis::cmd("EXISTS").arg(&self.keys[3]).take();
        self.redis.run(async |mut connection| ask.query_async(&mut connection).await).await
    }

    async fn post(&self, name: &str, text: Option<String>, life: Duration) -> Result<()> {
        let post = match text {
            Some(text) => {
                redis::cmd("SET").arg(self.note(name)).arg(text).arg("PX").arg(life.as_millis() as u64).take()
            }
            None => redis::cmd("DEL").arg(self.note(name)).take(),
        };
        self.redis.run(async |mut connection| post.exec_async(&mut connection).await).await
    }

    async fn notes(&self, names: &[String]) -> Result<Vec<Option<String>>> {
        let mut all = redis::pipe();
        names.iter().for_each(|name| _ = all.cmd("GET").arg(self.note(name)));
        self.redis.run(async |mut connection| all.query_async(&mut connection).await).await
    }

    async fn read(&self) -> Result<InRedis> {
        let mut all = redis::pipe();
        all.atomic()
            .cmd("HGETALL")
            .arg(&self.keys[1])
            .cmd("HGETALL")
            .arg(&self.keys[2])
            .cmd("EXISTS")
            .arg(&self.keys[5]);
        let (mut fields, mut offsets, is_divided): (BTreeMap<String, String>, BTreeMap<_, _>, bool) =
            self.redis.run(async |mut connection| all.query_async(&mut connection).await).await?;
        if is_divided && self.seat.is_none() {
            offsets.clear();
        }
        if fields.is_empty() {
            return Ok(InRedis { checkpoint: None, offsets });
        }
        let key = &self.keys[1];
        if let Some(format) = fields.get("format").filter(|&format| format != FORMAT) {
            return Err(Fault::fatal(format_args!("the Redis key {key} has format {format}, from a newer Weir")));
        }
        let damaged =
            || Fault::fatal(format_args!("the Redis key {key} is damaged. Delete it to go on from Kafka's commit"));
        let mut field = |name| fields.remove(name).ok_or_else(damaged);
        let id = field("id")?.parse().map_err(|_| damaged())?;
        let checkpoint =
            Recorded { id, manifest_sha256: field("manifest_sha256")?, offsets_sha256: field("offsets_sha256")? };
        Ok(InRedis { checkpoint: Some(checkpoint), offsets })
    }

    async fn record(&self, token: &str, state: &InRedis) -> Result<bool> {
        let script = Script::new(include_str!("record.lua"));
        let mut call = script.key(&self.keys);
        call.arg(token).arg(self.seat.map(|seat| seat.since.to_string()).unwrap_or_default());
        if let Some(Recorded { id, manifest_sha256, offsets_sha256 }) = &state.checkpoint {
            call.arg(&[FORMAT, &id.to_string(), manifest_sha256, offsets_sha256]).arg(&state.offsets);
        }
        self.redis.run(async |mut connection| call.invoke_async(&mut connection).await).await
    }
}
