//! The start of a run, and of each attempt: claim the pipeline, fence its last producer, and only then read
//! where it stands.

use std::sync::{Arc, Mutex, atomic::AtomicUsize};

use weir_core::{
    batch::Partition,
    checkpoint::{CheckpointId, CommitRecord, Manifest, PartitionState},
    pipeline::{Operator, Pipeline},
    positions::TopicExtent,
    recovery::{self, Committed, Decision, Doubt, Facts, InRedis},
    time::{START_OF_TIME, Watermarks},
};
use weir_io::{
    Fault, Result,
    kafka::{self, Cluster, Destinations, LastCommit, Writer},
    redis::Ledger,
    store::StateStore,
};

use super::{Handle, Host, Options, Run, Versions, placing::partitions_of};
use crate::{
    Error, Plan,
    flow::{Snapshot, Version},
    savepoints::Savepoints,
};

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
    pub parent: Option<CheckpointId>,
    /// What the attempt goes on from: that checkpoint, or a savepoint.
    pub base: Option<Arc<Manifest>>,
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
        pipeline: &Pipeline,
        options: &'a Options,
        handle: &'a Handle,
    ) -> Result<Self, Error> {
        let store = StateStore::open(&host.state, &pipeline.name)?;
        let savepoint = options
            .from_savepoint
            .as_deref()
            .map(|which| Savepoints::of(host, &pipeline.name)?.find(which))
            .transpose()?;
        // A file in the folder may be broken or gone, and the pinned one be fine.
        let plan = match Plan::new(pipeline, |operator| host.library.find(&operator.plugin)) {
            Err(mistake) if !options.upgrade => {
                let newest = host.workers.io().block_on(store.newest_manifest(|_| true))?;
                let saved = savepoint.iter().map(|found| (&found.store, &found.savepoint.manifest));
                let mut pinning = newest.iter().map(|newest| (&store, newest)).chain(saved);
                pinning
                    .find_map(|(store, checkpoint)| pinned_plan(host, pipeline, store, checkpoint).ok())
                    .ok_or(mistake)?
            }
            plan => plan?,
        };
        let running = Version::new(plan, &host.redis, None)?;
        Ok(Self {
            versions: Mutex::new(Versions { running, is_upgrade: options.upgrade, on_trial: false, fallback: None }),
            pipeline: pipeline.clone(),
            ledger: Ledger::new(host.redis.clone(), &pipeline.name),
            savepoint,
            culprit: None,
            suspects: Default::default(),
            moved_after: 0,
            claim: None,
            bounds: None,
            beginnings: Vec::new(),
            budget: AtomicUsize::new(usize::MAX),
            host,
            options,
            handle,
            store,
        })
    }

    /// None if the pipeline is finished and has nothing left to do.
    pub fn take_over(&mut self) -> Result<Option<Takeover>, Error> {
        let (host, pipeline, io) = (self.host, &self.pipeline.clone(), self.host.workers.io());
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
        let last = self.recover(&cluster)?;
        let parent = last.as_ref().map(|last| last.id);
        let imported =
            self.pending_savepoint(last.as_ref()).map(|found| self.import(found, last.as_ref())).transpose()?;
        let base = imported.or(last).map(Arc::new);

        let stored = match &base {
            Some(base) => base.partitions.clone(),
            None => self.first_positions(&cluster, &extents)?,
        };
        // Asked again, since a position may be newer than the first answer.
        let extents = cluster.extents(&topics)?;
        if let Some(finished) = base.as_ref().filter(|base| base.finished) {
            return self.refuse_more(finished, &extents).map(|()| None);
        }
        if let Some(base) = &base {
            self.adopt_plugins(base, &self.store)?;
        }
        let plan = self.versions().running.plan.clone();
        self.versions().on_trial = base.as_ref().is_some_and(|base| !plan.wrote(base));
        for operator in &plan.operators {
            io.block_on(self.store.put_plugin(&operator.plugin.pin, &operator.plugin.binary))?;
        }
        let positions = self.positions(&stored, &extents)?;
        self.set_bounds(&cluster, &positions)?;

        let partition = |state: &PartitionState| {
            let topic = topics.iter().position(|&topic| topic == state.topic).expect("one of the topics");
            Partition { topic, topic_name: state.topic.as_str().into(), number: state.partition }
        };
        let inherited = base.as_ref().map(|base| plan.inherit(base, &self.options.drop_state)).transpose()?;
        let (operators, dropped) = inherited.unwrap_or_default();
        dropped.iter().for_each(|id| tracing::warn!("dropping the state of `{id}`, as --drop-state allows"));
        let snapshot = Snapshot {
            watermarks: Watermarks {
                partitions: positions.iter().map(|state| state.watermark).collect(),
                operators: base.as_ref().map_or(START_OF_TIME, |base| base.watermark),
            },
            probation: base
                .as_ref()
                .filter(|base| base.pipeline == pipeline.text)
                .map_or(Some(0), |base| base.probation),
            operators,
        };
        let partitions = positions.iter().map(partition).collect();
        Ok(Some(Takeover { cluster, writer, destinations, parent, base, positions, partitions, snapshot }))
    }

    /// Reaches Kafka, and names every server that cannot be reached.
    fn connect(&self) -> Result<Cluster> {
        let (io, redis) = (self.host.workers.io(), self.host.redis.clone());
        // A table that is away later is waited for by the lookups alone.
        let tables = self.claim.is_none().then(|| self.versions().running.clone());
        let probe = io.spawn(async move {
            redis.probe().await?;
            let Some(version) = tables else { return Ok(()) };
            version.probe().await
        });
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
            return self.savepoint.as_ref().map_or(Ok(()), |found| self.check_savepoint(found, extents));
        };
        let deployment = io.block_on(self.store.deployment())?;
        if self.is_moving(&commit, deployment.as_ref()) {
            self.moved_after = commit.checkpoint.generation;
        } else if deployment.as_ref() != Some(&commit.deployment) {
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
        match (self.pending_savepoint(manifest.as_ref()), manifest) {
            // The running host has cleaned it up already, so it is not known whether the savepoint was applied.
            (_, None) if self.moved_after == 0 => Ok(()),
            (Some(found), _) => self.check_savepoint(found, extents),
            (None, Some(manifest)) if !manifest.finished => self.adopt_plugins(&manifest, &self.store),
            _ => Ok(()),
        }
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
            .claim_generation(self.claim.as_ref().map(|claim| claim.generation), self.moved_after)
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
        if record
            .as_ref()
            .is_some_and(|record| self.is_moving(record, self.claim.as_ref().map(|claim| &claim.deployment)))
        {
            return Ok(None);
        }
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
    pub fn adopt_plugins(&self, checkpoint: &Manifest, store: &StateStore) -> Result<(), Error> {
        let mut versions = self.versions();
        let operators = versions.running.plan.operators.iter();
        let changed = operators
            .filter(|operator| pin_of(checkpoint, &operator.spec).is_some_and(|pin| *pin != operator.plugin.pin));
        let changed = changed.map(|operator| &*operator.spec.id).collect::<Vec<_>>().join("`, `");
        if !changed.is_empty() && !versions.is_upgrade {
            tracing::warn!(
                "keeping the checkpoint's plugin for `{changed}`; to take the one that is here now, pass --upgrade"
            );
            versions.running.plan = Arc::new(pinned_plan(self.host, &self.pipeline, store, checkpoint)?);
        }
        Ok(versions.running.plan.inherit(checkpoint, &self.options.drop_state).map(drop)?)
    }
}

fn pin_of<'m>(checkpoint: &'m Manifest, operator: &Operator) -> Option<&'m weir_core::plugin::PluginPin> {
    let stored = checkpoint.operators.iter().find(|stored| stored.id == operator.id)?;
    (stored.plugin.name == operator.plugin).then_some(&stored.plugin)
}

fn pinned_plan(host: &Host, pipeline: &Pipeline, store: &StateStore, checkpoint: &Manifest) -> Result<Plan, Error> {
    let load = |operator: &Operator| match pin_of(checkpoint, operator) {
        Some(pin) => host.library.compile(&pin.name, host.workers.io().block_on(store.plugin(pin))?),
        None => host.library.find(&operator.plugin),
    };
    Ok(Plan::new(pipeline, load)?)
}
