//! Adds a row of a table to each record. The host does the fetching.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use weir_sdk::prelude::*;

struct Lookup {
    config: Config,
    into: String,
    row: Field,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// One of the pipeline's `tables`.
    table: String,
    /// The field that holds the row's key; or a list, with one for each `{}` of the table's `key`.
    by: Fields,
    /// The row's fields to take. The default is the whole row.
    columns: Option<Fields>,
    /// The field to put the row in. The default is the table's name.
    into: Option<String>,
    /// What happens to a record that has no row.
    #[serde(default)]
    missing: Missing,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Fields {
    One(String),
    Several(Vec<String>),
}

impl Fields {
    fn all(&self) -> &[String] {
        match self {
            Self::One(field) => std::slice::from_ref(field),
            Self::Several(fields) => fields,
        }
    }
}

/// Some of a row's fields. One that it lacks is null.
struct Chosen<'a>(&'a [String], IndexMap<Cow<'a, str>, &'a RawValue>);

impl Serialize for Chosen<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|name| (name, self.1.get(&**name))))
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Missing {
    #[default]
    Keep,
    Drop,
    DeadLetter,
}

impl Operator for Lookup {
    type Config = Config;
    type Input<'a> = ();

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let into = config.into.clone().unwrap_or_else(|| config.table.clone());
        weir_sdk::check_settable(&into).map_err(|error| invalid(&["into"], error))?;
        setup.takes_changes();
        let by: Vec<&str> = config.by.all().iter().map(|field| &**field).collect();
        Ok(Self { row: setup.lookup(&config.table, &by), into, config })
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        match (cx.get(self.row).kind(), &self.config.missing) {
            _ if matches!(cx.op(), Some(Op::Delete | Op::Truncate)) => _ = cx.keep(),
            (Kind::Missing, Missing::Drop) => cx.exclude(),
            (Kind::Missing, Missing::DeadLetter) => {
                bail!("the table `{}` has no row for this `{}`", self.config.table, self.config.by.all().join("`, `"));
            }
            (kind, _) if let Some(columns) = self.config.columns.as_ref().filter(|_| kind != Kind::Missing) => {
                let members = serde_json::from_slice(cx.get(self.row).bytes()).ok().filter(|_| kind == Kind::Json);
                let members =
                    members.ok_or_else(|| anyhow!("its row in the table `{}` has no columns", self.config.table))?;
                cx.keep().set(&self.into, Chosen(columns.all(), members))?;
            }
            _ => _ = cx.keep().copy(&self.into, self.row),
        }
        Ok(())
    }
}

weir_sdk::export!(Lookup);
