//! The fields that the rest of a pipeline reads, and the columns that they go in.

use weir_core::{
    batch::{Batch, NO_TIMESTAMP, Span},
    field::Field,
    format::{Format, Side},
};
use weir_wit::{Cell, Kind};

use crate::json::{Habits, Tree};

const CHANGE_PARTS: [&str; 3] = ["op", "before", "after"];

#[derive(Debug, Default)]
pub struct Selection {
    pub(crate) value: Tree,
    key: Tree,
    /// Of a change's envelope. Its columns are its own: [`CHANGE_PARTS`], and then any others.
    change: Tree,
    /// Each of those that is wanted, and its column in a batch.
    change_columns: Vec<(usize, usize)>,
    envelope: Vec<(Field, usize)>,
    pub(crate) only_time: Option<usize>,
}

/// What setting a path does to the selected fields.
#[derive(Clone, Copy)]
pub struct Effect<'a>(Reach<'a>);

#[derive(Clone, Copy)]
enum Reach<'a> {
    Nothing,
    /// Those at and below the path, which the new value alone decides.
    Below(&'a Tree),
    /// One that contains the path.
    Above,
}

impl Selection {
    /// `only_time` is a column that is read for nothing but the event time, so that a typed timestamp need not become text.
    pub fn new<'a>(fields: impl IntoIterator<Item = (&'a Field, usize)>, only_time: Option<usize>) -> Self {
        let mut selection = Self { only_time, ..Self::default() };
        (0..).zip(CHANGE_PARTS).for_each(|(own, name)| selection.change.insert(&[name.to_owned()], own));
        for (field, column) in fields {
            match field {
                Field::Value(path) => selection.value.insert(path, column),
                Field::Key(path) => selection.key.insert(path, column),
                Field::Envelope(path) => {
                    let usual = CHANGE_PARTS.iter().position(|name| *path == [*name]);
                    let own = usual.unwrap_or(CHANGE_PARTS.len() + selection.change_columns.len());
                    selection.change.insert(path, own);
                    selection.change_columns.push((own, column));
                }
                _ => selection.envelope.push((field.clone(), column)),
            }
        }
        selection
    }

    /// Checks a new record's value against its format, and fills its columns.
    #[inline]
    pub fn decode<'t>(
        &'t self,
        batch: &mut Batch,
        record: u32,
        format: Format,
        habits: &mut Habits<'t>,
    ) -> Result<(), String> {
        self.read_envelope(batch, record, habits);
        let value = &mut batch.records[record as usize].value;
        let row = &mut batch.cells[record as usize * batch.width..][..batch.width];
        if format == Format::Raw || value.kind().is_null() {
            self.value.column.inspect(|&column| row[column] = *value);
            return Ok(());
        }
        *value = value.of_kind(Kind::Json);
        self.value.read(&mut batch.arena, *value, row, habits).map_err(|why| format!("the value is not JSON: {why}"))
    }

    /// Fills the columns of a change's envelope, and gives its `op`, `before` and `after`.
    pub(crate) fn read_change<'t>(
        &'t self,
        batch: &mut Batch,
        record: u32,
        envelope: Span,
        own: &mut Vec<Span>,
        habits: &mut Habits<'t>,
    ) -> Result<[Span; 3], String> {
        own.clear();
        own.resize(CHANGE_PARTS.len() + self.change_columns.len(), Span::MISSING);
        self.change.read(&mut batch.arena, envelope, own, habits)?;
        self.change_columns.iter().for_each(|&(from, to)| batch.set_cell(record, to, own[from]));
        Ok([own[0], own[1], own[2]])
    }

    /// Fills the value's columns again, once the record's edits have been applied.
    pub fn read_again<'t>(&'t self, batch: &mut Batch, record: u32, habits: &mut Habits<'t>) -> Result<(), String> {
        let row = &mut batch.cells[record as usize * batch.width..][..batch.width];
        self.value.clear_below(row);
        match batch.records[record as usize].value {
            json if json.kind() == Kind::Json => return self.value.read(&mut batch.arena, json, row, habits),
            raw => self.value.column.inspect(|&column| row[column] = raw),
        };
        Ok(())
    }

    pub fn effect_of(&self, path: &[String]) -> Effect<'_> {
        let mut tree = &self.value;
        for name in path {
            match tree.child(name.as_bytes()) {
                _ if tree.column.is_some() => return Effect(Reach::Above),
                Some(child) => tree = child,
                None => return Effect(Reach::Nothing),
            }
        }
        Effect(Reach::Below(tree))
    }

    /// Fills the columns that are not of the value.
    #[inline]
    pub fn read_envelope<'t>(&'t self, batch: &mut Batch, record: u32, habits: &mut Habits<'t>) {
        if self.key.column.is_some() || !self.key.children.is_empty() {
            self.read_key(batch, record, habits);
        }
        if !self.envelope.is_empty() {
            self.read_rest(batch, record);
        }
    }

    /// A key that is raw is itself as `$key`, and has fields if it happens to be JSON.
    fn read_key<'t>(&'t self, batch: &mut Batch, record: u32, habits: &mut Habits<'t>) {
        let decoded = batch.form(record).map(|form| form.part(Side::Key).json);
        let decoded = decoded.filter(|&json| json != Span::MISSING && !batch.has_new_key(record));
        let (raw, row) =
            (batch.records[record as usize].key, &mut batch.cells[record as usize * batch.width..][..batch.width]);
        self.key.clear_below(row);
        let is_wanted = decoded.is_some() || !self.key.children.is_empty();
        if is_wanted && self.key.read(&mut batch.arena, decoded.unwrap_or(raw), row, habits).is_err() {
            self.key.clear_below(row);
        }
        self.key.column.filter(|_| decoded.is_none()).inspect(|&column| row[column] = raw);
    }

    fn read_rest(&self, batch: &mut Batch, index: u32) {
        let (record, op) = (batch.records[index as usize], batch.op(index));
        let place = record.origin.map(|origin| (origin.partition as usize, origin.offset.0));
        for (field, column) in &self.envelope {
            let arena = &mut batch.arena;
            let mut number =
                |number: i64| arena.push(Cell::new(Kind::Number, itoa::Buffer::new().format(number).as_bytes()));
            let span = match (field, place) {
                (Field::Op, _) if let Some(op) = op => arena.push(Cell::text(op.letter())),
                (Field::Timestamp, _) if record.timestamp != NO_TIMESTAMP => number(record.timestamp),
                (Field::Offset, Some((_, offset))) => number(offset),
                (Field::Partition, Some((partition, _))) => number(batch.partitions[partition].number.into()),
                (Field::Topic, Some((partition, _))) => arena.push(Cell::text(&batch.partitions[partition].topic_name)),
                (Field::Header(name), _) => arena.header(record.headers, name),
                _ => Span::MISSING,
            };
            batch.set_cell(index, *column, span);
        }
    }
}

impl<'t> Effect<'t> {
    /// Whether the record must be encoded and [read again](Selection::read_again) for later operators.
    #[inline]
    pub fn needs_encoding(self) -> bool {
        matches!(self.0, Reach::Above)
    }

    /// Updates the columns at and below the path to its new value.
    #[inline]
    pub fn apply(self, batch: &mut Batch, record: u32, value: Span, habits: &mut Habits<'t>) -> Result<(), String> {
        let Reach::Below(tree) = self.0 else { return Ok(()) };
        let row = &mut batch.cells[record as usize * batch.width..][..batch.width];
        tree.column.inspect(|&column| row[column] = value);
        tree.clear_below(row);
        if value.kind() == Kind::Json && !tree.children.is_empty() {
            tree.read(&mut batch.arena, value, row, habits)?;
        }
        Ok(())
    }
}
