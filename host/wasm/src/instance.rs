use std::{sync::Arc, time::Duration};

use wasmtime::{Store, Trap};
use weir_core::{
    Millis,
    chain::{Scope, Summary},
    pipeline::{Limits, Mistake},
    plugin::Needs,
};

use crate::{
    Claim,
    bindings::{
        self, PluginPre,
        exports::weir::plugin::operator::{self as wit, Description},
    },
    budget::MemoryBudget,
    clock::Clock,
    guest::{Guest, printable},
    limits::{MAX_HANDLES, MAX_TRANSFER, MemoryLimiter},
    sizes,
};

/// Why a call failed. The instance must not be used again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PluginError(String);

pub enum Piece {
    Chunk(Vec<u8>),
    Done(Summary),
}

/// What instances are made from.
pub(crate) struct Linked {
    pub component: PluginPre<Guest>,
    /// The bytes that each takes besides its memories and tables.
    pub footprint: u64,
    pub budget: Arc<MemoryBudget>,
    pub clock: Clock,
}

pub struct Instance {
    store: Store<Guest>,
    exports: bindings::Plugin,
    time_limit: Duration,
    held: u64,
}

impl Instance {
    pub(crate) fn new(linked: &Linked, pipeline: &str, label: &str, limits: Limits) -> Result<Self, PluginError> {
        let memory = MemoryLimiter::new(limits.memory, Claim::new(pipeline, linked.budget.clone()));
        let mut store = Store::new(linked.component.engine(), Guest::new(label, memory, linked.clock.clone()));
        store.limiter(|guest| &mut guest.memory);
        store.set_hostcall_fuel(MAX_TRANSFER.0 as usize);
        store.set_max_component_handles(MAX_HANDLES);
        let exports = limited(&mut store, limits.time, |store| {
            store.data_mut().memory.set_used(linked.footprint)?;
            linked.component.instantiate(store)
        })?;
        Ok(Self { store, exports, time_limit: limits.time, held: 0 })
    }

    pub(crate) fn describe(&mut self) -> Result<Description, PluginError> {
        let description = self.call(|operator, store| operator.call_describe(store))?;
        sizes::check_description(&description).map_err(PluginError)?;
        Ok(description)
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
            Ok(needs) => {
                sizes::check_needs(&needs).map_err(PluginError)?;
                let wit::Needs { key, fields, lookups, time, state_settings } = needs;
                let lookups = lookups.into_iter().map(|lookup| (lookup.table, lookup.by)).collect();
                let guest = self.store.data();
                let (side_outputs, allows_no_key, gives_changes) =
                    (guest.side_outputs.clone(), guest.allows_no_key, guest.changes.1);
                Ok(Needs { key, allows_no_key, fields, lookups, time, state_settings, side_outputs, gives_changes })
            }
            Err(error) => {
                let path = error.path.iter().take(weir_wit::path::MAX_DEPTH).map(|key| printable(key));
                Err(Mistake::new(path, printable(&error.message)))
            }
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

    /// The bytes that it takes itself.
    pub fn memory(&self) -> u64 {
        self.store.data().memory.used() - self.held
    }

    /// Says how many bytes the host now holds for it. They count towards its limits.
    pub fn hold(&mut self, bytes: usize) -> Result<(), PluginError> {
        let used = self.memory() + bytes as u64;
        self.store.data_mut().memory.set_used(used).map_err(|error| PluginError(error.to_string()))?;
        self.held = bytes as u64;
        Ok(())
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
    let ticks = store.data_mut().clock.allow(limit);
    store.set_epoch_deadline(ticks);
    store.data_mut().last_error = None;
    run(store).map_err(|error| {
        PluginError(match (error.downcast_ref(), store.data_mut().last_error.take()) {
            (Some(Trap::Interrupt), _) => format!("one call ran for over {limit:?} (the operator's `limits.time`)"),
            (Some(Trap::UnreachableCodeReached), Some(last_words)) => format!("it trapped: {last_words}"),
            (Some(Trap::HostcallFuelExhausted), _) => format!("it gave the host over {MAX_TRANSFER} at once"),
            (Some(trap), _) => format!("it trapped: {trap}"),
            (None, _) => printable(&error.root_cause().to_string()),
        })
    })
}
