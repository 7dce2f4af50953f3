//! The servers, as far as Weir's protocol can tell them from real ones. Each has a state in the world, and a client.

mod kafka;
mod redis;
mod store;
mod table;

use std::{sync::Arc, time::Duration};

pub use kafka::Broker;
pub use redis::Redis;
pub use store::Objects;
pub use table::Catalog;
use weir_core::tasks::Seat;
use weir_engine::{Host, Servers, lock};
use weir_io::{Result, kafka::Kafka, redis::Ledger, store::StateStore};

use crate::network::Link;

impl Servers for Link {
    fn kafka(&self, _: &Host, _: &str) -> Result<Arc<dyn Kafka>> {
        self.ask_kafka("connect", |_| Ok(()))?;
        Ok(Arc::new(self.clone()))
    }

    fn ledger(&self, _: &Host, _: &str, seat: Option<Seat>) -> Arc<dyn Ledger> {
        Arc::new(redis::Client(self.clone(), seat))
    }

    fn store(&self, _: &Host, _: &str) -> Result<StateStore> {
        let clean_up_pause = if lock(&self.world).chance(0.8) { Duration::ZERO } else { Duration::from_secs(5) };
        Ok(StateStore::over(Arc::new(store::Client(self.clone())), clean_up_pause))
    }
}
