//! Changes to a record's fields, value, key and headers.

use indexmap::IndexMap;
use weir_core::{
    batch::{Edit, MAX_RECORD_BYTES, Span},
    field::Field,
};
use weir_formats::{
    Effect,
    json::{self, edit::Editor},
};
use weir_wit::{Cell, Kind, change::Op, short};

use super::Answers;

const MAX_PATHS: usize = 1 << 16;
const LONGEST_PATH: usize = 64 << 10;
/// This many are found without hashing.
const FIRST_PATHS: usize = 16;

/// Edits wait until all shards have answered, so that a copy reads the columns as the plugin saw them. Records are
/// reached in the order of their shards, and one short loop also lets those cache misses overlap.
#[derive(Default)]
pub struct Edits<'a> {
    targets: IndexMap<Vec<u8>, Target<'a>>,
    /// A record, an index into `targets`, and the new value.
    pub pending: Vec<(u32, u32, Span)>,
}

/// What a path names.
#[derive(Clone, Copy)]
enum Target<'a> {
    /// By its index among the batch's paths.
    Field(u32, Effect<'a>),
    Value,
    Key,
    Header,
    Op,
}

impl<'a> Answers<'a> {
    #[inline]
    pub(super) fn set(&mut self, record: u32, path: &[u8], value: Cell) -> Result<(), String> {
        let (target, arena) = (self.target(path)?, &mut self.batch.arena);
        let not_json = |why| format!("it set a value that is not JSON: {why}");
        let value = match value.kind {
            Kind::Missing => Span::MISSING,
            Kind::Null => Span::NULL,
            Kind::Text if str::from_utf8(value.bytes).is_err() => return Err("it set text that is not UTF-8".into()),
            Kind::Text | Kind::Bytes => arena.push(value),
            // A string keeps its quotes there.
            _ if matches!(self.edits.targets[target], Target::Value) => {
                json::validate(value.bytes).map(|()| arena.push(value)).map_err(not_json)?
            }
            Kind::Bool | Kind::Number | Kind::Json => {
                let text = arena.push(value);
                json::to_cell(arena, text).map_err(not_json)?
            }
        };
        self.growth.add_edit();
        self.edits.pending.push((record, target as u32, value));
        Ok(())
    }

    #[inline]
    pub(super) fn copy(&mut self, record: u32, path: &[u8], column: u32) -> Result<(), String> {
        let column = *self.operator.input.get(column as usize).ok_or("it copied a column that it was not given")?;
        let (target, value) = (self.target(path)?, self.batch.row(record)[column]);
        self.growth.add_edit();
        self.edits.pending.push((record, target as u32, if value == Span::MISSING { Span::NULL } else { value }));
        Ok(())
    }

    /// Notes the edits in their records, and brings the columns that later operators read up to date.
    pub(super) fn apply_edits(&mut self) -> Result<(), String> {
        let (Edits { targets, pending }, downstream) = (std::mem::take(&mut self.edits), &self.operator.downstream);
        let (mut new_values, mut new_envelopes) = (Vec::new(), Vec::new());
        self.batch.edits.reserve(pending.len());
        for (index, target, value) in pending {
            if !self.is_kept(index) {
                continue;
            }
            let (path, &target) = targets.get_index(target as usize).expect("it was learned");
            let is_packed = self.batch.is_packed(index);
            let record = &mut self.batch.records[index as usize];
            let carries_state = self.has_state || record.maker == Some(self.index as u16);
            match (target, if is_packed { Kind::Json } else { record.value.kind() }) {
                (Target::Field(number, effect), Kind::Json) => {
                    record.carries_state |= carries_state;
                    let previous = record.last_edit.replace(self.batch.edits.len() as u32);
                    self.batch.edits.push(Edit { path: number, value, previous });
                    self.growth.add_field(self.batch, index, path.len() + value.size())?;
                    new_values.extend(effect.needs_encoding().then_some(index));
                    if let Err(why) = effect.apply(self.batch, index, value, &mut self.habits) {
                        self.reject(index, "rejected", &why);
                    }
                }
                // A tombstone stays one.
                (Target::Field(..), Kind::Null) => {}
                (Target::Field(..), _) => self.reject(index, "rejected", "a field cannot be set in a `raw` value"),
                (Target::Value, _) => {
                    let is_json = matches!(value.kind(), Kind::Bool | Kind::Number | Kind::Json);
                    record.carries_state |= carries_state;
                    (record.value, record.last_edit) =
                        (as_part(value, if is_json { Kind::Json } else { Kind::Bytes }), None);
                    new_values.push(index);
                }
                (Target::Key | Target::Header, _) => {
                    record.carries_state |= carries_state;
                    self.edit_envelope(index, path.strip_prefix(b"$header."), value);
                    new_envelopes.push(index);
                    self.check_limits()?;
                }
                (Target::Op, _) => {
                    let op = Op::parse(self.batch.arena.get(value).bytes)
                        .ok_or("it set `$op` to none of c, u, d, r and t")?;
                    self.batch.form_mut(index).op = Some(op);
                    new_envelopes.push(index);
                }
            }
        }

        let mut editor = Editor::default();
        new_values.sort_unstable();
        new_values.dedup();
        for record in new_values {
            let encoded = editor.apply(self.batch, record);
            if let Err(why) = encoded.and_then(|()| downstream.read_again(self.batch, record, &mut self.habits)) {
                self.reject(record, "rejected", &why);
            }
            self.check_limits()?;
        }
        new_envelopes.sort_unstable();
        new_envelopes.dedup();
        for record in new_envelopes {
            downstream.read_envelope(self.batch, record, &mut self.habits);
            self.check_limits()?;
        }
        Ok(())
    }

    /// Sets a header, or else the key.
    fn edit_envelope(&mut self, index: u32, header: Option<&[u8]>, value: Span) {
        let record = self.batch.records[index as usize];
        match header {
            Some(name) if record.headers.size() + name.len() + value.size() > MAX_RECORD_BYTES => {
                self.reject(index, "too-large", "its headers grew past 64 MiB");
            }
            Some(name) => {
                let headers = self.batch.arena.replace_header(record.headers, name, value);
                self.batch.set_envelope(index, record.key, headers);
            }
            None => self.batch.set_envelope(index, as_part(value, Kind::Bytes), record.headers),
        }
    }

    /// The path's index among the targets.
    #[inline]
    fn target(&mut self, path: &[u8]) -> Result<usize, String> {
        let first = self.edits.targets.keys().take(FIRST_PATHS).position(|known| short::equal(known, path));
        first.map_or_else(|| self.learn_target(path), Ok)
    }

    fn learn_target(&mut self, path: &[u8]) -> Result<usize, String> {
        if let Some(known) = self.edits.targets.get_index_of(path) {
            return Ok(known);
        }
        if path.len() > LONGEST_PATH {
            return Err("it set a field whose path is longer than 64 KiB".into());
        }
        self.growth.add_path(path);
        let target = match String::from_utf8_lossy(path).parse()? {
            _ if self.edits.targets.len() == MAX_PATHS => {
                return Err(format!("it set over {MAX_PATHS} fields in one batch"));
            }
            Field::Value(names) if names.is_empty() => Target::Value,
            Field::Value(names) => {
                let target = Target::Field(self.batch.paths.len() as u32, self.operator.downstream.effect_of(&names));
                self.batch.paths.push(names);
                target
            }
            Field::Key(names) if names.is_empty() => Target::Key,
            Field::Op => Target::Op,
            Field::Header(_) => Target::Header,
            field => {
                return Err(format!(
                    "it set `{field}`, but only fields, $value, $key, $header.NAME and $op can be set"
                ));
            }
        };
        Ok(self.edits.targets.insert_full(path.to_vec(), target).0)
    }
}

/// A cell as a record's key or value.
fn as_part(cell: Span, kind: Kind) -> Span {
    if cell.kind().is_null() { Span::NULL } else { cell.of_kind(kind) }
}
