//! Edits that are spliced into JSON do what they would to a tree, and later operators see the fields of the result.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use weir_core::{batch::Span, format::Format};
use weir_formats::json::{self, Habits, edit};
use weir_wit::path;

use super::json_fields::{agreed, batch_of, cells, field, members, paths, select};
use crate::input::{self, Input};

/// The fields to read, a value, and then each path with its new value. One that is not JSON removes the field.
pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let (paths, mut text) = (paths(input.text()), input.part().to_vec());
    let (selection, mut habits) = (select(&paths), Habits::default());
    for _ in 0..4 {
        let (Ok(path), new) = (path::split(input.text()), input.part()) else { return };
        let mut batch = batch_of(&text, paths.len());
        let Some(before) = agreed(&text, json::validate(&text)) else { return };
        if selection.decode(&mut batch, 0, Format::Json, &mut habits).is_err() {
            return;
        }
        let value = batch.arena.push_bytes(Some(new));
        let value = json::to_cell(&mut batch.arena, value).unwrap_or(Span::MISSING);
        let new = (value != Span::MISSING).then(|| Tree::of(serde_json::from_slice(new).unwrap()));

        let (mut expected, mut out) = (Tree::of(before), Vec::new());
        let outcome = edit::set(&text, &edit::Name::path(&path), batch.arena.get(value), &mut out);
        assert_eq!(outcome.is_ok(), expected.set(&path, new).is_some(), "{outcome:?}");
        if outcome.is_err() {
            return;
        }
        let after = serde_json::from_slice(&out).unwrap();
        assert_eq!(Tree::of(after), expected);
        let effect = selection.effect_of(&path);
        if !effect.needs_encoding() && effect.apply(&mut batch, 0, value, &mut habits).is_ok() {
            assert_eq!(cells(&batch), Vec::from_iter(paths.iter().map(|path| field(after, path))));
        }
        text = out;
    }
}

#[derive(Debug, PartialEq)]
enum Tree {
    Object(BTreeMap<String, Self>),
    Text(String),
    /// As it is written, so that no digit may change.
    Other(String),
}

impl Tree {
    fn of(json: &RawValue) -> Self {
        match members(json) {
            Some(all) => Self::Object(all.into_iter().map(|(name, json)| (name, Self::of(json))).collect()),
            None => serde_json::from_str(json.get()).map_or_else(|_| Self::Other(json.get().into()), Self::Text),
        }
    }

    /// None if what should hold the field is no object.
    fn set(&mut self, path: &[String], new: Option<Self>) -> Option<()> {
        let null = || Self::Other("null".into());
        if new.is_some() && *self == null() {
            *self = Self::Object(BTreeMap::new());
        }
        match (self, path, new) {
            (own, [], new) => *own = new?,
            (Self::Object(all), [name], None) => _ = all.remove(name),
            (Self::Object(all), [name, rest @ ..], None) => _ = all.get_mut(name).map(|inner| inner.set(rest, None)),
            (Self::Object(all), [name, rest @ ..], new) => {
                all.entry(name.clone()).or_insert_with(null).set(rest, new)?
            }
            (_, _, new) => new.is_none().then_some(())?,
        }
        Some(())
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let order = r#" {"n": 1.10, "a":{"b":"x","\u0063":null }, "n":[2]} "#;
    input::seeds(&[
        &["n,a.b,a.c.d", order, "a.c.d", "\"\\n\"", "n", "", "a", r#"{"b":1e400}"#],
        &["a,é", order, "é", "true", "a.b", "", "n.x", "1"],
        &["a.b", "null", "a.b", "[ ]", "a.b", "", r#"a.""#, "null"],
    ])
}
