//! The start of a run, and of each attempt: claim the pipeline, fence its last producer, and only then read
//! where it stands.

use std::sync::{Arc, Mutex, atomic::AtomicUsize};

use weir_core::{
    batch::Partition,
    checkpoint::{CheckpointId, Manifest, PartitionState},
    pipeline::{Pipeline, exchange_topic},
    positions::TopicExtent,
    recovery::InRedis,
    time::{CutClock, Notice, START_OF_TIME, Watermarks},
};
use weir_io::{
    Fault, Result,
    kafka::{Destination, Destinations, Kafka, LastCommit, Writer},
    store::StateStore,
};

use super::{
    Handle, Options, Run, Versions,
    lead::{Found, Leading},
    placing::partitions_of,
    rows::Rows,
    tables::OpenTable,
    task::Post,
};
use crate::{
    Error, Host, Stored,
    flow::{Snapshot, Version, Warm},
    lock,
    stored::plan_from,
};

pub enum Start {
    /// It reads records.
    Whole(Box<Takeover>),
    Lead(Box<Leading>),
    /// The pipeline is finished, and has nothing left to do.
    Finished,
}

/// Where an attempt begins.
pub struct Takeover {
    pub cluster: Arc<dyn Kafka>,
    pub writer: Box<dyn Writer>,
    pub destinations: Destinations,
    pub tables: Vec<OpenTable>,
    pub sources: Vec<TopicExtent>,
    /// The last committed checkpoint.
    pub parent: Option<CheckpointId>,
    /// What the attempt goes on from: that checkpoint, or a savepoint.
    pub base: Option<Arc<Manifest>>,
    /// Of the partitions to read, which `partitions` lists in the same order.
    pub positions: Vec<PartitionState>,
    pub partitions: Arc<[Partition]>,
    pub snapshot: Snapshot,
    pub warm: Warm,
}

impl<'a> Run<'a> {
    /// Checks the pipeline, without any server.
    pub fn prepare(
        host: &'a Host,
        pipeline: &Pipeline,
        options: &'a Options,
        handle: &'a Handle,
        post: Option<&'a Post>,
    ) -> Result<Self, Error> {
        let stored = Stored::of(host, &pipeline.name)?;
        let stored = post.map(|post| stored.of_task(post.seat)).unwrap_or(stored);
        let savepoint = options.from_savepoint.as_deref().map(|which| stored.find_savepoint(which)).transpose()?;
        // A file in the folder may be broken or gone, and the pinned one be fine.
        let plan = match stored.plan(pipeline, &options.upgrade.clone().unwrap_or_default()) {
            Err(mistake) if options.upgrade.is_none() => {
                let newest = host.wait(stored.store.newest_manifest(|_| true))?;
                let saved = savepoint.iter().map(|found| (&found.store, &found.savepoint.manifest));
                let mut pinning = newest.iter().map(|newest| (&stored.store, newest)).chain(saved);
                pinning
                    .find_map(|(store, checkpoint)| plan_from(host, store, pipeline, &checkpoint.pins()).ok())
                    .ok_or(mistake)?
            }
            plan => plan?,
        };
        let (running, is_upgrade) = (Version::new(plan, host, None)?, options.upgrade.is_some());
        let drop_state = options.drop_state.clone();
        Ok(Self {
            versions: Mutex::new(Versions { running, is_upgrade, on_trial: false, fallback: None, drop_state }),
            replaying: Mutex::default(),
            pipeline: pipeline.clone(),
            savepoint,
            culprit: None,
            suspects: Default::default(),
            moved_after: 0,
            claim: None,
            bounds: None,
            beginnings: Vec::new(),
            narrowest: Default::default(),
            budget: AtomicUsize::new(usize::MAX),
            host,
            options,
            handle,
            post,
            stored,
        })
    }

    pub fn take_over(&mut self) -> Result<Start, Error> {
        let (host, pipeline) = (self.host, &self.pipeline.clone());
        let (cluster, extents) = self.look_around()?;
        let topics: Vec<_> = extents.iter().map(|topic| topic.name.clone()).collect();
        let destinations = cluster.prepare_topics(host.workers.io(), pipeline, &extents)?;
        let warm = self.succeed(&*cluster)?;
        let waits = || !self.handle.stop.is_cancelled();
        self.claim = Some(host.wait(self.stored.claim(self.claim.as_ref(), self.moved_after, waits))?);
        let chosen = lock(&self.narrowest).clone();
        let exchange = self.post.filter(|post| post.division.inboxes.is_some());
        let exchange = exchange.map(|post| Destination::for_exchange(exchange_topic(&pipeline.name), post.seat.tasks));
        let own = [&destinations.dead_letters, &destinations.commits];
        let all: Vec<_> = destinations.sinks.iter().chain(&chosen).chain(&exchange).chain(own).collect();
        let mut writer = self.stored.fence(&*cluster, pipeline.checkpoint_interval, &all)?;
        let mut last = self.recover(&*cluster)?;
        let (mut parent, mut is_settled, mut was_divided) = (last.as_ref().map(|last| last.id), true, false);
        if let Some(post) = self.post {
            last = Some(self.share(post, &*cluster, last)?);
        } else if let Some(own) = last.take_if(|last| last.division.is_some()) {
            let closed = match self.meet_division((&*cluster, &mut *writer), &own, &extents)? {
                Found::Kept { is_outdated } => {
                    return Ok(Start::Lead(Leading { cluster, writer, own, is_outdated }.into()));
                }
                Found::Closed(closed) => *closed,
            };
            (self.claim, parent) = (Some(closed.claim), Some(closed.last.id));
            (last, is_settled, was_divided) = (Some(closed.whole), closed.is_settled, true);
        }
        let savepoint = self.pending_savepoint(last.as_ref());
        if !is_settled && savepoint.is_none() {
            return Err(Fault::passing("a task sent more records as the pipeline was being joined").into());
        }
        let imported = savepoint.map(|found| self.import(found, last.as_ref(), is_settled)).transpose()?;
        last.iter()
            .filter(|_| imported.is_none() && self.post.is_none())
            .try_for_each(|last| self.check_delivery(last))?;
        let (is_savepoint, mut base) = (imported.is_some(), imported.or(last));
        if let Some(whole) = base.as_mut().filter(|_| self.post.is_none()) {
            self.resume_task_chains(whole, is_savepoint)?;
        }
        let base = base.map(Arc::new);
        let tables = self.resume_tables(&*cluster, base.as_deref(), is_savepoint)?;

        let stored = match base.as_ref().filter(|base| !base.partitions.is_empty() || self.post.is_some()) {
            Some(base) => base.partitions.clone(),
            None => self.first_positions(&*cluster, &extents)?,
        };
        // Asked again, since a position may be newer than the first answer.
        let extents = cluster.extents(&topics)?;
        if let Some(finished) = base.as_ref().filter(|base| base.finished && self.post.is_none()) {
            // Its tasks finished it, and their lead did not get so far as to say so.
            if was_divided {
                let claim = self.claim.as_ref().expect("claimed");
                let (whole, hash) = self.stored.commit(&mut *writer, claim, parent, Manifest::clone(finished))?;
                self.stored.record(claim, &whole, &hash)?;
            }
            return self.refuse_more(finished, &extents).map(|()| Start::Finished);
        }
        if let Some(base) = &base {
            self.adopt_plugins(base, &self.stored.store)?;
        }
        let plan = self.versions().running.plan.clone();
        self.versions().on_trial = base.as_ref().is_some_and(|base| !plan.wrote(base));
        self.stored.keep_plugins(&plan)?;
        let mut positions = self.positions(&stored, &extents)?;
        positions.retain(|state| self.reads(&state.topic, state.partition));
        self.set_bounds(&*cluster, &positions)?;

        let partition = |state: &PartitionState| {
            let topic = pipeline.source_index(&state.topic).expect("one of the topics");
            Partition { topic, topic_name: state.topic.as_str().into(), number: state.partition }
        };
        let inherited = base.as_ref().map(|base| plan.inherit(base, &self.versions().drop_state)).transpose()?;
        let (operators, dropped) = inherited.unwrap_or_default();
        dropped.iter().for_each(|id| tracing::warn!("dropping the state of `{id}`, as --drop-state allows"));
        let snapshot = Snapshot {
            watermarks: Watermarks {
                partitions: positions.iter().map(|state| state.watermark).collect(),
                operators: base.as_ref().map_or(START_OF_TIME, |base| base.watermark),
            },
            clocks: base.as_deref().map(clocks).unwrap_or_default(),
            probation: base
                .as_ref()
                .filter(|base| base.pipeline == pipeline.text)
                .map_or(Some(0), |base| base.probation),
            operators,
        };
        let partitions = positions.iter().map(partition).collect();
        let tasks = if self.post.is_some() { 1 } else { plan.tasks(self.host, &extents)? };
        let sources = extents;
        let takeover = Takeover {
            cluster,
            writer,
            destinations,
            tables,
            sources,
            parent,
            base,
            positions,
            partitions,
            snapshot,
            warm,
        };
        Ok(if tasks > 1 { Start::Lead(self.divide(takeover, tasks)?.into()) } else { Start::Whole(takeover.into()) })
    }

    /// Connects, and finds the source topics. Before the first claim it also refuses what it can.
    pub fn look_around(&mut self) -> Result<(Arc<dyn Kafka>, Vec<TopicExtent>), Error> {
        let cluster = self.connect()?;
        let extents = cluster.extents(&cluster.source_topics(&self.pipeline)?)?;
        if self.claim.is_none() && self.post.is_none() {
            let plan = self.versions().running.plan.clone();
            plan.tasks(self.host, &extents)?;
            self.look_before_fencing(&*cluster, &extents)?;
        }
        Ok((cluster, extents))
    }

    /// Reaches Kafka, and names every server that cannot be reached.
    fn connect(&self) -> Result<Arc<dyn Kafka>> {
        let (host, redis) = (self.host, self.stored.ledger.clone());
        // A table that is away later is waited for by the lookups alone.
        let tables = self.claim.is_none().then(|| self.versions().running.clone());
        let probe = host.workers.start(async move {
            redis.probe().await?;
            let Some(version) = tables else { return Ok(()) };
            version.probe().await
        });
        let cluster = host.connect(&self.pipeline.source.mirror_group);
        match (cluster, host.wait(probe).expect("the probe does not panic")) {
            (Err(kafka), Err(redis)) => Err(Fault::passing(format_args!("{kafka}; and {redis}"))),
            (cluster, probed) => probed.and(cluster),
        }
    }

    /// Refuses what is sure to be refused later, while a host that is running the pipeline is still unharmed.
    fn look_before_fencing(&mut self, cluster: &dyn Kafka, extents: &[TopicExtent]) -> Result<(), Error> {
        let (host, stored) = (self.host, &self.stored);
        let redis = host.wait(stored.ledger.read())?;
        Rows::probe(self)?;
        let Some(commit) = stored.last_commit(cluster, LastCommit::Visible)? else {
            return match self.check_first_start(cluster, extents, redis) {
                // What it has found is the work of a host that has just made the first commit.
                Err(_) if stored.last_commit(cluster, LastCommit::Final)?.is_some() => {
                    self.look_before_fencing(cluster, extents)
                }
                checked => checked,
            };
        };
        if self.is_moving(&commit, host.wait(stored.store.deployment())?.as_ref()) {
            self.moved_after = commit.checkpoint.generation;
        } else {
            stored.check_deployment(&commit)?;
        }
        let manifest = host.wait(stored.store.readable_manifest(commit.checkpoint))?;
        let manifest = manifest.map(|own| stored.view(cluster, own)).transpose()?.map(|(whole, _)| whole);
        manifest.iter().try_for_each(|manifest| host.wait(stored.store.check_state_format(manifest)))?;
        self.probe_tables(manifest.as_ref())?;
        match (self.pending_savepoint(manifest.as_ref()), manifest) {
            // The running host has cleaned it up already, so it is not known whether the savepoint was applied.
            (_, None) if self.moved_after == 0 => Ok(()),
            (Some(found), last) => self.check_savepoint(found, last.as_ref(), extents),
            (None, Some(manifest)) if !manifest.finished => {
                self.check_delivery(&manifest)?;
                self.adopt_plugins(&manifest, &stored.store)
            }
            _ => Ok(()),
        }
    }

    fn check_first_start(&self, cluster: &dyn Kafka, extents: &[TopicExtent], redis: InRedis) -> Result<(), Error> {
        self.stored.decide(self.host.wait(self.stored.facts(None, redis))?)?;
        let group = &self.pipeline.source.mirror_group;
        if cluster.group_offsets(group, &partitions_of(extents))?.iter().any(Option::is_some) {
            return Err(Fault::fatal(format_args!(
                "this is a first start, but the Kafka group {group} already has offsets for its topics, which Weir would \
                 overwrite. Name another group in `source.mirror_group`, or delete that group. To begin at those \
                 offsets, also set `source.start: group:{group}`"
            ))
            .into());
        }
        self.probe_tables(None)?;
        self.savepoint.as_ref().map_or(Ok(()), |found| self.check_savepoint(found, None, extents))
    }

    /// The last committed checkpoint, with Redis brought up to it.
    fn recover(&self, cluster: &dyn Kafka) -> Result<Option<Manifest>> {
        let (claim, record) =
            (self.claim.as_ref().expect("claimed"), self.stored.last_commit(cluster, LastCommit::Final)?);
        if record.as_ref().is_some_and(|record| self.is_moving(record, Some(&claim.deployment))) {
            return Ok(None);
        }
        Ok(self
            .host
            .wait(self.stored.recover(claim, record, self.post.map(|post| &post.division)))?
            .inspect(|manifest| self.handle.settle(manifest.id)))
    }

    /// Takes the plugins that a checkpoint pins, unless told to upgrade, and checks that they can read its state.
    pub fn adopt_plugins(&self, checkpoint: &Manifest, store: &StateStore) -> Result<(), Error> {
        let (mut versions, pins) = (self.versions(), checkpoint.pins());
        let changed = versions.running.plan.pins().into_iter();
        let changed = changed.filter(|(id, own)| pins.get(id).is_some_and(|pin| pin.name == own.name && pin != own));
        let changed = changed.map(|(id, _)| id).collect::<Vec<_>>().join("`, `");
        if !changed.is_empty() && !versions.is_upgrade {
            tracing::warn!(
                "keeping the checkpoint's plugin for `{changed}`; to take the one that is here now, pass --upgrade"
            );
            versions.running.plan = Arc::new(plan_from(self.host, store, &self.pipeline, &pins)?);
        }
        Ok(versions.running.plan.inherit(checkpoint, &versions.drop_state).map(drop)?)
    }
}

/// A task's, as they were at its checkpoint. Nothing is known yet of its own partitions.
fn clocks(checkpoint: &Manifest) -> Vec<CutClock> {
    let Some(share) = &checkpoint.share else { return Vec::new() };
    let clock = |(cut, heard): (usize, &Vec<Notice>)| {
        let mut notices = heard.clone();
        notices[share.seat.task as usize] = Notice::at(checkpoint.watermark_at(cut));
        CutClock { notices, watermark: share.watermarks[cut] }
    };
    share.inbox.heard.iter().enumerate().map(clock).collect()
}
