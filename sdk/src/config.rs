//! Types for plugins' configs, and how a config is described and read.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use serde_path_to_error::Segment;
use weir_wit::duration;

use crate::{Error, Millis, Value};

/// A length of time, written as `250ms`, `10m`, `1h 30m` or `2d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration(Millis);

impl Duration {
    /// A duration of this many milliseconds.
    pub const fn from_millis(millis: u32) -> Self {
        Self(millis as Millis)
    }

    /// The length in milliseconds.
    pub const fn millis(self) -> Millis {
        self.0
    }
}

impl std::str::FromStr for Duration {
    type Err = duration::BadDuration;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        duration::parse(text).map(Self)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&duration::display(self.0))
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// How long an entry of keyed state outlives its last write, in stream time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    /// Written as a duration.
    After(Duration),
    /// Written as `forever`: the entry stays until it is removed.
    Forever,
}

impl<'de> Deserialize<'de> for Ttl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        match text.parse() {
            _ if text.eq_ignore_ascii_case("forever") => Ok(Self::Forever),
            Ok(Duration(0)) => Err(de::Error::custom("a TTL of zero remembers nothing; `forever` never expires")),
            Ok(duration) => Ok(Self::After(duration)),
            Err(error) => Err(de::Error::custom(format_args!("{error}, or `forever`"))),
        }
    }
}

macro_rules! written_as_text {
    ($name:ident, $description:literal) => {
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            // A bare number passes the schema, so that it gets the parser's message about units.
            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": ["string", "number"], "description": $description})
            }
        }
    };
}
written_as_text!(Duration, "A duration, such as 10m");
written_as_text!(Ttl, "A duration, such as 10m, or forever");

/// An error for [`Operator::open`](crate::Operator::open) that the host reports at the line of one setting,
/// given by the keys that lead to it.
pub fn invalid(path: &[&str], message: impl fmt::Display) -> Error {
    Error::new(ConfigError { path: path.iter().map(|&key| key.to_owned()).collect(), message: message.to_string() })
}

#[derive(Debug)]
pub(crate) struct ConfigError {
    pub path: Vec<String>,
    pub message: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.path.iter().try_for_each(|key| write!(f, "{key}: "))?;
        f.write_str(&self.message)
    }
}

impl std::error::Error for ConfigError {}

pub(crate) fn read<C: de::DeserializeOwned>(json: &str) -> Result<C, ConfigError> {
    serde_path_to_error::deserialize(Value::json(json).deserializer()).map_err(|error| {
        let path = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } | Segment::Enum { variant: key } => Some(key.clone()),
            Segment::Unknown => None,
        });
        ConfigError { path: path.collect(), message: error.inner().to_string() }
    })
}

/// The config's JSON Schema, in which structs allow no unknown keys.
#[cfg(target_arch = "wasm32")]
pub(crate) fn schema<C: JsonSchema>() -> String {
    use schemars::{generate::SchemaSettings, transform::RecursiveTransform};

    let close = RecursiveTransform(|schema: &mut Schema| {
        let has = |keyword| schema.get(keyword).is_some();
        let flattened = has("oneOf") || has("anyOf") || has("allOf");
        if has("properties") && !has("additionalProperties") && !flattened {
            schema.insert("additionalProperties".into(), false.into());
        }
    });
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<C>();
    if schema.get("type").is_some_and(|kind| kind == "null") {
        schema = json_schema!({"type": "object", "properties": {}});
    }
    schemars::transform::Transform::transform(&mut { close }, &mut schema);
    schema.to_value().to_string()
}
