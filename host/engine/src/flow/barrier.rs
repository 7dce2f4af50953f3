//! A barrier takes its turn after the batches before it, and each shard snapshots as it passes. That is also
//! where an operator can be swapped for another.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use async_task::Task;
use weir_core::{chain::Chain, checkpoint::OperatorState};
use weir_io::store::StateWriter;

use super::{
    Flow, Setting, Standby, Standbys, Version,
    relay::{Lease, Relay},
    shard::Shard,
};
use crate::halt::Halt;

/// For each shard of an operator, the task that gives its name and its chain.
type Snapshots = Vec<Task<Option<(String, Chain)>>>;

impl<M: Send + 'static> Flow<'_, M> {
    /// Without a writer no shard snapshots, and the barrier's snapshot has no operators.
    pub fn barrier(&mut self, mark: M, state: Option<Arc<StateWriter>>) {
        let all = |state| (0..self.shards.len()).map(|index| self.snapshot(index, &state)).collect();
        let snapshots = state.map(all).unwrap_or_default();
        self.gather(mark, snapshots);
    }

    /// A barrier after which the flow runs another version. `standbys` has the shards of each operator that is new
    /// or changed, by its id; the others go on untouched. Gives how long the swapped ones took no records.
    pub fn swap(
        &mut self,
        mark: M,
        state: &Arc<StateWriter>,
        version: Version,
        mut standbys: Standbys,
    ) -> impl Future<Output = Option<Duration>> + use<M> {
        let (old, next) = (self.setting.clone(), Arc::new(Setting { version, ..Setting::clone(&self.setting) }));
        let position = |id: &String| next.version.plan.operators.iter().position(|operator| operator.spec.id == *id);
        let (mut snapshots, mut relays, mut pauses) = (Vec::new(), HashMap::new(), Vec::new());
        for (index, operator) in old.version.plan.operators.iter().enumerate() {
            let id = &operator.spec.id;
            // State passes only between shards of the same keys. An operator whose shards differ was checked to have none.
            let same_shards =
                position(id).filter(|&new| next.version.plan.operators[new].meaning.has_shards_of(&operator.meaning));
            let Some((new_index, standbys)) = same_shards.and_then(|new| Some((new, standbys.remove(id)?))) else {
                snapshots.push(self.snapshot(index, state));
                relays.insert(id, std::mem::take(&mut self.shards[index]));
                continue;
            };
            let mut own = Snapshots::new();
            for (mut relay, standby) in std::mem::take(&mut self.shards[index]).into_iter().zip(standbys) {
                let ((successor, successors), (stored, snapshot)) =
                    (Relay::awaiting(), tokio::sync::oneshot::channel());
                let (lease, old, next, state) = (relay.lease(), old.clone(), next.clone(), state.clone());
                pauses.push(self.spawn(async move {
                    let (mut shard, paused) = (lease.keep().await, Instant::now());
                    let last = shard.last_snapshot(&old.version.plan.operators[index], &state).await?;
                    _ = stored.send(shard.stored());
                    _ = successor.send(Box::new(standby.take_over(&next, new_index, shard.stored().1, last).await?));
                    Ok((paused, Instant::now(), shard))
                }));
                own.push(self.spawn(async move { snapshot.await.map_err(|_| Halt::echo()) }));
                relays.entry(id).or_default().push(successors);
            }
            snapshots.push(own);
        }
        self.gather(mark, snapshots);
        let mut exit = self.exit.lease();
        self.spawn(async move {
            exit.hold().await.begin_probation();
            exit.pass();
            Ok(())
        })
        .detach();

        let fresh = |standbys: Vec<Standby>| {
            standbys.into_iter().map(|standby| Relay::new(Box::new(standby.start()))).collect()
        };
        let shards_of =
            |id| standbys.remove(id).map(fresh).or_else(|| relays.remove(id)).expect("each is new, changed or kept");
        self.shards = next.version.plan.operators.iter().map(|operator| &operator.spec.id).map(shards_of).collect();
        self.setting = next.clone();
        async move {
            let (mut first, mut last, mut retired) = (None::<Instant>, None, Vec::<Box<Shard>>::new());
            for pause in pauses {
                let (paused, resumed, shard) = pause.await?;
                (first, last) = (Some(first.map_or(paused, |first| first.min(paused))), last.max(Some(resumed)));
                retired.push(shard);
            }
            // Freeing their memory takes longer than the swap did.
            thread::spawn(move || drop(retired));
            Some(last.zip(first).map_or(Duration::ZERO, |(last, first)| last - first))
        }
    }

    fn snapshot(&mut self, index: usize, state: &Arc<StateWriter>) -> Snapshots {
        let leases: Vec<_> = self.shards[index].iter_mut().map(Relay::lease).collect();
        let start = |mut lease: Lease<Box<Shard>>| {
            let (plan, state) = (self.setting.version.plan.clone(), state.clone());
            self.spawn(async move {
                let shard = lease.hold().await;
                shard.snapshot(&plan.operators[index], &state).await?;
                let stored = shard.stored();
                lease.pass();
                Ok(stored)
            })
        };
        leases.into_iter().map(start).collect()
    }

    /// Sends the barrier out once the snapshots are in.
    fn gather(&mut self, mark: M, snapshots: Vec<Snapshots>) {
        let (mut clock, mut exit, plan) =
            (self.watermarks.lease(), self.exit.lease(), self.setting.version.plan.clone());
        let gather = async move {
            let watermarks = clock.hold().await.clone();
            clock.pass();
            let mut operators = Vec::new();
            for (operator, snapshots) in plan.operators.iter().zip(snapshots) {
                let mut shards = BTreeMap::new();
                for snapshot in snapshots {
                    let Some((name, chain)) = snapshot.await else { return Ok(()) };
                    shards.extend((!chain.links.is_empty()).then_some((name, chain)));
                }
                let (id, plugin) = (operator.spec.id.clone(), operator.plugin.pin.clone());
                operators.push(OperatorState { id, plugin, meaning: operator.meaning.clone(), shards });
            }
            exit.hold().await.barrier(mark, watermarks, operators);
            exit.pass();
            Ok(())
        };
        self.spawn(gather).detach();
    }
}
