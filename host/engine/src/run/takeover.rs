//! The start of a run, and of each attempt: claim the pipeline, fence its last producer, and only then read
//! where it stands.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicUsize},
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use weir_core::{
    batch::Partition,
    checkpoint::{CommitRecord, Manifest, PartitionState},
    pipeline::{Operator, Pipeline, Start},
    positions::{self, TopicExtent},
    recovery::{self, Committed, Decision, Doubt, Facts, InRedis},
    time::{START_OF_TIME, Watermarks},
};
use weir_io::{
    Fault, Result,
    kafka::{self, Cluster, Destinations, LastCommit, Place, Writer},
    redis::{Ledger, Redis, Table},
    store::StateStore,
};

use super::{Handle, Host, Options, Run, Until};
use crate::{Error, Plan, flow::Snapshot};

/// For so long after a partition was set to its beginning, retention may move that beginning.
const RACE_WITH_RETENTION: Duration = Duration::from_secs(60);

/// What makes this host the pipeline's owner.
pub struct Claim {
    pub deployment: String,
    pub generation: u64,
    pub token: String,
}

/// Where an attempt begins.
pub struct Takeover {
    pub cluster: Arc<Cluster>,
    pub writer: Writer,
    pub destinations: Destinations,
    /// The last committed checkpoint.
    pub parent: Option<Arc<Manifest>>,
    /// Of the partitions to read, which `partitions` lists in the same order.
    pub positions: Vec<PartitionState>,
    pub partitions: Arc<[Partition]>,
    pub snapshot: Snapshot,
}

pub fn replaced() -> Fault {
    Fault::fatal("another host has taken this pipeline over, so this one stops")
}

impl<'a> Run<'a> {
    /// Checks the pipeline, without any server.
    pub fn prepare(
        host: &'a Host,
        pipeline: &'a Pipeline,
        options: &'a Options,
        handle: &'a Handle,
    ) -> Result<Self, Error> {
        let store = StateStore::open(&host.state, &pipeline.name)?;
        // A file in the folder may be broken or gone, and the pinned one be fine.
        let plan = match Plan::new(pipeline, |operator| host.library.find(&operator.plugin)) {
            Err(mistake) if !options.upgrade => {
                let newest = host.workers.io().block_on(store.newest_manifest(|_| true))?;
                pinned_plan(host, pipeline, &store, newest.as_ref()).map_err(|_| mistake)?
            }
            plan => plan?,
        };
        let table = |spec: &weir_core::pipeline::Table| {
            let redis = spec.redis.as_deref().map(Redis::new).transpose()?.map_or_else(|| host.redis.clone(), Arc::new);
            Ok(Arc::new(Table::in_redis(spec.clone(), redis)))
        };
        Ok(Self {
            tables: pipeline.tables.iter().map(table).collect::<Result<_>>()?,
            ledger: Ledger::new(host.redis.clone(), &pipeline.name),
            plan: Arc::new(plan),
            claim: None,
            bounds: None,
            beginnings: Vec::new(),
            budget: AtomicUsize::new(usize::MAX),
            host,
            pipeline,
            options,
            handle,
            store,
        })
    }

    /// None if the pipeline is finished and has nothing left to do.
    pub fn take_over(&mut self) -> Result<Option<Takeover>, Error> {
        let (host, pipeline, io) = (self.host, self.pipeline, self.host.workers.io());
        let cluster = Arc::new(self.connect()?);
        let topics: Vec<&str> = pipeline.source.topics.iter().map(|topic| &*topic.name).collect();
        let extents = cluster.extents(&topics)?;
        if self.claim.is_none() {
            self.look_before_fencing(&cluster, &extents)?;
        }

        let widest = extents.iter().map(|topic| topic.partitions.len()).max().unwrap_or(1);
        let destinations = kafka::prepare_topics(&cluster, io, pipeline, widest as i32)?;
        self.claim = Some(io.block_on(self.claim())?);
        let all: Vec<_> =
            destinations.sinks.iter().chain([&destinations.dead_letters, &destinations.commits]).collect();
        let timeout = host.kafka.transaction_timeout(pipeline.checkpoint_interval);
        let writer = Writer::fence(&cluster, &format!("weir-{}-0", pipeline.name), timeout, &all)?;
        let parent = self.recover(&cluster)?.map(Arc::new);

        let stored = match &parent {
            Some(parent) => parent.partitions.clone(),
            None => self.first_positions(&cluster, &extents)?,
        };
        // Asked again, since a position may be newer than the first answer.
        let extents = cluster.extents(&topics)?;
        if let Some(finished) = parent.as_ref().filter(|parent| parent.finished) {
            return self.refuse_more(finished, &extents).map(|()| None);
        }
        if let Some(parent) = &parent {
            self.adopt_plugins(parent)?;
        }
        for operator in &self.plan.operators {
            io.block_on(self.store.put_plugin(&operator.plugin.pin, &operator.plugin.binary))?;
        }
        let positions = self.positions(&stored, &extents)?;
        self.set_bounds(&cluster, &positions)?;

        let partition = |state: &PartitionState| {
            let topic = topics.iter().position(|&topic| topic == state.topic).expect("one of the topics");
            Partition { topic, topic_name: state.topic.as_str().into(), number: state.partition }
        };
        let snapshot = Snapshot {
            watermarks: Watermarks {
                partitions: positions.iter().map(|state| state.watermark).collect(),
                operators: parent.as_ref().map_or(START_OF_TIME, |parent| parent.watermark),
            },
            probation: parent
                .as_ref()
                .filter(|parent| parent.pipeline == pipeline.text)
                .map_or(Some(0), |parent| parent.probation),
            operators: parent.as_ref().map(|parent| parent.operators.clone()).unwrap_or_default(),
        };
        let partitions = positions.iter().map(partition).collect();
        Ok(Some(Takeover { cluster, writer, destinations, parent, positions, partitions, snapshot }))
    }

    /// Reaches Kafka, and names every server that cannot be reached.
    fn connect(&self) -> Result<Cluster> {
        let (io, redis) = (self.host.workers.io(), self.host.redis.clone());
        // A table that is away later is waited for by the lookups alone.
        let tables = if self.claim.is_none() { self.tables.clone() } else { Vec::new() };
        let probe =
            io.spawn(
                async move { redis.probe().await.and(try_join_all(tables.iter().map(|table| table.probe())).await) },
            );
        let cluster = Cluster::connect(&self.host.kafka, &self.pipeline.source.mirror_group);
        match (cluster, io.block_on(probe).expect("the probe does not panic")) {
            (Err(kafka), Err(redis)) => Err(Fault::passing(format_args!("{kafka}; and {redis}"))),
            (cluster, probed) => probed.and(cluster),
        }
    }

    /// Refuses what is sure to be refused later, while a host that is running the pipeline is still unharmed.
    fn look_before_fencing(&mut self, cluster: &Cluster, extents: &[TopicExtent]) -> Result<(), Error> {
        let (io, name) = (self.host.workers.io(), &self.pipeline.name);
        let redis = io.block_on(self.ledger.read())?;
        let Some(commit) = kafka::last_commit(cluster, &self.pipeline.commit_topic(), LastCommit::Visible)? else {
            self.decide(io.block_on(self.facts(None, redis))?)?;
            let group = &self.pipeline.source.mirror_group;
            if cluster.group_offsets(group, &partitions_of(extents))?.iter().any(Option::is_some) {
                return Err(Fault::fatal(format_args!(
                    "this is a first start, but the Kafka group {group} already has offsets for its topics, which Weir \
                     would overwrite. Name another group in `source.mirror_group`, or delete that group. To begin at \
                     those offsets, also set `source.start: group:{group}`"
                ))
                .into());
            }
            return Ok(());
        };
        if io.block_on(self.store.deployment())?.as_ref() != Some(&commit.deployment) {
            return Err(Fault::fatal(format_args!(
                "a pipeline named {name} has committed to this Kafka from another state store than {}. If that is this \
                 pipeline, point --state at its store. If it is another deployment, or its store is lost, give this \
                 pipeline another name",
                self.host.state
            ))
            .into());
        }
        let manifest =
            io.block_on(self.store.manifest(commit.checkpoint))?.and_then(|bytes| Manifest::decode(&bytes).ok());
        manifest.filter(|manifest| !manifest.finished).map_or(Ok(()), |manifest| self.adopt_plugins(&manifest))
    }

    async fn claim(&self) -> Result<Claim> {
        // A fenced producer cannot tell a time-out from a successor. These can, so that it does not fence back.
        if let Some(claim) = &self.claim
            && self.ledger.is_superseded(&claim.token).await?
        {
            return Err(replaced());
        }
        let deployment = self.store.ensure_deployment().await?;
        let generation = self
            .store
            .claim_generation(self.claim.as_ref().map(|claim| claim.generation))
            .await?
            .ok_or_else(replaced)?;
        // The generation is ours now even if Redis fails, so try until it answers.
        loop {
            match self.ledger.claim(generation).await {
                Err(fault) if self.claim.is_some() && !self.handle.stop.is_cancelled() => {
                    tracing::warn!("waiting for {fault}")
                }
                token => return Ok(Claim { deployment, generation, token: token? }),
            }
            tokio::time::sleep(super::BACK_OFF.1).await;
        }
    }

    /// The last committed checkpoint, with Redis brought up to it.
    fn recover(&self, cluster: &Cluster) -> Result<Option<Manifest>> {
        let record = kafka::last_commit(cluster, &self.pipeline.commit_topic(), LastCommit::Final)?;
        self.host.workers.io().block_on(async {
            let token = &self.claim.as_ref().expect("claimed").token;
            let facts = self.facts(record.clone(), self.ledger.read().await?).await?;
            // If a later host is at work, the facts may be from different moments.
            if self.ledger.is_superseded(token).await? {
                return Err(replaced());
            }
            let manifest = match self.decide(facts)? {
                Decision::FirstStart => return Ok(None),
                Decision::Resume(manifest) => manifest,
                Decision::CatchUp(manifest) => {
                    tracing::info!("Redis was behind Kafka; bringing it up to checkpoint {}", manifest.id);
                    let state = InRedis::of(&manifest, &record.expect("there is a commit").manifest_sha256);
                    self.ledger.record(token, &state).await?.then_some(manifest).ok_or_else(replaced)?
                }
            };
            self.handle.settle(manifest.id);
            Ok(Some(manifest))
        })
    }

    async fn facts(&self, record: Option<CommitRecord>, redis: InRedis) -> Result<Facts> {
        let Some(record) = record else {
            let manifest = self.store.newest_manifest(|manifest| manifest.parent.is_some()).await?;
            return Ok(Facts { commit: None, redis, manifest_with_parent: manifest.map(|manifest| manifest.id) });
        };
        let commit = Committed { manifest: self.store.manifest(record.checkpoint).await?, record };
        Ok(Facts { commit: Some(commit), redis, manifest_with_parent: None })
    }

    fn decide(&self, facts: Facts) -> Result<Decision> {
        recovery::decide(facts)
            .map_err(|doubt: Doubt| Fault::fatal(doubt.to_string().replace("NAME", &self.pipeline.name)))
    }

    /// Takes the plugins that a checkpoint pins, unless told to upgrade, and checks that they can read its state.
    fn adopt_plugins(&mut self, checkpoint: &Manifest) -> Result<(), Error> {
        let is_pinned_otherwise = |operator: &&crate::plan::OperatorPlan| {
            pin_of(checkpoint, &operator.spec).is_some_and(|pin| pin.sha256 != operator.plugin.pin.sha256)
        };
        let changed: Vec<&str> =
            self.plan.operators.iter().filter(is_pinned_otherwise).map(|operator| &*operator.spec.id).collect();
        if !changed.is_empty() && !self.options.upgrade {
            let changed = changed.join("`, `");
            tracing::warn!(
                "keeping the checkpoint's plugin for `{changed}`; to take the one that is here now, pass --upgrade"
            );
            self.plan = Arc::new(pinned_plan(self.host, self.pipeline, &self.store, Some(checkpoint))?);
        }
        Ok(self.plan.check_state(checkpoint)?)
    }

    fn positions(&mut self, stored: &[PartitionState], extents: &[TopicExtent]) -> Result<Vec<PartitionState>> {
        self.beginnings.retain(|(_, since)| since.elapsed() < RACE_WITH_RETENTION);
        let raced = self.beginnings.iter().map(|(token, _)| token);
        let accepted: Vec<String> = self.options.accept_loss.iter().chain(raced).cloned().collect();
        let positions = positions::reconcile(stored, extents, &accepted).map_err(Fault::fatal)?;
        let moved = positions.iter().filter(|&position| !stored.contains(position));
        self.beginnings.extend(moved.map(|position| (position.loss_token(), Instant::now())));
        Ok(positions)
    }

    /// What `source.start` says. A partition that is left out is read from its beginning.
    fn first_positions(&self, cluster: &Cluster, extents: &[TopicExtent]) -> Result<Vec<PartitionState>> {
        let partitions = partitions_of(extents);
        let all = |place| cluster.offsets(&partitions, place).map(|offsets| offsets.into_iter().map(Some).collect());
        let offsets: Vec<_> = match &self.pipeline.source.start {
            Start::Earliest => Vec::new(),
            Start::Latest => all(Place::StableEnd)?,
            Start::Time(time) => all(Place::Time(*time))?,
            Start::Group(group) => match cluster.group_offsets(group, &partitions)? {
                offsets if offsets.iter().any(Option::is_some) => offsets,
                _ => {
                    return Err(Fault::fatal(format_args!(
                        "`source.start`: the group {group} has no offsets for these topics"
                    )));
                }
            },
        };
        let beginnings = positions::reconcile(&[], extents, &[]).map_err(Fault::fatal)?;
        Ok(beginnings
            .into_iter()
            .zip(offsets)
            .filter_map(|(state, offset)| Some(PartitionState { offset: offset?, ..state }))
            .collect())
    }

    /// Fixes the end of a bounded run, once.
    fn set_bounds(&mut self, cluster: &Cluster, positions: &[PartitionState]) -> Result<()> {
        let place = match self.options.until {
            Until::End if self.bounds.is_none() => Place::StableEnd,
            // No rerun will read what an open transaction hides, so wait for it.
            Until::Drained if self.bounds.is_none() => Place::End,
            _ => return Ok(()),
        };
        let ends = cluster
            .offsets(&positions.iter().map(|state| (&*state.topic, state.partition)).collect::<Vec<_>>(), place)?;
        let bounds =
            positions.iter().zip(ends).map(|(state, end)| (state.name(), (state.offset, end.max(state.offset))));
        self.bounds = Some(bounds.collect::<HashMap<_, _>>());
        Ok(())
    }

    /// A finished pipeline may be run again to no effect, but not be taken for one that reads on.
    fn refuse_more(&self, finished: &Manifest, extents: &[TopicExtent]) -> Result<(), Error> {
        let ends = extents.iter().flat_map(|topic| &topic.partitions).map(|extent| extent.end);
        let positions = positions::reconcile(&finished.partitions, extents, &[]).unwrap_or_default();
        let nothing_new = positions.iter().map(|state| state.offset).eq(ends);
        if self.options.until != Until::Stopped && (nothing_new || self.bounds.is_some()) {
            return Ok(());
        }
        Err(Fault::fatal(format_args!(
            "the pipeline was finished by --drain, and every later record would be late. To read on, run it under a new \
             name with `source.start: group:{}`",
            self.pipeline.source.mirror_group
        ))
        .into())
    }
}

fn partitions_of(extents: &[TopicExtent]) -> Vec<(&str, i32)> {
    extents
        .iter()
        .flat_map(|topic| (0..topic.partitions.len() as i32).map(|partition| (&*topic.name, partition)))
        .collect()
}

fn pin_of<'m>(checkpoint: &'m Manifest, operator: &Operator) -> Option<&'m weir_core::plugin::PluginPin> {
    let stored = checkpoint.operators.iter().find(|stored| stored.id == operator.id)?;
    (stored.plugin.name == operator.plugin).then_some(&stored.plugin)
}

fn pinned_plan(
    host: &Host,
    pipeline: &Pipeline,
    store: &StateStore,
    checkpoint: Option<&Manifest>,
) -> Result<Plan, Error> {
    let load = |operator: &Operator| match checkpoint.and_then(|checkpoint| pin_of(checkpoint, operator)) {
        Some(pin) => host.library.compile(&pin.name, host.workers.io().block_on(store.plugin(pin))?),
        None => host.library.find(&operator.plugin),
    };
    Ok(Plan::new(pipeline, load)?)
}
