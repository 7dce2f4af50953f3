//! Kafka Connect's JSON, in which each record carries its schema beside its payload.

mod payload;
mod schema;

pub use payload::{encode, split, to_json};
pub use schema::{SCALED_DECIMAL, count, meaning, name, parse, print};
