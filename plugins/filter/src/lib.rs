//! Keeps the records for which a SQL condition is true.

use serde::Deserialize;
use weir_sdk::{Condition, prelude::*};

struct Filter(Condition);

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// A condition, such as `amount >= 50 and status <> 'test'`.
    #[serde(rename = "where")]
    condition: String,
}

impl Operator for Filter {
    type Config = Config;
    type Input<'a> = ();

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        Condition::parse(&config.condition, setup).map(Self).map_err(|error| invalid(&["where"], error))
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        if self.0.holds(cx)? {
            cx.keep();
        }
        Ok(())
    }
}

weir_sdk::export!(Filter);

#[cfg(test)]
mod tests;
