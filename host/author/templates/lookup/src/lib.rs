use serde::Deserialize;
use weir_sdk::prelude::*;

/// Prices each order from a table. The host has fetched the row before `process` is called.
struct Pricing {
    product: Field,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// The one of the pipeline's `tables` that has the prices.
    table: String,
}

/// The host decodes only these fields.
#[derive(Deserialize)]
struct Order {
    quantity: Decimal,
}

#[derive(Deserialize)]
struct Product {
    price: Decimal,
}

impl Operator for Pricing {
    type Config = Config;
    type Input<'a> = Order;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        Ok(Self { product: setup.lookup(&config.table, &["product_id"]) })
    }

    fn process(&mut self, order: Order, cx: &mut Context) -> Result<()> {
        let product: Option<Product> = cx.get(self.product).parse()?;
        // An error makes the record a dead letter.
        let Some(product) = product else { bail!("the product is not in the table") };
        cx.keep().set("amount", &product.price * &order.quantity)?;
        Ok(())
    }
}

weir_sdk::export!(Pricing);

#[cfg(test)]
mod tests {
    use weir_sdk::testing::{Harness, json};

    use super::*;

    #[test]
    fn an_unknown_product_is_a_dead_letter() -> Result<()> {
        let mut harness = Harness::<Pricing>::open(json!({"table": "products"}), &[])?;
        harness.set_row("products", "7", json!({"price": 3}));
        harness.push(0, json!({"product_id": 7, "quantity": 2}))?;
        harness.push(0, json!({"product_id": 8, "quantity": 2}))?;
        assert_eq!(harness.take_output()[0]["amount"], 6);
        assert_eq!(harness.take_dead_letters()[0].record["product_id"], 8);
        Ok(())
    }
}
