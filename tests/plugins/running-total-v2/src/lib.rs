//! `running-total` with its totals stored as cents. It says in each record that it made it, traps on a record that
//! has the field `poison`, and cannot migrate a total with a fraction of a cent.

use serde::Deserialize;
use weir_sdk::prelude::*;

struct RunningTotal {
    cents: KeyedState<i64>,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    ttl: Ttl,
}

#[derive(Deserialize)]
struct TotalV1 {
    amount: Decimal,
}

#[derive(Deserialize)]
struct Order {
    amount: i64,
    poison: Option<bool>,
}

impl Operator for RunningTotal {
    type Config = Config;
    type Input<'a> = Order;
    const STATE_VERSION: u32 = 2;
    const MIGRATES_FROM: &[u32] = &[1];

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let to_cents = |old: TotalV1| {
            (&old.amount * &100.into()).to_string().parse().map_err(|_| anyhow!("{} is not in cents", old.amount))
        };
        Ok(Self { cents: setup.keyed("totals", config.ttl).with_migration(1, to_cents) })
    }

    fn process(&mut self, order: Order, cx: &mut Context) -> Result<()> {
        assert!(order.poison.is_none(), "poisoned");
        let cents = self.cents.update(cx, |cents| *cents += order.amount * 100);
        cx.keep().set("running.total", cents / 100)?.set("by", "v2")?;
        Ok(())
    }
}

weir_sdk::export!(RunningTotal);
