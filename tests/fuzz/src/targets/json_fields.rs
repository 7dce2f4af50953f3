//! JSON is valid if serde_json says so, and each field is what serde_json finds, whatever values came before.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use weir_core::{
    batch::{Batch, Origin, Span},
    checkpoint::Offset,
    field::Field,
    format::Format,
};
use weir_formats::{
    Selection,
    json::{self, Habits, Json},
};
use weir_wit::Kind;

use crate::input::{self, Input};

pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let paths = paths(input.text());
    let (selection, mut habits) = (select(&paths), Habits::default());
    for text in input.parts() {
        let mut batch = batch_of(text, paths.len());
        let read = selection.decode(&mut batch, 0, Format::Json, &mut habits);
        let is_valid_alone =
            selection.decode(&mut batch_of(text, paths.len()), 0, Format::Json, &mut Habits::default());
        assert_eq!(read.is_ok(), is_valid_alone.is_ok());
        let text = json::without_bom(text);
        if let Some(whole) = agreed(text, read) {
            assert_eq!(cells(&batch), Vec::from_iter(paths.iter().map(|path| field(whole, path))));
        }
        if let Some(whole) = agreed(text, json::validate(text)) {
            check_rewriting(whole);
        }
    }
}

fn check_rewriting(whole: &RawValue) {
    let (text, mut written) = (whole.get().as_bytes(), Vec::new());
    let Ok(parsed) = Json::parse(text) else { return assert!(has_half_a_pair(whole.get())) };
    parsed.write(&mut written);
    let value = |text| serde_json::from_slice::<serde_json::Value>(text).ok();
    for same in [&written, &json::minify(text)] {
        assert_eq!(Json::parse(same).as_ref(), Ok(&parsed));
        assert_eq!(value(same), value(text));
    }
    let own = json::members(text).map(BTreeMap::from_iter);
    let theirs = members(whole).map(|all| all.into_iter().map(|(name, json)| (name, json.get().as_bytes())).collect());
    assert_eq!(own, theirs);
}

/// The value if Weir took it. It may refuse valid JSON for two reasons.
pub fn agreed(text: &[u8], verdict: Result<(), String>) -> Option<&RawValue> {
    let valid = str::from_utf8(text).ok().and_then(|text| serde_json::from_str::<&RawValue>(text).ok());
    match (valid, verdict) {
        (valid, Ok(())) => return Some(valid.expect("invalid JSON was taken")),
        (Some(valid), Err(why)) if why.contains("surrogate") => assert!(has_half_a_pair(valid.get())),
        (Some(valid), Err(why)) => assert!(why.contains("200 deep") && valid.get().matches(['[', '{']).count() > 200),
        (None, Err(_)) => {}
    }
    None
}

/// With no quotes and no control characters, all of the text is one string's contents.
fn has_half_a_pair(json: &str) -> bool {
    let contents = json.replace(r"\\", "_").replace("\\\"", "_").replace(['"', '\t', '\r', '\n'], "_");
    serde_json::from_str::<String>(&format!("\"{contents}\"")).is_err()
}

pub fn members(json: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json.get()).ok()
}

pub fn field(whole: &RawValue, path: &[String]) -> (Kind, Vec<u8>) {
    let found = path.iter().try_fold(whole, |json, name| members(json)?.remove(name)).map_or("", RawValue::get);
    match found.as_bytes().first() {
        None => (Kind::Missing, Vec::new()),
        Some(b'n') => (Kind::Null, Vec::new()),
        Some(b'"') => (Kind::Text, serde_json::from_str::<String>(found).unwrap().into()),
        Some(b't' | b'f') => (Kind::Bool, found.into()),
        Some(b'{' | b'[') => (Kind::Json, found.into()),
        Some(_) => (Kind::Number, found.into()),
    }
}

/// Of the fields that the text lists, with commas between them.
pub fn paths(text: &str) -> Vec<Vec<String>> {
    let path = |name: &str| if let Ok(Field::Value(path)) = name.parse() { Some(path) } else { None };
    let distinct: std::collections::BTreeSet<_> = text.split(',').filter_map(path).take(8).collect();
    distinct.into_iter().collect()
}

pub fn select(paths: &[Vec<String>]) -> Selection {
    Selection::new(Vec::from_iter(paths.iter().cloned().map(Field::Value)).iter().zip(0..), None)
}

/// Of one record.
pub fn batch_of(value: &[u8], width: usize) -> Batch {
    let mut batch = Batch { width, cells: vec![Span::MISSING; width], ..Batch::default() };
    // Bytes that would go on with a value that is cut short.
    let [_, value, _] = [b"[\"", value, b"0\"}]"].map(|bytes| batch.arena.push_bytes(Some(bytes)));
    batch.push_read(Origin { partition: 0, offset: Offset(0) }, 0, Span::NULL, value, Span::NULL);
    batch
}

pub fn cells(batch: &Batch) -> Vec<(Kind, Vec<u8>)> {
    (0..batch.width).map(|column| batch.cell(0, column)).map(|cell| (cell.kind, cell.bytes.to_vec())).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let order = r#"{"id":12345678901,"a":{"b":"a text of some length","c":[1.5e-3,null,{}]},"ok":true}"#;
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(199), "]".repeat(199));
    input::seeds(&[
        &["id,a.b,ok", order, order, r#"{"id":-0.10,"a":{"b":"\n\u00e9\ud83d\ude00"},"ok":null}"#],
        &["a,a.b,é", "\u{feff} { \"a\" : { \"b\" : 1 } ,\r\n\"\\u0061\":{}, \"é\":\"\\\\\" } "],
        &["$value", "\"text\"", "[false]", "12"],
        &["a.b", &deep, r#"{"a":{"b":1},"a":2}"#, r#"{"a":{"b":1},"a":2}"#],
    ])
}
