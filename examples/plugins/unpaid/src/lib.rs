//! Alerts when a payment does not follow its order in time.
//!
//! Orders and payments are two topics, so either may be read first, and a record may come before a timer that is due.
//! `process` therefore only takes notes. The timer decides, when both topics have been read past the deadline.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_sdk::prelude::*;

struct Unpaid {
    config: Config,
    /// When each key's order was placed, and when it was first paid.
    ordered: KeyedState<Millis>,
    paid: KeyedState<Millis>,
    timers: Timers,
    alerts: Counter,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// The topic of the payments. Records of any other are orders.
    payments: String,
    /// How long a payment may take.
    within: Duration,
    /// How long an order or a payment is remembered, to know it if it is sent again. It must be longer than `within`.
    remember: Duration,
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(rename = "$topic")]
    topic: &'a str,
}

#[derive(Serialize)]
struct Alert<'a> {
    order: Option<Value<'a>>,
    ordered_at: String,
    due_at: String,
}

impl Operator for Unpaid {
    type Config = Config;
    type Input<'a> = Record<'a>;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        if config.remember <= config.within {
            return Err(invalid(&["remember"], "it must be longer than `within`"));
        }
        let ttl = Ttl::After(config.remember);
        let (ordered, paid) = (setup.keyed("ordered", ttl), setup.keyed("paid", ttl));
        Ok(Self { config, ordered, paid, timers: setup.timers(), alerts: setup.counter("alerts") })
    }

    fn process(&mut self, record: Record, cx: &mut Context) -> Result<()> {
        ensure!(cx.key().first_null().is_none(), "it names no order");
        let time = cx.time();
        if time < cx.watermark() {
            cx.reject("late", "an alert may have been decided without it");
        } else if record.topic == self.config.payments {
            let first = self.paid.get(cx).map_or(time, |paid| time.min(*paid));
            self.paid.set(cx, first);
        } else if self.ordered.set_if_absent(cx, time) {
            // Just after the deadline, since a payment at the deadline is in time.
            self.timers.set(cx, time + self.config.within.millis() + 1);
        }
        Ok(())
    }

    fn on_timer(&mut self, time: Millis, cx: &mut Context) -> Result<()> {
        if self.paid.get(cx).is_some_and(|paid| *paid < time) {
            return Ok(());
        }
        let (due, text) = (time - 1, |time| Timestamp::from_millisecond(time).map(|time| time.to_string()));
        self.alerts.add(1);
        let order = cx.key().values().next();
        cx.emit(Alert { order, ordered_at: text(due - self.config.within.millis())?, due_at: text(due)? })
    }
}

weir_sdk::export!(Unpaid);
