use serde::Deserialize;
use weir_sdk::prelude::*;

/// Adds each key's running total to its orders.
struct RunningTotal {
    totals: KeyedState<Decimal>,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// How long a total outlives its last order.
    ttl: Ttl,
}

/// The host decodes only these fields.
#[derive(Deserialize)]
struct Order {
    amount: Decimal,
}

impl Operator for RunningTotal {
    type Config = Config;
    type Input<'a> = Order;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        Ok(Self { totals: setup.keyed("totals", config.ttl) })
    }

    fn process(&mut self, order: Order, cx: &mut Context) -> Result<()> {
        let total = self.totals.update(cx, |total| *total += &order.amount);
        cx.keep().set("total", total)?;
        Ok(())
    }
}

weir_sdk::export!(RunningTotal);

#[cfg(test)]
mod tests {
    use weir_sdk::testing::{Harness, json};

    use super::*;

    #[test]
    fn a_total_survives_a_restart() -> Result<()> {
        let mut harness = Harness::<RunningTotal>::open(json!({"ttl": "30d"}), &["customer"])?;
        harness.push(0, json!({"customer": "a", "amount": 2}))?;
        harness.restart()?;
        harness.push(1, json!({"customer": "a", "amount": 3}))?;
        assert_eq!(harness.take_output()[1]["total"], 5);
        Ok(())
    }
}
