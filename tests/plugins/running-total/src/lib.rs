//! Adds each key's running total to its records, and emits the total when the key has been quiet.

use serde::{Deserialize, Serialize};
use weir_sdk::prelude::*;

struct RunningTotal {
    totals: KeyedState<Total>,
    timers: Timers,
    quiet: Option<Duration>,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    ttl: Ttl,
    /// How long after a key's last record to emit its total.
    quiet: Option<Duration>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Total {
    amount: Decimal,
    due: Millis,
}

#[derive(Deserialize)]
struct Order {
    amount: Decimal,
}

impl Operator for RunningTotal {
    type Config = Config;
    type Input<'a> = Order;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        Ok(Self { totals: setup.keyed("totals", config.ttl), timers: setup.timers(), quiet: config.quiet })
    }

    fn process(&mut self, order: Order, cx: &mut Context) -> Result<()> {
        let mut total = self.totals.get_or_default(cx);
        total.amount += &order.amount;
        if let Some(quiet) = self.quiet {
            self.timers.cancel(cx, total.due);
            total.due = cx.time() + quiet.millis();
            self.timers.set(cx, total.due);
        }
        cx.keep().set("running.total", &total.amount)?.remove("secret");
        Ok(())
    }

    fn on_timer(&mut self, _: Millis, cx: &mut Context) -> Result<()> {
        self.totals.get(cx).map_or(Ok(()), |total| cx.emit(&*total))
    }
}

weir_sdk::export!(RunningTotal);
