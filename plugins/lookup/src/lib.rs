//! Adds a row of a table to each record. The host does the fetching.

use serde::Deserialize;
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
    /// The field that holds the row's key.
    by: String,
    /// The field to put the row in. The default is the table's name.
    into: Option<String>,
    /// What happens to a record that has no row.
    #[serde(default)]
    missing: Missing,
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
        Ok(Self { row: setup.lookup(&config.table, &[&config.by]), into, config })
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        match (cx.get(self.row).kind(), &self.config.missing) {
            (Kind::Missing, Missing::Drop) => {}
            (Kind::Missing, Missing::DeadLetter) => {
                bail!("the table `{}` has no row for this `{}`", self.config.table, self.config.by);
            }
            _ => _ = cx.keep().copy(&self.into, self.row),
        }
        Ok(())
    }
}

weir_sdk::export!(Lookup);
