//! What one pipeline has in Kafka, Redis and the state store, and the steps of the protocol that every writer of it
//! takes: claim, fence, recover, commit.

use std::{collections::HashMap, sync::Arc, time::Duration};

use weir_core::{
    checkpoint::{COMMIT_FORMAT, CheckpointId, CommitRecord, MANIFEST_FORMAT, Manifest, sha256},
    pipeline::{self, Operator, Pipeline},
    plugin::Pins,
    recovery::{self, Committed, Decision, Doubt, Facts, InRedis},
    savepoint::Savepoint,
    tasks::{Division, Seat},
};
use weir_io::{
    Fault, Result,
    kafka::{self, Destination, Kafka, LastCommit, Writer},
    redis::Ledger,
    store::StateStore,
};

use crate::{Error, Host, Plan};

/// How often to look again when a running pipeline cleans a checkpoint up before it can be read.
pub(crate) const TRIES: usize = 20;
const REDIS_RETRY: Duration = Duration::from_secs(5);

pub struct Stored<'a> {
    pub host: &'a Host,
    pub name: String,
    pub store: StateStore,
    pub(crate) ledger: Arc<dyn Ledger>,
    /// Some if these are a task's: it has a producer, commits, generations and an owner of its own.
    pub(crate) seat: Option<Seat>,
}

/// What makes a process the pipeline's owner.
pub(crate) struct Claim {
    pub deployment: String,
    pub generation: u64,
    pub token: String,
}

pub(crate) fn replaced() -> Fault {
    Fault::fatal("another host has taken this pipeline over, so this one stops")
}

impl<'a> Stored<'a> {
    pub fn of(host: &'a Host, name: &str) -> Result<Self> {
        let (store, ledger) = (host.servers.store(host, name)?, host.servers.ledger(host, name, None));
        Ok(Self { host, name: name.to_owned(), store, ledger, seat: None })
    }

    pub(crate) fn of_task(&self, seat: Seat) -> Self {
        let (host, name) = (self.host, self.name.clone());
        let (store, ledger) = (self.store.of_task(seat), host.servers.ledger(host, &name, Some(seat)));
        Self { host, name, store, ledger, seat: Some(seat) }
    }

    /// Its partition of the commit topic, and the end of its transactional id.
    pub(crate) fn lane(&self) -> i32 {
        self.seat.map_or(0, |seat| seat.task as i32 + 1)
    }

    /// What a task has from an earlier division counts for nothing.
    fn is_current(&self, id: CheckpointId) -> bool {
        self.seat.is_none_or(|seat| id.generation > seat.since)
    }

    pub fn connect(&self) -> Result<Arc<dyn Kafka>> {
        self.host.connect(&pipeline::default_mirror_group(&self.name))
    }

    /// The last checkpoint that a reader can see committed, or its tasks' as one. The pipeline may be running.
    pub fn last_checkpoint(&self, cluster: &dyn Kafka) -> Result<Option<Manifest>> {
        self.own_checkpoint(cluster)?.map(|own| Ok(self.view(cluster, own)?.0)).transpose()
    }

    pub(crate) fn own_checkpoint(&self, cluster: &dyn Kafka) -> Result<Option<Manifest>> {
        self.checkpoint(cluster, LastCommit::Visible)
    }

    pub(crate) fn checkpoint(&self, cluster: &dyn Kafka, which: LastCommit) -> Result<Option<Manifest>> {
        Ok(self.checkpoints(cluster, &[self], which, |commit| self.check_deployment(commit))?.pop().flatten())
    }

    /// The last of each of these, whose lanes follow one another. They may be running.
    pub(crate) fn checkpoints(
        &self,
        cluster: &dyn Kafka,
        all: &[&Self],
        mut which: LastCommit,
        check: impl Fn(&CommitRecord) -> Result<()>,
    ) -> Result<Vec<Option<Manifest>>> {
        let (topic, lanes) = (pipeline::commit_topic(&self.name), all[0].lane()..all[0].lane() + all.len() as i32);
        let (mut found, mut before) = (vec![None; all.len()], Vec::new());
        for _ in 0..TRIES {
            let commits = kafka::last_commits(cluster, &topic, lanes.clone(), which)?.into_iter().zip(all);
            let commits =
                Vec::from_iter(commits.map(|(last, own)| last.filter(|last| own.is_current(last.checkpoint))));
            commits.iter().flatten().try_for_each(&check)?;
            let read = async |own: &Self, commit: &Option<CommitRecord>| match commit {
                Some(commit) => {
                    Ok(recovery::committed_manifest(commit, own.store.manifest(commit.checkpoint).await?).map(Some))
                }
                None => Ok::<_, Fault>(Ok(None)),
            };
            let reads =
                futures_util::future::try_join_all(all.iter().zip(&commits).map(|(own, commit)| read(own, commit)));
            for (index, read) in self.host.wait(reads)?.into_iter().enumerate() {
                match read {
                    Ok(last) => found[index] = Some(last),
                    Err(doubt) if before.get(index) == Some(&commits[index]) => return Err(self.explain(doubt)),
                    // Its successor has been committed, and has cleaned it up.
                    Err(_) => {}
                }
            }
            if found.iter().all(Option::is_some) {
                return Ok(found.into_iter().flatten().collect());
            }
            // Kafka may not show that successor to readers yet.
            if std::mem::replace(&mut which, LastCommit::Final) == LastCommit::Final {
                before = commits;
            }
        }
        Err(Fault::passing("each checkpoint was replaced before it could be read; try again"))
    }

    /// The same, where having none is an error.
    pub fn require_checkpoint(&self, cluster: &dyn Kafka) -> Result<Manifest> {
        self.last_checkpoint(cluster)?.ok_or_else(|| self.none())
    }

    pub(crate) fn none(&self) -> Fault {
        Fault::fatal(format_args!("no pipeline named {} has a checkpoint in {}", self.name, self.host.state))
    }

    /// With these binaries from the store, and for the other operators those that are in the library now.
    pub fn plan(&self, pipeline: &Pipeline, pins: &Pins) -> Result<Plan, Error> {
        plan_from(self.host, &self.store, pipeline, pins)
    }

    /// Puts a plan's binaries in the store.
    pub fn keep_plugins(&self, plan: &Plan) -> Result<()> {
        let mut plugins = plan.operators.iter().map(|operator| &operator.plugin);
        plugins.try_for_each(|plugin| self.host.wait(self.store.put_plugin(&plugin.pin, &plugin.binary)))
    }

    pub(crate) fn last_commit(&self, cluster: &dyn Kafka, which: LastCommit) -> Result<Option<CommitRecord>> {
        let last =
            kafka::last_commits(cluster, &pipeline::commit_topic(&self.name), self.lane()..self.lane() + 1, which)?;
        Ok(last.into_iter().flatten().find(|last| self.is_current(last.checkpoint)))
    }

    pub(crate) fn check_deployment(&self, commit: &CommitRecord) -> Result<()> {
        if self.host.wait(self.store.deployment())?.as_ref() == Some(&commit.deployment) {
            return Ok(());
        }
        Err(Fault::fatal(format_args!(
            "a pipeline named {} has committed to this Kafka from another state store than {}. If that is this \
             pipeline, point --state at its store. If it is another deployment, or its store is lost, give this \
             pipeline another name",
            self.name, self.host.state
        )))
    }

    /// Claims a generation above `floor`. An owner that recovers passes its claim, and waits for Redis while `waits`.
    pub(crate) async fn claim(&self, own: Option<&Claim>, floor: u64, waits: impl Fn() -> bool) -> Result<Claim> {
        // A fenced producer cannot tell a time-out from a successor. These can, so that it does not fence back.
        if let Some(claim) = own
            && self.ledger.is_superseded(&claim.token).await?
        {
            return Err(replaced());
        }
        let deployment = self.store.ensure_deployment().await?;
        let generation =
            self.store.claim_generation(own.map(|claim| claim.generation), floor).await?.ok_or_else(replaced)?;
        // The generation is ours now even if Redis fails, so try until it answers.
        loop {
            match self.ledger.claim(generation).await {
                Err(fault) if own.is_some() && waits() => tracing::warn!("waiting for {fault}"),
                token => return Ok(Claim { deployment, generation, token: token? }),
            }
            tokio::time::sleep(REDIS_RETRY).await;
        }
    }

    /// The last of `topics` is the commit topic.
    pub(crate) fn fence(
        &self,
        cluster: &dyn Kafka,
        interval: Duration,
        topics: &[&Destination],
    ) -> Result<Box<dyn Writer>> {
        cluster.fence(
            &format!("weir-{}-{}", self.name, self.lane()),
            self.host.kafka.transaction_timeout(interval),
            topics,
        )
    }

    /// After fencing: the checkpoint of the last commit record, with Redis brought up to it.
    pub(crate) async fn recover(
        &self,
        claim: &Claim,
        record: Option<CommitRecord>,
        division: Option<&Division>,
    ) -> Result<Option<Manifest>> {
        // This host was held up between its claim and its fence. Its ids would sort before those that are committed, so
        // their clean-up would take its files for old ones.
        let is_later = |last: &CommitRecord| last.checkpoint.generation >= claim.generation;
        if record.as_ref().is_some_and(|last| last.deployment == claim.deployment && is_later(last)) {
            return Err(replaced());
        }
        let mut redis = self.ledger.read().await?;
        if let Some((seat, division)) = self.seat.zip(division) {
            let has_recorded =
                redis.checkpoint.take_if(|last| !self.is_current(last.id)).is_none() && redis.checkpoint.is_some();
            redis.offsets.retain(|name, _| has_recorded && division.task_of_shard(name) == Some(seat.task));
        }
        let facts = self.facts(record.clone(), redis).await?;
        // If a later host is at work, the facts may be from different moments.
        if self.ledger.is_superseded(&claim.token).await? {
            return Err(replaced());
        }
        match self.decide(facts)? {
            Decision::FirstStart => Ok(None),
            Decision::Resume(manifest) => Ok(Some(manifest)),
            Decision::CatchUp(manifest) => {
                tracing::info!("Redis was behind Kafka; bringing it up to checkpoint {}", manifest.id);
                let state = InRedis::of(&manifest, &record.expect("there is a commit").manifest_sha256);
                self.ledger.record(&claim.token, &state).await?.then_some(Some(manifest)).ok_or_else(replaced)
            }
        }
    }

    pub(crate) async fn facts(&self, record: Option<CommitRecord>, redis: InRedis) -> Result<Facts> {
        let Some(record) = record else {
            let manifest = self.store.newest_manifest(|own| own.parent.is_some() && self.is_current(own.id)).await?;
            return Ok(Facts { commit: None, redis, manifest_with_parent: manifest.map(|manifest| manifest.id) });
        };
        let commit = Committed { manifest: self.store.manifest(record.checkpoint).await?, record };
        Ok(Facts { commit: Some(commit), redis, manifest_with_parent: None })
    }

    pub(crate) fn decide(&self, facts: Facts) -> Result<Decision> {
        recovery::decide(facts).map_err(|doubt| self.explain(doubt))
    }

    pub(crate) fn explain(&self, doubt: Doubt) -> Fault {
        Fault::fatal(doubt.to_string().replace("NAME", &self.name))
    }

    /// Makes a manifest durable, and gives the record that would commit it.
    pub(crate) async fn put_manifest(&self, claim: &Claim, manifest: &Manifest) -> Result<CommitRecord> {
        let bytes = serde_json::to_vec(manifest).expect("a manifest is JSON");
        let (deployment, manifest_sha256) = (claim.deployment.clone(), sha256(&bytes));
        self.store.put_manifest(manifest.id, bytes).await?;
        Ok(CommitRecord { format: COMMIT_FORMAT, deployment, checkpoint: manifest.id, manifest_sha256 })
    }

    /// Commits a checkpoint that has no output and no new state, as the next after `parent`. Also gives its hash.
    pub(crate) fn commit(
        &self,
        writer: &mut dyn Writer,
        claim: &Claim,
        parent: Option<CheckpointId>,
        manifest: Manifest,
    ) -> Result<(Manifest, String)> {
        let before = parent.filter(|parent| parent.generation == claim.generation).map_or(0, |parent| parent.sequence);
        let id = CheckpointId { generation: claim.generation, sequence: before + 1 };
        let manifest = Manifest { format: MANIFEST_FORMAT, id, parent, ..manifest };
        let record = self.host.wait(self.put_manifest(claim, &manifest))?;
        writer.commit(self.lane(), &record).map(|()| (manifest, record.manifest_sha256))
    }

    /// Puts a committed checkpoint's offsets in Redis.
    pub(crate) fn record(&self, claim: &Claim, manifest: &Manifest, hash: &str) -> Result<()> {
        self.host
            .wait(self.ledger.record(&claim.token, &InRedis::of(manifest, hash)))?
            .then_some(())
            .ok_or_else(replaced)
    }

    /// Keeps the last committed checkpoint, so that what follows can be taken back.
    pub(crate) fn keep_restore_point(&self, claim: &Claim, reason: &str, last: &Manifest) -> Result<()> {
        self.host.wait(self.store.put_restore_point(&self.point(&claim.deployment, reason, last)))
    }

    pub(crate) fn point(&self, deployment: &str, reason: &str, manifest: &Manifest) -> Savepoint {
        let (name, deployment, reason) = (self.name.clone(), deployment.to_owned(), reason.to_owned());
        Savepoint { name, deployment, created: crate::now(), reason, manifest: manifest.clone() }
    }
}

/// [`Stored::plan`], with the binaries from any store.
pub(crate) fn plan_from(host: &Host, store: &StateStore, pipeline: &Pipeline, pins: &Pins) -> Result<Plan, Error> {
    let pin = |operator: &Operator| pins.get(&operator.id).filter(|pin| pin.answers_to(&operator.plugin));
    // Read first, since a store that is away is no mistake in the pipeline.
    let mut binaries = HashMap::new();
    for pin in pipeline.operators.iter().filter_map(pin) {
        if !binaries.contains_key(&pin.sha256) {
            binaries.insert(&pin.sha256, host.wait(store.plugin(pin))?);
        }
    }
    Ok(Plan::new(pipeline, |operator: &Operator| match pin(operator) {
        Some(pin) => host.library.compile(&pin.name, binaries[&pin.sha256].clone()),
        None => host.library.find(&operator.plugin),
    })?)
}
