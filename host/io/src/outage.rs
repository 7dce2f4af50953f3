use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::{Fault, Result};

const RETRY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
const REMINDER: Duration = Duration::from_secs(30);

/// Waits for a server that is away, and says so once for all who wait. It holds when that was last said,
/// and in which words.
#[derive(Default)]
pub struct Outage(Mutex<Option<(Instant, String)>>);

impl Outage {
    /// None unless someone is waiting.
    pub fn reason(&self) -> Option<String> {
        self.0.lock().expect("no holder panics").as_ref().map(|(_, words)| words.clone())
    }

    /// Tries until the outcome is anything but a passing fault.
    pub async fn wait_out<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let mut pause = RETRY.0;
        loop {
            let outcome = attempt().await;
            {
                let mut reported = self.0.lock().expect("no holder panics");
                let Err(Fault::Passing(why)) = &outcome else {
                    reported.take().inspect(|_| tracing::info!("{what} is back"));
                    return outcome;
                };
                if reported.as_ref().is_none_or(|(reported, _)| reported.elapsed() > REMINDER) {
                    let (_, words) = reported.insert((Instant::now(), format!("waiting for {what}: {why}")));
                    tracing::warn!("{words}");
                }
            }
            tokio::time::sleep(pause).await;
            pause = RETRY.1.min(pause * 2);
        }
    }
}
