use std::{sync::Arc, time::Duration};

use wasmtime::{Store, Trap};
use weir_core::{
    Millis,
    chain::{Scope, Summary},
    pipeline::{Limits, Mistake},
    plugin::Needs,
};

use crate::{
    bindings::{
        self, PluginPre,
        exports::weir::plugin::operator::{self as wit, Description},
    },
    guest::{Guest, printable},
    limits::{MemoryBudget, MemoryLimiter, TICK},
};

/// Why a call failed. The instance must not be used again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PluginError(String);

pub enum Piece {
    Chunk(Vec<u8>),
    Done(Summary),
}

pub struct Instance {
    store: Store<Guest>,
    exports: bindings::Plugin,
    time_limit: Duration,
}

impl Instance {
    pub(crate) fn new(
        linked: &PluginPre<Guest>,
        pipeline: &str,
        label: &str,
        limits: Limits,
        budget: &Arc<MemoryBudget>,
    ) -> Result<Self, PluginError> {
        let memory = MemoryLimiter::new(limits.memory, pipeline, budget.clone());
        let mut store = Store::new(linked.engine(), Guest::new(label, memory));
        store.limiter(|guest| &mut guest.memory);
        let exports = limited(&mut store, limits.time, |store| linked.instantiate(store))?;
        Ok(Self { store, exports, time_limit: limits.time })
    }

    pub(crate) fn describe(&mut self) -> Result<Description, PluginError> {
        self.call(|operator, store| operator.call_describe(store))
    }

    /// The inner error is a mistake in the config.
    pub fn open(
        &mut self,
        config: &str,
        key: &[String],
        seed: u64,
        takes_changes: bool,
    ) -> Result<Result<Needs, Mistake>, PluginError> {
        self.store.data_mut().changes = (takes_changes, takes_changes);
        let settings = wit::Settings { config: config.to_owned(), key: key.to_vec(), seed };
        Ok(match self.call(|operator, store| operator.call_open(store, &settings))? {
            Ok(wit::Needs { key, fields, lookups, time, state_settings }) => {
                let lookups = lookups.into_iter().map(|lookup| (lookup.table, lookup.by)).collect();
                let guest = self.store.data();
                let (side_outputs, allows_no_key, gives_changes) =
                    (guest.side_outputs.clone(), guest.allows_no_key, guest.changes.1);
                Ok(Needs { key, allows_no_key, fields, lookups, time, state_settings, side_outputs, gives_changes })
            }
            Err(error) => Err(Mistake::new(error.path, printable(&error.message))),
        })
    }

    pub fn restore(&mut self, chunk: &[u8], state_version: u32, watermark: Millis) -> Result<(), PluginError> {
        self.try_call(|operator, store| operator.call_restore(store, chunk, state_version, watermark))
    }

    pub fn process(&mut self, batch: &[u8]) -> Result<Vec<u8>, PluginError> {
        self.try_call(|operator, store| operator.call_process(store, batch))
    }

    pub fn advance(&mut self, watermark: Millis) -> Result<Vec<u8>, PluginError> {
        self.try_call(|operator, store| operator.call_advance(store, watermark))
    }

    pub fn snapshot(&mut self, scope: Scope) -> Result<Piece, PluginError> {
        let scope = match scope {
            Scope::Full => wit::Scope::Full,
            Scope::Delta { first, end, of } => wit::Scope::Delta(wit::Slices { first, end, of }),
        };
        Ok(match self.try_call(|operator, store| operator.call_snapshot(store, scope))? {
            wit::Piece::Chunk(chunk) => Piece::Chunk(chunk),
            wit::Piece::Done(wit::Summary { full, size }) => Piece::Done(Summary { full, size }),
        })
    }

    /// The bytes of its linear memories.
    pub fn memory(&self) -> u64 {
        self.store.data().memory.used()
    }

    fn call<T>(
        &mut self,
        call: impl FnOnce(&wit::Guest, &mut Store<Guest>) -> wasmtime::Result<T>,
    ) -> Result<T, PluginError> {
        limited(&mut self.store, self.time_limit, |store| call(self.exports.weir_plugin_operator(), store))
    }

    fn try_call<T>(
        &mut self,
        call: impl FnOnce(&wit::Guest, &mut Store<Guest>) -> wasmtime::Result<Result<T, String>>,
    ) -> Result<T, PluginError> {
        self.call(call)?.map_err(|message| PluginError(printable(&message)))
    }
}

/// Runs guest code against the clock, and puts a failure into words.
fn limited<T>(
    store: &mut Store<Guest>,
    limit: Duration,
    run: impl FnOnce(&mut Store<Guest>) -> wasmtime::Result<T>,
) -> Result<T, PluginError> {
    store.set_epoch_deadline(limit.as_millis().div_ceil(TICK.as_millis()) as u64 + 1);
    store.data_mut().last_error = None;
    run(store).map_err(|error| {
        PluginError(match (error.downcast_ref(), store.data_mut().last_error.take()) {
            (Some(Trap::Interrupt), _) => format!("one call ran for over {limit:?} (the operator's `limits.time`)"),
            (Some(Trap::UnreachableCodeReached), Some(last_words)) => format!("it trapped: {last_words}"),
            (Some(trap), _) => format!("it trapped: {trap}"),
            (None, _) => printable(&error.root_cause().to_string()),
        })
    })
}
