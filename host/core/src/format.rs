//! The formats of keys and values, and what the host remembers of a record that is not plain JSON.

use weir_wit::change::Op;

use crate::batch::Span;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    #[default]
    Json,
    Raw,
    Avro,
    Protobuf,
    /// JSON in Kafka Connect's envelope of `schema` and `payload`.
    ConnectJson,
    /// With that envelope or without. As a key's format, like the next, it leaves any other key raw.
    DebeziumJson,
    DebeziumAvro,
}

/// What a schema is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Avro,
    Protobuf,
    Connect,
}

impl Format {
    /// The first five are also for keys.
    pub const NAMES: [(&str, Self); 7] = [
        ("json", Self::Json),
        ("raw", Self::Raw),
        ("avro", Self::Avro),
        ("protobuf", Self::Protobuf),
        ("connect-json", Self::ConnectJson),
        ("debezium-json", Self::DebeziumJson),
        ("debezium-avro", Self::DebeziumAvro),
    ];

    #[inline]
    pub fn is_debezium(self) -> bool {
        matches!(self, Self::DebeziumJson | Self::DebeziumAvro)
    }

    /// Whether operators see its bytes as they are.
    #[inline]
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Json | Self::Raw)
    }

    /// Of a format whose records do not carry their schema.
    #[inline]
    pub fn binary_language(self) -> Option<Language> {
        match self {
            Self::Avro | Self::DebeziumAvro => Some(Language::Avro),
            Self::Protobuf => Some(Language::Protobuf),
            _ => None,
        }
    }

    /// The same encoding, for rows with no envelope of a change.
    pub fn of_rows(self) -> Self {
        match self {
            Self::DebeziumJson => Self::Json,
            Self::DebeziumAvro => Self::Avro,
            other => other,
        }
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

/// Where a record says which schema it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Framing {
    Prefix,
    Header,
    None,
}

/// The key or the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Key,
    Value,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Key, Self::Value];

    pub fn name(self) -> &'static str {
        ["key", "value"][self as usize]
    }

    /// The name in a pipeline file of one of its settings, such as `format`.
    pub fn setting(self, name: &str) -> String {
        format!("{}{name}", ["key_", ""][self as usize])
    }
}

/// A schema as it is written, with those that it refers to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SchemaText {
    /// What others import it as.
    pub name: String,
    pub text: String,
    pub imports: Vec<Self>,
    /// Its subject and version, if it came from the registry as another's reference.
    pub registered: Option<(String, i64)>,
}

/// A schema from the pipeline file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GivenSchema {
    pub text: SchemaText,
    /// Of Protobuf. None for the file's only one.
    pub message: Option<String>,
}

/// A key or a value as it was read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Part {
    /// An index into the batch's `schemas`.
    pub schema: Option<u16>,
    /// Without its schema's id.
    pub body: Span,
    /// Missing until it is needed, and for a key that is raw.
    pub json: Span,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Form {
    /// By [`Side`].
    pub parts: [Part; 2],
    /// The record's `value` for as long as no operator has changed it.
    pub row: Span,
    pub op: Option<Op>,
    /// Differs from `op` if an operator has set that.
    pub read_op: Option<Op>,
    /// A delete that had no value. Its row is its key.
    pub is_tombstone: bool,
}

impl Form {
    #[inline]
    pub fn part(&self, side: Side) -> Part {
        self.parts[side as usize]
    }
}
