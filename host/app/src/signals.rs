use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// How long a last checkpoint may take. Kubernetes kills after 30 s.
pub const STOP_DEADLINE: Duration = Duration::from_secs(20);

/// Listens from now on. The first SIGTERM or Ctrl-C calls `stop`; the second, or the deadline, ends the process.
pub fn stop_on_signal(io: &tokio::runtime::Handle, stop: impl FnOnce() + Send + 'static) -> Result<()> {
    let _io = io.enter();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    io.spawn(async move {
        let mut either = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        either().await;
        tracing::info!("stopping after a last checkpoint");
        stop();
        _ = tokio::time::timeout(STOP_DEADLINE, either()).await;
        tracing::error!(
            "stopping without waiting for the last checkpoint; the next start goes on from the last commit"
        );
        std::process::exit(1)
    });
    Ok(())
}
