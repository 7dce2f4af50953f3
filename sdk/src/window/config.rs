use std::{borrow::Cow, marker::PhantomData};

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use crate::prelude::*;

/// The config of a [`Windowed`](super::Windowed): the windows' keys, and those of the aggregate's config `C`.
///
/// `C` is read on its own, since `#[serde(flatten)]` would lose the place of a mistake and the digits of a number.
pub struct Config<C> {
    pub(super) shape: Shape,
    own: PhantomData<C>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Shape {
    /// Windows of this size, one after another.
    pub tumbling: Option<Duration>,
    /// Windows that overlap.
    pub hopping: Option<Hopping>,
    /// Windows of `size` that each give a result so far after `every` step.
    pub cumulating: Option<Hopping>,
    /// Windows by the calendar. A week starts on Monday.
    pub calendar: Option<Period>,
    /// Windows that end when a key has had no record for this long.
    pub session: Option<Duration>,
    /// Windows align to midnight in this IANA zone. The default is UTC.
    pub timezone: Option<String>,
    /// How long after its end a window takes late records, each of which corrects its result.
    pub allowed_lateness: Option<Duration>,
    /// How often an open window gives its result so far, if that has changed. `0` is after every record.
    pub early: Option<Duration>,
    /// `inserts` takes a change stream of a table that is only added to. Any other change is then a dead letter.
    pub changes: Option<Changes>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Changes {
    Inserts,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Hopping {
    /// The length of a window.
    pub size: Duration,
    /// The time from one result to the next.
    pub every: Duration,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Period {
    Week,
    Month,
    Quarter,
    Year,
}

impl<'de, C> Deserialize<'de> for Config<C> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { shape: Shape::deserialize(deserializer)?, own: PhantomData })
    }
}

impl<C: JsonSchema> JsonSchema for Config<C> {
    fn schema_name() -> Cow<'static, str> {
        C::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let (shape, own) = (Shape::json_schema(generator), C::json_schema(generator));
        let keys = [&shape, &own].into_iter().filter_map(|schema| schema.get("properties")?.as_object().cloned());
        let required = own.get("required").cloned().unwrap_or(serde_json::json!([]));
        json_schema!({"type": "object", "properties": serde_json::Map::from_iter(keys.flatten()), "required": required})
    }
}
