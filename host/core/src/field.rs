//! The names by which pipelines and plugins reach into a record.

use std::{fmt, str::FromStr};

use crate::spelling;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// The names that lead to a part of the value. With none it is the whole value, `$value`.
    Value(Vec<String>),
    /// The same for the key.
    Key(Vec<String>),
    /// What a change does.
    Op,
    /// The same for a change's envelope, starting with `before` or `source`.
    Envelope(Vec<String>),
    Header(String),
    Topic,
    Partition,
    Offset,
    Timestamp,
}

impl Field {
    /// Whether the value has to be decoded to read it.
    pub fn is_inside_value(&self) -> bool {
        matches!(self, Self::Value(names) if !names.is_empty())
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const SPECIAL: [&str; 10] = [
            "$key",
            "$value",
            "$header.NAME",
            "$topic",
            "$partition",
            "$offset",
            "$timestamp",
            "$op",
            "$before",
            "$source",
        ];
        let split = |path| weir_wit::path::split(path).map_err(|error| error.to_string());
        let first = text.split('.').next().unwrap_or_default();
        Ok(match text {
            "$value" => Self::Value(Vec::new()),
            "$op" => Self::Op,
            _ if first == "$key" => Self::Key(split(text)?.split_off(1)),
            _ if ["$before", "$source"].contains(&first) => Self::Envelope(split(&text[1..])?),
            "$topic" => Self::Topic,
            "$partition" => Self::Partition,
            "$offset" => Self::Offset,
            "$timestamp" => Self::Timestamp,
            _ if let Some(name) = text.strip_prefix("$header.") => Self::Header(name.to_owned()),
            _ if text.starts_with('$') => {
                let unknown = spelling::unknown("field", text, SPECIAL);
                return Err(format!("{unknown}. For a name that starts with `$`, write `\\$`"));
            }
            _ => Self::Value(split(text)?),
        })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let join = |names: &[String]| {
            names.iter().map(|name| name.replace('\\', r"\\").replace('.', r"\.")).collect::<Vec<_>>().join(".")
        };
        match self {
            Self::Value(names) if names.is_empty() => f.write_str("$value"),
            Self::Value(names) => write!(f, "{}{}", if names[0].starts_with('$') { "\\" } else { "" }, join(names)),
            Self::Key(names) if names.is_empty() => f.write_str("$key"),
            Self::Key(names) => write!(f, "$key.{}", join(names)),
            Self::Op => f.write_str("$op"),
            Self::Envelope(names) => write!(f, "${}", join(names)),
            Self::Header(name) => write!(f, "$header.{name}"),
            Self::Topic => f.write_str("$topic"),
            Self::Partition => f.write_str("$partition"),
            Self::Offset => f.write_str("$offset"),
            Self::Timestamp => f.write_str("$timestamp"),
        }
    }
}
