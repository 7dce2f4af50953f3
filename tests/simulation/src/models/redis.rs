//! Redis, which may go back to any earlier moment.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use weir_core::recovery::InRedis;
use weir_io::{
    Result,
    redis::{Ledger, supersedes},
};

use crate::network::{Link, Server};

const RUNNING_FOR: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Redis {
    pub keys: Keys,
    history: Vec<Keys>,
}

#[derive(Clone, Default)]
pub struct Keys {
    owner: Option<String>,
    pub recorded: InRedis,
    running_until: Option<Instant>,
}

impl Redis {
    fn write(&mut self) -> &mut Keys {
        self.history.push(self.keys.clone());
        &mut self.keys
    }

    /// As a failover to a replica that is behind does. To lose all writes is a flush.
    pub fn lose_writes(&mut self, count: usize) {
        self.history.truncate(self.history.len().saturating_sub(count));
        self.keys = self.history.pop().unwrap_or_default();
    }
}

#[async_trait]
impl Ledger for Link {
    async fn probe(&self) -> Result<()> {
        self.call(Server::Redis, "ping", |_| Ok(())).await
    }

    async fn owner(&self) -> Result<Option<String>> {
        self.call(Server::Redis, "read the owner", |world| Ok(world.redis.keys.owner.clone())).await
    }

    async fn set_owner(&self, token: &str) -> Result<()> {
        let (what, token) = (format!("set the owner to {token:.6}"), token.to_owned());
        self.call(Server::Redis, what, |world| Ok(world.redis.write().owner.replace(token))).await.map(drop)
    }

    async fn read(&self) -> Result<InRedis> {
        self.call(Server::Redis, "read Redis", |world| Ok(world.redis.keys.recorded.clone())).await
    }

    /// As `record.lua` does.
    async fn record(&self, token: &str, state: &InRedis) -> Result<bool> {
        let (token, state, id) = (token.to_owned(), state.clone(), state.checkpoint.as_ref().expect("it has one").id);
        let script = move |world: &mut crate::world::World| {
            world.judge(world.checker.recorded(id, &state.offsets));
            let keys = world.redis.write();
            if keys.owner.as_ref().is_some_and(|owner| supersedes(owner, &token)) {
                return Ok(false);
            }
            (keys.owner, keys.running_until) = (Some(token), Some(Instant::now() + RUNNING_FOR));
            if keys.recorded.checkpoint.as_ref().is_none_or(|stored| stored.id <= id) {
                keys.recorded = state;
            }
            Ok(true)
        };
        self.call(Server::Redis, format!("record {id}"), script).await
    }

    async fn is_running(&self) -> Result<bool> {
        self.call(Server::Redis, "is it running", |world| Ok(world.redis.keys.running_until > Some(Instant::now())))
            .await
    }

    async fn mark_stopped(&self) -> Result<()> {
        self.call(Server::Redis, "mark it stopped", |world| Ok(world.redis.write().running_until.take()))
            .await
            .map(drop)
    }
}
