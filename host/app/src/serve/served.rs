//! One pipeline of a host: its entry, and the thread that runs it.

use std::{
    cell::LazyCell,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::replay::Outcome;
use weir_engine::{
    Error, Stored,
    dead_letters::Letter,
    lock,
    offsets::{Change, Effect},
    run::{self, Event, Handle, Options, Phase},
};
use weir_io::Fault;

use super::{
    Cluster, Home, Surroundings,
    entry::{Entry, Pending, Target},
};
use crate::{api::Refusal, log::journal, signals::STOP_DEADLINE, watch::Trend};

/// The first and the longest pause before a pipeline that could not start is tried again.
const BACK_OFF: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));

/// What lets a failed pipeline go on.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default)]
pub struct WaysPast {
    /// Make this record a dead letter, unprocessed, to get past one that a plugin fails on; repeatable
    #[arg(long, value_name = "TOPIC:PARTITION@OFFSET", value_parser = address)]
    pub dead_letter: Vec<String>,
    /// Go on although Kafka has lost unread records, or a table its rows. The error that reports the loss gives the token
    #[arg(long, value_name = "TOKEN")]
    pub accept_loss: Vec<String>,
}

fn address(text: &str) -> Result<String> {
    let (topic, place) = text.trim().split_once(':').context("expected TOPIC:PARTITION@OFFSET")?;
    let (partition, offset) = place.split_once('@').context("expected TOPIC:PARTITION@OFFSET")?;
    Ok(format!("{topic}:{}@{}", partition.parse::<u32>()?, offset.parse::<u64>()?))
}

pub struct Served {
    pub name: String,
    pub(super) surroundings: Arc<Surroundings>,
    entry: Mutex<Entry>,
    /// Held while the entry is stored, which must not hold up those who only read it.
    editing: Mutex<()>,
    pub(super) trend: Mutex<Trend>,
    turn: Mutex<Turn>,
    /// Held through a change of version or offsets.
    changing: Mutex<()>,
    /// None while it is stopped. A failed pipeline keeps its own.
    handle: Mutex<Option<Arc<Handle>>>,
    /// The offsets when its list of active topics was last reset.
    pub topics_reset_at: Mutex<std::collections::BTreeMap<String, String>>,
}

/// Whoever holds this may start, stop or change the pipeline.
#[derive(Default)]
pub(super) struct Turn {
    is_deleted: bool,
    /// Those given since it last ran well, since it may fail on a second record before it commits past the first.
    ways_past: WaysPast,
}

impl Served {
    pub(super) fn new(name: String, surroundings: Arc<Surroundings>, entry: Entry) -> Arc<Self> {
        journal::open(&name);
        let (entry, (editing, trend, turn, changing, handle, topics_reset_at)) =
            (Mutex::new(entry), Default::default());
        Arc::new(Self { name, surroundings, entry, editing, trend, turn, changing, handle, topics_reset_at })
    }

    pub(super) fn start(name: String, surroundings: Arc<Surroundings>, entry: Entry) -> Result<Arc<Self>> {
        let served = Self::new(name, surroundings, entry);
        served.follow_target(&*served.turn()?)?;
        Ok(served)
    }

    /// Unless a call is at work on it, which will see to that.
    pub(super) fn start_if_free(self: &Arc<Self>) -> Result<()> {
        let turn = self.turn.try_lock().ok().filter(|turn| !turn.is_deleted && self.handle().is_none());
        turn.map_or(Ok(()), |turn| self.follow_target(&turn))
    }

    /// Takes in what another host has made of the entry.
    pub(super) fn refresh(&self, cluster: &Cluster) -> Result<()> {
        let _editing = lock(&self.editing);
        let Some(entry) = cluster.entry(&self.name)? else { return Ok(()) };
        let before = std::mem::replace(&mut *lock(&self.entry), entry).target;
        match (self.handle().filter(|_| before != self.target()), self.target()) {
            (Some(handle), Target::Stopped) => handle.stop.cancel(),
            (Some(handle), target) => handle.set_paused(target == Target::Paused),
            (None, _) => {}
        }
        Ok(())
    }

    pub fn stored(&self) -> Result<Stored<'_>> {
        Ok(Stored::of(&self.surroundings.host, &self.name)?)
    }

    pub(super) fn entry(&self) -> Entry {
        lock(&self.entry).clone()
    }

    pub fn target(&self) -> Target {
        lock(&self.entry).target
    }

    pub fn handle(&self) -> Option<Arc<Handle>> {
        lock(&self.handle).clone()
    }

    /// Of a pipeline that can take requests.
    pub(super) fn live_handle(&self) -> Option<Arc<Handle>> {
        self.handle().filter(|handle| matches!(handle.status().phase, Phase::Running | Phase::Paused))
    }

    pub(super) fn turn(&self) -> Result<MutexGuard<'_, Turn>> {
        let deleted = || Refusal::NotFound(format!("the pipeline {} has been deleted", self.name));
        if let Home::Alone { registry, .. } = &self.surroundings.home {
            registry.check_own()?;
        }
        Ok(Some(lock(&self.turn)).filter(|turn| !turn.is_deleted).ok_or_else(deleted)?)
    }

    /// A host by itself takes changes one after another. In a cluster they may come through different hosts, from people
    /// who do not know of each other, so the second is refused.
    pub(super) fn begin_change(&self) -> Result<Option<MutexGuard<'_, ()>>> {
        let busy =
            || Refusal::Conflict(format!("another change to {} is under way; try again when it is done", self.name));
        Ok(self.surroundings.cluster().map(|_| self.changing.try_lock().map_err(|_| busy())).transpose()?)
    }

    /// Changes the entry, durably or not at all.
    pub(super) fn edit<T>(&self, mut edit: impl FnMut(&mut Entry) -> T) -> Result<T> {
        let (_editing, mut entry) = (lock(&self.editing), self.entry());
        loop {
            let mut edited = entry.clone();
            let result = edit(&mut edited);
            if edited == entry || self.surroundings.replace(&self.name, Some(&entry), Some(&edited))? {
                *lock(&self.entry) = edited;
                return Ok(result);
            }
            let latest = self.surroundings.cluster().map(|cluster| cluster.entry(&self.name)).transpose()?;
            entry = latest.flatten().with_context(|| format!("the pipeline {} has been deleted", self.name))?;
        }
    }

    /// It does not wait for a start or a pause. A failed pipeline is started again only by `Running`.
    pub fn set_target(self: &Arc<Self>, target: Target, more: WaysPast) -> Result<()> {
        let dead_letter = more.dead_letter.iter().map(|text| address(text)).collect::<Result<Vec<_>>>()?;
        let mut turn = self.turn()?;
        self.edit(|entry| entry.target = target)?;
        let has_failed = self.handle().is_some_and(|handle| matches!(handle.status().phase, Phase::Failed(_)));
        let has_more = !dead_letter.is_empty() || !more.accept_loss.is_empty();
        if !has_failed && (has_more || target == Target::Stopped) {
            turn.ways_past = WaysPast::default();
        }
        turn.ways_past.dead_letter.extend(dead_letter);
        turn.ways_past.accept_loss.extend(more.accept_loss);
        if has_more || has_failed && target == Target::Running {
            self.halt();
        }
        self.follow_target(&turn)
    }

    pub fn restart(self: &Arc<Self>) -> Result<()> {
        let turn = self.turn()?;
        self.halt();
        self.follow_target(&turn)
    }

    pub(super) fn retire(&self) -> Result<()> {
        let mut turn = self.turn()?;
        self.halt();
        if !self.surroundings.replace(&self.name, Some(&self.entry()), None)? {
            return Err(
                Refusal::Conflict(format!("another host has changed {} meanwhile; try again", self.name)).into()
            );
        }
        turn.is_deleted = true;
        Ok(())
    }

    /// Waits until it is in its target state, or has met a fault.
    pub fn settle(&self) {
        if let Some(handle) = self.handle() {
            let on_the_way = || if handle.is_paused() { Phase::Running } else { Phase::Paused };
            self.surroundings.host.wait(handle.until(|phase| *phase != Phase::Starting && *phase != on_the_way()));
        }
    }

    /// Stops the pipeline for the change, unless `must_be_stopped` refuses that.
    pub fn change_offsets(self: &Arc<Self>, change: &Change, dry_run: bool, must_be_stopped: bool) -> Result<Effect> {
        let (_changing, mut turn, stored) = (self.begin_change()?, self.turn()?, self.stored()?);
        anyhow::ensure!(
            !must_be_stopped || self.target() == Target::Stopped,
            "offsets can be changed only in the state STOPPED: first PUT /connectors/{}/stop",
            self.name
        );
        // A change is made to a checkpoint, so there must be one, and not one that a savepoint is about to replace.
        let entry = self.entry();
        if entry.pending.iter().any(|pending| pending.from_savepoint.is_some()) || self.last_checkpoint()?.is_none() {
            self.while_live(&turn, |_| Ok(()))?;
        }
        let foreseen = stored.foresee(change)?;
        if dry_run {
            return Ok(foreseen);
        }
        self.halt();
        turn.ways_past = WaysPast::default();
        let effect = stored.change_offsets(change);
        self.follow_target(&turn)?;
        Ok(effect?)
    }

    pub fn replay(self: &Arc<Self>, letters: Vec<Letter>) -> Result<Vec<Outcome>> {
        self.while_live(&*self.turn()?, |handle| Ok(self.surroundings.host.wait(handle.replay(letters))?))
    }

    /// A pipeline that is stopped or has failed is started for this, paused.
    fn while_live<T>(self: &Arc<Self>, turn: &Turn, work: impl FnOnce(&Handle) -> Result<T>) -> Result<T> {
        let is_borrowed = self.handle().is_none_or(|handle| matches!(handle.status().phase, Phase::Failed(_)));
        if is_borrowed {
            self.spawn(turn, true)?;
        }
        self.settle();
        let outcome = match (self.live_handle(), self.trouble()) {
            (Some(handle), _) => work(&handle),
            (None, trouble) => Err(anyhow!("the pipeline cannot start: {}", trouble.unwrap_or_default())),
        };
        if is_borrowed {
            self.follow_target(turn)?;
        }
        outcome
    }

    /// Why it has failed, or is trying again.
    pub fn trouble(&self) -> Option<String> {
        let (Phase::Failed(why) | Phase::Recovering(why)) = self.handle()?.status().phase else { return None };
        Some(self.hider()(why))
    }

    /// Takes the pipeline's secrets out of messages. It reads the file only if it is given one.
    pub fn hider(&self) -> impl Fn(String) -> String {
        let file = LazyCell::new(|| self.surroundings.read(&self.entry().latest().definition).ok());
        move |message| file.as_ref().map_or_else(|| message.clone(), |file| file.hide(&message))
    }

    pub(super) fn follow_target(self: &Arc<Self>, turn: &Turn) -> Result<()> {
        match (self.target(), self.handle()) {
            (Target::Stopped, _) => self.halt(),
            (target, Some(handle)) => handle.set_paused(target == Target::Paused),
            (target, None) if self.surroundings.leads(&self.name) => self.spawn(turn, target == Target::Paused)?,
            (_, None) => {}
        }
        Ok(())
    }

    /// Returns when its thread has ended: after a last checkpoint, if that can be had in time.
    pub(super) fn halt(&self) {
        let Some(handle) = self.handle() else { return };
        let ended = || handle.until(|phase| matches!(phase, Phase::Failed(_) | Phase::Ended));
        handle.stop.cancel();
        self.surroundings.host.wait(async {
            _ = tokio::time::timeout(STOP_DEADLINE, ended()).await;
            handle.give_up.cancel();
            ended().await
        });
        self.forget(&handle);
    }

    /// Of a run that has ended.
    pub(super) fn forget(&self, handle: &Arc<Handle>) {
        lock(&self.handle).take_if(|own| Arc::ptr_eq(own, handle));
    }

    fn spawn(self: &Arc<Self>, turn: &Turn, is_paused: bool) -> Result<()> {
        let (served, listener, ways_past) = (self.clone(), Arc::downgrade(self), turn.ways_past.clone());
        let handle = Arc::new(Handle::with_listener(move |event| {
            listener.upgrade().iter().for_each(|served| served.hear(&event))
        }));
        handle.set_paused(is_paused);
        let mut slot = lock(&self.handle);
        if self.surroundings.is_closing() {
            return Err(Fault::passing("the host is stopping").into());
        }
        let own = handle.clone();
        thread::Builder::new().name("source".into()).spawn(move || {
            let _span = tracing::error_span!("pipeline", pipeline = served.name).entered();
            let ran = catch_unwind(AssertUnwindSafe(|| served.keep_running(&own, &ways_past)));
            own.enter(
                match ran.unwrap_or_else(|_| Err(anyhow!("Weir itself failed; please report the panic in its log"))) {
                    Ok(()) => Phase::Ended,
                    Err(error) => {
                        tracing::error!("it has failed: {error:#}");
                        Phase::Failed(format!("{error:#}"))
                    }
                },
            );
        })?;
        *slot = Some(handle);
        Ok(())
    }

    /// Until it is stopped, or fails in a way that neither waiting nor the previous version mends.
    fn keep_running(&self, handle: &Handle, ways_past: &WaysPast) -> Result<()> {
        let (host, mut pause) = (self.surroundings.host.with_own_workers()?, BACK_OFF.0);
        while !handle.stop.is_cancelled() {
            let (entry, WaysPast { dead_letter, accept_loss }, started) =
                (self.entry(), ways_past.clone(), Instant::now());
            let options =
                Options { dead_letter, accept_loss, ..entry.pending.last().map(Pending::options).unwrap_or_default() };
            let file = self.surroundings.read(&entry.latest().definition)?;
            let Err(error) = run::run(&host, &file.pipeline, &options, handle) else { break };
            let (is_passing, is_takeover) = (matches!(error, Error::Fault(Fault::Passing(_))), error.is_takeover());
            let error = file.explain(error);
            if is_passing {
                pause = if started.elapsed() > BACK_OFF.1 { BACK_OFF.0 } else { pause };
                tracing::warn!("{error:#}");
                handle.enter(Phase::Recovering(format!("{error:#}")));
                host.wait(handle.stop.run_until_cancelled(async { tokio::time::sleep(pause).await }));
                pause = BACK_OFF.1.min(pause * 2);
            } else if is_takeover && self.surroundings.cluster().is_some() {
                // It is started again if it is still this host's.
                tracing::info!("another host has taken it over");
                handle.leave();
            } else if !is_takeover && self.edit(|entry| entry.fall_back(None, format!("{error:#}")))? {
                tracing::error!("the upgrade failed, and the previous version goes on: {error:#}");
                handle.enter(Phase::Starting);
            } else {
                return Err(error);
            }
        }
        Ok(())
    }

    fn hear(&self, event: &Event) {
        let noted = self.edit(|entry| match *event {
            Event::Committed { plan, on_trial } => entry.committed(plan, on_trial),
            Event::FellBack { plan, error } => {
                entry.fall_back(Some(plan), self.hider()(error.to_string()));
            }
        });
        // The next start finds the same again.
        noted.unwrap_or_else(|error| tracing::warn!("the outcome of an upgrade could not be stored: {error:#}"));
    }
}
