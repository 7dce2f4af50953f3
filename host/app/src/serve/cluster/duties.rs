//! Keeps a host doing what the cluster's registers say: it knows every pipeline, leads some, and runs some tasks.
//!
//! What moves to another host is not stopped here. That host restores the state first, and then asks for it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use weir_core::{checkpoint::sha256, pipeline::Pipeline};
use weir_engine::{
    lock,
    run::{self, Duty, Phase, Until},
};
use weir_io::Fault;

use super::{Cluster, NEED, Need};
use crate::{
    log::journal,
    serve::{Served, Supervisor, Surroundings, Target},
};

const TURN: Duration = Duration::from_millis(100);
/// Before a task that has met a fault, or a plugin that could not be installed, is tried again.
const PAUSE: Duration = Duration::from_secs(1);
/// How long a host that is stopping waits for others to take its work. The rest of its time is for last checkpoints.
const HANDING_OVER: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Duties {
    /// By pipeline, the revision of its entry that was last taken in. Held while the registers are followed.
    revisions: Mutex<BTreeMap<String, u64>>,
    tasks: Mutex<BTreeMap<(String, u32), JoinHandle<()>>>,
    stop: CancellationToken,
}

impl Supervisor {
    pub(in super::super) fn keep_to_duties(self: &Arc<Self>, cluster: &Arc<Cluster>) -> Result<()> {
        cluster.install_plugins(&self.surroundings.host.library)?;
        self.follow(cluster)?;
        let keep = |name: &str, turn: Duration, step: fn(&Self, &Arc<Cluster>) -> Result<()>| {
            let (supervisor, cluster, mut is_failing) = (self.clone(), cluster.clone(), false);
            thread::Builder::new().name(name.into()).spawn(move || {
                while !supervisor.surroundings.is_closing() {
                    let outcome = step(&supervisor, &cluster);
                    if !std::mem::replace(&mut is_failing, outcome.is_err()) {
                        outcome
                            .unwrap_or_else(|error| tracing::warn!("following the cluster: {error:#}; will try again"));
                    }
                    thread::sleep(turn);
                }
            })
        };
        keep("duties", TURN, Self::follow)?;
        keep("plugins", PAUSE, |own, cluster| cluster.install_plugins(&own.surroundings.host.library))?;
        Ok(())
    }

    /// Takes in all that any host has changed before the call.
    pub fn catch_up(&self, cluster: &Arc<Cluster>) -> Result<()> {
        cluster.catch_up()?;
        cluster.install_plugins(&self.surroundings.host.library)?;
        self.follow(cluster)
    }

    fn follow(&self, cluster: &Arc<Cluster>) -> Result<()> {
        let mut known = lock(&self.duties.revisions);
        let revisions = cluster.revisions();
        for (name, _) in revisions.iter().filter(|&(name, revision)| known.get(name) != Some(revision)) {
            self.take_in(cluster, name).unwrap_or_else(|error| tracing::error!("{name} is left out: {error:#}"));
        }
        for (name, gone) in lock(&self.pipelines).extract_if(.., |name, _| !revisions.contains_key(name)) {
            gone.handle().inspect(|handle| handle.stop.cancel());
            journal::close(&name);
        }
        *known = revisions;
        for served in self.all() {
            served.follow_assignment(cluster)?;
        }
        let (assignment, mut tasks) = (cluster.assignment(), lock(&self.duties.tasks));
        tasks.retain(|_, thread| !thread.is_finished());
        for (name, hosts) in assignment.tasks.iter().filter(|_| !self.surroundings.is_closing()) {
            let own =
                (0..).zip(hosts).filter(|(_, host)| **host == cluster.url).map(|(index, _)| (name.clone(), index));
            for task in
                own.filter(|task| cluster.has_task(task)).filter(|task| !tasks.contains_key(task)).collect::<Vec<_>>()
            {
                let (surroundings, cluster, stop, own) =
                    (self.surroundings.clone(), cluster.clone(), self.duties.stop.clone(), task.clone());
                let thread = thread::Builder::new().name("source".into());
                tasks.insert(task, thread.spawn(move || keep_task(&surroundings, &cluster, &own, &stop))?);
            }
        }
        Ok(())
    }

    fn take_in(&self, cluster: &Cluster, name: &str) -> Result<()> {
        match (self.find(name), cluster.entry(name)?) {
            (Some(served), _) => served.refresh(cluster),
            (None, Some(entry)) => {
                lock(&self.pipelines)
                    .insert(name.to_owned(), Served::new(name.to_owned(), self.surroundings.clone(), entry));
                Ok(())
            }
            (None, None) => Ok(()),
        }
    }

    /// Leaves the group, and runs on until other hosts have taken its work, or it is time to stop all the same.
    pub(in super::super) fn hand_over(&self, cluster: &Cluster) {
        cluster.group.leave();
        let (started, leads) = (Instant::now(), Vec::from_iter(self.all().iter().filter_map(|served| served.handle())));
        let is_alive = |phase: Phase| matches!(phase, Phase::Running | Phase::Paused);
        let has_work = || {
            leads.iter().any(|handle| is_alive(handle.status().phase))
                || lock(&self.duties.tasks).values().any(|thread| !thread.is_finished())
        };
        let has_heirs = || cluster.group.urls().is_ok_and(|urls| urls.iter().any(|url| *url != cluster.url));
        while started.elapsed() < HANDING_OVER && has_work() && has_heirs() {
            thread::sleep(TURN);
        }
        leads.iter().for_each(|handle| handle.leave());
        self.duties.stop.cancel();
        std::mem::take(&mut *lock(&self.duties.tasks)).into_values().for_each(|thread| _ = thread.join());
    }
}

impl Served {
    fn follow_assignment(self: &Arc<Self>, cluster: &Cluster) -> Result<()> {
        let leads = || cluster.lead_of(&self.name) == cluster.url && !self.surroundings.is_closing();
        let Some(handle) = self.handle() else {
            if leads() && self.target() == Target::Stopped {
                cluster.ask_for_tasks(&self.name, 0)?;
            } else if leads() {
                // This host may have been away, and must not take back what has been given to another.
                cluster.catch_up()?;
                leads().then(|| self.start_if_free()).transpose()?;
            }
            return Ok(());
        };
        let status = handle.status();
        match status.phase {
            Phase::Ended | Phase::Failed(_) if handle.stop.is_cancelled() || !leads() => self.forget(&handle),
            Phase::Starting | Phase::Recovering(_) if !leads() => handle.leave(),
            _ => {}
        }
        status.tasks.filter(|_| leads()).map_or(Ok(()), |tasks| cluster.ask_for_tasks(&self.name, tasks.len()))
    }
}

impl Cluster {
    fn has_task(&self, (pipeline, index): &(String, u32)) -> bool {
        let host = self.assignment().tasks.get(pipeline).and_then(|hosts| hosts.get(*index as usize).cloned());
        host.as_ref() == Some(&self.url) && self.read::<Need>(&format!("{NEED}{pipeline}")).1.tasks > *index as usize
    }
}

/// For as long as the task is this host's.
fn keep_task(
    surroundings: &Surroundings,
    cluster: &Cluster,
    task @ (name, index): &(String, u32),
    stop: &CancellationToken,
) {
    let _span = tracing::error_span!("pipeline", pipeline = name).entered();
    let editions = |hash: &str| -> weir_io::Result<Pipeline> {
        cluster.catch_up().map_err(Fault::passing)?;
        let entry = cluster.entry(name).map_err(Fault::fatal)?;
        let mut versions = entry.iter().flat_map(|entry| entry.versions());
        let version = versions.find(|version| version.definition.text().is_some_and(|text| sha256(text) == hash));
        let version =
            version.ok_or_else(|| Fault::passing("its orders name a version that the cluster no longer has"))?;
        let file = surroundings.read(&version.definition);
        file.map(|file| file.pipeline).map_err(|error| Fault::fatal(format_args!("on {}: {error:#}", cluster.url)))
    };
    let is_assigned = || cluster.has_task(task);
    let duty =
        Duty { name, index: *index, until: Until::Stopped, editions: &editions, is_assigned: &is_assigned, stop };
    while !stop.is_cancelled() && !surroundings.is_closing() && is_assigned() {
        let run = || anyhow::Ok(run::task(&surroundings.host.with_own_workers()?, &duty)?);
        if let Err(error) = cluster.catch_up().and_then(|()| run()) {
            tracing::info!("task {index} has ended here: {}", surroundings.hide(name, cluster, format!("{error:#}")));
            thread::sleep(PAUSE);
        }
    }
}

impl Surroundings {
    /// The message without a pipeline's secrets.
    fn hide(&self, name: &str, cluster: &Cluster, message: String) -> String {
        let file = cluster.entry(name).ok().flatten().and_then(|entry| self.read(&entry.latest().definition).ok());
        file.map_or_else(|| message.clone(), |file| file.hide(&message))
    }
}
