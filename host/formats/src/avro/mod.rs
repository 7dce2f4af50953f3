//! Avro's binary encoding and its schemas.
//!
//! The `apache-avro` crate builds a tree of values for each record, whereas a pipeline mostly wants a few fields.

mod read;
mod schema;
mod write;

pub use read::{pick, to_json};
pub use schema::{parse, print};
pub use write::encode;
