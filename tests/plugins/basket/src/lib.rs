//! Keeps each customer's items with their counts, and the order in which they came. It logs each item.

use serde::Deserialize;
use weir_sdk::prelude::*;

struct Basket {
    counts: MapState<String, u32>,
    history: ListState<String>,
}

#[derive(Deserialize)]
struct Change {
    item: String,
    /// 0 takes it out.
    count: u32,
}

impl Operator for Basket {
    type Config = ();
    type Input<'a> = Change;

    fn open((): (), setup: &mut Setup) -> Result<Self> {
        Ok(Self { counts: setup.map("counts", Ttl::Forever), history: setup.list("history", Ttl::Forever) })
    }

    fn process(&mut self, Change { item, count }: Change, cx: &mut Context) -> Result<()> {
        weir_sdk::log::info!("{count} of {item}");
        match count {
            0 => _ = self.counts.remove(cx, &item),
            _ => self.counts.insert(cx, item.clone(), count),
        }
        self.history.push(cx, item);
        Ok(())
    }
}

weir_sdk::export!(Basket);
