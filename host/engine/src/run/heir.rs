//! In a cluster a pipeline or a task is handed over: its next host restores the state while the present one runs on,
//! and then asks for a last checkpoint. So the pause is that of one delta and a takeover, whatever the state's size.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::time::Instant;
use weir_core::checkpoint::Manifest;
use weir_io::{Fault, Result, kafka::Kafka};

use super::{Handle, Run};
use crate::{
    Error,
    flow::{Standby, Warm},
    halt::Halt,
    tasks::notes::{self, LIFE, POLL, heir_of},
};

/// For the present host's last checkpoint. After that it is fenced, and its open transaction replayed.
const PATIENCE: Duration = Duration::from_secs(3);
/// Catching up ends with a round that takes less.
const SMALL_ROUND: Duration = Duration::from_millis(500);
const MOST_ROUNDS: usize = 5;

impl Run<'_> {
    /// Before the first claim. It gives what it could restore; the takeover does not depend on any of it.
    pub fn succeed(&self, cluster: &dyn Kafka) -> Result<Warm> {
        let (host, ledger, mut warm) = (self.host, &*self.stored.ledger, Warm::default());
        let Some(name) = host.member.as_ref().filter(|_| self.claim.is_none()) else { return Ok(warm) };
        for _ in 0..MOST_ROUNDS {
            let started = Instant::now();
            if !host.wait(ledger.has_sign())? {
                return Ok(warm);
            }
            if let Err(error) = self.warm_up(cluster, &mut warm) {
                tracing::info!("the state is not restored before the takeover: {error}");
                warm = Warm::default();
            }
            if warm.plan.is_none() || started.elapsed() < SMALL_ROUND {
                break;
            }
        }
        let (note, asked) = (heir_of(self.stored.seat), Instant::now());
        if self.handle.stop.is_cancelled() {
            return Err(Fault::passing("it was stopped before it took over"));
        }
        host.wait(notes::post(ledger, &note, name))?;
        while asked.elapsed() < PATIENCE && host.wait(ledger.has_sign())? {
            host.sleep(POLL / 5);
        }
        host.wait(ledger.post(&note, None, LIFE)).map(|()| warm)
    }

    /// Brings the shards up to the last commit, if that is of the plan which is to run.
    fn warm_up(&self, cluster: &dyn Kafka, warm: &mut Warm) -> Result<(), Error> {
        let last = self.stored.own_checkpoint(cluster)?.filter(|last| last.division.is_none() && !last.finished);
        let Some(last) = last else { return Ok(()) };
        self.adopt_plugins(&last, &self.stored.store)?;
        let plan = self.versions().running.plan.clone();
        if !plan.wrote(&last) || warm.plan.as_ref().is_some_and(|own| !Arc::ptr_eq(own, &plan)) {
            *warm = Warm::default();
            return Ok(());
        }
        warm.plan = Some(plan.clone());
        let (point, last) = (self.stored.point("", "hand-over", &last), Arc::new(last));
        let shards =
            last.operators.iter().enumerate().flat_map(|(index, own)| own.shards.keys().map(move |name| (index, name)));
        let follow = |(index, name): (usize, &String)| {
            let (plan, last, store, place): (_, Arc<Manifest>, _, _) =
                (plan.clone(), last.clone(), self.stored.store.clone(), (index, name.clone()));
            let standby = warm.shards.remove(&place);
            self.host.workers.spawn(async move {
                let operator = &plan.operators[index];
                let mut standby = standby.map_or_else(|| Standby::open(operator, place.1.clone()), Ok)?;
                let chain = standby.chain_in(operator, &last.operators);
                standby
                    .follow(operator, &store, &chain, last.watermark_at(operator.stage), &Default::default())
                    .await?;
                Ok((place, standby))
            })
        };
        let restore = async { try_join_all(shards.map(follow)).await };
        let restored = self.host.wait(self.handle.stop.run_until_cancelled(self.stored.store.pinning(&point, restore)));
        warm.shards = restored.transpose()?.into_iter().flatten().collect();
        Ok(())
    }

    /// Has the run leave, at a checkpoint, once another host asks for that.
    pub fn watch_for_heir(&self, halt: &Halt) {
        let Some(own) = self.host.member.clone() else { return };
        let (ledger, note, halt) = (self.stored.ledger.clone(), [heir_of(self.stored.seat)], halt.clone());
        let Handle { stop, leaving, .. } = self.handle;
        let (stop, leaving) = (stop.clone(), leaving.clone());
        let watch = async move {
            let heir = async || notes::parse::<String>(ledger.notes(&note).await.ok()?.pop()?);
            while heir().await.is_none_or(|heir| heir == own) {
                tokio::time::sleep(POLL * 2).await;
            }
            leaving.cancel();
            stop.cancel();
        };
        self.host.workers.start(async move { halt.or(watch).await });
    }
}
