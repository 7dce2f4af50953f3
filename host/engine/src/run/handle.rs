//! A running pipeline, from outside: what it is doing, and what can be asked of it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::Waker,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot, watch};
use tokio_util::sync::CancellationToken;
use weir_core::{
    Millis,
    checkpoint::{CheckpointId, Manifest},
    pipeline::Pipeline,
    plugin::Pins,
    replay::Outcome,
    tally::Tally,
};
use weir_io::Fault;

use super::upgrade::Gate;
use crate::{Error, Glimpse, Plan, dead_letters::Letter, flow::Version, lock, meter::Meter};

#[derive(Default)]
pub struct Handle {
    /// Asks for a last checkpoint.
    pub stop: CancellationToken,
    /// After `stop`: do not wait for that checkpoint.
    pub give_up: CancellationToken,
    /// The stop is for another host's sake, and not the pipeline's.
    pub(super) leaving: CancellationToken,
    paused: AtomicBool,
    /// Of the thread that reads, and serves requests.
    pub(super) source: Mutex<Option<Waker>>,
    /// For a bounded run, in offsets.
    pub done: AtomicU64,
    pub total: AtomicU64,
    pub meter: Arc<Meter>,
    pub(super) status: watch::Sender<Status>,
    pub(super) committed: Mutex<Committed>,
    pub(super) upgrades: Mutex<VecDeque<UpgradeRequest>>,
    pub(super) upgrade_asked: Notify,
    pub(super) replays: Mutex<VecDeque<ReplayRequest>>,
    listener: Option<Listener>,
}

pub(super) struct UpgradeRequest {
    pub upgrade: Upgrade,
    /// A task swaps only when all are ready to.
    pub gate: Option<watch::Sender<Gate>>,
    pub reply: Reply<Upgraded>,
}

type ReplayRequest = (Vec<Letter>, Reply<Vec<Outcome>>);
type Listener = Box<dyn Fn(Event) + Send + Sync>;
pub(super) type Reply<T> = oneshot::Sender<Result<T, Error>>;

#[derive(Clone, Default)]
pub struct Status {
    pub phase: Phase,
    /// The version that runs, once it has been taken over.
    pub plan: Option<Arc<Plan>>,
    pub on_trial: bool,
    pub(super) version: Option<Version>,
    /// The last that this run has committed, and when.
    pub checkpoint: Option<(Arc<Manifest>, Millis)>,
    /// Empty if the pipeline is not divided, and None until that is known.
    pub tasks: Option<Vec<TaskStatus>>,
}

#[derive(Clone)]
pub struct TaskStatus {
    /// Its [name](crate::Host::member), while the task runs in a cluster.
    pub host: Option<String>,
    pub phase: Phase,
    pub lag: Option<u64>,
    pub state_bytes: u64,
}

/// Whoever calls [`run`](super::run) enters the last two.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Starting,
    Running,
    Paused,
    /// It will try again, after this fault.
    Recovering(String),
    Failed(String),
    Ended,
}

/// Told before the run goes on, so that a listener can store what it must.
pub enum Event<'a> {
    /// An attempt has made its first commit, or a trial has been passed.
    Committed { plan: &'a Plan, on_trial: bool },
    /// The version on trial has failed, and the one before it goes on.
    FellBack { plan: &'a Plan, error: &'a Error },
}

/// A request to run this pipeline from now on.
pub struct Upgrade {
    pub pipeline: Pipeline,
    /// Binaries in the state store. An operator without one takes what is in the library now.
    pub pins: Pins,
    /// The ids of operators whose state is dropped if the pipeline cannot keep it.
    pub drop_state: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Upgraded {
    Unchanged,
    Swapped {
        operators: Vec<String>,
        /// The longest time for which a swapped operator took no records.
        pause: Duration,
        /// There was no memory for two copies of the state, so it was restored in the pause.
        is_cold: bool,
    },
    /// It takes more than a swap, so the pipeline goes on from a checkpoint, with new clients.
    Restarting,
}

#[derive(Default)]
pub(super) struct Committed {
    tally: Tally,
    /// The latest of each start of a task, by its report's serial numbers.
    pub of_tasks: BTreeMap<u64, (u64, Tally)>,
    /// A checkpoint whose commit was asked for, with no answer yet.
    pub uncertain: Option<(CheckpointId, Tally)>,
}

impl Handle {
    pub fn with_listener(listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Box::new(listener)), ..Self::default() }
    }

    /// While paused it reads nothing, but keeps the state in memory and serves requests.
    pub fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Relaxed);
        self.wake_source();
    }

    pub fn is_paused(&self) -> bool {
        self.paused.load(Relaxed)
    }

    /// Stops at a checkpoint, for another host to go on from. Any tasks run on.
    pub fn leave(&self) {
        self.leaving.cancel();
        self.stop.cancel();
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.is_cancelled()
    }

    pub(super) fn wake_source(&self) {
        lock(&self.source).as_ref().inspect(|source| source.wake_by_ref());
    }

    /// Returns at the swap. After an error the old version runs on.
    pub async fn upgrade(&self, upgrade: Upgrade) -> Result<Upgraded, Error> {
        let (reply, answer) = oneshot::channel();
        self.ask_upgrade(upgrade, None, reply);
        self.answer(answer).await
    }

    pub(super) fn ask_upgrade(&self, upgrade: Upgrade, gate: Option<watch::Sender<Gate>>, reply: Reply<Upgraded>) {
        lock(&self.upgrades).push_back(UpgradeRequest { upgrade, gate, reply });
        self.upgrade_asked.notify_one();
    }

    /// Sends dead letters through the pipeline, each at most once, and returns when their outcomes are committed.
    pub async fn replay(&self, letters: Vec<Letter>) -> Result<Vec<Outcome>, Error> {
        let (reply, answer) = oneshot::channel();
        lock(&self.replays).push_back((letters, reply));
        self.wake_source();
        self.answer(answer).await
    }

    /// A request whose answer nobody waits for any more is not begun.
    async fn answer<T>(&self, answer: oneshot::Receiver<Result<T, Error>>) -> Result<T, Error> {
        let is_out = |phase: &Phase| matches!(phase, Phase::Recovering(_) | Phase::Failed(_) | Phase::Ended);
        let why = tokio::select! {
            biased;
            answer = answer => match answer {
                Ok(answer) => return answer,
                Err(_) => String::new(),
            },
            phase = self.until(is_out) => match phase {
                Phase::Recovering(why) | Phase::Failed(why) => format!(": {why}"),
                _ => String::new(),
            },
        };
        Err(Fault::passing(format_args!("the pipeline failed or stopped before it could answer{why}")).into())
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    pub fn enter(&self, phase: Phase) {
        let has_ended = matches!(phase, Phase::Failed(_) | Phase::Ended);
        self.status.send_modify(|status| {
            // Its tables have caches and connections.
            status.version.take_if(|_| has_ended);
            status.phase = phase;
        });
    }

    pub async fn until(&self, is_awaited: impl Fn(&Phase) -> bool) -> Phase {
        let mut status = self.status.subscribe();
        status.wait_for(|status| is_awaited(&status.phase)).await.expect("the sender is in `self`").phase.clone()
    }

    /// Why records are waiting for a lookup table or the schema registry.
    pub fn outages(&self) -> Vec<String> {
        let Some(Version { plan, tables, registry }) = self.status.borrow().version.clone() else { return Vec::new() };
        let registry = registry.filter(|_| plan.uses_registry()).and_then(|registry| registry.outage());
        tables.iter().filter_map(|table| table.outage()).chain(registry).collect()
    }

    /// Some recent records, each with its operator's id or None for the source. There are none until the first call.
    pub fn sample(&self) -> Vec<(Option<String>, Glimpse)> {
        self.meter.sampler.look()
    }

    /// What this run has committed.
    pub fn tally(&self) -> Tally {
        let committed = lock(&self.committed);
        let mut all = committed.tally.clone();
        committed.of_tasks.values().for_each(|(_, tally)| all.add(tally));
        all
    }

    /// Takes note of the last commit, which may be the uncertain one.
    pub(super) fn settle(&self, last: CheckpointId) {
        let mut committed = lock(&self.committed);
        if let Some((_, tally)) = committed.uncertain.take().filter(|(id, _)| *id == last) {
            committed.tally.add(&tally);
        }
    }

    pub(super) fn tell(&self, event: Event) {
        if let Some(listener) = &self.listener {
            listener(event);
        }
    }
}
