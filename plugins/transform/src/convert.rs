//! The steps that change one value into another. Null stays null, and nothing is rounded.

use jiff::{Timestamp, fmt::strtime, tz::TimeZone};
use serde::Deserialize;
use weir_sdk::{
    prelude::*,
    time::{self, Spelling},
};

use crate::node::Node;

pub enum Conversion {
    /// With this JSON.
    Mask(String),
    Cast(Cast),
    Time(Spelling, TimeFormat),
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Cast {
    Text,
    Number,
    Integer,
    Boolean,
}

pub enum TimeFormat {
    /// A count of so many milliseconds each.
    Count(Millis),
    Rfc3339,
    Pattern(String),
}

impl TimeFormat {
    pub fn parse(text: &str) -> Result<Self> {
        let is_pattern = || {
            text.contains('%') && strtime::format(text, &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC)).is_ok()
        };
        Ok(match &*text.trim().to_ascii_lowercase() {
            "s" => Self::Count(1000),
            "ms" => Self::Count(1),
            "rfc3339" => Self::Rfc3339,
            _ if is_pattern() => Self::Pattern(text.to_owned()),
            _ => bail!("`to` is `{text}`: expected rfc3339, s, ms, or a format as for strftime, such as %Y-%m-%d"),
        })
    }

    fn write(&self, time: Millis, zone: Option<&TimeZone>) -> Result<Node<'static>> {
        let instant = Timestamp::from_millisecond(time)?;
        Ok(match (self, zone) {
            (Self::Count(unit), _) => Node::Json(time.div_euclid(*unit).to_string().into()),
            (Self::Rfc3339, None) => Node::text(&instant.to_string()),
            (Self::Rfc3339, Some(zone)) => {
                Node::text(&instant.display_with_offset(zone.to_offset(instant)).to_string())
            }
            (Self::Pattern(pattern), _) => Node::text(&strtime::format(
                pattern,
                &instant.to_zoned_datetime(zone.cloned().unwrap_or(TimeZone::UTC)),
            )?),
        })
    }
}

impl Conversion {
    pub fn apply<'a>(&'a self, node: &mut Node<'a>) -> Result<()> {
        if node.is_null() {
            // A masked null is written back, since only an edited record loses a change's `before` and repeated names.
            if let Self::Mask(_) = self {
                *node = Node::Json("null".into());
            }
            return Ok(());
        }
        let scalar = || node.scalar()?.ok_or_else(|| anyhow!("it is an object or an array"));
        *node = match self {
            Self::Mask(json) => Node::Json(json.into()),
            Self::Time(from, to) => to.write(time::parse(&scalar()?, from)?, from.timezone.as_ref())?,
            Self::Cast(Cast::Text) => {
                Node::text(&node.scalar()?.map_or_else(|| serde_json::to_string(node).map(Into::into), Ok)?)
            }
            Self::Cast(Cast::Number) => Node::Json(number(&scalar()?)?.to_string().into()),
            Self::Cast(Cast::Integer) => {
                let exact = number(&scalar()?)?;
                ensure!(exact == exact.round(0), "{exact} is not a whole number");
                Node::Json(exact.round(0).to_string().into())
            }
            Self::Cast(Cast::Boolean) => match &*scalar()?.trim().to_ascii_lowercase() {
                "true" | "1" => Node::Json("true".into()),
                "false" | "0" => Node::Json("false".into()),
                other => bail!("`{other:.60}` is not true, false, 1 or 0"),
            },
        };
        Ok(())
    }
}

fn number(text: &str) -> Result<Decimal> {
    match text {
        "true" | "false" => Ok(i64::from(text == "true").into()),
        _ => text.parse(),
    }
}
