//! Weir's clients for Kafka, Redis and the state store. Kafka's calls block; the others are async.

mod fault;
pub mod kafka;
pub mod redis;
pub mod store;

pub use fault::{Fault, OrFault, Result};
