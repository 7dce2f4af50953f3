//! Bounds the batches in flight.
//!
//! A batch that only waits for a thread falls out of the CPU's cache, so few may. Those that wait for Redis are
//! counted apart, so that their round trips overlap.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const WAITING_FOR_REDIS: usize = 6;

pub struct Room {
    working: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
}

/// A batch's place, until it is dropped.
pub struct Seat {
    _permit: OwnedSemaphorePermit,
    /// None once it has moved there.
    waiting: Option<Arc<Semaphore>>,
}

impl Room {
    pub fn new(threads: usize) -> Self {
        Self { working: Arc::new(Semaphore::new(threads + 1)), waiting: Arc::new(Semaphore::new(WAITING_FOR_REDIS)) }
    }

    pub async fn enter(&self) -> Seat {
        let _permit = self.working.clone().acquire_owned().await.expect("never closed");
        Seat { _permit, waiting: Some(self.waiting.clone()) }
    }
}

impl Seat {
    /// Lets another batch in, if not too many wait for Redis already.
    pub fn make_way(&mut self) {
        if let Some(permit) = self.waiting.take().and_then(|waiting| waiting.try_acquire_owned().ok()) {
            self._permit = permit;
        }
    }
}
