//! What host and plugins both know of change streams.

/// What a change does to its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// The row is new.
    Create,
    /// The row has new values.
    Update,
    /// The row is gone. The record has what is known of it, which may be only its key.
    Delete,
    /// The row as a snapshot found it.
    Read,
    /// All rows are gone. The record has no value.
    Truncate,
}

impl Op {
    const LETTERS: [(Self, &str); 5] =
        [(Self::Create, "c"), (Self::Update, "u"), (Self::Delete, "d"), (Self::Read, "r"), (Self::Truncate, "t")];

    /// From Debezium's letter for it, which is what `$op` holds.
    #[inline]
    pub fn parse(letter: &[u8]) -> Option<Self> {
        Self::LETTERS.iter().find(|(_, own)| own.as_bytes() == letter).map(|&(op, _)| op)
    }

    /// Debezium's letter for it.
    pub fn letter(self) -> &'static str {
        Self::LETTERS[self as usize].1
    }
}

/// Postgres leaves a large value out of an update that did not change it, and Debezium writes this in its place.
pub const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// The placeholder as text, as bytes, and as a UUID.
pub const PLACEHOLDER_TEXTS: [&str; 3] =
    [PLACEHOLDER, "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==", "b68a35a7-17ad-35b3-af2a-ae46edb4545a"];

/// How it starts in an array of numbers, which has one for each of its bytes.
pub const PLACEHOLDER_NUMBERS: [&str; 2] =
    ["[95,95,100,101,98,101,122,105,117,109,95,117,110,", "[95.0,95.0,100.0,101.0,98.0,101.0,122.0,105.0,117.0,"];

/// How to be rid of placeholders, for messages.
pub const PLACEHOLDER_ADVICE: &str = "Postgres left it out as a large value that has not changed. Give the table \
    REPLICA IDENTITY FULL, or turn on Debezium's reselect-columns post processor";

/// Whether a column's text or JSON stands for a value that was left out.
pub fn is_placeholder(value: &[u8]) -> bool {
    let inner = [&b"[\""[..], b"{\"", b"\""].iter().find_map(|opening| value.strip_prefix(*opening));
    let is_text = |text: &&str| match inner {
        Some(inner) => inner.strip_prefix(text.as_bytes()).is_some_and(|rest| rest.starts_with(b"\"")),
        None => value == text.as_bytes(),
    };
    PLACEHOLDER_TEXTS.iter().any(is_text) || PLACEHOLDER_NUMBERS.iter().any(|start| value.starts_with(start.as_bytes()))
}
