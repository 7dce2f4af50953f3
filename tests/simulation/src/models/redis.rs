//! Redis, which may go back to any earlier moment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::Instant;
use weir_core::{
    recovery::{InRedis, Recorded},
    tasks::Seat,
};
use weir_io::{
    Result,
    redis::{Ledger, supersedes},
};

use crate::{
    network::{Link, Server},
    world::World,
};

const RUNNING_FOR: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Redis {
    pub keys: Keys,
    history: Vec<Keys>,
}

#[derive(Clone, Default)]
pub struct Keys {
    /// The pipeline's, and each task's.
    owned: BTreeMap<Option<u32>, Owned>,
    pub offsets: BTreeMap<String, String>,
    divided: Option<u64>,
    /// Each with its end.
    notes: BTreeMap<String, (Arc<str>, Instant)>,
}

#[derive(Clone, Default)]
struct Owned {
    owner: Option<String>,
    checkpoint: Option<Recorded>,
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

impl Keys {
    fn of(&mut self, seat: Option<Seat>) -> &mut Owned {
        self.owned.entry(seat.map(|seat| seat.task)).or_default()
    }

    /// As `record.lua` does.
    fn record(&mut self, seat: Option<Seat>, token: String, InRedis { checkpoint, offsets }: InRedis) -> bool {
        let (divided, whole) = (self.divided, self.of(None).checkpoint.as_ref().map(|own| own.id.generation));
        let own = self.of(seat);
        if seat.is_some_and(|seat| divided.max(whole) > Some(seat.since))
            || own.owner.as_ref().is_some_and(|owner| supersedes(owner, &token))
        {
            return false;
        }
        (own.owner, own.running_until) = (Some(token), Some(Instant::now() + RUNNING_FOR));
        let is_new = |new: &Recorded| {
            divided < Some(new.id.generation) && own.checkpoint.as_ref().is_none_or(|old| old.id <= new.id)
        };
        if checkpoint.as_ref().is_some_and(is_new) {
            own.checkpoint = checkpoint;
            self.divided = seat.map(|seat| seat.since);
            self.offsets.retain(|_, _| seat.is_some());
            self.offsets.extend(offsets);
        }
        true
    }
}

pub struct Client(pub Link, pub Option<Seat>);

impl Client {
    async fn ask<T: Send + 'static>(
        &self,
        what: impl Into<String>,
        effect: impl FnOnce(&mut World, Option<Seat>) -> T + Send + 'static,
    ) -> Result<T> {
        let seat = self.1;
        self.0.call(Server::Redis, what, move |world| Ok(effect(world, seat))).await
    }
}

#[async_trait]
impl Ledger for Client {
    async fn probe(&self) -> Result<()> {
        self.ask("ping", |_, _| ()).await
    }

    async fn owner(&self) -> Result<Option<String>> {
        self.ask("read the owner", |world, seat| world.redis.keys.of(seat).owner.clone()).await
    }

    async fn set_owner(&self, token: &str) -> Result<()> {
        let (what, token) = (format!("set the owner to {token:.6}"), token.to_owned());
        self.ask(what, |world, seat| world.redis.write().of(seat).owner = Some(token)).await
    }

    async fn read(&self) -> Result<InRedis> {
        let read = |World { redis: Redis { keys, .. }, .. }: &mut World, seat: Option<Seat>| InRedis {
            offsets: if keys.divided.is_some() && seat.is_none() { BTreeMap::new() } else { keys.offsets.clone() },
            checkpoint: keys.of(seat).checkpoint.clone(),
        };
        self.ask("read Redis", read).await
    }

    async fn record(&self, token: &str, state: &InRedis) -> Result<bool> {
        let (token, state, id) = (token.to_owned(), state.clone(), state.checkpoint.as_ref().map(|own| own.id));
        let script = move |world: &mut World, seat| {
            world.judge(id.map_or(Ok(()), |id| world.checker.recorded(id, &state.offsets)));
            world.redis.write().record(seat, token, state)
        };
        self.ask(format!("record {id:?}"), script).await
    }

    async fn is_running(&self) -> Result<bool> {
        self.has_sign().await
    }

    async fn has_sign(&self) -> Result<bool> {
        let seat = self.1;
        self.0.glance(Server::Redis, |world| world.redis.keys.of(seat).running_until > Some(Instant::now())).await
    }

    async fn mark_stopped(&self) -> Result<()> {
        self.ask("mark it stopped", |world, seat| world.redis.write().of(seat).running_until = None).await
    }

    async fn post(&self, name: &str, text: Option<String>, life: Duration) -> Result<()> {
        let post = |World { redis: Redis { keys, .. }, .. }: &mut World| match text {
            Some(text) => keys.notes.insert(name.into(), (text.into(), Instant::now() + life)),
            None => keys.notes.remove(name),
        };
        self.0.glance(Server::Redis, post).await.map(drop)
    }

    async fn notes(&self, names: &[String]) -> Result<Vec<Option<String>>> {
        let read = |World { redis: Redis { keys, .. }, .. }: &mut World| {
            let note =
                |name| keys.notes.get(name).filter(|(_, end)| Instant::now() < *end).map(|(text, _)| text.to_string());
            names.iter().map(note).collect()
        };
        self.0.glance(Server::Redis, read).await
    }
}
