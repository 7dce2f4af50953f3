//! An upgrade across tasks. Each restores the new version off to the side, and any may refuse it. Then the tasks rest
//! until nothing is between them, which gives a restore point and lets no record meet two versions, and all swap.

use std::time::Duration;

use tokio::time::Instant;
use weir_io::Fault;

use super::{
    super::{Phase, Upgrade, Upgraded, handle::UpgradeRequest},
    Exit, Lead,
};
use crate::{
    Error,
    flow::Version,
    lock,
    tasks::{
        SETTLING,
        notes::{LIFE, Named, POLL, Swap},
    },
};

/// Why an upgrade is not made, though the pipeline goes on.
type Refusal = Error;

impl Lead<'_> {
    /// Some if it takes another division.
    pub(super) fn upgrade(
        &mut self,
        UpgradeRequest { upgrade, reply, .. }: UpgradeRequest,
    ) -> Result<Option<Exit>, Error> {
        let (run, mut exit) = (self.run, None);
        let answer = match self.review(&upgrade) {
            Ok(None) => Ok(Upgraded::Unchanged),
            Ok(Some((version, true))) => self.swap(version)?,
            Ok(Some((version, false))) if self.settle(SETTLING)? => {
                run.try_out(version, upgrade.drop_state);
                run.handle.enter(Phase::Starting);
                exit = Some(Exit::Join(None));
                Ok(Upgraded::Restarting)
            }
            Ok(Some(_)) => Err(unsettled()),
            Err(refusal) => Err(refusal),
        };
        self.crew.order(|orders| orders.next = None);
        _ = reply.send(answer);
        Ok(exit)
    }

    /// The version, and whether a swap will do. None if there is nothing to change.
    fn review(&self, upgrade: &Upgrade) -> Result<Option<(Version, bool)>, Refusal> {
        let (run, running) = (self.run, self.run.versions().running.plan.clone());
        let Some(version) = run.version_for(upgrade)? else { return Ok(None) };
        let (plan, on_trial) = (&version.plan, run.versions().on_trial);
        let cluster = &*self.leading.cluster;
        plan.tasks(run.host, &cluster.extents(&cluster.source_topics(&plan.pipeline)?)?)?;
        let mut dropped = plan.inherit(&self.crew.whole(), &upgrade.drop_state)?.1;
        dropped.extend(if on_trial { Vec::new() } else { plan.succeed(&running, &upgrade.drop_state)? });
        run.stored.keep_plugins(plan)?;
        // Tasks know a version by its name, which a password that is written out is no part of.
        let is_swap =
            !on_trial && dropped.is_empty() && plan.can_swap_with(&running) && Named::of(plan) != Named::of(&running);
        let is_swap = is_swap && plan.cut_names() == running.cut_names();
        Ok(Some((version, is_swap)))
    }

    fn swap(&mut self, version: Version) -> Result<Result<Upgraded, Refusal>, Error> {
        let (run, named, gait) = (self.run, Named::of(&version.plan), self.crew.orders().gait);
        lock(self.editions).push(version.plan.pipeline.clone());
        self.crew.order(|orders| orders.next = Some(named.clone()));
        if let Err(refusal) = self.until_each(&named, |swap| *swap == Swap::Prepared)? {
            return Ok(Err(refusal));
        }
        let has_state = self.crew.shares.iter().any(|share| share.links().next().is_some());
        let (rests, rested) = (has_state || !version.plan.cut_names().is_empty(), Instant::now());
        if rests && !self.settle(SETTLING)? {
            return Ok(Err(unsettled()));
        }
        if let Err(fault) = self.keep_restore_point() {
            return Ok(Err(fault.into()));
        }
        run.try_out(version, Vec::new());
        self.crew.order(|orders| (orders.edition, orders.is_passed, orders.next) = (named.clone(), false, None));
        // A task that cannot swap now starts again with the new version.
        let swapped = self.until_each(&named, |swap| matches!(swap, Swap::Made(_)))?;
        self.crew.order(|orders| orders.gait = gait);
        let (mut all, mut longest, mut any_cold) = (Vec::new(), Duration::ZERO, false);
        for made in swapped.iter().flat_map(|()| self.crew.reports.iter().flatten()) {
            if let Some((_, Swap::Made(Upgraded::Swapped { operators, pause, is_cold }))) = &made.swap {
                (all, longest, any_cold) = (operators.clone(), longest.max(*pause), any_cold || *is_cold);
            }
        }
        let pause = if rests { rested.elapsed() } else { longest };
        Ok(Ok(if swapped.is_ok() {
            Upgraded::Swapped { operators: all, pause, is_cold: any_cold }
        } else {
            Upgraded::Restarting
        }))
    }

    /// Waits until each task is so far with its swap, unless one refuses it or is away.
    fn until_each(&mut self, named: &Named, is_there: impl Fn(&Swap) -> bool) -> Result<Result<(), Refusal>, Error> {
        let mut all_heard = Instant::now();
        loop {
            self.tick()?;
            let mut swaps = Vec::new();
            for (task, report) in self.crew.current().enumerate() {
                match report.and_then(|report| report.swap.as_ref()).filter(|(own, _)| own == named) {
                    Some((_, Swap::Refused(why))) => {
                        return Ok(Err(Fault::fatal(format_args!("task {task}: {why}")).into()));
                    }
                    Some((_, swap)) => swaps.push(swap),
                    None if all_heard.elapsed() > LIFE * 2 || self.run.handle.stop.is_cancelled() => {
                        return Ok(Err(Fault::passing(format_args!("task {task} is not running; try again")).into()));
                    }
                    None => {}
                }
            }
            if swaps.len() == self.crew.shares.len() {
                if swaps.into_iter().all(&is_there) {
                    return Ok(Ok(()));
                }
                all_heard = Instant::now();
            }
            self.run.host.sleep(POLL / 5);
        }
    }

    /// A task's clean-up may have begun before the point was there, so it counts only if the tasks still need its files.
    fn keep_restore_point(&self) -> Result<(), Fault> {
        let (stored, whole) = (&self.run.stored, self.crew.whole());
        stored.keep_restore_point(self.run.claim.as_ref().expect("claimed"), "upgrade", &whole)?;
        if whole
            .state_files()
            .is_subset(&stored.view(&*self.leading.cluster, self.leading.own.clone())?.0.state_files())
        {
            return Ok(());
        }
        stored.host.wait(stored.store.delete_restore_point(whole.id))?;
        Err(Fault::passing("a task went on while the restore point was being kept; try again"))
    }
}

fn unsettled() -> Refusal {
    Fault::passing("the tasks have not worked off the records between them; see that all are running, and try again")
        .into()
}
