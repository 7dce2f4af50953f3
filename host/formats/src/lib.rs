//! Between a record's bytes and the fields that operators see.
//!
//! Operators see every format as JSON. Avro and Protobuf stay packed while only their fields are read, and become JSON
//! text once something needs the whole value. Sinks encode from that text.

mod avro;
mod connect;
pub mod debezium;
mod decoder;
mod derive;
pub mod frame;
mod guess;
pub mod json;
mod pick;
mod protobuf;
pub mod scalar;
pub mod schema;
mod selection;
mod varint;

pub use decoder::{Decoder, unpack};
pub use guess::with_guess;
pub use selection::{Effect, Selection};

/// How deep Avro, Protobuf and their schemas may nest.
const MAX_DEPTH: usize = 100;
