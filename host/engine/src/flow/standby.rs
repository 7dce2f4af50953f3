//! A shard that is being restored: at a start, or beside a running one that it is to replace.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream, stream::BoxStream};
use tokio::sync::OwnedSemaphorePermit;
use weir_core::{
    Millis,
    chain::{Chain, Link},
    checkpoint::{CheckpointId, OperatorState},
    time::START_OF_TIME,
};
use weir_io::{Result, store::StateStore};
use weir_wasm::Instance;

use super::{
    Setting,
    shard::{Shard, failure},
};
use crate::{Plan, plan::OperatorPlan};

const CHUNKS_READ_AHEAD: usize = 4;

pub struct Standby {
    name: String,
    instance: Instance,
    /// The last link that it was given.
    applied: Option<CheckpointId>,
    /// There is no memory for it beside the shard that it replaces, so it is restored only once that is gone.
    pub is_cold: bool,
}

/// The shards of each operator that a swap brings in, by its id.
pub type Standbys = HashMap<String, Vec<Standby>>;

/// Shards that were restored before a takeover.
#[derive(Default)]
pub struct Warm {
    pub plan: Option<Arc<Plan>>,
    /// By the operator's index and the shard's name.
    pub shards: HashMap<(usize, String), Standby>,
}

/// The chunks of a snapshot that is not in the store yet.
pub type Unstored = HashMap<CheckpointId, Vec<Bytes>>;

impl Standby {
    pub fn open(operator: &OperatorPlan, name: String) -> Result<Self> {
        let instance = operator.open().map_err(|why| failure(operator, &name, "opening", why))?;
        Ok(Self { name, instance, applied: None, is_cold: false })
    }

    /// The same shard, empty and cold.
    pub fn cool(&mut self, operator: &OperatorPlan) -> Result<()> {
        *self = Self { is_cold: true, ..Self::open(operator, self.name.clone())? };
        Ok(())
    }

    pub fn memory(&self) -> u64 {
        self.instance.memory()
    }

    /// Its chain in a checkpoint.
    pub fn chain_in(&self, operator: &OperatorPlan, stored: &[OperatorState]) -> Chain {
        let stored = stored.iter().find(|stored| stored.id == operator.spec.id);
        stored.and_then(|stored| stored.shards.get(&self.name)).cloned().unwrap_or_default()
    }

    /// Applies the links that it lacks. After an error it must not be used.
    pub async fn follow(
        &mut self,
        operator: &OperatorPlan,
        store: &StateStore,
        chain: &Chain,
        watermark: Millis,
        unstored: &Unstored,
    ) -> Result<()> {
        let known = chain.links.iter().rposition(|link| Some(link.checkpoint) == self.applied);
        // The chain was rewritten without it, so it would keep entries that have been removed since.
        if self.applied.is_some() && known.is_none() {
            *self = Self::open(operator, self.name.clone())?;
        }
        let links = &chain.links[known.map_or(0, |known| known + 1)..];
        let mut chunks = read(operator, store, links, unstored);
        while let Some((version, chunk, _room)) = chunks.next().await {
            let restored = self.instance.restore(&chunk?, version, watermark);
            restored.map_err(|why| failure(operator, &self.name, "restoring its state", why))?;
        }
        self.applied = chain.links.last().map(|link| link.checkpoint);
        Ok(())
    }

    /// Follows the last snapshot of the shard that it replaces, and goes on with that shard's chain.
    pub(super) async fn take_over(
        mut self,
        setting: &Setting,
        index: usize,
        chain: Chain,
        last: Unstored,
    ) -> Result<Shard> {
        self.follow(&setting.version.plan.operators[index], &setting.store, &chain, START_OF_TIME, &last).await?;
        Ok(self.resume(chain))
    }

    /// A shard with no state.
    pub(super) fn start(self) -> Shard {
        self.resume(Chain::default())
    }

    pub(super) fn resume(self, chain: Chain) -> Shard {
        Shard::new(self.name, self.instance, chain)
    }
}

/// Each chunk of the links, with its state version and the room that it takes.
fn read<'a>(
    operator: &'a OperatorPlan,
    store: &'a StateStore,
    links: &'a [Link],
    unstored: &'a Unstored,
) -> BoxStream<'a, (u32, Result<Bytes>, OwnedSemaphorePermit)> {
    let places: Vec<_> =
        links.iter().enumerate().flat_map(|(at, link)| (0..link.chunks.len()).map(move |chunk| (at, chunk))).collect();
    // In order, so that no chunk waits for room that a later one has.
    let make_room = move |(at, chunk): (usize, usize)| async move {
        let room = operator.read_ahead.clone().acquire_many_owned(links[at].chunks[chunk].len);
        (at, chunk, room.await.expect("never closed"))
    };
    let fetch = move |(at, chunk, room): (usize, usize, OwnedSemaphorePermit)| async move {
        let link = &links[at];
        let bytes = match unstored.get(&link.checkpoint) {
            Some(chunks) => Ok(chunks[chunk].clone()),
            None => store.chunk(link.checkpoint, link.chunks[chunk]).await,
        };
        (link.state_version, bytes, room)
    };
    stream::iter(places).then(make_room).map(fetch).buffered(CHUNKS_READ_AHEAD).boxed()
}
