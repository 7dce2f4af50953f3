//! Finds the fields of a message that its schema does not know, and that its JSON therefore lacks.

use weir_core::schema::{Meaning, NodeId, Schema, Shape};

use super::read::Raw;
use crate::MAX_DEPTH;

/// The number of the first, at any depth. Damage is for the reader to report.
pub fn unknown_field(schema: &Schema, body: &[u8]) -> Option<u32> {
    within(schema, schema.root, body, 0)
}

fn within(schema: &Schema, id: NodeId, mut rest: &[u8], depth: usize) -> Option<u32> {
    let node = &schema.nodes[schema.not_null(id).filter(|_| depth <= MAX_DEPTH)?];
    if let Shape::Array(items) = node.shape {
        return within(schema, items, rest, depth + 1);
    }
    let mut fields = std::iter::from_fn(|| Raw::next(&mut rest).ok());
    match (node.meaning, &node.shape) {
        (Meaning::Plain, Shape::Record(members)) => {
            fields.find_map(|raw| match members.binary_search_by_key(&raw.field, |member| member.number) {
                Ok(place) => within(schema, members[place].node, raw.bytes, depth + 1),
                Err(_) => Some(raw.field),
            })
        }
        (_, Shape::Map(_, values)) => {
            fields.filter(|raw| raw.field == 2).find_map(|raw| within(schema, *values, raw.bytes, depth + 1))
        }
        _ => None,
    }
}
