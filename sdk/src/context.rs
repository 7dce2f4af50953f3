use std::fmt::Display;

use serde::Serialize;
use weir_wit::{
    Cell, Kind,
    answer::{AnswerWriter, Change, LAST_MADE},
    batch::{Batch, Times},
};

use crate::{Field, Key, Millis, Op, Result, Setup, SideOutput, Value};

/// The record or the timer that an operator is handling, and what it can do about it.
pub struct Context<'a> {
    pub(crate) setup: &'a Setup,
    /// None in a timer.
    pub(crate) batch: Option<Batch<'a>>,
    pub(crate) row: usize,
    pub(crate) key: Key<'a>,
    pub(crate) hash: u64,
    pub(crate) times: Times,
    pub(crate) out: &'a mut Output,
}

pub(crate) struct Output {
    pub answer: AnswerWriter,
    json: Vec<u8>,
}

impl Output {
    pub fn new(rows: usize) -> Self {
        Self { answer: AnswerWriter::new(rows), json: Vec::new() }
    }
}

impl<'a> Context<'a> {
    /// A field or a table row. In a timer there is no record, so it is missing.
    #[inline]
    pub fn get(&self, field: Field) -> Value<'a> {
        Value(self.batch.map_or(Cell::MISSING, |batch| batch.cell(self.setup.column(field), self.row)))
    }

    /// The key of the record or the timer.
    #[inline]
    pub fn key(&self) -> Key<'a> {
        assert!(self.setup.keyed, "to read the key, call `setup.key()` in `open`");
        self.key
    }

    /// The record's event time, or the timer's time.
    #[inline]
    pub fn time(&self) -> Millis {
        self.times().event
    }

    /// The watermark that the record carries, or the timer's time. It depends on the log alone, unlike the
    /// moment at which a timer fires, so judge lateness by it: what ends at or before it is closed.
    #[inline]
    pub fn watermark(&self) -> Millis {
        self.times().watermark
    }

    /// Passes the record on: byte for byte, unless you change it through the result.
    #[inline]
    pub fn keep(&mut self) -> Kept<'_, 'a> {
        self.out.answer.keep(self.record());
        Kept { row: self.row, cx: self }
    }

    /// What the record does to its row. None unless [`Setup::takes_changes`] said so.
    #[inline]
    pub fn op(&self) -> Option<Op> {
        Op::parse(self.get(self.setup.op?).bytes())
    }

    /// Leaves the record's row out of the results. An update becomes a delete, since the row may be there from before,
    /// and a delete or a truncate passes. Any other record is dropped.
    #[inline]
    pub fn exclude(&mut self) {
        match self.op() {
            Some(Op::Update) => _ = self.keep().set_op(Op::Delete),
            Some(Op::Delete | Op::Truncate) => _ = self.keep(),
            _ => {}
        }
    }

    /// Makes the record a dead letter. The reason is a short word for its `weir.reason` header, such as `late`.
    pub fn reject(&mut self, reason: &str, message: impl Display) {
        let message = message.to_string();
        self.out.answer.push(self.record(), Change::Reject { reason: reason.as_bytes(), message: message.as_bytes() });
    }

    /// The same, for a record that has changed the state all the same. `weir dlq` does not replay it.
    pub fn reject_in_part(&mut self, reason: &str, message: impl Display) {
        self.reject(reason, format_args!("{message}{}", weir_wit::answer::COUNTED_IN_PART));
    }

    /// Makes a new record with the current event time. Its Kafka key is the operator's key, if it uses one.
    pub fn emit(&mut self, value: impl Serialize) -> Result<()> {
        self.make(value).map(drop)
    }

    /// Makes a new record with another event time.
    pub fn emit_at(&mut self, time: Millis, value: impl Serialize) -> Result<()> {
        self.make_at(time, value).map(drop)
    }

    /// As [`emit`](Self::emit), and gives the record, to set its key or headers or send it to a side output.
    pub fn make(&mut self, value: impl Serialize) -> Result<Kept<'_, 'a>> {
        self.make_at(self.times.event, value)
    }

    /// The same with another event time.
    pub fn make_at(&mut self, time: Millis, value: impl Serialize) -> Result<Kept<'_, 'a>> {
        let mut scratch = Vec::new();
        let (key, value) = (self.key.for_kafka(&mut scratch), to_json(&mut self.out.json, value)?);
        self.out.answer.push(self.row, Change::Emit { time, key, value });
        Ok(Kept { cx: self, row: LAST_MADE })
    }

    /// The same with a value that is these bytes, and has no fields.
    pub fn make_bytes(&mut self, value: &[u8]) -> Kept<'_, 'a> {
        let mut scratch = Vec::new();
        let (key, value) = (self.key.for_kafka(&mut scratch), Cell::new(Kind::Bytes, value));
        self.out.answer.push(self.row, Change::Emit { time: self.times.event, key, value });
        Kept { cx: self, row: LAST_MADE }
    }

    /// The clock that state expires by. An operator that uses no time sees nothing expire.
    #[inline]
    pub(crate) fn now(&self) -> Millis {
        if self.setup.timed { self.times.stream } else { Millis::MIN }
    }

    #[inline]
    fn times(&self) -> Times {
        assert!(self.setup.timed, "to read times, call `setup.use_time()` in `open`");
        self.times
    }

    #[inline]
    fn record(&self) -> usize {
        assert!(self.batch.is_some(), "a timer has no record to keep or reject: use `emit`");
        self.row
    }
}

/// A record that is passed on, or was just made.
///
/// A path is a dotted one into the value, where objects on the way are created; or `$key`, `$header.NAME`, or `$value`
/// for the whole value. Later operators see the changes.
pub struct Kept<'c, 'a> {
    cx: &'c mut Context<'a>,
    row: usize,
}

impl Kept<'_, '_> {
    /// Sets a part to a value as JSON. A key or a header takes a string without its quotes.
    #[inline]
    pub fn set(self, path: &str, value: impl Serialize) -> Result<Self> {
        let value = to_json(&mut self.cx.out.json, value)?;
        self.cx.out.answer.push(self.row, Change::Set { path: path.as_bytes(), value });
        Ok(self)
    }

    /// Sets a part to these bytes. For a field they must be UTF-8, or the record is a dead letter.
    pub fn set_bytes(self, path: &str, bytes: &[u8]) -> Self {
        self.set_cell(path, Cell::new(Kind::Bytes, bytes))
    }

    /// Sets a part to a field of the input, or to a table row. A missing one gives null.
    #[inline]
    pub fn copy(self, path: &str, from: Field) -> Self {
        if self.row == LAST_MADE {
            let value = self.cx.get(from);
            return self.set_cell(path, if value.is_null() { Cell::NULL } else { value.0 });
        }
        let column = self.cx.setup.column(from) as u32;
        self.cx.out.answer.push(self.row, Change::Copy { path: path.as_bytes(), column });
        self
    }

    /// Makes it a change of this kind. A sink of rows writes a delete as a tombstone.
    pub fn set_op(self, op: Op) -> Self {
        self.set_cell("$op", Cell::text(op.letter()))
    }

    /// Removes a part, if it is there. Without its `$value` the record is a tombstone.
    pub fn remove(self, path: &str) -> Self {
        self.set_cell(path, Cell::MISSING)
    }

    /// Sends the record to a side output, instead of on to the next operator.
    pub fn to(self, output: SideOutput) -> Self {
        self.cx.out.answer.push(self.row, Change::Divert { output: output.0 });
        self
    }

    fn set_cell(self, path: &str, value: Cell) -> Self {
        self.cx.out.answer.push(self.row, Change::Set { path: path.as_bytes(), value });
        self
    }
}

/// Checks that a path is a field of the value, so that one from the config fails at `open` and not on each record.
pub fn check_settable(path: &str) -> Result<()> {
    crate::ensure!(!path.starts_with('$'), "only fields of the value can be set, not `{path}`");
    weir_wit::path::split(path)?;
    Ok(())
}

fn to_json(buffer: &mut Vec<u8>, value: impl Serialize) -> Result<Cell<'_>> {
    buffer.clear();
    serde_json::to_writer(&mut *buffer, &value)?;
    Ok(Cell::new(Kind::Json, buffer))
}
