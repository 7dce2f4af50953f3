use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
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
pub struct MemoryBudget {
    limit: u64,
    used: AtomicU64,
}

impl MemoryBudget {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: AtomicU64::new(0) }
    }
}

/// One instance's share of the budget.
pub struct MemoryLimiter {
    limit: u64,
    used: u64,
    budget: Arc<MemoryBudget>,
}

impl MemoryLimiter {
    pub fn new(limit: u64, budget: Arc<MemoryBudget>) -> Self {
        Self { limit, used: 0, budget }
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
        self.used += more;
        if self.budget.used.fetch_add(more, Relaxed) + more > self.budget.limit {
            bail!(
                "it ran out of memory: all plugins together may use {} (--plugin-memory)",
                ByteSize(self.budget.limit)
            );
        }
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
        self.budget.used.fetch_sub(self.used, Relaxed);
    }
}
