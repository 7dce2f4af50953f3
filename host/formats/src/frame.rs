//! Confluent's wire format: which schema a key or a value has, in front of it or in a header.
//!
//! A frame is a zero and a big-endian id of four bytes, or a one and a GUID. For Protobuf the message's indexes follow:
//! their number and each of them as zigzag varints, or a single zero for the file's first message.

use weir_core::{
    batch::{Arena, Span},
    format::{Language, Side},
};

use crate::{scalar, varint};

pub const HEADERS: [&str; 2] = ["__key_schema_id", "__value_schema_id"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

impl std::fmt::Display for SchemaId {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Number(id) => id.fmt(f),
            Self::Guid(bytes) => f.write_str(&scalar::uuid(*bytes)),
        }
    }
}

/// The frame and the body of a key or a value. None if it has no frame.
#[inline]
pub fn split(arena: &Arena, part: Span, headers: Span, side: Side, language: Language) -> Option<(Span, Span)> {
    let header = if headers.size() == 0 { Span::MISSING } else { arena.header(headers, HEADERS[side as usize]) };
    if !header.kind().is_null() {
        return Some((header, part));
    }
    let bytes = arena.get(part).bytes;
    let mut rest = read_id(bytes)?.1;
    if language == Language::Protobuf {
        // Indexes that are damaged are reported with the schema, which may be of another language.
        _ = read_indexes(&mut rest, |_| {});
    }
    let length = bytes.len() - rest.len();
    Some((Span::new(part.kind(), part.range().start, length), part.skip(length)))
}

/// The id, and the indexes unless they are damaged.
pub fn parse(frame: &[u8]) -> Option<(SchemaId, Option<Vec<i64>>)> {
    let ((id, mut rest), mut indexes) = (read_id(frame)?, Vec::new());
    Some((id, read_indexes(&mut rest, |index| indexes.push(index)).map(|()| indexes)))
}

/// `indexes` are empty for Avro.
pub fn write(id: &SchemaId, indexes: &[i64]) -> Vec<u8> {
    let mut frame = match id {
        SchemaId::Number(id) => [&[0], &id.to_be_bytes()[..]].concat(),
        SchemaId::Guid(bytes) => [&[1], &bytes[..]].concat(),
    };
    match indexes {
        [] => {}
        [0] => frame.push(0),
        _ => [&[indexes.len() as i64], indexes]
            .concat()
            .into_iter()
            .for_each(|each| varint::write_signed(each, &mut frame)),
    }
    frame
}

#[inline]
fn read_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest.split_first_chunk().map(|(guid, rest)| (SchemaId::Guid(*guid), rest)),
        _ => None,
    }
}

#[inline]
fn read_indexes(bytes: &mut &[u8], mut each: impl FnMut(i64)) -> Option<()> {
    match varint::read_signed(bytes).ok()? {
        0 => {
            each(0);
            Some(())
        }
        count @ 1..=32 => (0..count).try_for_each(|_| varint::read_signed(bytes).ok().map(&mut each)),
        _ => None,
    }
}
