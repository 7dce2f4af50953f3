//! A thread that works until it is told to stop.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
};

use anyhow::{Result, anyhow};

/// Dropping it stops it.
pub struct Background {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Background {
    /// The work can ask whether it is to go on.
    pub fn start(work: impl FnOnce(&dyn Fn() -> bool) -> Result<()> + Send + 'static) -> Self {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let own = is_stopped.clone();
        Self { thread: Some(thread::spawn(move || work(&|| !own.load(SeqCst)))), is_stopped }
    }

    /// Gives the work's error, once.
    pub fn ensure_well(&mut self) -> Result<()> {
        if self.thread.as_ref().is_some_and(JoinHandle::is_finished) { self.stop() } else { Ok(()) }
    }

    pub fn stop(&mut self) -> Result<()> {
        self.is_stopped.store(true, SeqCst);
        self.thread.take().map_or(Ok(()), |thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.stop();
    }
}
