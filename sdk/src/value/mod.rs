//! Field values, and how serde reads authors' types from them.

mod deserializer;
mod input;

use std::fmt;

pub(crate) use input::InputShape;
use serde::{Deserialize, Serialize, Serializer, ser::Error as _};
use serde_json::value::RawValue;
use weir_wit::{Cell, Kind};

use crate::{Decimal, Result, anyhow};

/// A field of a record or a row of a table, borrowed from the batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a>(pub(crate) Cell<'a>);

impl<'a> Value<'a> {
    /// Whether it is a number, text, and so on.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    /// Whether it is null or missing.
    #[inline]
    pub fn is_null(&self) -> bool {
        self.0.kind.is_null()
    }

    /// Whether it is Debezium's stand-in for a large value that Postgres left out of an update.
    pub fn is_unavailable(&self) -> bool {
        weir_wit::change::is_placeholder(self.0.bytes)
    }

    /// Its text, without quotes or escapes: `12.50`, `true`, `hello`, `{"a":1}`.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.0.bytes
    }

    /// The number that it is, or that its text spells.
    #[inline]
    pub fn decimal(&self) -> Result<Decimal> {
        Decimal::parse(self.0.bytes).ok_or_else(|| anyhow!("{self} is not a number"))
    }

    /// Reads it as one of your types. Numbers can be read from text, since Redis hashes hold only text.
    pub fn parse<T: Deserialize<'a>>(&self) -> Result<T> {
        Ok(T::deserialize(self.deserializer())?)
    }

    /// The text of a JSON object or array.
    pub(crate) fn json(json: &'a str) -> Self {
        Self(Cell::new(Kind::Json, json.as_bytes()))
    }
}

/// For messages: long values are cut.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 60;
        let text = String::from_utf8_lossy(&self.0.bytes[..self.0.bytes.len().min(SHOWN)]);
        let cut = if self.0.bytes.len() > SHOWN { "..." } else { "" };
        match self.kind() {
            Kind::Missing | Kind::Null => f.write_str("null"),
            Kind::Text | Kind::Bytes => write!(f, "{text:?}{cut}"),
            Kind::Bool | Kind::Number | Kind::Json => write!(f, "{text}{cut}"),
        }
    }
}

/// As JSON, with a number's digits unchanged.
impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = str::from_utf8(self.0.bytes).map_err(|_| S::Error::custom(format_args!("{self} is not text")))?;
        match self.kind() {
            Kind::Missing | Kind::Null => serializer.serialize_none(),
            Kind::Text | Kind::Bytes => serializer.serialize_str(text),
            Kind::Bool | Kind::Number | Kind::Json => serialize_json(text, serializer),
        }
    }
}

/// Puts JSON text into the output as it is.
pub(crate) fn serialize_json<S: Serializer>(json: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serde_json::from_str::<&RawValue>(json).map_err(S::Error::custom)?.serialize(serializer)
}
