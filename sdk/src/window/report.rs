//! The records that a closed window becomes.

use jiff::Timestamp;
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::Aggregate;
use crate::{Kept, prelude::*};

/// The names of a window's start and end in its results.
pub const BOUNDS: [&str; 2] = ["window_start", "window_end"];

pub(super) struct Report<A> {
    pub aggregate: A,
    key_names: Vec<String>,
    /// The last window's start and end, which the next one usually shares.
    bounds: ([Millis; 2], [String; 2]),
}

/// One key's window that has closed.
pub struct Window<'w, 'a> {
    /// Its first millisecond.
    pub start: Millis,
    /// The millisecond after its last.
    pub end: Millis,
    /// For its key, and for records of another shape than [`emit`](Self::emit) gives.
    pub cx: &'w mut Context<'a>,
    key_names: &'w [String],
    bounds: &'w [String; 2],
}

impl<A: Aggregate> Report<A> {
    pub fn new(key_names: Vec<String>, aggregate: A) -> Result<Self> {
        let mut taken = BOUNDS.to_vec();
        for name in &key_names {
            ensure!(!taken.contains(&&**name), "two fields of the result would be named `{name}`: change the key");
            taken.push(name);
        }
        Ok(Self { aggregate, key_names, bounds: Default::default() })
    }

    pub fn emit(&mut self, start: Millis, end: Millis, state: &A::State, cx: &mut Context) -> Result<()> {
        if self.bounds.0 != [start, end] {
            self.bounds = ([start, end], [start, end].map(rfc3339));
        }
        self.aggregate.finish(state, &mut Window { start, end, cx, key_names: &self.key_names, bounds: &self.bounds.1 })
    }
}

impl<'a> Window<'_, 'a> {
    /// Makes a result: one flat object with each key field under its last name, the [`BOUNDS`], and then the fields of
    /// a struct or a map. Its event time is the window's last millisecond.
    pub fn emit(&mut self, fields: impl Serialize) -> Result<Kept<'_, 'a>> {
        let head = Head { key_names: self.key_names, key: self.cx.key(), bounds: self.bounds };
        self.cx.make_at(self.end - 1, Row { head, fields })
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
}

impl Serialize for Head<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut row = serializer.serialize_map(None)?;
        self.key_names.iter().zip(self.key.values()).try_for_each(|(name, value)| row.serialize_entry(name, &value))?;
        BOUNDS.iter().zip(self.bounds).try_for_each(|(name, time)| row.serialize_entry(name, time))?;
        row.end()
    }
}

pub(super) fn rfc3339(time: Millis) -> String {
    Timestamp::from_millisecond(time).map_or_else(|_| time.to_string(), |time| time.to_string())
}
