//! The cells of the key column: an identity, then a form. `docs/contract.md` has the layout.
//!
//! Keys are equal if their identities are, so `1` and `"1"` are one key. Stored state and the choice of
//! shard depend on the identity: it must never change.

use crate::{Cell, Kind, short};

/// The most fields that a key may have.
pub const MAX_FIELDS: usize = 16;

/// Appends a key cell, and returns the length of its identity.
#[inline]
pub fn write<'a>(out: &mut Vec<u8>, fields: impl Iterator<Item = Cell<'a>> + Clone) -> usize {
    let start = out.len();
    for field in fields.clone() {
        write_varint(out, if field.kind.is_null() { 0 } else { field.bytes.len() + 1 });
        short::append(out, field.bytes);
    }
    let identity = out.len() - start;
    fields.for_each(|field| out.push(field.kind as u8));
    identity
}

/// The fields of a key.
pub fn fields<'a>(mut identity: &'a [u8], form: &'a [u8]) -> impl Iterator<Item = Cell<'a>> {
    form.iter().map_while(move |&kind| match read_varint(&mut identity)? {
        0 => Some(Cell::NULL),
        len => Some(Cell::new(Kind::from_bits(kind.into()), identity.split_off(..len - 1)?)),
    })
}

#[inline]
pub fn write_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn read_varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
