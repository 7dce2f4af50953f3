//! The run of a pipeline that has several tasks. It reads no records. It divides the pipeline's checkpoint, gives the
//! tasks their orders, decides trials, and makes their checkpoints one again.
//!
//! The tasks need it only for changes: they run on while it is away, and the next lead finds them as they are.

mod crew;
mod division;
mod swap;

use std::{
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::Duration,
};

use crew::Crew;
pub use division::Found;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use weir_core::{
    checkpoint::{Manifest, sha256},
    pipeline::Pipeline,
    tasks::Division,
    time::START_OF_TIME,
};
use weir_io::{
    Fault, Result,
    kafka::{Kafka, Writer},
};

use super::{
    Ending, Event, Phase, Run, Until,
    followers::Followers,
    task::{Duty, task},
};
use crate::{
    Error, Job,
    halt::Halt,
    lock,
    stored::replaced,
    tasks::notes::{Gait, Named, Orders, POLL, RENEWAL},
};

/// How long a stop waits for the records between tasks, and then for the tasks' last checkpoints.
const STOP_SETTLING: Duration = Duration::from_secs(10);
const LAST_CHECKPOINTS: Duration = Duration::from_secs(4);

/// What a lead begins with.
pub struct Leading {
    pub cluster: Arc<dyn Kafka>,
    pub writer: Box<dyn Writer>,
    /// The pipeline's last commit, which has a division.
    pub own: Manifest,
    /// The division is not the one that is wanted, and lasts only until its tasks have settled.
    pub is_outdated: bool,
}

/// How a lead's loop ends.
enum Exit {
    /// The division stays as it is.
    Leave,
    /// The tasks have settled. With None, another attempt follows.
    Join(Option<Ending>),
}

struct Lead<'a> {
    run: &'a Run<'a>,
    leading: &'a mut Leading,
    crew: Crew<'a>,
    halt: Halt,
    /// For tasks in this process.
    editions: &'a Mutex<Vec<Pipeline>>,
}

impl Run<'_> {
    /// As [`attempt`](Self::attempt).
    pub(super) fn lead(&mut self, mut leading: Leading) -> Result<Option<Ending>, Error> {
        let (halt, claim) = (Halt::default(), self.claim.as_ref().expect("just taken over"));
        let division = Division { is_closing: false, ..leading.own.division.clone().expect("it is divided") };
        let open = Manifest { division: Some(division.clone()), ..leading.own.clone() };
        let (own, hash) = self.stored.commit(&mut *leading.writer, claim, Some(open.id), open)?;
        let followers = Followers::start(self, claim, leading.cluster.clone(), &halt).inspect_err(|_| halt.end())?;
        followers.follow(Arc::new(own.clone()), hash);
        leading.own = own;
        self.watch(&halt);

        let (editions, stop) = (Mutex::new(vec![self.pipeline.clone()]), CancellationToken::new());
        let (run, mut exit) = (&*self, Err(Halt::echo().into()));
        let local = (0..division.tasks).filter(|_| run.host.member.is_none()).map(|index| -> Job {
            let (editions, stop, halt) = (&editions, &stop, &halt);
            ("task", Box::new(move || run.keep_task(index, editions, stop, halt)))
        });
        let lead = || {
            exit = Lead::begin(run, &mut leading, halt.clone(), &editions).and_then(Lead::steer);
            stop.cancel();
        };
        run.host.workers.scheduler().together(local.collect(), Box::new(lead));
        halt.end();
        match exit? {
            Exit::Leave => Ok(Some(Ending::Stopped)),
            Exit::Join(ending) => self.join(leading, ending).map(|()| ending),
        }
    }

    /// Outside a cluster the tasks are threads of this process.
    fn keep_task(&self, index: u32, editions: &Mutex<Vec<Pipeline>>, stop: &CancellationToken, halt: &Halt) {
        let _span = tracing::error_span!("task", task = index).entered();
        let edition = |hash: &str| {
            let found = lock(editions).iter().rfind(|known| sha256(&known.text) == hash).cloned();
            found.ok_or_else(|| Fault::passing("the orders are another host's"))
        };
        let (name, until) = (&*self.pipeline.name, self.options.until);
        let duty = Duty { name, index, until, editions: &edition, is_assigned: &|| true, stop };
        let generation = self.claim.as_ref().expect("claimed").generation;
        while !stop.is_cancelled() {
            // It must not fence the task of a host that has taken the pipeline over.
            let outcome = match self.host.wait(self.stored.store.has_successor(generation)) {
                Ok(true) => return halt.fail(replaced()),
                Ok(false) => task(self.host, &duty),
                Err(fault) => Err(fault.into()),
            };
            if outcome.is_err() {
                self.host.wait(stop.run_until_cancelled(async { tokio::time::sleep(RENEWAL).await }));
            }
        }
    }
}

impl<'a> Lead<'a> {
    fn begin(
        run: &'a Run<'a>,
        leading: &'a mut Leading,
        halt: Halt,
        editions: &'a Mutex<Vec<Pipeline>>,
    ) -> Result<Self, Error> {
        let plan = run.versions().running.plan.clone();
        let drop_state = run.versions().drop_state.clone();
        let division = leading.own.division.as_ref().expect("it is divided");
        let is_passed = division.edition == Some(plan.edition());
        run.versions().on_trial = !is_passed;
        let orders = Orders {
            stamp: (leading.own.id, 0),
            since: division.from.generation,
            gait: Gait::Rest,
            edition: Named::of(&plan),
            is_passed,
            next: None,
            drop_state: if division.edition.is_none() { drop_state } else { Vec::new() },
            dead_letter: run.options.dead_letter.clone(),
            accept_loss: run.options.accept_loss.clone(),
            delivered: START_OF_TIME,
        };
        let crew = Crew::muster(run, &*leading.cluster, &leading.own, orders)?;
        if crew.shares.iter().any(|share| share.finished) && run.options.until != Until::Drained {
            let problem =
                "the pipeline was being finished by --drain, and some of its tasks are. Run it with --drain again";
            return Err(Fault::fatal(problem).into());
        }
        run.handle.tell(Event::Committed { plan: &plan, on_trial: !is_passed });
        run.publish(&run.versions());
        Ok(Self { run, leading, crew, halt, editions })
    }

    fn steer(mut self) -> Result<Exit, Error> {
        let exit = self.serve();
        // After a fault that may pass, a hand-over or a takeover, the tasks run on for the next lead.
        let is_over = match &exit {
            Ok(_) => !self.run.handle.is_leaving(),
            Err(error) => super::is_own(error) && !self.run.versions().on_trial,
        };
        if is_over {
            self.crew.order(|orders| orders.gait = Gait::Stop);
            let deadline = Instant::now() + LAST_CHECKPOINTS;
            while Instant::now() < deadline
                && self.halt.check().is_ok()
                && self.crew.confer().is_ok()
                && self.crew.any_runs()
            {
                self.run.host.sleep(POLL / 5);
            }
        }
        exit
    }

    fn serve(&mut self) -> Result<Exit, Error> {
        let (run, mut has_run) = (self.run, false);
        let handle = run.handle;
        loop {
            let rests = handle.is_paused() || self.leading.is_outdated;
            self.crew.order(|orders| orders.gait = if rests { Gait::Rest } else { Gait::Run });
            self.tick()?;
            let phase = self.crew.phase(handle.is_paused(), has_run);
            if !has_run && matches!(phase, Phase::Running | Phase::Paused) && !self.leading.is_outdated {
                tracing::info!("{} is running, in {} tasks", run.pipeline.name, self.crew.shares.len());
                has_run = true;
            }
            if has_run || matches!(phase, Phase::Recovering(_)) {
                handle.enter(phase);
            }
            if handle.stop.is_cancelled() {
                if !handle.is_leaving() && self.settle(STOP_SETTLING)? {
                    return Ok(Exit::Join(Some(Ending::Stopped)));
                }
                if !handle.is_leaving() {
                    tracing::warn!("it stops with records between its tasks, which its next start works off");
                }
                return Ok(Exit::Leave);
            }
            if self.leading.is_outdated && self.crew.is_at_rest() {
                return Ok(Exit::Join(None));
            }
            if self.crew.is_through() {
                return Ok(Exit::Join(Some(if run.options.until == Until::Drained {
                    Ending::Finished
                } else {
                    Ending::ReachedEnd
                })));
            }
            for (_, reply) in lock(&handle.replays).drain(..) {
                _ = reply.send(Err(Fault::fatal(
                    "dead letters are replayed by one task: apply the pipeline with `tasks: 1` for that",
                )
                .into()));
            }
            let request = lock(&handle.upgrades).pop_front().filter(|request| !request.reply.is_closed());
            if let Some(request) = request
                && let Some(exit) = self.upgrade(request)?
            {
                return Ok(exit);
            }
            run.host.wait(handle.stop.run_until_cancelled(async { tokio::time::sleep(POLL).await }));
        }
    }

    /// Exchanges notes with the tasks, and acts on a failure or on the end of a trial.
    fn tick(&mut self) -> Result<(), Error> {
        self.halt.check()?;
        let away = self.crew.confer().err().map(|fault| format!("waiting to hear from the tasks: {fault}"));
        self.run.handle.meter.wait("the tasks' notes", away);
        if let Some((task, why)) = self.crew.failure() {
            return Err(Fault::fatal(format_args!("task {task}: {why}")).into());
        }
        if self.crew.awaits_pass() {
            self.pass()?;
        }
        let (done, total) = self.crew.progress();
        self.run.handle.done.store(done, Relaxed);
        self.run.handle.total.store(total, Relaxed);
        Ok(())
    }

    /// Has the tasks read no more, and says whether they have worked off all that is between them in time.
    fn settle(&mut self, most: Duration) -> Result<bool, Error> {
        self.crew.order(|orders| orders.gait = Gait::Rest);
        let started = Instant::now();
        while started.elapsed() < most {
            self.tick()?;
            if self.crew.is_at_rest() {
                return Ok(true);
            }
            self.run.host.sleep(POLL / 5);
        }
        Ok(false)
    }

    /// From this commit on, tasks may commit the running edition's work.
    fn pass(&mut self) -> Result<(), Error> {
        let (run, claim) = (self.run, self.run.claim.as_ref().expect("claimed"));
        let (plan, mut own) = (run.versions().running.plan.clone(), self.leading.own.clone());
        let mut division = own.division.take().expect("it is divided");
        if division.edition.is_none() {
            run.stored.keep_restore_point(claim, "upgrade", &Manifest { id: division.from, ..own.clone() })?;
            let (_, dropped) = plan.inherit(&own, &self.crew.orders().drop_state)?;
            own.operators.retain(|operator| !dropped.contains(&operator.id));
        }
        division.edition = Some(plan.edition());
        let own = Manifest { division: Some(division), ..own };
        let (own, _) = run.stored.commit(&mut *self.leading.writer, claim, Some(own.id), own)?;
        let mut versions = run.versions();
        (versions.on_trial, versions.fallback) = (false, None);
        drop(versions);
        run.handle.tell(Event::Committed { plan: &plan, on_trial: false });
        run.publish(&run.versions());
        tracing::info!("the new version has passed its trial, at checkpoint {}", own.id);
        self.crew.follow_commit(&own);
        self.crew.order(|orders| orders.is_passed = true);
        self.leading.own = own;
        Ok(())
    }
}
