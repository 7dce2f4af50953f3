//! One instance of one operator, and its stored state.

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

use bytes::Bytes;
use weir_core::{
    END_OF_TIME, Millis,
    chain::{Chain, LiveChain, Scope},
};
use weir_io::{Fault, Result};
use weir_wasm::Instance;

use super::{snapshots::Snapshotter, standby::Unstored};
use crate::plan::OperatorPlan;

/// Work that takes many calls, a watermark or a snapshot, may take this many times the limit for one.
pub const PATIENCE: u32 = 30;
/// What an `advance` counts as at least, since its answer then goes through the rest of the flow.
const SHORTEST_ADVANCE: Duration = Duration::from_micros(100);
/// A larger last snapshot reaches the shard's successor through the store.
const HANDED_OVER_BYTES: usize = 64 << 20;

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
        let spent = started.elapsed().max(SHORTEST_ADVANCE).min(operator.spec.limits.time);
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
    pub async fn snapshot(&mut self, operator: &OperatorPlan, to: &Snapshotter) -> Result<()> {
        let version = operator.plugin.pin.state_version;
        if self.touched || self.chain.is_migrating(version) {
            self.write(operator, to, self.chain.next_scope(version), |_| {}).await?;
        }
        Ok(())
    }

    /// Writes only what changed, and gives the chunks for the shard's successor.
    pub async fn last_snapshot(&mut self, operator: &OperatorPlan, to: &Snapshotter) -> Result<Unstored> {
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        if self.touched {
            let copy = |chunk: &Bytes| {
                bytes += chunk.len();
                chunks.extend((bytes <= HANDED_OVER_BYTES).then(|| chunk.clone()));
            };
            self.write(operator, to, self.chain.smallest_scope(), copy).await?;
        }
        if bytes > HANDED_OVER_BYTES {
            drop(chunks);
            return to.state.finish().await.map(|()| Unstored::new());
        }
        Ok([(to.state.checkpoint(), chunks)].into())
    }

    async fn write(
        &mut self,
        operator: &OperatorPlan,
        to: &Snapshotter,
        scope: Scope,
        copy: impl FnMut(&Bytes),
    ) -> Result<()> {
        let failure = |why: &dyn Display| failure(operator, &self.name, "taking a snapshot", why);
        to.write(operator, (&mut self.instance, &mut self.chain), scope, copy, failure).await?;
        self.touched = false;
        Ok(())
    }

    pub fn failure(&self, operator: &OperatorPlan, doing: &str, why: impl Display) -> Fault {
        failure(operator, &self.name, doing, why)
    }
}

pub fn failure(operator: &OperatorPlan, shard: &str, doing: &str, why: impl Display) -> Fault {
    operator.failure(format_args!(" in shard {shard}, {doing}"), why)
}
