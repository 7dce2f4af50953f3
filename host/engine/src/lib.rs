//! Runs pipelines.
//!
//! A [`Plan`] is a pipeline whose plugins have been loaded and asked what they need. A `Flow` takes batches
//! through a plan on the [`Workers`]. [`run`] puts Kafka and checkpoints around a flow, and [`offline`] a file.
//! [`savepoints`], [`offsets`], [`state`] and [`dead_letters`] work on what a pipeline has [`Stored`], with no run.

pub mod dead_letters;
mod durable;
mod flow;
mod halt;
mod host;
mod library;
pub mod meter;
pub mod offline;
pub mod offsets;
mod plan;
pub mod run;
pub mod savepoints;
pub mod state;
mod stored;
mod tasks;
mod workers;

pub use durable::write_durably;
pub use flow::{Fate, Glimpse, Shown};
pub use host::{Host, RealServers, Servers};
pub use library::Library;
pub use plan::Plan;
pub use stored::Stored;
use weir_core::{Millis, pipeline::Mistake};
use weir_io::Fault;
pub use weir_wasm::{Plugin, cache_folder};
pub use workers::{Job, Scheduler, Workers};

/// The target of log lines that the user has asked for one by one, and that no limit on floods may drop.
pub const ASKED_FOR: &str = "asked-for";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Mistake(#[from] Mistake),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl Error {
    /// Another host has taken the pipeline over, so to try again would be to fence it back.
    pub fn is_takeover(&self) -> bool {
        matches!(self, Self::Fault(fault) if *fault == stored::replaced())
    }
}

/// The first thing for `main` to do, since the host starts its own program for work whose cost a plugin decides.
pub fn do_chore_if_asked() {
    weir_wasm::Chore::do_if_asked(&[&weir_wasm::COMPILE, &plan::CHECK_CONFIG]);
}

pub fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

/// Locks a mutex that guards plain data, which a panic elsewhere cannot leave unsound.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
