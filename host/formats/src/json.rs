//! Reads chosen fields from JSON in one validating pass, and writes cells as JSON.

use jiter::{Jiter, JiterError, Peek};
use weir_core::batch::{Arena, Span};
use weir_wit::{Cell, Kind};

/// The fields wanted from a value, as a tree of names.
#[derive(Debug, Default)]
pub(crate) struct Tree {
    /// Where this part of the value goes.
    pub column: Option<usize>,
    pub children: Vec<(String, Tree)>,
}

impl Tree {
    pub fn insert(&mut self, path: &[String], column: usize) {
        let Some((name, rest)) = path.split_first() else { return self.column = Some(column) };
        let place = self.children.iter().position(|(child, _)| child == name).unwrap_or_else(|| {
            self.children.push((name.clone(), Self::default()));
            self.children.len() - 1
        });
        self.children[place].1.insert(rest, column);
    }

    #[inline]
    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|(child, _)| child == name).map(|(_, tree)| tree)
    }

    /// Makes the fields below this one missing.
    pub fn clear_below(&self, row: &mut [Span]) {
        for (_, child) in &self.children {
            child.column.inspect(|&column| row[column] = Span::MISSING);
            child.clear_below(row);
        }
    }

    /// Fills the row from the JSON text at `json`. Fields that it lacks are left as they are.
    #[inline]
    pub fn read(&self, arena: &mut Arena, json: Span, row: &mut [Span]) -> Result<(), String> {
        let text = without_bom(&arena.0[json.range()]);
        let start = json.range().end - text.len();
        let mut reader = Reader { parser: Jiter::new(text), start, unescaped: Vec::new(), end: arena.0.len() };
        if simdutf8::basic::from_utf8(text).is_err() {
            return Err("it is not UTF-8 text".into());
        }
        let read = reader.value(self, row).and_then(|()| reader.parser.finish());
        read.map_err(|error| format!("{} at byte {}", error.error_type, error.index))?;
        let unescaped = reader.unescaped;
        arena.0.extend_from_slice(&unescaped);
        Ok(())
    }
}

struct Reader<'a> {
    parser: Jiter<'a>,
    /// Where the text starts in the arena.
    start: usize,
    /// Strings that had escapes. They will be put at the arena's `end`.
    unescaped: Vec<u8>,
    end: usize,
}

impl Reader<'_> {
    fn value(&mut self, tree: &Tree, row: &mut [Span]) -> Result<(), JiterError> {
        let peek = self.parser.peek()?;
        let from = self.parser.current_index();
        let kind = match peek {
            Peek::String if let Some(column) = tree.column => {
                row[column] = self.text(from)?;
                return Ok(());
            }
            Peek::Object if !tree.children.is_empty() => {
                self.members(tree, row)?;
                Kind::Json
            }
            _ => {
                self.parser.known_skip(peek)?;
                match peek {
                    Peek::Null => Kind::Null,
                    Peek::True | Peek::False => Kind::Bool,
                    Peek::Object | Peek::Array => Kind::Json,
                    _ => Kind::Number,
                }
            }
        };
        if let Some(column) = tree.column {
            let len = if kind == Kind::Null { 0 } else { self.parser.current_index() - from };
            row[column] = Span::new(kind, self.start + from, len);
        }
        Ok(())
    }

    #[inline]
    fn members(&mut self, tree: &Tree, row: &mut [Span]) -> Result<(), JiterError> {
        let mut member = self.parser.known_object()?.map(|name| tree.child(name));
        while let Some(wanted) = member {
            match wanted {
                Some(child) => {
                    // Of a repeated name, the last counts.
                    child.clear_below(row);
                    self.value(child, row)?;
                }
                None => self.parser.next_skip()?,
            }
            member = self.parser.next_key()?.map(|name| tree.child(name));
        }
        Ok(())
    }

    #[inline]
    fn text(&mut self, from: usize) -> Result<Span, JiterError> {
        let raw = self.parser.known_bytes()?;
        if !raw.contains(&b'\\') {
            return Ok(Span::new(Kind::Text, self.start + from + 1, raw.len()));
        }
        let mut again = Jiter::new(self.parser.slice_to_current(from));
        let text = again.next_str().map_err(|error| JiterError { index: from + error.index, ..error })?;
        self.unescaped.extend_from_slice(text.as_bytes());
        Ok(Span::new(Kind::Text, self.end + self.unescaped.len() - text.len(), text.len()))
    }
}

#[inline]
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Checks that bytes are one JSON value.
pub fn validate(json: &[u8]) -> Result<(), String> {
    simdutf8::basic::from_utf8(json).map_err(|_| "it is not UTF-8 text")?;
    let mut parser = Jiter::new(json);
    let skipped = parser.next_skip().and_then(|()| parser.finish());
    skipped.map_err(|error| format!("{} at byte {}", error.error_type, error.index))
}

/// The cell that a JSON text stands for, such as `Text` for a string, with its bytes in the arena.
#[inline]
pub fn to_cell(arena: &mut Arena, json: Span) -> Result<Span, String> {
    let mut row = [Span::MISSING];
    Tree { column: Some(0), children: Vec::new() }.read(arena, json, &mut row)?;
    Ok(row[0])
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
        Kind::Text | Kind::Bytes => {
            let text = str::from_utf8(cell.bytes).map_err(|_| "the value is not UTF-8 text")?;
            serde_json::to_writer(out, text).expect("a Vec takes all");
        }
    }
    Ok(())
}
