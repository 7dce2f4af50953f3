//! JSON values: their fields, their edits, and cells as JSON.

pub mod edit;
mod habits;
mod parsed;
mod scanner;
mod tree;

use std::borrow::Cow;

pub use habits::Habits;
pub use parsed::Json;
pub use scanner::{Invalid, Scanner};
pub(crate) use tree::Tree;
use weir_core::batch::{Arena, Span};
use weir_wit::{Cell, Kind};

#[inline]
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Checks that bytes are one JSON value.
pub fn validate(json: &[u8]) -> Result<(), String> {
    kind_of(json).map(drop)
}

#[inline]
fn kind_of(json: &[u8]) -> Result<Kind, String> {
    let checked =
        Scanner::new(json).and_then(|mut scanner| scanner.value(0).and_then(|kind| scanner.end().map(|()| kind)));
    checked.map_err(|invalid| invalid.to_string())
}

/// The cell that a JSON text stands for, such as `Text` for a string, with its bytes in the arena.
#[inline]
pub fn to_cell(arena: &mut Arena, json: Span) -> Result<Span, String> {
    let text = arena.get(json).bytes;
    match kind_of(text)? {
        Kind::Null => Ok(Span::NULL),
        Kind::Text => {
            let mut scanner = Scanner::new(text).map_err(|invalid| invalid.to_string())?;
            scanner.peek();
            let start = json.range().start + scanner.at + 1;
            match scanner.string().map_err(|invalid| invalid.to_string())? {
                Cow::Borrowed(plain) => Ok(Span::new(Kind::Text, start, plain.len())),
                Cow::Owned(unescaped) => Ok(arena.push(Cell::new(Kind::Text, &unescaped))),
            }
        }
        kind => Ok(Span::new(kind, json.range().end - text.trim_ascii_start().len(), text.trim_ascii().len())),
    }
}

/// Valid JSON without the space between its tokens.
pub fn minify(json: &[u8]) -> Vec<u8> {
    let (mut in_string, mut escaped) = (false, false);
    let needed = |&byte: &u8| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    };
    json.iter().copied().filter(needed).collect()
}

/// Appends a cell as JSON. Missing is null.
#[inline]
pub fn write(cell: Cell, out: &mut Vec<u8>) -> Result<(), String> {
    match cell.kind {
        Kind::Missing | Kind::Null => out.extend_from_slice(b"null"),
        Kind::Bool | Kind::Number | Kind::Json => out.extend_from_slice(cell.bytes),
        Kind::Text if cell.bytes.iter().all(|byte| !matches!(byte, ..b' ' | b'"' | b'\\' | 0x80..)) => {
            out.push(b'"');
            out.extend_from_slice(cell.bytes);
            out.push(b'"');
        }
        Kind::Text | Kind::Bytes => {
            let text = str::from_utf8(cell.bytes).map_err(|_| "the value is not UTF-8 text")?;
            serde_json::to_writer(out, text).expect("a Vec takes all");
        }
    }
    Ok(())
}

/// Appends text as a JSON string.
#[inline]
pub fn write_text(text: &str, out: &mut Vec<u8>) {
    write(Cell::text(text), out).expect("it is UTF-8");
}

/// Appends a member's name and its colon, after a comma unless it is the object's first.
#[inline]
pub fn write_name(name: &str, out: &mut Vec<u8>) {
    separate(b'{', out);
    write_text(name, out);
    out.push(b':');
}

/// Appends a comma, unless the array or the object has only just been opened.
#[inline]
pub fn separate(opening: u8, out: &mut Vec<u8>) {
    if out.last() != Some(&opening) {
        out.push(b',');
    }
}

/// The name and the JSON text of each member. None if the valid JSON is no object.
pub fn members(json: &[u8]) -> Option<Vec<(String, &[u8])>> {
    let (mut scanner, mut members) = (Scanner::new(json).ok()?, Vec::new());
    (scanner.peek() == b'{').then_some(())?;
    let member = |scanner: &mut Scanner, _, name: &[u8]| {
        scanner.peek();
        let start = scanner.at;
        scanner.value(1).map(|_| members.push((String::from_utf8_lossy(name).into_owned(), &json[start..scanner.at])))
    };
    scanner.object(member).and_then(|()| scanner.end()).ok()?;
    Some(members)
}

/// The text of a JSON string, or any other value as it is written. None for null.
pub fn unquoted(json: &[u8]) -> Option<Cow<'_, [u8]>> {
    match json {
        b"null" => None,
        [b'"', ..] => Some(Scanner::new(json).and_then(|mut scanner| scanner.string()).unwrap_or(json.into())),
        _ => Some(json.into()),
    }
}
