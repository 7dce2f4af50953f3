//! A barrier takes its turn after the batches before it, and each shard snapshots as it passes. That is also
//! where an operator can be swapped for another.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use async_task::Task;
use futures_util::future::join_all;
use weir_core::{chain::Chain, checkpoint::OperatorState};
use weir_io::store::StateWriter;

use super::{
    Flow, Setting, Snapshot, Standby, Standbys, Version,
    relay::{Lease, Relay},
    shard::Shard,
    snapshots::Snapshotter,
};

/// The task that gives a shard's name and its chain.
type ShardSnapshot = Task<Option<(String, Chain)>>;
/// For each shard of an operator.
type Snapshots = Vec<ShardSnapshot>;

/// While a shard was being swapped.
struct Pause {
    from: Instant,
    until: Instant,
    _retired: Option<Box<Shard>>,
}

impl<M: Send + 'static> Flow<'_, M> {
    /// Without a writer no shard snapshots, and the barrier's snapshot has no operators.
    pub fn barrier(&mut self, mark: M, state: Option<Arc<StateWriter>>) {
        let state = state.map(|state| self.snapshotter(state));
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
        let state = &self.snapshotter(state.clone());
        let position = |id: &String| next.version.plan.operators.iter().position(|operator| operator.spec.id == *id);
        let (mut snapshots, mut relays, mut pauses) = (Vec::new(), HashMap::new(), Vec::new());
        for (index, operator) in old.version.plan.operators.iter().enumerate() {
            let id = &operator.spec.id;
            // An operator whose shards change was checked to have no state, and its standbys start empty.
            let same_shards = position(id).filter(|&new| next.version.plan.operators[new].has_shards_of(operator));
            let Some((new_index, standbys)) = same_shards.and_then(|new| Some((new, standbys.remove(id)?))) else {
                snapshots.push(self.snapshot(index, state));
                relays.insert(id, std::mem::take(&mut self.shards[index]));
                continue;
            };
            let mut own = Snapshots::new();
            for (relay, standby) in std::mem::take(&mut self.shards[index]).into_iter().zip(standbys) {
                let (snapshot, successor, pause) = self.hand_over(index, relay, state, standby, (&next, new_index));
                own.push(snapshot);
                relays.entry(id).or_default().push(successor);
                pauses.push(pause);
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
            let pauses: Vec<Pause> = join_all(pauses).await.into_iter().collect::<Option<_>>()?;
            let (from, until) =
                (pauses.iter().map(|pause| pause.from).min(), pauses.iter().map(|pause| pause.until).max());
            // Freeing the old shards' memory takes longer than the swap did.
            thread::spawn(move || drop(pauses));
            Some(until.zip(from).map_or(Duration::ZERO, |(until, from)| until - from))
        }
    }

    /// Ends a shard's relay with its last snapshot, and starts its standby's as an operator of the next setting.
    fn hand_over(
        &self,
        index: usize,
        mut relay: Relay<Box<Shard>>,
        state: &Snapshotter,
        standby: Standby,
        (next, new_index): (&Arc<Setting>, usize),
    ) -> (ShardSnapshot, Relay<Box<Shard>>, Task<Option<Pause>>) {
        let ((first, successor), (stored, mut snapshot)) = (Relay::awaiting(), Relay::awaiting());
        let (lease, plan, next, state) =
            (relay.lease(), self.setting.version.plan.clone(), next.clone(), state.clone());
        let pause = self.spawn(async move {
            let (mut retired, from) = (lease.keep().await, Instant::now());
            let last = retired.last_snapshot(&plan.operators[index], &state).await?;
            let (name, chain) = retired.stored();
            _ = stored.send((name, chain.clone()));
            let retired = (!standby.is_cold).then_some(retired);
            _ = first.send(Box::new(standby.take_over(&next, new_index, chain, last).await?));
            Ok(Pause { from, until: Instant::now(), _retired: retired })
        });
        (self.spawn(async move { Ok(snapshot.lease().keep().await) }), successor, pause)
    }

    fn snapshotter(&self, state: Arc<StateWriter>) -> Snapshotter {
        Snapshotter::new(state, self.workers.threads(), self.setting.halt.clone())
    }

    fn snapshot(&mut self, index: usize, state: &Snapshotter) -> Snapshots {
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
        let (mut clock, mut exit, setting) = (self.watermarks.lease(), self.exit.lease(), self.setting.clone());
        let cuts: Vec<_> = self.clocks.iter_mut().map(Relay::lease).collect();
        let gather = async move {
            let (watermarks, mut clocks) = (clock.hold().await.clone(), Vec::new());
            clock.pass();
            for mut clock in cuts {
                clocks.push(clock.hold().await.clone());
                clock.pass();
            }
            let mut operators = Vec::new();
            for (operator, snapshots) in setting.version.plan.operators.iter().zip(snapshots) {
                let mut shards = BTreeMap::new();
                for snapshot in snapshots {
                    let Some((name, chain)) = snapshot.await else { return Ok(()) };
                    shards.extend((!chain.links.is_empty()).then_some((name, chain)));
                }
                let (id, plugin) = (operator.spec.id.clone(), operator.plugin.pin.clone());
                operators.push(OperatorState { id, plugin, meaning: operator.meaning.clone(), shards });
            }
            exit.hold()
                .await
                .barrier(&setting, mark, Snapshot { watermarks, clocks, probation: None, operators })
                .await;
            exit.pass();
            Ok(())
        };
        self.spawn(gather).detach();
    }
}
