use std::{sync::Arc, time::Duration};

use weir_core::tasks::Seat;
use weir_io::{
    Result,
    kafka::{self, Cluster, Kafka},
    lake::Lake,
    redis::{Ledger, Redis, RedisLedger},
    registry::Registry,
    store::StateStore,
};

use crate::{Library, Workers};

/// What a host gives every pipeline that it runs.
pub struct Host {
    pub kafka: kafka::Settings,
    pub redis: Arc<Redis>,
    pub registry: Option<Arc<Registry>>,
    pub lake: Arc<dyn Lake>,
    /// The state store's location.
    pub state: String,
    pub servers: Arc<dyn Servers>,
    pub library: Arc<Library>,
    pub workers: Workers,
    /// Its name in its cluster. There, whoever assigns a pipeline's tasks starts them, and runs are handed over.
    pub member: Option<String>,
}

/// Reaches the three places that hold a pipeline's checkpoints. The simulation has models of them.
pub trait Servers: Send + Sync {
    /// With the right to commit offsets for `group`.
    fn kafka(&self, host: &Host, group: &str) -> Result<Arc<dyn Kafka>>;

    fn ledger(&self, host: &Host, pipeline: &str, seat: Option<Seat>) -> Arc<dyn Ledger>;

    fn store(&self, host: &Host, pipeline: &str) -> Result<StateStore>;
}

/// Those that the host's settings name.
pub struct RealServers;

impl Servers for RealServers {
    fn kafka(&self, host: &Host, group: &str) -> Result<Arc<dyn Kafka>> {
        Ok(Arc::new(Cluster::connect(&host.kafka, group)?))
    }

    fn ledger(&self, host: &Host, pipeline: &str, seat: Option<Seat>) -> Arc<dyn Ledger> {
        Arc::new(RedisLedger::new(host.redis.clone(), pipeline, seat))
    }

    fn store(&self, host: &Host, pipeline: &str) -> Result<StateStore> {
        let _io = host.workers.io().enter();
        StateStore::open(&host.state, pipeline)
    }
}

impl Host {
    /// The same host with as many threads again, so that a slow pipeline holds up only its own.
    pub fn with_own_workers(&self) -> std::io::Result<Self> {
        let Self { kafka, redis, registry, lake, state, servers, library, workers, member } = self;
        let workers = Workers::new(workers.threads(), workers.io().clone())?;
        Ok(Self {
            kafka: kafka.clone(),
            redis: redis.clone(),
            registry: registry.clone(),
            lake: lake.clone(),
            state: state.clone(),
            servers: servers.clone(),
            library: library.clone(),
            member: member.clone(),
            workers,
        })
    }

    pub fn connect(&self, group: &str) -> Result<Arc<dyn Kafka>> {
        self.servers.kafka(self, group)
    }

    /// Blocks on I/O.
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.workers.wait(future)
    }

    pub(crate) fn sleep(&self, time: Duration) {
        self.wait(async { tokio::time::sleep(time).await });
    }
}
