//! The best-selling products of each key in each window. The SDK does the windowing.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use weir_sdk::{
    prelude::*,
    window::{Aggregate, Window, Windowed},
};

struct TopN {
    n: usize,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// How many products to list.
    n: usize,
}

#[derive(Deserialize)]
struct Sale {
    product: String,
    amount: Decimal,
}

#[derive(Serialize)]
struct Rank<'a> {
    rank: usize,
    product: &'a str,
    revenue: &'a Decimal,
}

impl Aggregate for TopN {
    type Config = Config;
    type Input<'a> = Sale;
    /// The revenue of each product.
    type State = HashMap<String, Decimal>;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        // Every product is remembered, so `n` may change while windows are open.
        setup.state_depends_on("");
        Ok(Self { n: config.n })
    }

    fn add(&self, revenues: &mut Self::State, sale: Sale, _: &Context) {
        *revenues.entry(sale.product).or_default() += &sale.amount;
    }

    fn merge(&self, revenues: &mut Self::State, others: &Self::State) {
        others.iter().for_each(|(product, revenue)| *revenues.entry(product.clone()).or_default() += revenue);
    }

    fn finish(&mut self, revenues: &Self::State, window: &mut Window) -> Result<()> {
        let mut best: Vec<_> = revenues.iter().collect();
        // Ties go by name, since a `HashMap` has no order that lasts.
        best.sort_unstable_by_key(|&(product, revenue)| (std::cmp::Reverse(revenue), product));
        for (rank, (product, revenue)) in (1..=self.n).zip(best) {
            window.emit(Rank { rank, product, revenue })?;
        }
        Ok(())
    }
}

weir_sdk::export!(Windowed<TopN>);
