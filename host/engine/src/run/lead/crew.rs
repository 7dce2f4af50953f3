//! The tasks as their lead knows them: its orders, their reports, and the checkpoints that those name.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::{Instant, timeout};
use weir_core::{
    checkpoint::Manifest,
    tasks::{Division, is_settled},
    time::START_OF_TIME,
};
use weir_io::{
    Fault, Result,
    kafka::{Kafka, LastCommit},
};

use super::super::{Phase, Run, TaskStatus};
use crate::{
    lock,
    tasks::notes::{self, Gait, ORDERS, Orders, RENEWAL, Report, report_of},
};

pub struct Crew<'a> {
    run: &'a Run<'a>,
    /// The pipeline's last commit.
    own: Manifest,
    orders: Orders,
    /// The stamp's number at the last change that tasks have to act on.
    command: u64,
    /// When the orders were last posted. None if they have changed since.
    posted: Option<Instant>,
    /// None for a task that has not been heard from lately.
    pub reports: Vec<Option<Report>>,
    /// Each task's last checkpoint that is known.
    pub shares: Vec<Manifest>,
}

impl<'a> Crew<'a> {
    pub fn muster(run: &'a Run<'a>, cluster: &dyn Kafka, own: &Manifest, orders: Orders) -> Result<Self> {
        let shares =
            run.stored.shares(cluster, (own, own.division.as_ref().expect("it is divided")), LastCommit::Visible)?;
        let reports = vec![None; shares.len()];
        let crew = Self { run, own: own.clone(), orders, command: 0, posted: None, reports, shares };
        crew.publish(true);
        Ok(crew)
    }

    fn division(&self) -> &Division {
        self.own.division.as_ref().expect("it is divided")
    }

    pub fn orders(&self) -> &Orders {
        &self.orders
    }

    pub fn order(&mut self, change: impl FnOnce(&mut Orders)) {
        let before = self.orders.clone();
        change(&mut self.orders);
        if self.orders != before {
            (self.orders.stamp.1, self.posted) = (self.orders.stamp.1 + 1, None);
        }
        if self.orders != (Orders { stamp: self.orders.stamp, delivered: self.orders.delivered, ..before }) {
            self.command = self.orders.stamp.1;
        }
    }

    pub fn follow_commit(&mut self, own: &Manifest) {
        (self.own, self.orders.stamp.0) = (own.clone(), own.id);
    }

    /// Posts the orders if that is due, and reads the reports.
    pub fn confer(&mut self) -> Result<()> {
        let host = self.run.host;
        let conferred = host.wait(async { timeout(RENEWAL * 3, self.exchange_notes()).await });
        self.publish(conferred.map_err(|_| Fault::passing("no answer")).flatten()?);
        let delivered = self.reports.iter().map(|own| own.as_ref().map_or(START_OF_TIME, |own| own.delivered)).min();
        self.order(|orders| orders.delivered = orders.delivered.max(delivered.unwrap_or(START_OF_TIME)));
        Ok(())
    }

    /// Says whether a task has a new checkpoint.
    async fn exchange_notes(&mut self) -> Result<bool> {
        let stored = &self.run.stored;
        if self.posted.is_none_or(|posted| posted.elapsed() > RENEWAL) {
            notes::post(&*stored.ledger, ORDERS, &self.orders).await?;
            self.posted = Some(Instant::now());
        }
        let names: Vec<_> = (0..self.shares.len() as u32).map(report_of).collect();
        let reports = stored.ledger.notes(&names).await?.into_iter().map(notes::parse::<Report>);
        self.reports = reports.map(|report| report.filter(|report| report.since == self.orders.since)).collect();
        let mut has_news = false;
        for task in 0..self.shares.len() {
            let named = self.reports[task].as_ref().and_then(|report| report.checkpoint.as_ref()).map(|last| last.id);
            let Some(id) = named.filter(|&id| id > self.shares[task].id) else { continue };
            // If it is gone, the task is about to report a later one.
            if let Some(last) = stored.store.of_task(self.division().seat(task as u32)).readable_manifest(id).await? {
                (self.shares[task], has_news) = (self.division().resume(&self.own, task as u32, Some(last)), true);
            }
        }
        Ok(has_news)
    }

    /// Shows the tasks as one pipeline.
    fn publish(&self, has_new_checkpoint: bool) {
        let (handle, mut waits) = (self.run.handle, BTreeMap::new());
        let status = |(task, report): (usize, &Option<Report>)| {
            let report = report.as_ref().filter(|report| report.phase != Phase::Ended);
            let of_task = |why: &String| (format!("task {task} {why}"), format!("task {task}: {why}"));
            waits.extend(report.iter().flat_map(|report| report.readings.waits.values().map(of_task)));
            waits.extend(
                report.is_none().then(|| (format!("task {task}"), format!("waiting for task {task} to start"))),
            );
            TaskStatus {
                host: report.and_then(|report| report.host.clone()),
                phase: report.map(|report| report.phase.clone()).unwrap_or_default(),
                lag: report.map(|report| report.readings.lag()),
                state_bytes: self.shares[task].state_bytes(),
            }
        };
        let tasks: Vec<_> = self.reports.iter().enumerate().map(status).collect();
        let whole = has_new_checkpoint.then(|| (Arc::new(self.whole()), crate::now()));
        handle.meter.combine(self.reports.iter().flatten(), waits);
        for report in self.reports.iter().flatten() {
            let tallies = &mut lock(&handle.committed).of_tasks;
            let known = tallies.entry(report.serial.0).or_default();
            if known.0 < report.serial.1 {
                *known = (report.serial.1, report.tally.clone());
            }
        }
        handle.status.send_modify(|status| {
            (status.tasks, status.checkpoint) = (Some(tasks), whole.or(status.checkpoint.take()))
        });
    }

    pub fn whole(&self) -> Manifest {
        self.division().join(&self.own, &self.shares)
    }

    /// Those of tasks that have had this lead's latest command.
    pub fn current(&self) -> impl Iterator<Item = Option<&Report>> {
        let is_current =
            |own: &&Report| own.stamp.0.generation == self.own.id.generation && own.stamp.1 >= self.command;
        self.reports.iter().map(move |report| report.as_ref().filter(is_current))
    }

    /// Whether all tasks say so, each of the checkpoint that is known here, and nothing is between them.
    fn all_settled(&self, holds: impl Fn(&Report) -> bool) -> bool {
        let is_known =
            |report: &Report, share: &Manifest| report.checkpoint.as_ref().is_some_and(|last| last.id == share.id);
        let mut all = self.current().zip(&self.shares);
        all.all(|(report, share)| report.is_some_and(|report| holds(report) && is_known(report, share)))
            && is_settled(&self.shares)
    }

    pub fn is_at_rest(&self) -> bool {
        self.orders.gait == Gait::Rest && self.all_settled(|report| report.phase == Phase::Paused)
    }

    pub fn is_through(&self) -> bool {
        self.all_settled(|report| report.is_through)
    }

    pub fn any_runs(&self) -> bool {
        self.reports.iter().flatten().any(|report| !matches!(report.phase, Phase::Ended | Phase::Failed(_)))
    }

    /// One under an earlier lead's orders is tried again.
    pub fn failure(&self) -> Option<(usize, &str)> {
        self.reports.iter().enumerate().find_map(|(task, report)| match report.as_ref()? {
            Report { phase: Phase::Failed(why), stamp, .. } if stamp.0.generation == self.own.id.generation => {
                Some((task, &**why))
            }
            _ => None,
        })
    }

    pub fn awaits_pass(&self) -> bool {
        let is_ready = |report: &Report| report.awaits_pass.as_ref() == Some(&self.orders.edition);
        !self.orders.is_passed && self.reports.iter().flatten().any(is_ready)
    }

    /// Once the pipeline `has_run`, a task that is away only shows as something that it waits for.
    pub fn phase(&self, is_paused: bool, has_run: bool) -> Phase {
        let recovering = self.reports.iter().enumerate().find_map(|(task, report)| match &report.as_ref()?.phase {
            Phase::Recovering(why) => Some(Phase::Recovering(format!("task {task}: {why}"))),
            _ => None,
        });
        let is_up =
            |report: Option<&Report>| report.is_some_and(|own| matches!(own.phase, Phase::Running | Phase::Paused));
        recovering.unwrap_or_else(|| match () {
            () if is_paused && (self.is_at_rest() || has_run && self.reports.iter().any(Option::is_none)) => {
                Phase::Paused
            }
            () if has_run || !is_paused && self.current().all(is_up) => Phase::Running,
            () => Phase::Starting,
        })
    }

    pub fn progress(&self) -> (u64, u64) {
        self.reports.iter().flatten().fold((0, 0), |(done, total), own| (done + own.progress.0, total + own.progress.1))
    }
}
