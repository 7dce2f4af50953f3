//! What one instance may have.

use bytesize::ByteSize;
use wasmtime::{ResourceLimiter, Result, ensure};

use crate::Claim;

/// What one call may pass to the host, or give it back.
pub const MAX_TRANSFER: ByteSize = ByteSize::mib(128);
/// Of resources, which wasmtime keeps in the host's memory.
pub const MAX_HANDLES: usize = 4096;
/// A component is several core instances, each of which may have memories and tables.
pub const MAX_INSTANCES: usize = 100;
const MAX_MEMORIES: usize = 4;
const MAX_TABLES: usize = 16;

/// One instance's share of the budget.
pub struct MemoryLimiter {
    limit: u64,
    claim: Claim,
}

impl MemoryLimiter {
    pub fn new(limit: u64, claim: Claim) -> Self {
        Self { limit, claim }
    }

    pub fn used(&self) -> u64 {
        self.claim.bytes()
    }

    pub fn set_used(&mut self, bytes: u64) -> Result<()> {
        let limit = ByteSize(self.limit);
        ensure!(bytes < limit.0, "it ran out of memory: a shard may use {limit} (the operator's `limits.memory`)");
        self.claim.resize(bytes).map_err(|spent| wasmtime::Error::msg(format!("it ran out of memory: {spent}")))
    }

    fn grow(&mut self, bytes: usize) -> Result<bool> {
        self.set_used(self.used().saturating_add(bytes as u64)).map(|()| true)
    }
}

impl ResourceLimiter for MemoryLimiter {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.grow(desired - current)
    }

    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> Result<()> {
        Err(error.context("it ran out of memory"))
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.grow((desired - current).saturating_mul(size_of::<usize>()))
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
