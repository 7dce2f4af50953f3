//! `running-total` with the first layout of its state, and a way back to it from the cents of `running-total-v2`.

use serde::{Deserialize, Serialize};
use weir_sdk::prelude::*;

struct TwoWay(KeyedState<Amount>);

#[derive(Deserialize, JsonSchema)]
struct Config {
    ttl: Ttl,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Amount {
    amount: Decimal,
}

impl Operator for TwoWay {
    type Config = Config;
    type Input<'a> = Amount;
    const MIGRATES_FROM: &[u32] = &[2];

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let from_cents = |cents: i64| Ok(Amount { amount: (cents / 100).into() });
        Ok(Self(setup.keyed("totals", config.ttl).with_migration(2, from_cents)))
    }

    fn process(&mut self, order: Amount, cx: &mut Context) -> Result<()> {
        let total = self.0.update(cx, |total| total.amount += &order.amount);
        cx.keep().set("running.total", &total.amount)?;
        Ok(())
    }
}

weir_sdk::export!(TwoWay);
