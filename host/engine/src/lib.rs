//! Runs pipelines.
//!
//! A [`Plan`] is a pipeline whose plugins have been loaded and asked what they need. A `Flow` takes batches
//! through a plan on the [`Workers`]. [`run`] puts Kafka and checkpoints around a flow, and [`offline`] a file.

mod flow;
mod halt;
mod library;
pub mod offline;
mod plan;
pub mod run;
pub mod savepoints;
mod workers;

pub use library::Library;
pub use plan::Plan;
use weir_core::{Millis, pipeline::Mistake};
use weir_io::Fault;
pub use workers::Workers;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Mistake(#[from] Mistake),
    #[error(transparent)]
    Fault(#[from] Fault),
}

fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

/// Locks a mutex that guards plain data, which a panic elsewhere cannot leave unsound.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
