//! The steps as the pipeline file has them.

use indexmap::IndexMap;
use serde::Deserialize;
use weir_sdk::{
    Error,
    prelude::*,
    time::{self, Spelling, TimeUnit},
};

use crate::{
    convert::{Cast, Conversion, TimeFormat},
    draft::Path,
    steps::Step,
};

#[derive(Deserialize, JsonSchema)]
pub struct Config {
    /// What to do, in order. Each step has one key, and sees what the earlier ones did.
    steps: Vec<Written>,
}

#[derive(Deserialize, JsonSchema)]
struct Written {
    /// The only fields to keep, in this order.
    select: Option<Vec<String>>,
    /// What to remove.
    drop: Option<Vec<String>>,
    /// A map from the old name to the new.
    rename: Option<IndexMap<String, String>>,
    /// A map from a field to the place of its copy, such as `$key` or `$header.NAME`.
    copy: Option<IndexMap<String, String>>,
    /// A map from a field to the value that it is to have.
    set: Option<IndexMap<String, serde_json::Value>>,
    /// A map from a field to the value that hides it, unless it is null or missing.
    mask: Option<IndexMap<String, serde_json::Value>>,
    /// A map from a field to its new type.
    cast: Option<IndexMap<String, Cast>>,
    /// Lifts the fields of nested objects to the top, with their names joined by this.
    flatten: Option<String>,
    /// Writes a time in another way.
    time: Option<Time>,
}

#[derive(Deserialize, JsonSchema)]
struct Time {
    /// The field that has the time.
    field: String,
    /// `rfc3339`, `s`, `ms`, or a format as for strftime, such as `%Y-%m-%d`.
    to: String,
    /// How the field is written, as for strptime, if it is not RFC 3339 or a count since 1970.
    format: Option<String>,
    /// Of a count: `s`, `ms`, `us` or `ns`. The default is to tell it from the size.
    unit: Option<String>,
    /// The IANA zone to write in, and to read a time without an offset in. The default for writing is UTC.
    timezone: Option<String>,
}

impl Config {
    pub fn steps(self) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for (index, written) in self.steps.into_iter().enumerate() {
            steps.extend(written.steps().map_err(|why| invalid(&["steps", &index.to_string()], why))?);
        }
        Ok(steps)
    }
}

impl Written {
    fn steps(self) -> Result<Vec<Step>> {
        let Self { select, drop, rename, copy, set, mask, cast, flatten, time } = self;
        let convert = |field: &str, conversion| Ok(Step::Convert(Path::to_change(field)?, conversion));
        let transfer = |pairs: IndexMap<String, String>, moves: bool| {
            let from = |field| if moves { Path::to_change(field) } else { Path::to_read(field) };
            let pairs = pairs.iter().map(|(source, target)| Ok((from(source)?, Path::to_change(target)?)));
            Ok(vec![Step::Transfer { pairs: pairs.collect::<Result<_>>()?, moves }])
        };
        let given: [Option<Result<Vec<Step>>>; _] = [
            select.map(|fields| {
                Ok(vec![Step::Select(fields.iter().map(|field| Path::of_value(field)).collect::<Result<_>>()?)])
            }),
            drop.map(|fields| fields.iter().map(|field| Path::to_change(field).map(Step::Drop)).collect()),
            rename.map(|pairs| transfer(pairs, true)),
            copy.map(|pairs| transfer(pairs, false)),
            set.map(|values| {
                values.iter().map(|(field, value)| Ok(Step::Set(Path::to_change(field)?, value.to_string()))).collect()
            }),
            mask.map(|values| {
                values.iter().map(|(field, value)| convert(field, Conversion::Mask(value.to_string()))).collect()
            }),
            cast.map(|types| types.iter().map(|(field, &to)| convert(field, Conversion::Cast(to))).collect()),
            flatten.map(|separator| Ok(vec![Step::Flatten(separator)])),
            time.map(|time| Ok(vec![convert(&time.field, time.conversion()?)?])),
        ];
        let mut given = given.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(only), None) => only,
            _ => bail!("a step has exactly one key. Start each with its own `- `"),
        }
    }
}

impl Time {
    fn conversion(&self) -> Result<Conversion> {
        let unit = |name: &String| {
            let named = TimeUnit::NAMES.iter().find(|(own, _)| own.eq_ignore_ascii_case(name.trim()));
            named.map(|&(_, unit)| unit).ok_or_else(|| anyhow!("`{name}` is not a unit: expected s, ms, us or ns"))
        };
        self.format.as_deref().map_or(Ok(()), time::check_format).map_err(Error::msg)?;
        let from = Spelling {
            unit: self.unit.as_ref().map(unit).transpose()?,
            timezone: self.timezone.as_deref().map(time::zone).transpose().map_err(Error::msg)?,
            format: self.format.clone(),
        };
        Ok(Conversion::Time(from, TimeFormat::parse(&self.to)?))
    }
}
