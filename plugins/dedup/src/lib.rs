//! Keeps the first record of each key, and drops its repeats until the TTL has passed.

use serde::Deserialize;
use weir_sdk::prelude::*;

struct Dedup {
    seen: KeyedState<()>,
    key: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// How long after a kept record its key counts as a repeat, in stream time; or `forever`.
    ttl: Ttl,
}

impl Operator for Dedup {
    type Config = Config;
    type Input<'a> = ();

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        // Each entry has its own expiry, so any TTL can take over from any other.
        setup.state_depends_on("");
        Ok(Self { seen: setup.keyed("seen", config.ttl), key: setup.key() })
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        if let Some(field) = cx.key().first_null() {
            bail!("the key field `{}` is null or missing", self.key[field]);
        }
        if self.seen.set_if_absent(cx, ()) {
            cx.keep();
        }
        Ok(())
    }
}

weir_sdk::export!(Dedup);
