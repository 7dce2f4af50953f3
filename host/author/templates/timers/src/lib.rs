use serde::{Deserialize, Serialize};
use weir_sdk::prelude::*;

/// Reports each key whose latest order was followed by none for some time.
struct Silence {
    after: Duration,
    latest: KeyedState<Millis>,
    timers: Timers,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// How long a key must have had no order.
    after: Duration,
}

#[derive(Serialize)]
struct Report<'a> {
    key: Vec<Value<'a>>,
    silent_since: Millis,
}

impl Silence {
    fn report(silent_since: Millis, cx: &mut Context) -> Result<()> {
        cx.emit(Report { key: cx.key().values().collect(), silent_since })
    }
}

impl Operator for Silence {
    type Config = Config;
    type Input<'a> = ();

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        // No TTL is needed, since each entry's timer removes it.
        Ok(Self { after: config.after, latest: setup.keyed("latest", Ttl::Forever), timers: setup.timers() })
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        let mut time = cx.time();
        if let Some(latest) = self.latest.remove(cx) {
            self.timers.cancel(cx, latest + self.after.millis());
            // A timer fires some time after the watermark reaches it, so this record may come first.
            if time >= latest + self.after.millis() {
                Self::report(latest, cx)?;
            }
            time = time.max(latest);
        }
        self.latest.set(cx, time);
        self.timers.set(cx, time + self.after.millis());
        Ok(())
    }

    fn on_timer(&mut self, _: Millis, cx: &mut Context) -> Result<()> {
        self.latest.remove(cx).map_or(Ok(()), |latest| Self::report(latest, cx))
    }
}

weir_sdk::export!(Silence);

#[cfg(test)]
mod tests {
    use weir_sdk::testing::{Harness, json};

    use super::*;

    #[test]
    fn an_order_puts_the_report_off() -> Result<()> {
        let mut harness = Harness::<Silence>::open(json!({"after": "1s"}), &["customer"])?;
        harness.push(0, json!({"customer": "a"}))?;
        harness.push(500, json!({"customer": "a"}))?;
        harness.watermark(1000)?;
        assert!(harness.take_output().is_empty());
        harness.restart()?;
        harness.watermark(1500)?;
        assert_eq!(harness.take_output(), [json!({"key": ["a"], "silent_since": 500})]);
        Ok(())
    }
}
