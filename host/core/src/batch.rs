//! Records on their way through the host.
//!
//! All bytes live in one growing arena and are never moved: a field is a span of its record's value, and an
//! operator's change is a note that is applied when the record is encoded.

use std::sync::Arc;

use weir_wit::{Cell, Kind, batch::Times, change::Op};

use crate::{
    Millis, checkpoint::Offset, format::Form, packet::Packet, replay::Return, schema::Schema, tally::OperatorTally,
};

/// The largest record that Weir reads: key, value and headers.
pub const MAX_RECORD_BYTES: usize = 64 << 20;
/// How far operators and lookups may grow a batch.
pub const MAX_BATCH_BYTES: usize = 2 << 30;
/// The reason of a dead letter that the operator asked for.
pub const SET_ASIDE: &str = "set-aside";
/// Kafka's timestamp for a record that has none.
pub const NO_TIMESTAMP: Millis = -1;

/// A cell in a batch's arena.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    start: u32,
    tag: u32,
}

impl Span {
    pub const MISSING: Self = Self { start: 0, tag: Kind::Missing as u32 };
    pub const NULL: Self = Self { start: 0, tag: Kind::Null as u32 };

    #[inline]
    pub fn new(kind: Kind, start: usize, len: usize) -> Self {
        Self { start: start as u32, tag: kind.tag(len) }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        Kind::from_bits(self.tag)
    }

    /// The same bytes as another kind.
    #[inline]
    pub fn of_kind(self, kind: Kind) -> Self {
        Self { tag: kind.tag(self.size()), ..self }
    }

    #[inline]
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + (self.tag >> 4) as usize
    }

    /// The same without its first bytes.
    #[inline]
    pub fn skip(self, bytes: usize) -> Self {
        Self::new(self.kind(), self.start as usize + bytes, self.size() - bytes)
    }

    #[inline]
    pub fn size(self) -> usize {
        (self.tag >> 4) as usize
    }
}

#[derive(Default)]
pub struct Arena(pub Vec<u8>);

impl Arena {
    #[inline]
    pub fn get(&self, span: Span) -> Cell<'_> {
        Cell::new(span.kind(), &self.0[span.range()])
    }

    /// None for null, as Kafka has it.
    #[inline]
    pub fn bytes(&self, span: Span) -> Option<&[u8]> {
        (!span.kind().is_null()).then(|| &self.0[span.range()])
    }

    #[inline]
    pub fn push(&mut self, cell: Cell) -> Span {
        self.0.extend_from_slice(cell.bytes);
        Span::new(cell.kind, self.0.len() - cell.bytes.len(), cell.bytes.len())
    }

    #[inline]
    pub fn push_bytes(&mut self, bytes: Option<&[u8]>) -> Span {
        bytes.map_or(Span::NULL, |bytes| self.push(Cell::new(Kind::Bytes, bytes)))
    }

    /// Copies a short cell to the end, beside those gathered before it.
    #[inline]
    pub fn gather(&mut self, span: Span) -> Span {
        const SHORT: usize = 32;
        let (from, to) = (span.start as usize, self.0.len());
        let Some(&bytes) = self.0[from..].first_chunk::<SHORT>().filter(|_| span.size() <= SHORT) else { return span };
        self.0.extend_from_slice(&bytes);
        self.0.truncate(to + span.size());
        Span { start: to as u32, ..span }
    }

    #[inline]
    pub fn push_headers<'a>(&mut self, headers: impl Iterator<Item = Header<'a>>) -> Span {
        let start = self.0.len();
        headers.for_each(|header| pack_header(header, &mut self.0));
        Span::new(Kind::Bytes, start, self.0.len() - start)
    }

    /// The headers without any of this name, and then with this one unless its value is missing.
    pub fn replace_header(&mut self, headers: Span, name: &[u8], value: Span) -> Span {
        let mut packed = Vec::with_capacity(headers.size() + name.len() + value.size() + 8);
        let new = (value.kind() != Kind::Missing).then(|| (name, self.bytes(value)));
        self.headers(headers)
            .filter(|(own, _)| *own != name)
            .chain(new)
            .for_each(|header| pack_header(header, &mut packed));
        self.push(Cell::new(Kind::Bytes, &packed))
    }

    /// The name and the value of each header, in order.
    pub fn header_spans(&self, headers: Span) -> impl Iterator<Item = (Span, Span)> {
        let (mut rest, end) = (&self.0[headers.range()], headers.range().end);
        let mut part = move || match weir_wit::key::read_varint(&mut rest)? {
            0 => Some(Span::NULL),
            len => Some(Span::new(Kind::Bytes, end - rest.len(), rest.split_off(..len - 1)?.len())),
        };
        std::iter::from_fn(move || Some((part()?, part()?)))
    }

    /// The value of the last header of this name.
    #[inline]
    pub fn header(&self, headers: Span, name: &str) -> Span {
        let named = self.header_spans(headers).filter(|(own, _)| self.get(*own).bytes == name.as_bytes());
        named.last().map_or(Span::MISSING, |(_, value)| value)
    }

    pub fn headers(&self, headers: Span) -> impl Iterator<Item = Header<'_>> {
        self.header_spans(headers).map(|(name, value)| (self.get(name).bytes, self.bytes(value)))
    }
}

pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// Dead letters store headers in this form too.
#[inline]
fn pack_header((name, value): Header, out: &mut Vec<u8>) {
    for part in [Some(name), value] {
        weir_wit::key::write_varint(out, part.map_or(0, |part| part.len() + 1));
        out.extend_from_slice(part.unwrap_or_default());
    }
}

/// A source partition. Elsewhere it is known by its index in the run's list of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Its index in the pipeline's topics.
    pub topic: usize,
    pub topic_name: Arc<str>,
    pub number: i32,
}

impl std::fmt::Display for Partition {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}", self.topic_name, self.number)
    }
}

/// Where a record was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub partition: u32,
    pub offset: Offset,
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// For a record that an operator made: that of the record it was handling, if any.
    pub origin: Option<Origin>,
    /// The index of the operator that made it.
    pub maker: Option<u16>,
    pub timestamp: Millis,
    pub key: Span,
    /// As read or made.
    pub original: Span,
    /// With the edits before `last_edit` applied.
    pub value: Span,
    pub headers: Span,
    /// The latest edit not yet applied to `value`.
    pub last_edit: Option<u32>,
    /// A replay cannot work it out again: it was changed by an operator with state or by its maker, or sent aside.
    pub carries_state: bool,
    pub output: Output,
}

/// Which sinks a record goes to: None for those of the results, or else an index into the plan's side outputs.
pub type Output = Option<u8>;

/// A record as an operator left it, for `weir try --trace`.
pub struct Sighting {
    pub operator: usize,
    pub record: u32,
    /// None if the operator removed it.
    pub after: Option<Record>,
    pub op: Option<Op>,
}

/// A record as one sink writes it.
#[derive(Clone, Copy, Debug)]
pub struct Parcel {
    pub record: u32,
    /// An index into the batch's `topics`.
    pub topic: u32,
    pub key: Span,
    pub value: Span,
    pub headers: Span,
}

/// Sets a field, or removes it if the value is missing.
#[derive(Clone, Copy, Debug)]
pub struct Edit {
    /// An index into the batch's `paths`.
    pub path: u32,
    pub value: Span,
    pub previous: Option<u32>,
}

/// A dead letter's reason and message.
pub type Refusal = (&'static str, String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    pub record: u32,
    pub reason: String,
    pub message: String,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Source,
    Operator(u16),
    Sink,
}

#[derive(Default)]
pub struct Batch {
    pub partitions: Arc<[Partition]>,
    pub arena: Arena,
    /// The source's records, then those that operators made.
    pub records: Vec<Record>,
    /// The records that are still on their way, in output order.
    pub live: Vec<u32>,
    /// Those that have left for a side output. They join `live` at the exit.
    pub aside: Vec<u32>,
    /// For each record whose key or headers were changed, those that it was read or made with.
    pub envelopes: Vec<Option<(Span, Span)>>,
    /// For each record, unless it and all after it are plain.
    pub forms: Vec<Form>,
    pub schemas: Vec<Arc<Schema>>,
    /// What the sinks write, in order for each topic.
    pub parcels: Vec<Parcel>,
    /// The name of each topic that they go to, and how many partitions it has.
    pub topics: Vec<(String, i32)>,
    pub sightings: Vec<Sighting>,
    /// For each record, its shard in the operator that it is at.
    pub shards: Vec<u32>,
    /// For each record, if the pipeline uses time.
    pub times: Vec<Times>,
    /// For each record, one for each of the pipeline's `width` columns.
    pub cells: Vec<Span>,
    pub width: usize,
    pub edits: Vec<Edit>,
    pub paths: Vec<Vec<String>>,
    pub dead_letters: Vec<DeadLetter>,
    /// For each operator.
    pub tallies: Vec<OperatorTally>,
    /// How many results were from before `emit_from`.
    pub withheld: u64,
    /// In a batch of replayed dead letters, one for each of them. They come first in `records`.
    pub returns: Vec<Return>,
    /// In a batch from other tasks: the cut that it enters at, and how many records came. They are first in `records`.
    pub arrived: Option<(usize, usize)>,
    /// For other tasks, and how many records they have.
    pub packets: Vec<Packet>,
    pub departed: u64,
}

impl Batch {
    pub fn new(partitions: Arc<[Partition]>) -> Self {
        Self { partitions, ..Self::default() }
    }

    /// Adds a record from the source, whose key, value and headers are in the arena.
    #[inline]
    pub fn push_read(&mut self, origin: Origin, timestamp: Millis, key: Span, value: Span, headers: Span) {
        self.shards.push(origin.partition);
        let (origin, original) = (Some(origin), value);
        let record = Record {
            origin,
            maker: None,
            timestamp,
            key,
            original,
            value,
            headers,
            last_edit: None,
            carries_state: false,
            output: None,
        };
        self.records.push(record);
    }

    /// Adds a record that an operator made, with no fields read yet, and gives its index.
    pub fn push_made(&mut self, record: Record, shard: u32, times: Option<Times>) -> u32 {
        self.shards.push(shard);
        self.records.push(record);
        self.times.extend(times);
        self.cells.resize(self.records.len() * self.width, Span::MISSING);
        self.records.len() as u32 - 1
    }

    #[inline]
    pub fn row(&self, record: u32) -> &[Span] {
        &self.cells[record as usize * self.width..][..self.width]
    }

    #[inline]
    pub fn cell(&self, record: u32, column: usize) -> Cell<'_> {
        self.arena.get(self.cells[record as usize * self.width + column])
    }

    #[inline]
    pub fn set_cell(&mut self, record: u32, column: usize, span: Span) {
        self.cells[record as usize * self.width + column] = span;
    }

    #[inline]
    pub fn form(&self, record: u32) -> Option<&Form> {
        self.forms.get(record as usize)
    }

    #[inline]
    pub fn form_mut(&mut self, record: u32) -> &mut Form {
        if self.forms.len() <= record as usize {
            self.forms.resize(self.records.len(), Form::default());
        }
        &mut self.forms[record as usize]
    }

    #[inline]
    pub fn op(&self, record: u32) -> Option<Op> {
        self.form(record)?.op
    }

    /// Whether its value is still in Avro or Protobuf.
    #[inline]
    pub fn is_packed(&self, record: u32) -> bool {
        let value = self.records[record as usize].value;
        self.form(record).is_some_and(|form| form.row == value && value.kind() == Kind::Bytes)
    }

    /// Whether an operator has set its key.
    #[inline]
    pub fn has_new_key(&self, record: u32) -> bool {
        self.earlier_envelope(record).is_some_and(|(key, _)| key != self.records[record as usize].key)
    }

    /// Its index in `schemas`. It is an error if there are too many.
    pub fn add_schema(&mut self, schema: Arc<Schema>) -> Result<u16, String> {
        self.schemas.push(schema);
        (self.schemas.len() - 1).try_into().map_err(|_| "its batch has over 65,536 schemas".into())
    }

    /// The key and the headers that the record was read or made with, if they have been changed since.
    pub fn earlier_envelope(&self, record: u32) -> Option<(Span, Span)> {
        *self.envelopes.get(record as usize)?
    }

    /// Changes a record's key and headers.
    pub fn set_envelope(&mut self, index: u32, key: Span, headers: Span) {
        self.envelopes.resize(self.records.len(), None);
        let record = &mut self.records[index as usize];
        self.envelopes[index as usize].get_or_insert((record.key, record.headers));
        (record.key, record.headers) = (key, headers);
    }

    /// The index of the record's topic. One that a timer made counts as the first topic's.
    #[inline]
    pub fn topic_of(&self, record: u32) -> usize {
        self.records[record as usize].origin.map_or(0, |origin| self.partitions[origin.partition as usize].topic)
    }

    /// Lists a dead letter. The caller takes it out of `live`.
    #[cold]
    pub fn reject(&mut self, record: u32, stage: Stage, reason: &str, message: impl ToString) {
        const LONGEST_MESSAGE: usize = 1000;
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        self.dead_letters.push(DeadLetter { record, reason: reason.to_owned(), message, stage });
    }

    /// Keeps the live records that pass a step, and makes the others dead letters with its reason and message.
    #[inline]
    pub fn sift(&mut self, stage: Stage, mut step: impl FnMut(&mut Self, u32) -> Result<(), Refusal>) {
        let mut live = std::mem::take(&mut self.live);
        live.retain(|&record| {
            step(self, record).map_err(|(reason, message)| self.reject(record, stage, reason, message)).is_ok()
        });
        self.live = live;
    }

    /// How many records came from the source, or from other tasks.
    pub fn read(&self) -> usize {
        self.arrived.map_or_else(|| self.records.partition_point(|record| record.maker.is_none()), |(_, count)| count)
    }

    /// Such as `orders:3@17`, for a flag to name it by.
    pub fn address_of(&self, record: u32) -> Option<String> {
        let origin = self.records[record as usize].origin?;
        Some(format!("{}@{}", self.partitions[origin.partition as usize], origin.offset))
    }

    /// Such as `orders:3 at offset 17`.
    pub fn place_of(&self, record: u32) -> Option<String> {
        let origin = self.records[record as usize].origin?;
        Some(format!("{} at offset {}", self.partitions[origin.partition as usize], origin.offset))
    }
}
