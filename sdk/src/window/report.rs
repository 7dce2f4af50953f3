//! The records that a window becomes.

use jiff::Timestamp;
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::Aggregate;
use crate::{Kept, prelude::*};

/// The names of a window's start and end in its results.
pub const BOUNDS: [&str; 2] = ["window_start", "window_end"];

/// The name under which a result that can be revised says whether it is the last.
pub const FINAL: &str = "window_final";

pub(super) struct Report<A> {
    pub aggregate: A,
    key_names: Vec<String>,
    /// The last window's start and end, which the next one usually shares.
    bounds: ([Millis; 2], [String; 2]),
}

/// What makes a window's results upserts.
#[derive(Clone, Copy)]
pub(super) struct Revision {
    pub is_final: bool,
    /// A session's end moves, so it is no part of the key.
    pub has_fixed_end: bool,
    /// How many results it had the last time.
    pub shown: u32,
}

/// One key's window whose results are due.
pub struct Window<'w, 'a> {
    /// Its first millisecond.
    pub start: Millis,
    /// The millisecond after its last.
    pub end: Millis,
    /// For its key, and for records of another shape than [`emit`](Self::emit) gives.
    pub cx: &'w mut Context<'a>,
    key_names: &'w [String],
    bounds: &'w [String; 2],
    revision: Option<Revision>,
    emitted: u32,
}

impl<A: Aggregate> Report<A> {
    pub fn new(key_names: Vec<String>, aggregate: A, is_revised: bool) -> Result<Self> {
        let mut taken: Vec<_> = BOUNDS.into_iter().chain(is_revised.then_some(FINAL)).collect();
        for name in &key_names {
            ensure!(!taken.contains(&&**name), "two fields of the result would be named `{name}`: change the key");
            taken.push(name);
        }
        Ok(Self { aggregate, key_names, bounds: Default::default() })
    }

    pub fn emit(&mut self, start: Millis, end: Millis, state: &A::State, cx: &mut Context) -> Result<()> {
        self.revise([start, end], Some(state), None, cx).map(drop)
    }

    /// Emits a window's results, deletes those of its earlier ones that they do not replace, and gives their number.
    pub fn revise(
        &mut self,
        [start, end]: [Millis; 2],
        state: Option<&A::State>,
        revision: Option<Revision>,
        cx: &mut Context,
    ) -> Result<u32> {
        if self.bounds.0 != [start, end] {
            self.bounds = ([start, end], [start, end].map(rfc3339));
        }
        let mut window =
            Window { start, end, cx, key_names: &self.key_names, bounds: &self.bounds.1, revision, emitted: 0 };
        state.map_or(Ok(()), |state| self.aggregate.finish(state, &mut window))?;
        let emitted = window.emitted;
        while revision.is_some_and(|revision| window.emitted < revision.shown) {
            window.emit(())?.set_op(Op::Delete);
        }
        Ok(emitted)
    }
}

impl<'a> Window<'_, 'a> {
    /// Makes a result: one flat object with each key field under its last name, the [`BOUNDS`], and then the fields of
    /// a struct or a map. Its event time is the window's last millisecond.
    ///
    /// With `early` or `allowed_lateness` it also has [`FINAL`], and replaces the result that was emitted in its place
    /// the last time.
    pub fn emit(&mut self, fields: impl Serialize) -> Result<Kept<'_, 'a>> {
        let (key_names, key, bounds) = (self.key_names, self.cx.key(), self.bounds);
        let head = Head { key_names, key, bounds, is_final: self.revision.map(|revision| revision.is_final) };
        let result = self.cx.make_at(self.end - 1, Row { head, fields })?;
        self.emitted += 1;
        let Some(Revision { has_fixed_end, .. }) = self.revision else { return Ok(result) };
        let bounds = &bounds[..1 + usize::from(has_fixed_end)];
        Ok(result.set("$key", UpsertKey { key_names, key, bounds, place: self.emitted })?.set_op(Op::Update))
    }
}

struct UpsertKey<'a> {
    key_names: &'a [String],
    key: Key<'a>,
    bounds: &'a [String],
    /// Among the window's results, from 1.
    place: u32,
}

/// Key fields are text, since `1` and `"1"` are one key.
impl Serialize for UpsertKey<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut key = serializer.serialize_map(None)?;
        for (name, value) in self.key_names.iter().zip(self.key.values()) {
            key.serialize_entry(name, &(!value.is_null()).then(|| String::from_utf8_lossy(value.bytes())))?;
        }
        BOUNDS.iter().zip(self.bounds).try_for_each(|(name, time)| key.serialize_entry(name, time))?;
        if self.place > 1 {
            key.serialize_entry("window_result", &self.place)?;
        }
        key.end()
    }
}

#[derive(Serialize)]
struct Row<'a, T> {
    #[serde(flatten)]
    head: Head<'a>,
    #[serde(flatten)]
    fields: T,
}

struct Head<'a> {
    key_names: &'a [String],
    key: Key<'a>,
    bounds: &'a [String; 2],
    is_final: Option<bool>,
}

impl Serialize for Head<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut row = serializer.serialize_map(None)?;
        self.key_names.iter().zip(self.key.values()).try_for_each(|(name, value)| row.serialize_entry(name, &value))?;
        BOUNDS.iter().zip(self.bounds).try_for_each(|(name, time)| row.serialize_entry(name, time))?;
        self.is_final.iter().try_for_each(|is_final| row.serialize_entry(FINAL, is_final))?;
        row.end()
    }
}

pub(super) fn rfc3339(time: Millis) -> String {
    Timestamp::from_millisecond(time).map_or_else(|_| time.to_string(), |time| time.to_string())
}
