//! The notes that a pipeline's lead, its tasks and their successors leave each other in Redis.
//!
//! They say when to act, and are posted again and again. One that is lost or stale delays something; what counts is
//! decided by commits and fencing.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use weir_core::{
    Millis,
    checkpoint::{CheckpointId, sha256},
    plugin::Pins,
    tally::Tally,
    tasks::Seat,
};
use weir_io::{Result, redis::Ledger};

use crate::{
    Plan,
    meter::{Checkpointed, Readings},
    run::{Phase, Upgraded},
};

/// Between two looks.
pub const POLL: Duration = Duration::from_millis(100);
/// A note that has not changed is posted again after the first, and lapses after the second.
pub const RENEWAL: Duration = Duration::from_secs(1);
pub const LIFE: Duration = Duration::from_secs(5);

pub const ORDERS: &str = "orders";
/// While it is there, no task reads its source.
pub const HOLD: &str = "hold";

pub fn report_of(task: u32) -> String {
    format!("report-{task}")
}

/// Has the name of a host that is ready to take the pipeline or the task over.
pub fn heir_of(seat: Option<Seat>) -> String {
    seat.map_or("heir".into(), |seat| format!("heir-{}", seat.task))
}

/// Names an [`Edition`](weir_core::tasks::Edition).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Named {
    pub text_sha256: String,
    pub pins: Pins,
}

impl Named {
    pub fn of(plan: &Plan) -> Self {
        Self { text_sha256: sha256(&plan.pipeline.text), pins: plan.pins() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gait {
    Run,
    /// Read no source, but take what other tasks send.
    Rest,
    Stop,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    /// The lead's last commit, and a number that grows with each change after it. Later orders have a higher stamp.
    pub stamp: (CheckpointId, u64),
    pub since: u64,
    pub gait: Gait,
    pub edition: Named,
    /// Until it is, no task commits any of the edition's work.
    pub is_passed: bool,
    /// Restore this off to the side, and swap when it becomes the edition.
    pub next: Option<Named>,
    pub drop_state: Vec<String>,
    pub dead_letter: Vec<String>,
    pub accept_loss: Vec<String>,
    /// The lowest of the tasks' [`Report::delivered`].
    pub delivered: Millis,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    /// A random number for each start of the task, and one that grows with each report.
    pub serial: (u64, u64),
    pub host: Option<String>,
    pub since: u64,
    /// Of the orders that it follows.
    pub stamp: (CheckpointId, u64),
    pub phase: Phase,
    pub checkpoint: Option<Checkpointed>,
    /// A bounded run has read and committed all its input.
    pub is_through: bool,
    /// It has work of this edition to commit.
    pub awaits_pass: Option<Named>,
    /// The watermark up to which its results are in the tables.
    pub delivered: Millis,
    pub swap: Option<(Named, Swap)>,
    /// Committed.
    pub tally: Tally,
    pub readings: Readings,
    pub progress: (u64, u64),
}

/// How far a task is with [`Orders::next`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Swap {
    Preparing,
    Prepared,
    Refused(String),
    Made(Upgraded),
}

pub async fn post(ledger: &dyn Ledger, name: &str, note: &(impl Serialize + Sync)) -> Result<()> {
    ledger.post(name, Some(serde_json::to_string(note).expect("a note is JSON")), LIFE).await
}

/// One that cannot be read counts as absent.
pub fn parse<T: DeserializeOwned>(note: Option<String>) -> Option<T> {
    serde_json::from_str(&note?).ok()
}
