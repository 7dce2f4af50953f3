use serde::Deserialize;
use weir_sdk::prelude::*;

/// Adds each order's amount, and drops those that are too small.
struct Amounts {
    least: Decimal,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// The smallest amount to keep.
    #[serde(default)]
    least: Decimal,
}

/// The host decodes only these fields.
#[derive(Deserialize)]
struct Order {
    price: Decimal,
    quantity: Decimal,
}

impl Operator for Amounts {
    type Config = Config;
    type Input<'a> = Order;

    fn open(config: Config, _: &mut Setup) -> Result<Self> {
        Ok(Self { least: config.least })
    }

    fn process(&mut self, order: Order, cx: &mut Context) -> Result<()> {
        let amount = &order.price * &order.quantity;
        if amount >= self.least {
            cx.keep().set("amount", amount)?;
        }
        Ok(())
    }
}

weir_sdk::export!(Amounts);

#[cfg(test)]
mod tests {
    use weir_sdk::testing::{Harness, json};

    use super::*;

    #[test]
    fn a_small_order_is_dropped() -> Result<()> {
        let mut harness = Harness::<Amounts>::open(json!({"least": 5}), &[])?;
        harness.push(0, json!({"price": 2, "quantity": 2}))?;
        harness.push(0, json!({"price": 2, "quantity": 3}))?;
        assert_eq!(harness.take_output(), [json!({"price": 2, "quantity": 3, "amount": 6})]);
        Ok(())
    }
}
