use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;
use weir_io::{Fault, Result};

/// Ends all the threads and tasks of one attempt at running a pipeline, and keeps the first reason.
#[derive(Clone, Default)]
pub struct Halt {
    token: CancellationToken,
    fault: Arc<OnceLock<Fault>>,
}

impl Halt {
    pub fn fail(&self, fault: Fault) {
        _ = self.fault.set(fault);
        self.token.cancel();
    }

    /// Ends what is left of an attempt that is over.
    pub fn end(&self) {
        self.fail(Self::echo());
    }

    /// What a task reports when it stops because another one failed.
    pub fn echo() -> Fault {
        Fault::passing("the pipeline was halted")
    }

    pub fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// The future's output, unless there is a fault first.
    pub async fn or<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        self.token.run_until_cancelled(future).await.ok_or_else(|| self.fault.get().cloned().unwrap_or_else(Self::echo))
    }
}
