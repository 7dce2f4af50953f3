//! The fields that the rest of a pipeline reads, and the columns that they go in.

use weir_core::{
    batch::{Batch, NO_TIMESTAMP, Span},
    field::Field,
    pipeline::Format,
};
use weir_wit::{Cell, Kind};

use crate::json::{Habits, Tree};

#[derive(Debug, Default)]
pub struct Selection {
    value: Tree,
    envelope: Vec<(Field, usize)>,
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
    pub fn new<'a>(fields: impl IntoIterator<Item = (&'a Field, usize)>) -> Self {
        let mut selection = Self::default();
        for (field, column) in fields {
            match field {
                Field::Value(path) => selection.value.insert(path, column),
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
        if !self.envelope.is_empty() {
            self.read_envelope(batch, record);
        }
        let value = &mut batch.records[record as usize].value;
        let row = &mut batch.cells[record as usize * batch.width..][..batch.width];
        if format == Format::Raw || value.kind().is_null() {
            self.value.column.inspect(|&column| row[column] = *value);
            return Ok(());
        }
        *value = value.of_kind(Kind::Json);
        self.value.read(&mut batch.arena, *value, row, habits).map_err(|why| format!("the value is not JSON: {why}"))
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
    pub fn read_envelope(&self, batch: &mut Batch, index: u32) {
        let record = batch.records[index as usize];
        let place = record.origin.map(|origin| (origin.partition as usize, origin.offset.0));
        for (field, column) in &self.envelope {
            let arena = &mut batch.arena;
            let mut number =
                |number: i64| arena.push(Cell::new(Kind::Number, itoa::Buffer::new().format(number).as_bytes()));
            let span = match (field, place) {
                (Field::Key, _) => record.key,
                (Field::Timestamp, _) if record.timestamp != NO_TIMESTAMP => number(record.timestamp),
                (Field::Offset, Some((_, offset))) => number(offset),
                (Field::Partition, Some((partition, _))) => number(batch.partitions[partition].number.into()),
                (Field::Topic, Some((partition, _))) => arena.push(Cell::text(&batch.partitions[partition].topic_name)),
                (Field::Header(name), _) => {
                    let named =
                        arena.header_spans(record.headers).filter(|(own, _)| arena.get(*own).bytes == name.as_bytes());
                    named.last().map_or(Span::MISSING, |(_, value)| value)
                }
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
