//! Debezium's envelope around a change.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use weir_core::{
    batch::{Batch, Refusal},
    format::Side,
    schema::{NodeId, Schema},
};
use weir_wit::{
    Kind,
    change::{self, Op, PLACEHOLDER_ADVICE, PLACEHOLDER_NUMBERS, PLACEHOLDER_TEXTS},
};

use crate::json;

/// The type of the rows in an envelope's schema.
pub fn row_type(envelope: &Schema) -> Option<NodeId> {
    envelope.not_null(envelope.member(envelope.root, "after")?.node)
}

/// Appends the envelope of a record that operators changed or made, with the rest of the one that it came in.
///
/// They saw only one image of the row. The other would show what they had masked or dropped, so it is left out; and an
/// update that they made a delete has the row as it was before, or else only its key.
pub fn write_envelope(batch: &Batch, index: u32, out: &mut Vec<u8>) -> Result<(), String> {
    let (record, form) = (&batch.records[index as usize], batch.form(index).copied().unwrap_or_default());
    let bytes = |span| batch.arena.get(span).bytes;
    let earlier = form.read_op.and_then(|_| json::members(bytes(form.part(Side::Value).json))).unwrap_or_default();
    let (op, row) = (form.op.unwrap_or(Op::Create), batch.arena.get(record.value));
    if row.kind == Kind::Bytes && json::validate(row.bytes).is_err() {
        return Err("its value is not JSON".into());
    }
    let row = if row.kind.is_null() { b"null" } else { json::without_bom(row.bytes) };
    let (before, after): (&[u8], &[u8]) = match op {
        Op::Delete if form.read_op.is_some_and(|read| read != op) => {
            let image =
                earlier.iter().find(|(name, json)| name == "before" && *json != b"null" && record.value == form.row);
            let key =
                Some(bytes(form.part(Side::Key).json)).filter(|key| key.starts_with(b"{") && !batch.has_new_key(index));
            (image.map(|&(_, json)| json).or(key).unwrap_or(row), b"null")
        }
        Op::Delete => (row, b"null"),
        _ => (b"null", row),
    };
    let letter = format!("\"{}\"", op.letter());
    let mut members: Vec<(&str, &[u8])> = vec![("before", before), ("after", after)];
    let rest = earlier.iter().filter(|(name, _)| !["before", "after"].contains(&&**name));
    members.extend(rest.map(|(name, json)| (&**name, if name == "op" { letter.as_bytes() } else { json })));
    members.extend(earlier.is_empty().then_some(("op", letter.as_bytes())));
    out.push(b'{');
    for (name, json) in members {
        json::write_name(name, out);
        out.extend_from_slice(json);
    }
    out.push(b'}');
    Ok(())
}

/// The row's fields in which Postgres's placeholder stands for a value, at any depth.
pub fn unavailable_fields(row: &[u8]) -> Vec<String> {
    static FINDERS: LazyLock<Vec<Finder>> =
        LazyLock::new(|| PLACEHOLDER_TEXTS.iter().chain(&PLACEHOLDER_NUMBERS).map(Finder::new).collect());
    fn holds(json: &[u8]) -> bool {
        change::is_placeholder(json)
            || json::members(json).is_some_and(|members| members.iter().any(|(_, json)| holds(json)))
    }
    let members = FINDERS.iter().any(|finder| finder.find(row).is_some()).then(|| json::members(row)).flatten();
    members.into_iter().flatten().filter(|(_, json)| holds(json)).map(|(name, _)| name).collect()
}

/// For a sink that cannot keep such a field's value.
pub fn unavailable(field: &str) -> Refusal {
    ("unavailable", format!("`{field}` has no value: {PLACEHOLDER_ADVICE}"))
}
