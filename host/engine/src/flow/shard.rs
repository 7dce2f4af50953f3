//! One instance of one operator, and its stored state.

use std::time::{Duration, Instant};

use bytes::Bytes;
use weir_core::{
    END_OF_TIME, Millis,
    chain::{Chain, Link, LiveChain, Scope},
};
use weir_io::{Fault, Result, store::StateWriter};
use weir_wasm::{Instance, Piece};

use super::standby::Unstored;
use crate::plan::OperatorPlan;

/// Work that takes many calls, a watermark or a snapshot, may take this many times the limit for one.
const PATIENCE: u32 = 30;
/// A snapshot may be this many times the instance's memory, and this much more.
const SNAPSHOT_BYTES: (u64, u64) = (8, 16 << 20);
const MAX_CHUNKS: usize = 1 << 16;

pub struct Shard {
    name: String,
    instance: Instance,
    chain: LiveChain,
    /// It was called since its last snapshot.
    touched: bool,
    wake: Millis,
    /// The time spent on a watermark for which more is still pending.
    advancing: Duration,
}

impl Shard {
    /// An instance that has been given all of its chain.
    pub fn new(name: String, instance: Instance, chain: Chain) -> Self {
        Self {
            name,
            instance,
            chain: LiveChain::new(chain),
            touched: false,
            wake: Millis::MIN,
            advancing: Duration::ZERO,
        }
    }

    /// `apply` takes the answer, and gives its wake-up time.
    pub fn process(&mut self, batch: &[u8], apply: impl FnOnce(&[u8]) -> Result<Millis, String>) -> Result<(), String> {
        self.touched = true;
        self.wake = apply(&self.instance.process(batch).map_err(|error| error.to_string())?)?;
        Ok(())
    }

    pub fn is_due(&self, watermark: Millis) -> bool {
        self.wake <= watermark && self.wake != END_OF_TIME
    }

    pub fn advance(
        &mut self,
        operator: &OperatorPlan,
        watermark: Millis,
        apply: impl FnOnce(&[u8]) -> Result<Millis, String>,
    ) -> Result<(), String> {
        let (started, patience) = (Instant::now(), operator.spec.limits.time * PATIENCE);
        self.touched = true;
        self.wake = apply(&self.instance.advance(watermark).map_err(|error| error.to_string())?)?;
        let spent = started.elapsed().min(operator.spec.limits.time);
        self.advancing = if self.is_due(watermark) { self.advancing + spent } else { Duration::ZERO };
        if self.advancing > patience {
            return Err(format!("its timers went on firing for {patience:?} at one watermark"));
        }
        Ok(())
    }

    /// Its name and its chain.
    pub fn stored(&self) -> (String, Chain) {
        (self.name.clone(), self.chain.chain().clone())
    }

    /// Writes what the next checkpoint needs.
    pub async fn snapshot(&mut self, operator: &OperatorPlan, state: &StateWriter) -> Result<()> {
        let version = operator.plugin.pin.state_version;
        if self.touched || self.chain.is_migrating(version) {
            self.write(operator, state, self.chain.next_scope(version), drop).await?;
        }
        Ok(())
    }

    /// Writes only what changed, and gives the chunks for the shard's successor.
    pub async fn last_snapshot(&mut self, operator: &OperatorPlan, state: &StateWriter) -> Result<Unstored> {
        let mut chunks = Vec::new();
        if self.touched {
            self.write(operator, state, self.chain.smallest_scope(), |chunk| chunks.push(chunk)).await?;
        }
        Ok([(state.checkpoint(), chunks)].into())
    }

    async fn write(
        &mut self,
        operator: &OperatorPlan,
        state: &StateWriter,
        scope: Scope,
        mut copy: impl FnMut(Bytes),
    ) -> Result<()> {
        const DOING: &str = "taking a snapshot";
        let state_version = operator.plugin.pin.state_version;
        let mut link = Link { checkpoint: state.checkpoint(), state_version, chunks: Vec::new() };
        let (mut bytes, mut spent, limit) = (0, Duration::ZERO, operator.spec.limits.time);
        let summary = loop {
            let started = Instant::now();
            let chunk = match self.instance.snapshot(scope).map_err(|why| self.failure(operator, DOING, why))? {
                Piece::Chunk(chunk) => Bytes::from(chunk),
                Piece::Done(summary) => break summary,
            };
            (bytes, spent) = (bytes + chunk.len() as u64, spent + started.elapsed().min(limit));
            let most = self.instance.memory() * SNAPSHOT_BYTES.0 + SNAPSHOT_BYTES.1;
            if bytes > most || link.chunks.len() == MAX_CHUNKS || spent > limit * PATIENCE {
                return Err(self.failure(operator, DOING, format_args!("it was not done after {bytes} bytes")));
            }
            if !chunk.is_empty() {
                copy(chunk.clone());
                link.chunks.push(state.append(chunk).await);
            }
        };
        self.chain.append(scope, link, summary);
        self.touched = false;
        Ok(())
    }

    pub fn failure(&self, operator: &OperatorPlan, doing: &str, why: impl std::fmt::Display) -> Fault {
        failure(operator, &self.name, doing, why)
    }
}

pub fn failure(operator: &OperatorPlan, shard: &str, doing: &str, why: impl std::fmt::Display) -> Fault {
    let (id, plugin) = (&operator.spec.id, &operator.plugin.pin);
    let (name, version) = (&plugin.name, plugin.version.escape_debug());
    Fault::fatal(format_args!(
        "the plugin {name} {version} of the operator `{id}` failed in shard {shard}, {doing}: {why}"
    ))
}
