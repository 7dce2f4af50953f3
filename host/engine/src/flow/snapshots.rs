//! Takes a shard's snapshot, within limits.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use bytesize::ByteSize;
use tokio::sync::Semaphore;
use weir_core::chain::{Link, LiveChain, Scope, Summary};
use weir_io::{Fault, Result, store::StateWriter};
use weir_wasm::{Instance, Piece};

use super::shard::PATIENCE;
use crate::{halt::Halt, plan::OperatorPlan};

/// A snapshot may be this many times the instance's memory, and this much more.
const SNAPSHOT_BYTES: (u64, u64) = (8, 16 << 20);
const MAX_CHUNKS: usize = 1 << 16;
/// About what the host holds for each chunk of a chain: its place in a few copies of the chain, and in a manifest.
const CHUNK_NOTE: usize = 256;

/// What the shards' snapshots at one barrier share.
#[derive(Clone)]
pub struct Snapshotter {
    pub state: Arc<StateWriter>,
    /// A shard that waits for the store holds a chunk, so only a few may.
    turns: Arc<Semaphore>,
    halt: Halt,
}

impl Snapshotter {
    pub fn new(state: Arc<StateWriter>, threads: usize, halt: Halt) -> Self {
        Self { state, turns: Arc::new(Semaphore::new(threads * 2)), halt }
    }

    /// Writes a snapshot and adds it to the chain. `copy` is shown each chunk.
    pub async fn write(
        &self,
        operator: &OperatorPlan,
        (instance, chain): (&mut Instance, &mut LiveChain),
        scope: Scope,
        mut copy: impl FnMut(&Bytes),
        failure: impl Fn(&dyn std::fmt::Display) -> Fault,
    ) -> Result<()> {
        let _turn = self.turns.acquire().await.expect("never closed");
        let (state_version, limit) = (operator.plugin.pin.state_version, operator.spec.limits.time);
        let mut link = Link { checkpoint: self.state.checkpoint(), state_version, chunks: Vec::new() };
        let (earlier, mut chunks, mut bytes, mut spent) = (chunks_in(chain), 0, 0, Duration::ZERO);
        let summary = loop {
            self.halt.check()?;
            let started = Instant::now();
            let chunk = match instance.snapshot(scope).map_err(|why| failure(&why))? {
                Piece::Chunk(chunk) => Bytes::from(chunk),
                Piece::Done(summary) => break summary,
            };
            (chunks, bytes, spent) = (chunks + 1, bytes + chunk.len() as u64, spent + started.elapsed().min(limit));
            check(instance, chunks, bytes, spent, limit * PATIENCE).map_err(|why| failure(&why))?;
            if !chunk.is_empty() {
                instance.hold((earlier + link.chunks.len() + 1) * CHUNK_NOTE).map_err(|why| failure(&why))?;
                copy(&chunk);
                link.chunks.push(self.state.append(chunk).await);
            }
        };
        // The chain may grow to a few times this size before its old links are dropped.
        chain.append(scope, link, Summary { size: summary.size.min(most_bytes(instance)), ..summary });
        instance.hold(chunks_in(chain) * CHUNK_NOTE).map_err(|why| failure(&why))
    }
}

fn chunks_in(chain: &LiveChain) -> usize {
    chain.chain().links.iter().map(|link| link.chunks.len()).sum()
}

fn most_bytes(instance: &Instance) -> u64 {
    instance.memory() * SNAPSHOT_BYTES.0 + SNAPSHOT_BYTES.1
}

fn check(instance: &Instance, chunks: usize, bytes: u64, spent: Duration, patience: Duration) -> Result<(), String> {
    let after = if bytes > most_bytes(instance) {
        format!("{}, though its memory is only {}", ByteSize(bytes), ByteSize(instance.memory()))
    } else if chunks > MAX_CHUNKS {
        format!("{MAX_CHUNKS} chunks")
    } else if spent > patience {
        format!("{patience:?} ({PATIENCE} times the operator's `limits.time`)")
    } else {
        return Ok(());
    };
    Err(format!("it was not done after {after}"))
}
