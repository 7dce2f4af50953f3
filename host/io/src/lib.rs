//! Weir's clients for Kafka, Redis, the schema registry and the state store. Kafka's calls block; the others are async.

mod fault;
pub mod kafka;
mod outage;
pub mod redis;
pub mod registry;
pub mod store;

pub use fault::{Fault, OrFault, Result};
