//! What Hudi's other writers look for: the file of its `FileSystemBasedLockProvider`, and a heartbeat for each open instant.
//!
//! Weir's own writers need neither.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use bytes::Bytes;
use tokio::{sync::watch, task::JoinSet, time::sleep};
use weir_core::table::Author;
use weir_io::{Fault, Result};

use super::{folder::Folder, log::json};

const LOCK: &str = ".hoodie/lock";
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);
/// A lock of Weir's that is older was left by a crash.
const STALE_SECONDS: i64 = 60;
/// Hudi's default is a minute.
const BEAT: Duration = Duration::from_secs(20);

pub fn heartbeat(time: &str) -> String {
    format!(".hoodie/.heartbeat/{time}")
}

pub struct Lock {
    folder: Folder,
    /// What the file says while this has it.
    holder: Bytes,
    /// The times of the instants that it keeps alive.
    pub alive: watch::Sender<BTreeSet<String>>,
    _beating: JoinSet<()>,
}

impl Lock {
    pub fn new(folder: &Folder, author: &Author) -> Self {
        let ((alive, times), mut beating, own) =
            (watch::channel(BTreeSet::<String>::new()), JoinSet::new(), folder.clone());
        beating.spawn(async move {
            loop {
                sleep(BEAT).await;
                let times = times.borrow().clone();
                for time in times {
                    // If the store is away, a commit says so.
                    _ = own.put(&heartbeat(&time), Bytes::new()).await;
                }
            }
        });
        Self { folder: folder.clone(), holder: json(author), alive, _beating: beating }
    }

    async fn take(&self) -> Result<()> {
        let (folder, start) = (&self.folder, Instant::now());
        while !folder.create(LOCK, self.holder.clone()).await? {
            let holder = folder.get(LOCK).await?.unwrap_or_default();
            let is_stale = |changed: i64| jiff::Timestamp::now().as_second() - changed > STALE_SECONDS;
            let is_weirs = serde_json::from_slice::<Author>(&holder).is_ok();
            if holder == self.holder || is_weirs && folder.changed_at(LOCK).await?.is_some_and(is_stale) {
                folder.delete(LOCK).await?;
            } else if start.elapsed() > PATIENCE {
                return Err(Fault::passing(format_args!("another writer holds {LOCK} in {}", folder.name)));
            } else {
                sleep(RETRY).await;
            }
        }
        Ok(())
    }
}

/// Does something while it has the lock, if there is one to take.
pub async fn hold<T>(lock: Option<&Lock>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(lock) = lock else { return work.await };
    lock.take().await?;
    let outcome = work.await;
    if lock.folder.get(LOCK).await?.as_ref() == Some(&lock.holder) {
        lock.folder.delete(LOCK).await?;
    }
    outcome
}
