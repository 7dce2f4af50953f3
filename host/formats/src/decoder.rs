//! Reads the source records of one batch, in whatever format.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex},
};

use weir_core::{
    Millis,
    batch::{Batch, MAX_BATCH_BYTES, Span},
    format::{Format, Language, Part, SchemaText, Side},
    pipeline::Topic,
    schema::Schema,
};
use weir_wit::{Cell, Kind, change::Op};

use crate::{
    Selection, avro, connect,
    json::{self, Habits},
    pick::{Pick, Picked},
    protobuf, schema, with_guess,
};

/// Connect's schemas that have been seen, by their text, since each record repeats its own.
static CONNECT_SCHEMAS: LazyLock<Mutex<HashMap<Vec<u8>, Arc<Schema>>>> = LazyLock::new(Mutex::default);
const MOST_CONNECT_BYTES: usize = 4 << 20;
/// How many of a batch's Connect schemas are known by their bytes alone.
const MOST_OPENINGS: usize = 16;

pub struct Decoder<'t> {
    selection: &'t Selection,
    habits: Habits<'t>,
    /// For each of the batch's schemas.
    picks: Vec<Option<Pick<'t>>>,
    picked: Picked<'t>,
    /// The text before an earlier record's payload, and the schema in it.
    openings: Vec<(Span, u16)>,
    scratch: Vec<u8>,
    envelope: Vec<Span>,
}

impl<'t> Decoder<'t> {
    pub fn new(selection: &'t Selection) -> Self {
        let (habits, picks, picked, openings, scratch, envelope) = Default::default();
        Self { selection, habits, picks, picked, openings, scratch, envelope }
    }

    /// Checks a record against its topic's formats, and fills its columns. A part in Avro or Protobuf has been given its
    /// schema and its body; one that has not been is JSON that stands for it.
    #[inline]
    pub fn decode(&mut self, batch: &mut Batch, record: u32, topic: &Topic) -> Result<(), String> {
        if topic.key_format != Format::Raw {
            self.key(batch, record, topic.key_format)?;
        }
        self.value(batch, record, topic.format).map_err(|why| {
            let is_framed = batch.arena.get(batch.records[record as usize].original).bytes.starts_with(&[0, 0]);
            let is_given = topic.schemas[Side::Value as usize].is_some();
            if is_framed && is_given {
                format!("{why}. It starts with a Schema Registry header: remove the source's `schema`")
            } else {
                why
            }
        })
    }

    /// The same for a replayed record whose value an operator made, or edited after it came from the topic.
    pub fn edited(&mut self, batch: &mut Batch, record: u32, topic: Option<&Topic>) -> Result<(), String> {
        if let Some(topic) = topic.filter(|topic| topic.key_format != Format::Raw) {
            self.key(batch, record, topic.key_format)?;
        }
        self.value(
            batch,
            record,
            if topic.is_some_and(|topic| topic.format == Format::Raw) { Format::Raw } else { Format::Json },
        )
    }

    #[inline]
    fn value(&mut self, batch: &mut Batch, record: u32, format: Format) -> Result<(), String> {
        let value = batch.records[record as usize].value;
        self.picked.event_time = None;
        let decoded = match format {
            Format::Json | Format::Raw => self.selection.decode(batch, record, format, &mut self.habits),
            _ if format.is_debezium() => self.change(batch, record, format),
            _ if value.kind().is_null() => self.selection.decode(batch, record, Format::Raw, &mut self.habits),
            _ => self.row(batch, record, format),
        };
        decoded.map_err(|why| with_guess(why, Side::Value, format, batch.arena.get(value).bytes))
    }

    /// That of the record just decoded, if it was read in place of the selection's `only_time` column.
    #[inline]
    pub fn event_time(&self) -> Option<Millis> {
        self.picked.event_time
    }

    /// For a value that need not be in any format.
    pub fn raw(&mut self, batch: &mut Batch, record: u32) -> Result<(), String> {
        self.selection.read_again(batch, record, &mut self.habits)
    }

    fn key(&mut self, batch: &mut Batch, record: u32, format: Format) -> Result<(), String> {
        let key = batch.earlier_envelope(record).map_or(batch.records[record as usize].key, |(key, _)| key);
        if key.kind().is_null() {
            return Ok(());
        }
        let json = self.json_of(batch, record, Side::Key, key, format);
        let checked = json.and_then(|json| {
            json::validate(batch.arena.get(json).bytes)
                .map(|()| json)
                .map_err(|why| format!("the key is not JSON: {why}"))
        });
        match checked {
            Ok(json) => batch.form_mut(record).parts[Side::Key as usize].json = json,
            // A key need not be in the value's format, and in a file, text can stand for Avro's string.
            Err(_)
                if batch.form_mut(record).part(Side::Key).schema.is_none()
                    && !matches!(format, Format::Json | Format::ConnectJson) => {}
            Err(why) => return Err(with_guess(why, Side::Key, format, batch.arena.get(key).bytes)),
        }
        Ok(())
    }

    fn row(&mut self, batch: &mut Batch, record: u32, format: Format) -> Result<(), String> {
        let (value, part) = (batch.records[record as usize].value, batch.form_mut(record).part(Side::Value));
        let Some(index) = part.schema.map(usize::from).filter(|_| self.selection.value.column.is_none()) else {
            let json = self.json_of(batch, record, Side::Value, value, format)?;
            let json = if batch.arena.get(json).bytes == b"null" { Span::NULL } else { json };
            set_row(batch, record, json, json);
            return self.selection.decode(batch, record, Format::Json, &mut self.habits);
        };
        batch.form_mut(record).row = value;
        if self.picks.len() <= index {
            self.picks.resize_with(batch.schemas.len(), || None);
        }
        let (schema, body) = (&*batch.schemas[index], batch.arena.get(part.body).bytes);
        let pick = self.picks[index]
            .get_or_insert_with(|| Pick::new(schema, schema.root, &self.selection.value, self.selection.only_time));
        self.picked.clear();
        let picked = match schema.language {
            Language::Protobuf => protobuf::pick(schema, body, pick, &mut self.picked),
            _ => avro::pick(schema, body, pick, &mut self.picked),
        };
        picked.map_err(|why| misfit(Side::Value, why))?;
        check_room(batch)?;
        self.picked.fill(
            &mut batch.arena,
            &mut batch.cells[record as usize * batch.width..][..batch.width],
            &mut self.habits,
        )?;
        self.selection.read_envelope(batch, record, &mut self.habits);
        Ok(())
    }

    /// Makes the row the record's value: its last image, or for a tombstone its key.
    fn change(&mut self, batch: &mut Batch, record: u32, format: Format) -> Result<(), String> {
        let value = batch.records[record as usize].value;
        let envelope =
            if value.kind().is_null() { value } else { self.json_of(batch, record, Side::Value, value, format)? };
        let is_tombstone = matches!(batch.arena.bytes(envelope), None | Some(b"null"));
        let (op, row) = if is_tombstone {
            let key = batch.form_mut(record).part(Side::Key).json;
            (Op::Delete, if batch.arena.get(key).bytes.starts_with(b"{") { key } else { Span::NULL })
        } else {
            let parts = self.selection.read_change(batch, record, envelope, &mut self.envelope, &mut self.habits);
            let [op, before, after] = parts.map_err(|why| format!("the value is not JSON: {why}"))?;
            let is_object =
                |image: &Span| image.kind() == Kind::Json && batch.arena.get(*image).bytes.starts_with(b"{");
            match Op::parse(batch.arena.get(op).bytes)
                .ok_or("the value is no Debezium change: it has no `op` of c, u, d, r or t")?
            {
                Op::Truncate => (Op::Truncate, Span::NULL),
                Op::Delete => {
                    let key = batch.form(record).map(|form| form.part(Side::Key).json);
                    (Op::Delete, [before].into_iter().chain(key).find(is_object).unwrap_or(Span::NULL))
                }
                op => (op, Some(after).filter(is_object).ok_or("the change has no row in `after`")?),
            }
        };
        set_row(batch, record, envelope, row);
        let form = batch.form_mut(record);
        (form.op, form.read_op, form.is_tombstone) = (Some(op), Some(op), is_tombstone);
        self.selection.decode(batch, record, Format::Json, &mut self.habits)
    }

    /// A key or a value as JSON, which is unchecked if it came as JSON.
    fn json_of(
        &mut self,
        batch: &mut Batch,
        record: u32,
        side: Side,
        bytes: Span,
        format: Format,
    ) -> Result<Span, String> {
        let (mut part, text) = (batch.form_mut(record).part(side), without_bom(batch, bytes));
        let start =
            batch.arena.get(text).bytes.trim_ascii_start().strip_prefix(b"{").unwrap_or_default().trim_ascii_start();
        let looks_wrapped = start.starts_with(b"\"schema\"") || start.starts_with(b"\"payload\"");
        if part.schema.is_none() && (format == Format::ConnectJson || looks_wrapped && format.is_debezium()) {
            if let Some(json) = self.known_envelope(batch, record, side, text) {
                return Ok(json);
            }
            match self.unwrap(batch, text)? {
                Some(unwrapped) => part = unwrapped,
                None if format == Format::ConnectJson => {
                    return Err(format!("the {} has no `schema` and `payload`", side.name()));
                }
                None => return Ok(text),
            }
            batch.form_mut(record).parts[side as usize] = part;
            if part.schema.is_none() {
                return Ok(part.body);
            }
        }
        if part.schema.is_none() { Ok(text) } else { to_json(batch, side, part, &mut self.scratch) }
    }

    /// The payload's JSON, if all before the payload is as in an earlier record.
    fn known_envelope(&mut self, batch: &mut Batch, record: u32, side: Side, text: Span) -> Option<Span> {
        let inner = batch.arena.get(text).bytes.strip_suffix(b"}")?;
        let &(opening, schema) =
            self.openings.iter().find(|(opening, _)| inner.starts_with(batch.arena.get(*opening).bytes))?;
        let body = Span::new(Kind::Json, text.range().start, inner.len()).skip(opening.size());
        let part = Part { schema: Some(schema), body, json: Span::MISSING };
        let json = to_json(batch, side, part, &mut self.scratch).ok()?;
        batch.form_mut(record).parts[side as usize] = part;
        Some(json)
    }

    /// None if the text is not Connect's envelope.
    fn unwrap(&mut self, batch: &mut Batch, text: Span) -> Result<Option<Part>, String> {
        let whole = batch.arena.get(text).bytes;
        let Some((written, payload)) = connect::split(whole) else { return Ok(None) };
        let offset = whole.element_offset(&payload[0]).expect("it is a part of the whole");
        let body = Span::new(Kind::Json, text.range().start + offset, payload.len());
        if written == b"null" {
            return Ok(Some(Part { body, ..Part::default() }));
        }
        let is_last = whole.element_offset(&written[0]) < Some(offset);
        let schema = connect_schema(written).map_err(|why| format!("its `schema` is not valid: {why}"))?;
        let known = batch.schemas.iter().rposition(|own| Arc::ptr_eq(own, &schema)).map(|index| index as u16);
        let schema = known.map_or_else(|| batch.add_schema(schema), Ok)?;
        if is_last && self.openings.len() < MOST_OPENINGS {
            self.openings.push((Span::new(Kind::Json, text.range().start, offset), schema));
        }
        Ok(Some(Part { schema: Some(schema), body, json: Span::MISSING }))
    }
}

/// Turns a value that is still in Avro or Protobuf into JSON.
#[inline]
pub fn unpack(batch: &mut Batch, record: u32) -> Result<(), String> {
    if batch.is_packed(record) {
        let part = batch.forms[record as usize].part(Side::Value);
        let json = to_json(batch, Side::Value, part, &mut Vec::with_capacity(part.body.size() * 4))?;
        set_row(batch, record, json, json);
    }
    Ok(())
}

fn set_row(batch: &mut Batch, record: u32, json: Span, row: Span) {
    let form = batch.form_mut(record);
    (form.parts[Side::Value as usize].json, form.row) = (json, row);
    batch.records[record as usize].value = row;
}

fn to_json(batch: &mut Batch, side: Side, part: Part, scratch: &mut Vec<u8>) -> Result<Span, String> {
    check_room(batch)?;
    scratch.clear();
    let schema = &batch.schemas[usize::from(part.schema.expect("the part has a schema"))];
    schema::decode(schema, batch.arena.get(part.body).bytes, scratch).map_err(|why| misfit(side, why))?;
    Ok(batch.arena.push(Cell::new(Kind::Json, scratch)))
}

#[cold]
fn misfit(side: Side, why: String) -> String {
    format!("the {} does not fit its schema: {why}", side.name())
}

#[inline]
fn check_room(batch: &Batch) -> Result<(), String> {
    if batch.arena.0.len() > MAX_BATCH_BYTES { Err("its batch grew past 2 GiB".into()) } else { Ok(()) }
}

fn without_bom(batch: &Batch, text: Span) -> Span {
    text.of_kind(Kind::Json).skip(text.size() - json::without_bom(batch.arena.get(text).bytes).len())
}

fn connect_schema(written: &[u8]) -> Result<Arc<Schema>, String> {
    let mut known = CONNECT_SCHEMAS.lock().expect("no holder panics");
    if let Some(schema) = known.get(written) {
        return Ok(schema.clone());
    }
    let text = SchemaText { text: String::from_utf8_lossy(written).into_owned(), ..Default::default() };
    let schema = Arc::new(connect::parse(text)?);
    if known.len() >= 1000 || known.keys().map(Vec::len).sum::<usize>() > MOST_CONNECT_BYTES {
        known.clear();
    }
    known.insert(written.to_vec(), schema.clone());
    Ok(schema)
}
