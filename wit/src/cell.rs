//! One field of one row.

/// What a cell holds, whatever format the record came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// The record has no such field, or the table no such row. No bytes.
    Missing = 0,
    /// No bytes.
    Null = 1,
    /// `true` or `false`.
    Bool = 2,
    /// Decimal text, as in JSON, with every digit kept.
    Number = 3,
    /// UTF-8, with no quotes or escapes.
    Text = 4,
    /// JSON text: an object or an array in a batch, any value in an answer.
    Json = 5,
    /// Bytes that need not be text.
    Bytes = 6,
}

impl Kind {
    /// The kind in the low four bits.
    #[inline]
    pub fn from_bits(bits: u32) -> Self {
        match bits & 0xf {
            0 => Self::Missing,
            1 => Self::Null,
            2 => Self::Bool,
            3 => Self::Number,
            4 => Self::Text,
            5 => Self::Json,
            _ => Self::Bytes,
        }
    }

    /// A cell's `u32` tag: its length times 16, plus its kind.
    #[inline]
    pub fn tag(self, len: usize) -> u32 {
        assert!(len <= Cell::MAX_LEN, "a value is larger than 256 MiB");
        (len as u32) << 4 | self as u32
    }

    /// Null or missing, which SQL treats alike.
    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self, Self::Missing | Self::Null)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    pub kind: Kind,
    pub bytes: &'a [u8],
}

impl<'a> Cell<'a> {
    pub const MAX_LEN: usize = (1 << 28) - 1;
    pub const MISSING: Self = Self { kind: Kind::Missing, bytes: &[] };
    pub const NULL: Self = Self { kind: Kind::Null, bytes: &[] };

    #[inline]
    pub fn new(kind: Kind, bytes: &'a [u8]) -> Self {
        Self { kind, bytes }
    }

    #[inline]
    pub fn text(text: &'a str) -> Self {
        Self::new(Kind::Text, text.as_bytes())
    }
}
