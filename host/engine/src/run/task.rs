//! One task of a divided pipeline: a run like any other, which takes its version and its commands from the lead's
//! orders, and reports how it does.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use weir_core::{
    checkpoint::{CheckpointId, Manifest},
    pipeline::{Pipeline, exchange_topic},
    tasks::{Division, Seat},
    time::START_OF_TIME,
};
use weir_io::{
    Fault, Result,
    kafka::{Kafka, LastCommit},
};

use super::{Handle, Options, Phase, Run, Until, Upgrade, Upgraded, upgrade::Gate};
use crate::{
    Error, Host, Plan, Stored,
    halt::Halt,
    lock,
    tasks::notes::{self, Gait, HOLD, Named, ORDERS, Orders, POLL, RENEWAL, Report, Swap, report_of},
};

/// For a last checkpoint.
const STOPPING: Duration = Duration::from_secs(15);

/// A task that a host is to run.
pub struct Duty<'a> {
    /// The pipeline's.
    pub name: &'a str,
    pub index: u32,
    pub until: Until,
    /// Gives the pipeline whose text has this hash, with its secrets.
    pub editions: &'a (dyn Fn(&str) -> Result<Pipeline> + Sync),
    /// A task that is no longer this host's is not started. If it is running, it goes on until its next host asks for it.
    pub is_assigned: &'a (dyn Fn() -> bool + Sync),
    pub stop: &'a CancellationToken,
}

/// What a task's run and its liaison share.
pub(super) struct Post {
    pub seat: Seat,
    pub division: Division,
    pub orders: watch::Sender<Orders>,
    pub is_through: AtomicBool,
    pub delivered: AtomicI64,
    awaits_pass: Mutex<Option<Named>>,
}

/// Runs a task until it is stopped, or is to be started again: after other orders, a fault or a takeover. It waits for
/// orders that have the task in them. A failure is the lead's to act on.
pub fn task(host: &Host, duty: &Duty) -> Result<(), Error> {
    let (&Duty { index, until, editions, .. }, whole) = (duty, Stored::of(host, duty.name)?);
    let Some((orders, division)) = await_orders(&whole, duty)? else { return Ok(()) };
    let options = Options {
        until,
        upgrade: Some(orders.edition.pins.clone()),
        accept_loss: orders.accept_loss.clone(),
        dead_letter: orders.dead_letter.clone(),
        drop_state: orders.drop_state.clone(),
        ..Options::default()
    };
    let (handle, edition) = (Handle::default(), orders.edition.clone());
    handle.set_paused(true);
    let post = Post {
        seat: division.seat(index),
        division,
        orders: watch::Sender::new(orders),
        is_through: false.into(),
        delivered: START_OF_TIME.into(),
        awaits_pass: Mutex::default(),
    };
    let (mut outcome, serial) = (Ok(()), (fastrand::u64(..), 0));
    let mut run = || {
        let pipeline = editions(&edition.text_sha256).map_err(Error::from);
        let ran = pipeline.and_then(|pipeline| Run::prepare(host, &pipeline, &options, &handle, Some(&post))?.run());
        handle.enter(match &ran {
            Err(error) if super::is_own(error) => Phase::Failed(error.to_string()),
            Err(error) if !error.is_takeover() && !handle.stop.is_cancelled() => Phase::Recovering(error.to_string()),
            _ => Phase::Ended,
        });
        outcome = ran.map(drop);
    };
    let has_ended = AtomicBool::new(false);
    let mut liaison = Liaison {
        whole: &whole,
        post: &post,
        handle: &handle,
        duty,
        edition: edition.clone(),
        swap: None,
        serial,
        posted: None,
        stopping: None,
    };
    host.workers.scheduler().together(
        vec![("liaison", Box::new(|| liaison.serve(&has_ended)))],
        Box::new(|| {
            run();
            has_ended.store(true, Relaxed);
        }),
    );
    outcome
}

/// Orders that are no older than the pipeline's last commit, with the division of that.
fn await_orders(whole: &Stored, &Duty { index, is_assigned, stop, .. }: &Duty) -> Result<Option<(Orders, Division)>> {
    let (host, mut refused) = (whole.host, None);
    while !stop.is_cancelled() && is_assigned() {
        let orders = notes::parse::<Orders>(host.wait(whole.ledger.notes(&[ORDERS.into()]))?.pop().flatten());
        if let Some(orders) = orders.filter(|orders| orders.gait != Gait::Stop && refused != Some(orders.stamp)) {
            let own = whole.own_checkpoint(&*whole.connect()?)?;
            // Kafka may not show the commit that the orders follow yet.
            refused = own.as_ref().is_some_and(|own| own.id >= orders.stamp.0).then_some(orders.stamp);
            let own = own.filter(|own| own.id <= orders.stamp.0);
            let is_open = |own: &Division| own.from.generation == orders.since && index < own.tasks && !own.is_closing;
            if let Some(division) = own.and_then(|own| own.division).filter(is_open) {
                return Ok(Some((orders, division)));
            }
        }
        host.sleep(POLL);
    }
    Ok(None)
}

impl Post {
    /// Whether the lead has let this plan's work be committed.
    pub fn is_passed(&self, plan: &Plan) -> bool {
        let orders = self.orders.borrow();
        orders.is_passed && orders.edition == Named::of(plan)
    }

    /// The first task to get here ends the trial for all, unless one has failed it before.
    pub async fn await_pass(&self, plan: &Plan, halt: &Halt) -> Result<()> {
        let (named, mut orders) = (Named::of(plan), self.orders.subscribe());
        *lock(&self.awaits_pass) = Some(named.clone());
        let decided = halt.or(orders.wait_for(|orders| orders.is_passed || orders.edition != named)).await.map(drop);
        *lock(&self.awaits_pass) = None;
        decided?;
        self.is_passed(plan).then_some(()).ok_or_else(|| Fault::passing("its version was taken back"))
    }
}

impl Run<'_> {
    /// After the task's own fence, so that whoever closes the division from now on fences this producer. Gives what it
    /// goes on from.
    pub(super) fn share(&self, post: &Post, cluster: &dyn Kafka, last: Option<Manifest>) -> Result<Manifest> {
        let own = Stored::of(self.host, &self.pipeline.name)?.checkpoint(cluster, LastCommit::Final)?;
        let is_open = |division: &Division| division.from == post.division.from && !division.is_closing;
        let Some(own) = own.filter(|own| own.division.as_ref().is_some_and(is_open)) else {
            return Err(crate::stored::replaced());
        };
        if let Some(inboxes) = &post.division.inboxes {
            let topic = exchange_topic(&self.pipeline.name);
            if cluster.describe(&[&topic])?.get(&topic).is_none_or(|shape| shape.id != inboxes.topic_id) {
                return Err(Fault::fatal(format_args!(
                    "the topic {topic} was deleted, with any records between tasks. Go on from a savepoint or a restore \
                     point, or reset the offsets"
                )));
            }
        }
        Ok(post.division.resume(&own, post.seat.task, last))
    }
}

/// A swap that was ordered as the next.
struct Swapping {
    edition: Named,
    state: Swap,
    gate: watch::Sender<Gate>,
    answer: oneshot::Receiver<Result<Upgraded, Error>>,
}

struct Liaison<'a> {
    whole: &'a Stored<'a>,
    post: &'a Post,
    handle: &'a Handle,
    duty: &'a Duty<'a>,
    /// The one that runs.
    edition: Named,
    swap: Option<Swapping>,
    serial: (u64, u64),
    /// What the lead waits on in the last report, and when that was posted.
    posted: Option<(String, Instant)>,
    stopping: Option<Instant>,
}

impl Liaison<'_> {
    /// A task that has failed goes on saying so until another attempt of the lead's has it try again.
    fn serve(&mut self, has_ended: &AtomicBool) {
        let (host, mut failed_under) = (self.whole.host, None);
        loop {
            let (is_over, phase) = (has_ended.load(Relaxed), self.handle.status().phase);
            let (stamp, is_up) = (self.post.orders.borrow().stamp, matches!(phase, Phase::Running | Phase::Paused));
            let lead = *failed_under.get_or_insert(stamp.0.generation);
            let lingers = is_over && matches!(phase, Phase::Failed(_)) && !self.handle.stop.is_cancelled();
            if lingers && lead != stamp.0.generation {
                return;
            }
            failed_under.take_if(|_| !lingers);
            _ = host.wait(async { tokio::time::timeout(RENEWAL * 2, self.report(stamp, phase)).await });
            if is_over && !lingers {
                return;
            }
            let notes = host.wait(async {
                tokio::time::timeout(RENEWAL * 2, self.whole.ledger.notes(&[ORDERS.into(), HOLD.into()])).await
            });
            if let Ok(Ok(notes)) = notes
                && let Ok([orders, hold]) = <[_; 2]>::try_from(notes)
            {
                self.follow(notes::parse(orders), hold.is_some());
            }
            if self.duty.stop.is_cancelled() || !is_up && !(self.duty.is_assigned)() {
                self.handle.stop.cancel();
            }
            if self.handle.stop.is_cancelled() && self.stopping.get_or_insert_with(Instant::now).elapsed() > STOPPING {
                self.handle.give_up.cancel();
            }
            host.sleep(if self.stopping.is_some() { POLL / 5 } else { POLL });
        }
    }

    fn follow(&mut self, orders: Option<Orders>, is_held: bool) {
        let before = self.post.orders.borrow().clone();
        let orders = orders.filter(|orders| orders.stamp >= before.stamp).unwrap_or_else(|| before.clone());
        self.follow_swap(&orders);
        let is_swapping =
            self.swap.as_ref().is_some_and(|swap| swap.edition == orders.edition && swap.state == Swap::Prepared);
        let has_more = |now: &[String], before: &[String]| now.iter().any(|way| !before.contains(way));
        if orders.gait == Gait::Stop
            || orders.since != before.since
            || orders.edition != self.edition && !is_swapping
            || has_more(&orders.dead_letter, &before.dead_letter)
            || has_more(&orders.accept_loss, &before.accept_loss)
        {
            self.handle.stop.cancel();
        }
        let rests = is_held || orders.gait != Gait::Run;
        let has_changed = self.post.orders.send_if_modified(|own| std::mem::replace(own, orders).stamp != own.stamp);
        if has_changed || rests != self.handle.is_paused() {
            self.handle.set_paused(rests);
        }
    }

    fn follow_swap(&mut self, orders: &Orders) {
        self.swap.take_if(|swap| swap.edition != orders.edition && orders.next.as_ref() != Some(&swap.edition));
        if let Some(next) =
            orders.next.as_ref().filter(|&next| self.swap.as_ref().is_none_or(|swap| swap.edition != *next))
        {
            let ((reply, answer), gate) = (oneshot::channel(), watch::Sender::new(Gate::Preparing));
            match (self.duty.editions)(&next.text_sha256) {
                Ok(pipeline) => {
                    let upgrade = Upgrade { pipeline, pins: next.pins.clone(), drop_state: Vec::new() };
                    self.handle.ask_upgrade(upgrade, Some(gate.clone()), reply);
                }
                Err(fault) => _ = reply.send(Err(fault.into())),
            }
            self.swap = Some(Swapping { edition: next.clone(), state: Swap::Preparing, gate, answer });
        }
        let Some(swap) = self.swap.as_mut().filter(|swap| matches!(swap.state, Swap::Preparing | Swap::Prepared))
        else {
            return;
        };
        swap.state = match swap.answer.try_recv() {
            Ok(Ok(upgraded)) => Swap::Made(upgraded),
            Ok(Err(error)) => Swap::Refused(error.to_string()),
            Err(oneshot::error::TryRecvError::Closed) => Swap::Refused("it went back to its last checkpoint".into()),
            Err(_) if *swap.gate.borrow() == Gate::Preparing => Swap::Preparing,
            Err(_) => Swap::Prepared,
        };
        match swap.state {
            Swap::Made(_) => self.edition = swap.edition.clone(),
            Swap::Prepared if swap.edition == orders.edition => _ = swap.gate.send_replace(Gate::Open),
            _ => {}
        }
    }

    async fn report(&mut self, stamp: (CheckpointId, u64), phase: Phase) -> Result<()> {
        let Self { whole, post, handle, .. } = *self;
        // Before the checkpoint that it is true of.
        let is_through = post.is_through.load(Relaxed);
        let (checkpoint, awaits_pass) =
            (handle.meter.checkpoints().into_iter().next(), lock(&post.awaits_pass).clone());
        let swap = self.swap.as_ref().map(|swap| (swap.edition.clone(), swap.state.clone()));
        let news =
            format!("{:?}", (stamp, &phase, checkpoint.as_ref().map(|own| own.id), is_through, &awaits_pass, &swap));
        // Until its first commit another host may still be running the task.
        let is_silent = checkpoint.is_none() && matches!(phase, Phase::Starting | Phase::Ended);
        if is_silent || self.posted.as_ref().is_some_and(|(last, at)| *last == news && at.elapsed() < RENEWAL) {
            return Ok(());
        }
        self.serial.1 += 1;
        let mut readings = handle.meter.read();
        readings.waits.extend(handle.outages().into_iter().map(|why| (why.clone(), why)));
        let report = Report {
            serial: self.serial,
            host: whole.host.member.clone(),
            since: post.seat.since,
            delivered: post.delivered.load(Relaxed),
            tally: handle.tally(),
            progress: (handle.done.load(Relaxed), handle.total.load(Relaxed)),
            stamp,
            phase,
            checkpoint,
            is_through,
            awaits_pass,
            swap,
            readings,
        };
        notes::post(&*whole.ledger, &report_of(post.seat.task), &report).await?;
        self.posted = Some((news, Instant::now()));
        Ok(())
    }
}
