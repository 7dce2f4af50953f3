//! All that outlasts a host: the servers, and what is known of the run.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    Report,
    checker::Checker,
    executor::Process,
    job::Input,
    models::{Broker, Catalog, Objects, Redis},
    network::Weather,
};

pub type Shared = Arc<Mutex<World>>;

pub struct World {
    pub random: fastrand::Rng,
    pub weather: Weather,
    pub kafka: Broker,
    pub redis: Redis,
    pub objects: Objects,
    pub catalog: Catalog,
    pub checker: Checker,
    pub killed: BTreeSet<Process>,
    /// The first promise that was broken.
    pub violation: Option<String>,
    pub report: Report,
    started: Instant,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        let input = Arc::new(Input::new(&mut random));
        Self {
            weather: Weather::new(&mut random),
            kafka: Broker::new(input.clone()),
            redis: Redis::default(),
            objects: Objects::default(),
            catalog: Catalog::default(),
            checker: Checker::new(input),
            killed: BTreeSet::new(),
            violation: None,
            report: Report::default(),
            started: Instant::now(),
            random,
        }
    }

    /// Takes note of a step of a process's, for the log and the fingerprint.
    pub fn trace(&mut self, process: Process, what: &str) {
        tracing::debug!("{}: {what}", process.0);
        let mut hasher = DefaultHasher::new();
        (self.report.fingerprint, self.started.elapsed(), process, what).hash(&mut hasher);
        self.report.fingerprint = hasher.finish();
    }

    /// The same for one that is counted.
    pub fn count(&mut self, process: Process, kind: &'static str) {
        self.trace(process, kind);
        *self.report.counts.entry(kind).or_default() += 1;
    }

    pub fn judge(&mut self, verdict: Result<(), String>) {
        if let Err(violation) = verdict {
            tracing::error!("{violation}");
            self.violation.get_or_insert(violation);
        }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.f64() < probability
    }

    /// Up to so many milliseconds, and more often few than many.
    pub fn time_up_to(&mut self, millis: u64) -> Duration {
        Duration::from_millis((millis as f64).powf(self.random.f64()) as u64)
    }
}
