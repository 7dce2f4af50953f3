//! The names by which pipelines and plugins reach into a record.

use std::{fmt, str::FromStr};

use crate::spelling;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// The names that lead to a part of the value. With none it is the whole value, `$value`.
    Value(Vec<String>),
    Key,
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
        const SPECIAL: [&str; 7] = ["$key", "$value", "$header.NAME", "$topic", "$partition", "$offset", "$timestamp"];
        Ok(match text {
            "$value" => Self::Value(Vec::new()),
            "$key" => Self::Key,
            "$topic" => Self::Topic,
            "$partition" => Self::Partition,
            "$offset" => Self::Offset,
            "$timestamp" => Self::Timestamp,
            _ if let Some(name) = text.strip_prefix("$header.") => Self::Header(name.to_owned()),
            _ if text.starts_with('$') => {
                let unknown = spelling::unknown("field", text, SPECIAL);
                return Err(format!("{unknown}. For a name that starts with `$`, write `\\$`"));
            }
            _ => Self::Value(weir_wit::path::split(text).map_err(|error| error.to_string())?),
        })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Value(names) if names.is_empty() => f.write_str("$value"),
            Self::Value(names) => {
                let path = names.iter().map(|name| name.replace('\\', r"\\").replace('.', r"\.")).collect::<Vec<_>>();
                write!(f, "{}{}", if names[0].starts_with('$') { "\\" } else { "" }, path.join("."))
            }
            Self::Key => f.write_str("$key"),
            Self::Header(name) => write!(f, "$header.{name}"),
            Self::Topic => f.write_str("$topic"),
            Self::Partition => f.write_str("$partition"),
            Self::Offset => f.write_str("$offset"),
            Self::Timestamp => f.write_str("$timestamp"),
        }
    }
}
