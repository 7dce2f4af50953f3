//! The record that a closed window becomes.

use jiff::Timestamp;
use serde::{Serialize, Serializer, ser::SerializeMap};
use weir_sdk::prelude::*;

use crate::aggregates::{Aggregates, Total};

const BOUNDS: [&str; 2] = ["window_start", "window_end"];

pub struct Report {
    pub aggregates: Aggregates,
    key_names: Vec<String>,
    /// The last window's start and end, which the next one usually shares.
    bounds: ([Millis; 2], [String; 2]),
}

impl Report {
    pub fn new(key_names: Vec<String>, aggregates: Aggregates) -> Result<Self> {
        let mut taken = BOUNDS.to_vec();
        for name in &key_names {
            ensure!(!taken.contains(&&**name), "two fields of the result would be named `{name}`: change the key");
            taken.push(name);
        }
        if let Some(name) = aggregates.names().find(|name| taken.contains(name)) {
            return Err(invalid(&["aggregates", name], "the result already has a field of this name"));
        }
        Ok(Self { aggregates, key_names, bounds: Default::default() })
    }

    pub fn emit(&mut self, start: Millis, end: Millis, totals: &[Total], cx: &mut Context) -> Result<()> {
        if self.bounds.0 != [start, end] {
            self.bounds = ([start, end], [start, end].map(rfc3339));
        }
        cx.emit_at(end - 1, Row { report: self, key: cx.key(), totals })
    }
}

struct Row<'a> {
    report: &'a Report,
    key: Key<'a>,
    totals: &'a [Total],
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Report { aggregates, key_names, bounds }, mut row) = (self.report, serializer.serialize_map(None)?);
        key_names.iter().zip(self.key.values()).try_for_each(|(name, value)| row.serialize_entry(name, &value))?;
        BOUNDS.iter().zip(&bounds.1).try_for_each(|(name, time)| row.serialize_entry(name, time))?;
        aggregates.results(self.totals).try_for_each(|(name, result)| row.serialize_entry(name, &result))?;
        row.end()
    }
}

pub fn rfc3339(time: Millis) -> String {
    Timestamp::from_millisecond(time).map_or_else(|_| time.to_string(), |time| time.to_string())
}
