//! Keeps the first record of each key until the TTL has passed; or of changes and versions, each that is the newest yet.

mod history;
mod newest;
mod position;

use newest::Newest;
use serde::Deserialize;
use weir_sdk::prelude::*;

pub(crate) struct Dedup {
    rule: Rule,
    key: Vec<String>,
}

enum Rule {
    First(KeyedState<()>),
    Newest(Box<Newest>),
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {
    /// How long after a kept record its key is remembered, in stream time; or `forever`.
    ttl: Ttl,
    /// A field, such as a version or a time. A record is then kept if it has the highest yet for its key.
    newest: Option<String>,
}

impl Operator for Dedup {
    type Config = Config;
    type Input<'a> = ();

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let rule = if setup.takes_changes() || config.newest.is_some() {
            Rule::Newest(Box::new(Newest::open(config.newest, config.ttl, setup)))
        } else {
            // Each entry has its own expiry, so any TTL can take over from any other.
            setup.state_depends_on("");
            Rule::First(setup.keyed("seen", config.ttl))
        };
        Ok(Self { rule, key: setup.key() })
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        let is_kept = match (cx.key().first_null(), &mut self.rule) {
            (None, Rule::First(seen)) => seen.set_if_absent(cx, ()),
            (None, Rule::Newest(newest)) => newest.judge(cx)?,
            (Some(_), Rule::Newest(newest)) if cx.op() == Some(Op::Truncate) => newest.judge(cx)?,
            (Some(field), _) => bail!("the key field `{}` is null or missing", self.key[field]),
        };
        if is_kept {
            cx.keep();
        }
        Ok(())
    }
}

weir_sdk::export!(Dedup);

#[cfg(test)]
mod tests;
