//! What a record asks of a table.

use std::borrow::Cow;

use weir_core::{
    batch::{Batch, Refusal, Span},
    format::Side,
};
use weir_formats::{debezium, json};
use weir_wit::{Cell, Kind, change::Op};

pub enum Intent<'a> {
    /// A row, and its fields whose values Postgres has left out.
    Put(&'a [u8], Vec<String>),
    /// An object with the key's fields.
    Delete(Cow<'a, [u8]>),
    Nothing,
}

impl<'a> Intent<'a> {
    /// `only_key` is the name of the table's key, if that is one column.
    pub fn of(batch: &'a Batch, record: u32, upserts: bool, only_key: Option<&str>) -> Result<Self, Refusal> {
        check(batch, record).and_then(|()| Self::unchecked(batch, record, upserts, only_key))
    }

    /// The same, but a row may be no JSON.
    #[inline]
    pub fn unchecked(batch: &'a Batch, record: u32, upserts: bool, only_key: Option<&str>) -> Result<Self, Refusal> {
        let (value, form) = (batch.records[record as usize].value, batch.form(record));
        let (row, op) = (batch.arena.bytes(value).map(json::without_bom), form.and_then(|form| form.op));
        match (row, op) {
            (Some(row), None) => Ok(Self::Put(row, Vec::new())),
            (Some(row), Some(Op::Delete)) if upserts => Ok(Self::Delete(row.into())),
            (None, _) if upserts => by_kafka_key(batch, record, only_key).map(Self::Delete),
            (None, None) => {
                Err(("column", "it has no value. A tombstone deletes a row only if the sink has a `key`".into()))
            }
            // It only repeats the delete before it.
            (None, Some(_)) => Ok(Self::Nothing),
            _ if form.is_some_and(|form| form.is_tombstone) => Ok(Self::Nothing),
            (Some(row), Some(op)) => match debezium::unavailable_fields(row) {
                // Only an update has an earlier row under its key.
                absent if !(absent.is_empty() || upserts && op == Op::Update) => Err(debezium::unavailable(&absent[0])),
                absent => Ok(Self::Put(row, absent)),
            },
        }
    }
}

/// That a value which is not known to be JSON is.
pub fn check(batch: &Batch, record: u32) -> Result<(), Refusal> {
    let value = batch.records[record as usize].value;
    let row = batch.arena.bytes(value).filter(|_| value.kind() != Kind::Json).map(json::without_bom);
    row.map_or(Ok(()), json::validate).map_err(|why| ("column", format!("its value is not JSON: {why}")))
}

/// As JSON, if its format has been decoded, or else as it is.
pub fn kafka_key(batch: &Batch, record: u32) -> Option<(&[u8], bool)> {
    let decoded = batch.form(record).map(|form| form.part(Side::Key).json);
    let decoded = decoded.filter(|&json| json != Span::MISSING && !batch.has_new_key(record));
    Some((batch.arena.bytes(decoded.unwrap_or(batch.records[record as usize].key))?, decoded.is_some()))
}

fn by_kafka_key<'a>(batch: &'a Batch, record: u32, only_key: Option<&str>) -> Result<Cow<'a, [u8]>, Refusal> {
    let unfit = |why: &str| ("no-key", format!("it is a delete with no value, and its Kafka key {why}"));
    let (key, is_json) = kafka_key(batch, record).ok_or_else(|| unfit("is null"))?;
    if json::members(key).is_some() {
        return Ok(key.into());
    }
    let mut object = vec![b'{'];
    json::write_name(only_key.ok_or_else(|| unfit("is no object with the table's key"))?, &mut object);
    json::write(Cell::new(if is_json { Kind::Json } else { Kind::Text }, key), &mut object)
        .map_err(|_| unfit("is not text"))?;
    object.push(b'}');
    Ok(object.into())
}
