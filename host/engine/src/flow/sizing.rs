//! Chooses how many records a batch takes.
//!
//! Large batches are fastest. But a plugin that is slow, or that makes much of each record, must not meet its limits
//! or hold up a barrier only because it was given many records at once.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use crate::Plan;

/// A batch is closed at this many records, or bytes. More would no longer stay in the CPU's cache.
pub const BATCH_RECORDS: usize = 4096;
pub const BATCH_BYTES: usize = 1 << 20;
/// What a batch should come to once it has been through the operators.
const GROWN_BYTES: f64 = (8 << 20) as f64;
const PLUGIN_TIME: Duration = Duration::from_millis(250);

impl Plan {
    /// How many times those limits a batch may be. One that is split among many shards is larger, since each call
    /// into a shard first has to bring that shard to its core.
    pub(crate) fn batch_scale(&self) -> usize {
        if self.operators.iter().any(|operator| operator.key.is_some() && !operator.is_stateless()) { 2 } else { 1 }
    }
}

pub struct BatchSize(AtomicUsize);

impl Default for BatchSize {
    fn default() -> Self {
        Self(AtomicUsize::new(64))
    }
}

impl BatchSize {
    pub fn records(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Takes note of what a batch came to.
    pub fn observe(&self, plan: &Plan, records: usize, grown_bytes: usize, plugin_time: Duration) {
        if records > 0 {
            let headroom = (GROWN_BYTES / grown_bytes as f64).min(PLUGIN_TIME.div_duration_f64(plugin_time));
            let fitting = (records as f64 * headroom) as usize;
            self.0.store(fitting.min(self.records() * 4).clamp(1, BATCH_RECORDS * plan.batch_scale()), Relaxed);
        }
    }
}
