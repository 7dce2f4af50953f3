//! What follows a commit: the offsets and the sinks' tables in Redis, the mirror group, clean-up, and
//! trimming a task's inbox.
//!
//! None of it decides anything, so none of it holds up the next checkpoint, and each skips to the latest.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};
use tracing::Instrument;
use weir_core::{checkpoint::Manifest, pipeline::exchange_topic, recovery::InRedis};
use weir_io::{Fault, Result, kafka::Kafka};

use super::{Run, rows::Rows};
use crate::{
    halt::Halt,
    meter::Meter,
    stored::{Claim, replaced},
};

/// Redis is also how a host without input learns that it was replaced, or that Redis was flushed.
const REDIS_REFRESH: Duration = Duration::from_secs(2);
/// Kafka forgets a group's offsets after a week.
const MIRROR_REFRESH: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_millis(500);
/// How long the end of a run waits for the mirror and the clean-up.
const LAST_CHANCE: Duration = Duration::from_secs(5);

/// A committed manifest, and its hash.
type Latest = Option<(Arc<Manifest>, String)>;

pub type Commits = watch::Receiver<Latest>;

/// It blocks.
type KafkaStep = Arc<dyn Fn(&dyn Kafka, &Manifest) -> Result<()> + Send + Sync>;

pub struct Followers {
    latest: watch::Sender<Latest>,
    essential: Vec<oneshot::Receiver<Result<()>>>,
    others: Vec<oneshot::Receiver<Result<()>>>,
}

impl Followers {
    pub fn start(run: &Run, claim: &Claim, cluster: Arc<dyn Kafka>, halt: &Halt) -> Result<Self> {
        // All tasks write to a Redis sink's topic, and their lead applies it.
        let tables = if run.post.is_none() { Rows::of(run, &cluster, halt)? } else { Vec::new() };
        let (workers, latest) = (&run.host.workers, watch::Sender::new(None));
        let scheduler = workers.scheduler().clone();
        let (ledger, token, store) = (run.stored.ledger.clone(), claim.token.clone(), run.stored.store.clone());
        let follower = |job: &str, refresh, essential| {
            let (job, meter) = (job.to_owned(), run.handle.meter.clone());
            Follower { latest: latest.subscribe(), halt: halt.clone(), job, meter, refresh, essential }
        };
        let record = follower("record offsets", REDIS_REFRESH, true).run(move |manifest, hash| {
            let (ledger, token) = (ledger.clone(), token.clone());
            async move {
                let state =
                    if manifest.division.is_none() { InRedis::of(&manifest, &hash) } else { InRedis::default() };
                ledger.record(&token, &state).await?.then_some(()).ok_or_else(replaced)
            }
        });
        let on_kafka = |job: &'static str, step: KafkaStep| {
            let (cluster, scheduler) = (cluster.clone(), scheduler.clone());
            let follow = follower(job, MIRROR_REFRESH, false).run(move |manifest, _| {
                let (cluster, step, (sender, done)) = (cluster.clone(), step.clone(), oneshot::channel());
                scheduler.start_thread(("follower", Box::new(move || _ = sender.send(step(&*cluster, &manifest)))));
                async { done.await.map_err(Fault::passing)? }
            });
            workers.start(follow.in_current_span())
        };
        let mirror = on_kafka(
            "mirror offsets",
            Arc::new(|cluster, own| if own.division.is_none() { cluster.mirror(own) } else { Ok(()) }),
        );
        let trim = run.post.filter(|post| post.division.inboxes.is_some()).map(|post| {
            let (topic, task) = (exchange_topic(&run.pipeline.name), post.seat.task as i32);
            on_kafka(
                "trim the exchange",
                Arc::new(move |cluster, own| cluster.trim(&topic, task, own.share().inbox.offset)),
            )
        });
        let clean = follower("delete old checkpoints", MIRROR_REFRESH, false).run(move |manifest, _| {
            let store = store.clone();
            async move { store.clean_up(&manifest, crate::now()).await }
        });
        let others = [mirror, workers.start(clean.in_current_span())].into_iter().chain(trim).collect();
        let apply = |(number, rows): (usize, Rows)| {
            let (rows, job) = (Arc::new(rows), format!("write Redis sink {}", number + 1));
            workers
                .start(follower(&job, REDIS_REFRESH, true).run(move |_, _| rows.clone().catch_up()).in_current_span())
        };
        let essential =
            tables.into_iter().enumerate().map(apply).chain([workers.start(record.in_current_span())]).collect();
        Ok(Self { essential, others, latest })
    }

    pub fn commits(&self) -> Commits {
        self.latest.subscribe()
    }

    pub fn follow(&self, manifest: Arc<Manifest>, sha256: String) {
        self.latest.send_replace(Some((manifest, sha256)));
    }

    /// Waits until they have followed the last commit, or the attempt has halted.
    pub async fn finish(self) {
        drop(self.latest);
        futures_util::future::join_all(self.essential).await;
        _ = timeout(LAST_CHANCE, futures_util::future::join_all(self.others)).await;
    }
}

struct Follower {
    latest: watch::Receiver<Latest>,
    halt: Halt,
    /// What it does, in a few words.
    job: String,
    meter: Arc<Meter>,
    /// How often to repeat the step when nothing is committed.
    refresh: Duration,
    /// The run does not end until the step has succeeded, and a fatal fault in it is the run's.
    essential: bool,
}

impl Follower {
    async fn run<F: Future<Output = Result<()>>>(self, step: impl Fn(Arc<Manifest>, String) -> F) -> Result<()> {
        let Self { mut latest, halt, job, meter, refresh, essential } = self;
        let mut failing = false;
        let follow = async {
            loop {
                let pause = if failing { RETRY } else { refresh };
                match timeout(pause, latest.changed()).await {
                    Ok(Err(_closed)) if failing && essential => tokio::time::sleep(RETRY).await,
                    Ok(Err(_closed)) => return,
                    _ => {}
                }
                let Some((manifest, hash)) = latest.borrow_and_update().clone() else { continue };
                match step(manifest, hash).await {
                    Err(fatal @ Fault::Fatal(_)) if essential => return halt.fail(fatal),
                    Err(fault) if !std::mem::replace(&mut failing, true) => {
                        tracing::warn!("{fault}; will try again");
                        meter.wait(&job, Some(format!("waiting to {job}: {fault}")));
                    }
                    Err(_) => {}
                    Ok(()) if std::mem::take(&mut failing) => meter.wait(&job, None),
                    Ok(()) => {}
                }
            }
        };
        halt.or(follow).await
    }
}
