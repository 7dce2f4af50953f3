//! Reads the tasks' checkpoints as one, and ends a division.

use std::time::Duration;

use tokio::time::Instant;
use weir_core::{
    checkpoint::Manifest,
    pipeline,
    tasks::{Division, is_settled},
};
use weir_io::{
    Fault, Result,
    kafka::{Destination, Kafka, LastCommit, Writer},
};

use super::notes::{self, HOLD, POLL};
use crate::{Job, Stored, stored::Claim};

/// How long tasks that read no more may take to work off what they have sent each other.
pub const SETTLING: Duration = Duration::from_secs(60);

/// A division whose tasks can commit no more.
pub struct Closed {
    /// Above every task's generation.
    pub claim: Claim,
    /// The pipeline's last commit, which says that it is closing.
    pub last: Manifest,
    /// Not yet committed.
    pub whole: Manifest,
    pub is_settled: bool,
}

impl Stored<'_> {
    /// What each task would go on from. The tasks may be running.
    pub(crate) fn shares(
        &self,
        cluster: &dyn Kafka,
        (own, division): (&Manifest, &Division),
        which: LastCommit,
    ) -> Result<Vec<Manifest>> {
        let tasks = Vec::from_iter((0..division.tasks).map(|task| self.of_task(division.seat(task))));
        let found = self.checkpoints(cluster, &Vec::from_iter(&tasks), which, |_| Ok(()))?;
        Ok((0..).zip(found).map(|(task, last)| division.resume(own, task, last)).collect())
    }

    /// A pipeline's own checkpoint, or if it is divided, its tasks' as one; and whether that can be gone on from.
    pub(crate) fn view(&self, cluster: &dyn Kafka, own: Manifest) -> Result<(Manifest, bool)> {
        let Some(division) = &own.division else { return Ok((own, true)) };
        let shares = self.shares(cluster, (&own, division), LastCommit::Visible)?;
        Ok((division.join(&own, &shares), is_settled(&shares)))
    }

    /// A checkpoint that can be gone on from. Tasks that exchange records are held until there is one, and for a moment
    /// longer, in which the caller can keep it from their clean-up.
    pub(crate) fn whole(&self, cluster: &dyn Kafka) -> Result<Manifest> {
        let (started, mut is_holding) = (Instant::now(), false);
        let outcome = loop {
            let found =
                self.own_checkpoint(cluster).and_then(|own| self.view(cluster, own.ok_or_else(|| self.none())?));
            match found {
                Ok((whole, true)) => break Ok(whole),
                Ok(_) if started.elapsed() > SETTLING || !self.host.wait(self.ledger.has_sign())? => {
                    break Err(Fault::passing(format_args!(
                        "{} has records between its tasks, which only running tasks can work off. Run it, and try again",
                        self.name
                    )));
                }
                Ok(_) => is_holding = self.host.wait(notes::post(&*self.ledger, HOLD, &())).map(|()| true)?,
                Err(fault) => break Err(fault),
            }
            self.host.sleep(POLL);
        };
        if is_holding {
            _ = self.host.wait(self.ledger.post(HOLD, Some(String::new()), POLL * 3));
        }
        outcome
    }

    /// Fences every task, for good: one that starts looks for this commit after it has fenced its own predecessor.
    /// Unless the next commit is whole, the next start opens the division again. `waits` is as for [`claim`](Self::claim).
    pub(crate) fn close(
        &self,
        cluster: &dyn Kafka,
        writer: &mut dyn Writer,
        claim: &Claim,
        own: &Manifest,
        waits: impl Fn() -> bool,
    ) -> Result<Closed> {
        let division = Division { is_closing: true, ..own.division.clone().expect("it is divided") };
        let closing = Manifest { division: Some(division.clone()), ..own.clone() };
        let (last, _) = self.commit(writer, claim, Some(own.id), closing)?;

        let commits = &Destination::for_commits(pipeline::commit_topic(&self.name));
        let mut generations: Vec<Result<u64>> = vec![Ok(0); division.tasks as usize];
        let tasks = (0..).map(|task| self.of_task(division.seat(task))).zip(&mut generations);
        let fences = tasks.map(|(task, generation)| -> Job {
            let fence = move || {
                let fenced = task.fence(cluster, Duration::ZERO, &[commits]);
                *generation = fenced.and_then(|_| task.host.wait(task.store.last_generation()));
            };
            ("fence", Box::new(fence))
        });
        self.host.workers.scheduler().together(fences.collect(), Box::new(|| {}));
        let floor = generations.into_iter().try_fold(0, |floor, own| own.map(|own| own.max(floor)))?;

        let shares = self.shares(cluster, (own, &division), LastCommit::Final)?;
        let claim = self.host.wait(self.claim(Some(claim), floor, waits))?;
        Ok(Closed { claim, last, whole: division.join(own, &shares), is_settled: is_settled(&shares) })
    }
}
