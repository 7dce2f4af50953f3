//! The next version of the plugin that `weir plugin new totals` makes. It also counts orders, and takes over the first
//! version's totals.

use serde::{Deserialize, Serialize};
use weir_sdk::prelude::*;

struct RunningTotal {
    totals: KeyedState<Total>,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// How long a total outlives its last order.
    ttl: Ttl,
}

#[derive(Deserialize)]
struct Order {
    amount: Decimal,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Total {
    amount: Decimal,
    /// Since the upgrade, for a total that was taken over.
    orders: u64,
}

impl Operator for RunningTotal {
    type Config = Config;
    type Input<'a> = Order;
    const STATE_VERSION: u32 = 2;
    const MIGRATES_FROM: &[u32] = &[1];

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let from_first = |amount: Decimal| Ok(Total { amount, orders: 0 });
        Ok(Self { totals: setup.keyed("totals", config.ttl).with_migration(1, from_first) })
    }

    fn process(&mut self, order: Order, cx: &mut Context) -> Result<()> {
        let total = self.totals.update(cx, |total| {
            total.amount += &order.amount;
            total.orders += 1;
        });
        cx.keep().set("total", total.amount)?.set("orders", total.orders)?;
        Ok(())
    }
}

weir_sdk::export!(RunningTotal);
