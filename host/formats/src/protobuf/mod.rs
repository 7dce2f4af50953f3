//! Protobuf's wire format and its schemas.
//!
//! `protox` and `prost-reflect` compile the schemas, and handle the well-known types that have a JSON form of their own.
//! The rest is read and written here, since a dynamic message for each record would cost several times a whole pipeline.

mod files;
mod print;
mod read;
mod schema;
mod unknown;
mod write;

pub use files::imports;
pub use print::print;
use prost_reflect::{DescriptorPool, MessageDescriptor};
pub use read::{pick, to_json};
pub use schema::parse;
pub use unknown::unknown_field;
use weir_core::schema::{Integer, Meaning, Node, Shape, Wire};
pub use write::encode;

const VARINT: u64 = 0;
const EIGHT_BYTES: u64 = 1;
const DELIMITED: u64 = 2;
const START_GROUP: u64 = 3;
const END_GROUP: u64 = 4;
const FOUR_BYTES: u64 = 5;

/// The messages that are one value to operators, and the files that have them.
const SCALAR_MESSAGES: [(Meaning, &str, &str); 4] = [
    (Meaning::Timestamp { unit: 1, is_utc: true }, "google.protobuf.Timestamp", "google/protobuf/timestamp.proto"),
    (Meaning::Date, "google.type.Date", "google/type/date.proto"),
    (Meaning::Time { unit: 1 }, "google.type.TimeOfDay", "google/type/timeofday.proto"),
    (Meaning::ScaledDecimal, "confluent.type.Decimal", "confluent/type/decimal.proto"),
];

#[inline]
fn wire_type(node: &Node) -> u64 {
    if node.meaning == Meaning::Plain { bare_wire_type(&node.shape) } else { DELIMITED }
}

#[inline]
fn bare_wire_type(shape: &Shape) -> u64 {
    match shape {
        Shape::Float | Shape::Integer(Integer { wire: Wire::Fixed, bits: 32, .. }) => FOUR_BYTES,
        Shape::Double | Shape::Integer(Integer { wire: Wire::Fixed, .. }) => EIGHT_BYTES,
        Shape::Bool | Shape::Integer(_) | Shape::Enum(_) => VARINT,
        _ => DELIMITED,
    }
}

fn well_known(node: &Node) -> MessageDescriptor {
    DescriptorPool::global().get_message_by_name(node.name.as_deref().unwrap_or_default()).expect("it is well known")
}
