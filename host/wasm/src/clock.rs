//! Calls are timed in ticks, so a host that was frozen does not blame its plugins.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use wasmtime::{Engine, Result, Trap};

const TICK: Duration = Duration::from_millis(100);

/// The engine's epoch, which wasmtime shows only to compiled code, and one instance's deadline.
#[derive(Clone, Default)]
pub struct Clock {
    ticks: Arc<AtomicU64>,
    deadline: u64,
}

impl Clock {
    /// It runs for as long as the engine is there.
    pub fn start(engine: &Engine) -> io::Result<Self> {
        let (clock, engine) = (Self::default(), engine.weak());
        let ticks = clock.ticks.clone();
        thread::Builder::new().name("plugin-clock".into()).spawn(move || {
            while engine.upgrade().inspect(Engine::increment_epoch).is_some() {
                ticks.fetch_add(1, Relaxed);
                thread::sleep(TICK);
            }
        })?;
        Ok(clock)
    }

    /// Sets the deadline, and gives the ticks until then.
    pub fn allow(&mut self, limit: Duration) -> u64 {
        let ticks = limit.as_millis().div_ceil(TICK.as_millis()) as u64 + 1;
        self.deadline = self.ticks.load(Relaxed) + ticks;
        ticks
    }

    /// For a host function that can take long. Compiled code looks at the time only where a function or a loop begins, and
    /// so not between one call of the host and the next.
    pub fn check(&self) -> Result<()> {
        if self.ticks.load(Relaxed) < self.deadline { Ok(()) } else { Err(Trap::Interrupt.into()) }
    }
}
