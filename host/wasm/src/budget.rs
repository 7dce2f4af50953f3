use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use bytesize::ByteSize;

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
        if fits {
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

/// A part of the budget that one pipeline has, until this is dropped.
pub struct Claim {
    bytes: u64,
    pipeline: Arc<str>,
    budget: Arc<MemoryBudget>,
}

impl Claim {
    pub(crate) fn new(pipeline: &str, budget: Arc<MemoryBudget>) -> Self {
        Self { bytes: 0, pipeline: pipeline.into(), budget }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn resize(&mut self, bytes: u64) -> Result<(), String> {
        if bytes < self.bytes {
            self.budget.give_back(&self.pipeline, self.bytes - bytes);
        } else if bytes > self.bytes && !self.budget.take(&self.pipeline, bytes - self.bytes) {
            return Err(format!("all plugins together may use {} (--plugin-memory)", ByteSize(self.budget.limit)));
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        _ = self.resize(0);
    }
}
