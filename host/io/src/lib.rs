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

use base64::prelude::{BASE64_STANDARD, Engine};
pub use fault::{Fault, OrFault, Result};

/// The `Authorization` header for `NAME:PASSWORD`.
pub fn basic_login(login: impl AsRef<[u8]>) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}
