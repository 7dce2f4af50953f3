//! `weir serve`: keeps many pipelines in the states that were asked for, and remembers them.
//!
//! Each [`Served`] pipeline has threads of its own, and takes one change at a time. Every call here may block.

mod address;
mod change;
mod cluster;
mod entry;
mod registry;
mod review;
mod served;
mod status;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

pub use address::Address;
use anyhow::{Context, Result};
pub use change::{Change, Changed, Outcome, Plugins};
pub use cluster::Cluster;
use cluster::Duties;
use entry::Entry;
pub use entry::Target;
pub use registry::Registry;
pub use served::{Served, WaysPast};
pub use status::{PipelineStatus, State, TaskStatus};
use weir_core::spelling;
use weir_engine::{Host, lock};

use crate::{
    api::Refusal,
    files::{Access, Definition, Grants, PipelineFile},
    http::Server,
    log::journal,
    watch,
};

pub struct Supervisor {
    pub surroundings: Arc<Surroundings>,
    pipelines: Mutex<BTreeMap<String, Arc<Served>>>,
    /// Held while one is stored and started, which must not hold up those who only look.
    adding: Mutex<()>,
    duties: Duties,
}

/// Where the pipelines' entries are kept.
enum Home {
    Alone { registry: Box<Registry>, _lock: std::fs::File },
    Cluster(Arc<Cluster>),
}

/// What all of a host's pipelines share.
pub struct Surroundings {
    pub host: Host,
    pub address: SocketAddr,
    home: Home,
    pub grants: Arc<Grants>,
    is_closing: AtomicBool,
}

impl Surroundings {
    pub fn read(&self, definition: &Definition) -> Result<PipelineFile> {
        PipelineFile::from_definition(definition, Access::Granted(self.grants.clone()))
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        if let Home::Cluster(cluster) = &self.home { Some(cluster) } else { None }
    }

    /// Whether the pipeline is this host's to run and to answer for.
    pub fn leads(&self, name: &str) -> bool {
        self.cluster().is_none_or(|cluster| cluster.lead_of(name) == cluster.url)
    }

    /// False if another host has changed the entry. None stands for no pipeline.
    fn replace(&self, name: &str, old: Option<&Entry>, new: Option<&Entry>) -> Result<bool> {
        match (&self.home, new) {
            (Home::Cluster(cluster), _) => cluster.replace(name, old, new),
            (Home::Alone { registry, .. }, Some(entry)) => registry.write(name, entry).map(|()| true),
            (Home::Alone { registry, .. }, None) => registry.remove(name).map(|()| true),
        }
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(SeqCst)
    }
}

impl Supervisor {
    /// Starts the pipelines that the state store's last host had, or joins a cluster.
    pub fn start(host: Host, server: &Server, grants: Grants, cluster: Option<&str>) -> Result<Arc<Self>> {
        let (home, entries) = match cluster.zip(host.member.clone()) {
            Some((name, url)) => (Home::Cluster(Cluster::join(&host, name, url)?), Vec::new()),
            None => {
                let registry = Registry::of(&host.state, host.workers.io())?;
                let (_lock, registry) = (Address::of(&host.state)?.lock(&server.url())?, registry.take_over()?);
                let entries = registry.read_all()?;
                (Home::Alone { registry: registry.into(), _lock }, entries)
            }
        };
        let (address, grants, is_closing) = (server.address, Arc::new(grants), AtomicBool::new(false));
        let surroundings = Arc::new(Surroundings { host, address, home, grants, is_closing });
        let mut pipelines = BTreeMap::new();
        for (name, entry) in entries {
            match entry {
                Ok(entry) => _ = pipelines.insert(name.clone(), Served::start(name, surroundings.clone(), entry)?),
                Err(error) => tracing::error!("{name} is left out until it is applied again: {error:#}"),
            }
        }
        let (adding, duties) = Default::default();
        let supervisor = Arc::new(Self { surroundings, pipelines: Mutex::new(pipelines), adding, duties });
        supervisor.surroundings.cluster().map(|cluster| supervisor.keep_to_duties(cluster)).transpose()?;
        let own = supervisor.clone();
        thread::Builder::new().name("trends".into()).spawn(move || {
            loop {
                own.all().iter().for_each(|served| served.tick());
                thread::sleep(watch::TICK);
            }
        })?;
        Ok(supervisor)
    }

    pub fn all(&self) -> Vec<Arc<Served>> {
        lock(&self.pipelines).values().cloned().collect()
    }

    /// Those that this host leads.
    pub fn own(&self) -> Vec<Arc<Served>> {
        self.all().into_iter().filter(|served| self.surroundings.leads(&served.name)).collect()
    }

    pub fn find(&self, name: &str) -> Option<Arc<Served>> {
        lock(&self.pipelines).get(name).cloned()
    }

    pub fn get(&self, name: &str) -> Result<Arc<Served>> {
        let unknown = || {
            let all = self.all();
            Refusal::NotFound(spelling::unknown("pipeline", name, all.iter().take(50).map(|served| &*served.name)))
        };
        Ok(self.find(name).ok_or_else(unknown)?)
    }

    pub fn refuse_if_taken(&self, name: &str) -> Result<()> {
        self.find(name).map_or(Ok(()), |_| Err(taken(name)))
    }

    fn add(&self, name: &str, entry: Entry) -> Result<Arc<Served>> {
        let _adding = lock(&self.adding);
        self.refuse_if_taken(name)?;
        self.surroundings.replace(name, None, Some(&entry))?.then_some(()).ok_or_else(|| taken(name))?;
        if let Some(cluster) = self.surroundings.cluster() {
            return self.catch_up(cluster).and_then(|()| self.get(name));
        }
        let served = Served::start(name.to_owned(), self.surroundings.clone(), entry)?;
        lock(&self.pipelines).insert(name.to_owned(), served.clone());
        Ok(served)
    }

    /// Stops a pipeline and forgets it. What it has stored stays.
    pub fn delete(&self, name: &str) -> Result<()> {
        self.get(name)?.retire().context("deleting it")?;
        journal::close(name);
        lock(&self.pipelines).remove(name);
        Ok(())
    }

    /// Has every pipeline take a last checkpoint, and starts none after that.
    pub fn close(&self) {
        self.surroundings.is_closing.store(true, SeqCst);
        self.surroundings.cluster().inspect(|cluster| self.hand_over(cluster));
        let all = self.all();
        all.iter().filter_map(|served| served.handle()).for_each(|handle| handle.stop.cancel());
        all.iter().for_each(|served| served.halt());
    }
}

fn taken(name: &str) -> anyhow::Error {
    Refusal::Conflict(format!("the pipeline {name} already exists")).into()
}
