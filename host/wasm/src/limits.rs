use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytesize::ByteSize;
use wasmtime::{ResourceLimiter, Result, bail};

/// Calls are timed in ticks, so a host that was frozen does not blame its plugins.
pub const TICK: Duration = Duration::from_millis(100);

const MAX_TABLE_ELEMENTS: usize = 1_000_000;
/// A component is several core instances, each of which may have memories and tables.
const MAX_INSTANCES: usize = 100;
const MAX_MEMORIES: usize = 4;
const MAX_TABLES: usize = 16;

/// The memory that all plugins together may use.
///
/// The last fifth of it is only for pipelines that have less than an equal share. So one that leaks fails while the
/// others can still grow.
pub struct MemoryBudget {
    limit: u64,
    /// By pipeline, of those that use any.
    used: Mutex<HashMap<Arc<str>, u64>>,
}

/// Of one pipeline's plugins, in bytes.
#[derive(Clone, Copy)]
pub struct Memory {
    pub used: u64,
    /// How much more they may use.
    pub room: u64,
}

impl Memory {
    /// Some from four fifths on.
    pub fn warning(self) -> Option<String> {
        let (used, all) = (ByteSize(self.used), ByteSize(self.used + self.room));
        (self.room < self.used / 4).then(|| {
            format!("its plugins use {used} of the {all} that they can have; raise --plugin-memory, or shorten a TTL")
        })
    }
}

impl MemoryBudget {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: Mutex::default() }
    }

    pub fn of(&self, pipeline: &str) -> Memory {
        let used = self.used();
        Memory { used: used.get(pipeline).copied().unwrap_or(0), room: self.room_in(&used, pipeline) }
    }

    fn room_in(&self, used: &HashMap<Arc<str>, u64>, pipeline: &str) -> u64 {
        let (all, own) = (used.values().sum::<u64>(), used.get(pipeline).copied());
        let share = self.limit / (used.len() as u64 + u64::from(own.is_none()));
        let within_share = share.saturating_sub(own.unwrap_or(0)).min(self.limit.saturating_sub(all));
        within_share.max((self.limit / 5 * 4).saturating_sub(all))
    }

    fn take(&self, pipeline: &Arc<str>, bytes: u64) -> bool {
        let mut used = self.used();
        let fits = bytes <= self.room_in(&used, pipeline);
        if fits && bytes > 0 {
            *used.entry(pipeline.clone()).or_default() += bytes;
        }
        fits
    }

    fn give_back(&self, pipeline: &str, bytes: u64) {
        let mut used = self.used();
        let Some(own) = used.get_mut(pipeline) else { return };
        *own -= bytes;
        if *own == 0 {
            used.remove(pipeline);
        }
    }

    fn used(&self) -> MutexGuard<'_, HashMap<Arc<str>, u64>> {
        self.used.lock().expect("no holder panics")
    }
}

/// One instance's share of the budget.
pub struct MemoryLimiter {
    limit: u64,
    used: u64,
    pipeline: Arc<str>,
    budget: Arc<MemoryBudget>,
}

impl MemoryLimiter {
    pub fn new(limit: u64, pipeline: &str, budget: Arc<MemoryBudget>) -> Self {
        Self { limit, used: 0, pipeline: pipeline.into(), budget }
    }

    pub fn used(&self) -> u64 {
        self.used
    }
}

impl ResourceLimiter for MemoryLimiter {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        let more = (desired - current) as u64;
        if self.used.saturating_add(more) >= self.limit {
            bail!("it ran out of memory: a shard may use {} (the operator's `limits.memory`)", ByteSize(self.limit));
        }
        if !self.budget.take(&self.pipeline, more) {
            bail!(
                "it ran out of memory: all plugins together may use {} (--plugin-memory)",
                ByteSize(self.budget.limit)
            );
        }
        self.used += more;
        Ok(true)
    }

    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> Result<()> {
        Err(error.context("it ran out of memory"))
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        Ok(desired <= MAX_TABLE_ELEMENTS)
    }

    fn instances(&self) -> usize {
        MAX_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}

impl Drop for MemoryLimiter {
    fn drop(&mut self) {
        self.budget.give_back(&self.pipeline, self.used);
    }
}
