//! Keeps the records for which a SQL condition is true.

use serde::Deserialize;
use weir_sdk::{Condition, prelude::*};

pub(crate) struct Filter(Condition);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {
    /// A condition, such as `amount >= 50 and status <> 'test'`.
    #[serde(rename = "where")]
    condition: String,
}

impl Operator for Filter {
    type Config = Config;
    type Input<'a> = ();

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let condition = Condition::parse(&config.condition, setup).map_err(|error| invalid(&["where"], error))?;
        // A condition on `$op` chooses among changes, and any other among rows.
        if !condition.reads("$op") {
            setup.takes_changes();
        }
        Ok(Self(condition))
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        if matches!(cx.op(), Some(Op::Delete | Op::Truncate)) || self.0.holds(cx)? {
            cx.keep();
        } else {
            cx.exclude();
        }
        Ok(())
    }
}

weir_sdk::export!(Filter);

#[cfg(test)]
mod tests;
