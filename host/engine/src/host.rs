use std::sync::Arc;

use weir_io::{kafka, lake::Lake, redis::Redis, registry::Registry};

use crate::{Library, Workers};

/// What a host gives every pipeline that it runs.
pub struct Host {
    pub kafka: kafka::Settings,
    pub redis: Arc<Redis>,
    pub registry: Option<Arc<Registry>>,
    pub lake: Arc<dyn Lake>,
    /// The state store's location.
    pub state: String,
    pub library: Arc<Library>,
    pub workers: Workers,
}

impl Host {
    /// The same host with as many threads again, so that a slow pipeline holds up only its own.
    pub fn with_own_workers(&self) -> std::io::Result<Self> {
        let Self { kafka, redis, registry, lake, state, library, workers } = self;
        let workers = Workers::new(workers.threads(), workers.io().clone())?;
        Ok(Self {
            kafka: kafka.clone(),
            redis: redis.clone(),
            registry: registry.clone(),
            lake: lake.clone(),
            state: state.clone(),
            library: library.clone(),
            workers,
        })
    }

    /// Blocks on I/O.
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.workers.io().block_on(future)
    }
}
