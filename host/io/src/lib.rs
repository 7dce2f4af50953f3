//! Weir's clients for Kafka, Redis, the schema registry and object stores. Kafka's calls block; the others are async.

pub mod bounds;
mod fault;
pub mod kafka;
pub mod lake;
pub mod objects;
mod outage;
pub mod redis;
pub mod registry;
pub mod store;

pub use fault::{Fault, OrFault, Result};
