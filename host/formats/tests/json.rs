//! Field extraction and edits, against serde_json.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use weir_core::{
    batch::{Batch, Origin, Span},
    checkpoint::Offset,
    field::Field,
    format::Format,
};
use weir_formats::{
    Selection,
    json::{self, Habits, edit},
};
use weir_wit::{Cell, Kind};

const NAMES: &str = r#"a|b|ab|é|"|b\\"#;

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1000..1000).prop_map(|quarters| json!(f64::from(quarters) / 4.0)),
        "[ab\"\\\\\n é😀]{0,40}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 40, 5, |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            4 => prop::collection::vec((NAMES, inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

/// A value, and one of the ways to write it.
fn documents() -> impl Strategy<Value = (Value, String)> {
    (values(), 0..3).prop_map(|(value, style)| match style {
        0 => (value.clone(), value.to_string()),
        1 => (value.clone(), format!(" {value:#}\r\n")),
        _ => (value.clone(), value.to_string().replace('b', r"\u0062")),
    })
}

fn paths() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec(NAMES, 1..3)
}

/// Decodes each text in turn, as the records of one batch, and gives the outcome for the last.
fn decode(texts: &[&[u8]], paths: &[Vec<String>]) -> Result<Batch, String> {
    let fields: Vec<Field> = paths.iter().cloned().map(Field::Value).collect();
    let (selection, mut habits) = (Selection::new(fields.iter().zip(0..), None), Habits::default());
    let one = |text: &&[u8]| {
        let mut batch = Batch { width: paths.len(), cells: vec![Span::MISSING; paths.len()], ..Batch::default() };
        let value = batch.arena.push_bytes(Some(text));
        batch.push_read(Origin { partition: 0, offset: Offset(0) }, 0, Span::NULL, value, Span::NULL);
        selection.decode(&mut batch, 0, Format::Json, &mut habits).map(|()| batch)
    };
    texts.iter().map(one).collect::<Vec<_>>().pop().unwrap()
}

fn extract(texts: &[&[u8]], paths: &[Vec<String>]) -> Result<Vec<Option<Value>>, String> {
    let batch = decode(texts, paths)?;
    let read = |column| {
        let (cell, mut written) = (batch.cell(0, column), Vec::new());
        json::write(cell, &mut written).unwrap();
        (cell.kind != Kind::Missing).then(|| serde_json::from_slice(&written).unwrap())
    };
    Ok((0..paths.len()).map(read).collect())
}

fn set_in_model(value: &mut Value, path: &[String], new: Option<Value>) -> Option<()> {
    match (path, new) {
        ([], new) => *value = new?,
        ([name], None) => _ = value.as_object_mut().map(|object| object.shift_remove(name)),
        ([name, rest @ ..], None) => _ = value.get_mut(name).map(|inner| set_in_model(inner, rest, None)),
        ([name, rest @ ..], new) => {
            set_in_model((value.is_object() || value.is_null()).then(|| &mut value[name])?, rest, new)?
        }
    }
    Some(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn fields_are_what_serde_json_finds((value, text) in documents(), (_, other) in documents(), paths in prop::collection::btree_set(paths(), 0..5)) {
        let paths: Vec<_> = paths.into_iter().collect();
        let expected = paths.iter().map(|path| path.iter().try_fold(&value, |value, name| value.get(name)).cloned());
        for earlier in ["", &other, &text] {
            prop_assert_eq!(extract(&[earlier.as_bytes(), text.as_bytes()], &paths), Ok(expected.clone().collect()));
        }
        prop_assert_eq!(serde_json::from_slice::<Value>(&json::minify(text.as_bytes())).unwrap(), value);
    }

    /// Each has the names of the one before in most places, and other values.
    #[test]
    fn fields_are_the_same_after_values_of_a_like_layout(
        mut value in values(), changes in prop::collection::vec((paths(), prop::option::of(values())), 1..12), paths in prop::collection::btree_set(paths(), 1..5),
    ) {
        let (paths, mut texts) = (Vec::from_iter(paths), vec![value.to_string()]);
        for (path, new) in changes {
            set_in_model(&mut value, &path, new);
            texts.push(value.to_string());
            let expected = paths.iter().map(|path| path.iter().try_fold(&value, |value, name| value.get(name)).cloned());
            prop_assert_eq!(extract(&Vec::from_iter(texts.iter().map(String::as_bytes)), &paths), Ok(expected.collect()));
        }
    }

    #[test]
    fn damaged_text_is_refused_when_serde_json_refuses_it(
        (_, text) in documents(), at: prop::sample::Index, byte in prop::sample::select(b"\"\\{}[],:0-+.eu \n\x00\xff"), path in paths(),
    ) {
        let (whole, mut text) = (text.as_bytes(), text.clone().into_bytes());
        *at.get_mut(&mut text) = byte;
        let valid = str::from_utf8(&text).is_ok_and(|text| serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok());
        prop_assert_eq!(decode(&[whole, &text], &[path]).is_ok(), valid);
        prop_assert_eq!(json::validate(&text).is_ok(), valid);
    }

    #[test]
    fn edits_do_what_they_would_to_a_tree((mut value, text) in documents(), path in paths(), new in prop::option::of(values())) {
        let (new_text, mut out) = (new.as_ref().map(Value::to_string), Vec::new());
        let cell = new_text.as_ref().map_or(Cell::MISSING, |text| Cell::new(Kind::Json, text.as_bytes()));
        let edited = edit::set(text.as_bytes(), &edit::Name::path(&path), cell, &mut out).ok().map(|()| serde_json::from_slice::<Value>(&out).unwrap());
        prop_assert_eq!(edited, set_in_model(&mut value, &path, new).map(|()| value));
    }
}

#[test]
fn of_a_repeated_name_the_last_counts() {
    let path = |path: &str| weir_wit::path::split(path).unwrap();
    for times in 1..=2 {
        let texts = vec![&br#"{"a":{"b":1},"c":1,"a":{},"c":2}"#[..]; times];
        assert_eq!(extract(&texts, &[path("a.b"), path("c")]), Ok(vec![None, Some(json!(2))]));
    }
}

#[test]
fn an_edit_keeps_the_digits_and_spacing_of_the_rest() {
    let mut out = Vec::new();
    edit::set(
        br#"{"n": 1.10, "big": 99999999999999999999999}"#,
        &edit::Name::path(&["x".into()]),
        Cell::text("\""),
        &mut out,
    )
    .unwrap();
    assert_eq!(out, br#"{"n": 1.10, "big": 99999999999999999999999,"x":"\""}"#);
}

#[test]
fn deep_nesting_is_refused() {
    assert!(extract(&["[".repeat(1_000_000).as_bytes()], &[]).unwrap_err().contains("nested more than 200 deep"));
}
