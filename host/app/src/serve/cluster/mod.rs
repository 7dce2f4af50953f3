//! `weir serve --cluster`: hosts that share pipelines.
//!
//! All that they have in common is in the [`Registers`] of one topic, and in the state store. Kafka's group says who is
//! alive, and chooses the host that writes the assignment (`group`). Each host then runs what that gives it (`duties`).
//! An assignment only says who should run a task: two hosts that disagree are kept apart by the task's own fencing.

mod duties;
mod group;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
pub use duties::Duties;
use group::Group;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::runtime::Handle;
use weir_core::{
    assignment::Assignment,
    checkpoint::{Offset, decode},
    pipeline::cluster_topic,
    plugin::PluginPin,
};
use weir_engine::{Host, Library, Plugin, lock};
use weir_io::{
    kafka::{self, Registers},
    store::StateStore,
};

use super::entry::Entry;

/// Of the registers, and of the notes between a pipeline's hosts.
const CLUSTER_FORMAT: u32 = 1;

const IDENTITY: &str = "identity";
const ASSIGNMENT: &str = "assignment";
/// These are followed by a pipeline's name, and the last by a plugin's name and version.
const ENTRY: &str = "entry/";
const NEED: &str = "need/";
const PLUGIN: &str = "plugin/";

#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    /// The random name of the cluster's folder in the state store.
    store: String,
}

/// What a pipeline's lead asks for.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Need {
    /// 0 unless it is divided.
    tasks: usize,
    /// The host that created it.
    home: String,
}

pub struct Cluster {
    /// Where the other hosts reach this one. It is also its name.
    pub url: String,
    registers: Arc<Registers>,
    group: Group,
    /// Has the plugins that were uploaded.
    files: StateStore,
    io: Handle,
    /// The offset after the last of those that is in this host's folder.
    installed: Mutex<Offset>,
    /// The assignment, and its revision.
    assignment: Mutex<(u64, Arc<Assignment>)>,
}

impl Cluster {
    /// Refuses a host that could not work with the others.
    pub fn join(host: &Host, name: &str, url: String) -> Result<Arc<Self>> {
        let (io, topic) = (host.workers.io().clone(), cluster_topic(name));
        let kafka = Arc::new(kafka::Cluster::connect(&host.kafka, &format!("weir-cluster-{name}"))?);
        let registers = Registers::open(kafka.clone(), &io, topic.clone())?;
        let files = io.block_on(async { StateStore::open(&host.state, &format!("@cluster-{name}")) })?;
        if registers.get(IDENTITY).revision == 0 {
            let identity = Identity { format: CLUSTER_FORMAT, store: io.block_on(files.ensure_deployment())? };
            registers.set(&io, IDENTITY, 0, &serde_json::to_vec(&identity)?)?;
        }
        let identity: Identity = decode(&registers.get(IDENTITY).value, CLUSTER_FORMAT).context(topic.clone())?;
        ensure!(
            io.block_on(files.deployment())? == Some(identity.store),
            "{} is not the state store of the cluster {name}. Give all its hosts the same --state: an object store, or a \
             folder that they all mount",
            host.state
        );
        let group = Group::join(kafka, &topic, &url)?;
        let (installed, assignment) = Default::default();
        let cluster = Arc::new(Self { url, registers, group, files, io, installed, assignment });
        group::keep_assigning(cluster.clone())?;
        Ok(cluster)
    }

    /// Returns when all that any host has changed before the call is known here.
    pub fn catch_up(&self) -> Result<()> {
        Ok(self.registers.catch_up()?)
    }

    fn read<T: DeserializeOwned + Default>(&self, name: &str) -> (u64, T) {
        let register = self.registers.get(name);
        (register.revision, serde_json::from_slice(&register.value).unwrap_or_default())
    }

    /// For a register whose last writer may win.
    fn overwrite(&self, name: &str, value: &[u8]) -> Result<()> {
        while !self.registers.set(&self.io, name, self.registers.get(name).revision, value)? {}
        Ok(())
    }

    pub fn assignment(&self) -> Arc<Assignment> {
        let mut known = lock(&self.assignment);
        if known.0 != self.registers.get(ASSIGNMENT).revision {
            let (revision, assignment) = self.read(ASSIGNMENT);
            *known = (revision, Arc::new(assignment));
        }
        known.1.clone()
    }

    /// The host that leads a pipeline, and so answers the calls about it.
    pub fn lead_of(&self, pipeline: &str) -> String {
        let assigned = self.assignment().tasks.get(pipeline).and_then(|hosts| hosts.first().cloned());
        assigned.unwrap_or_else(|| self.read::<Need>(&format!("{NEED}{pipeline}")).1.home)
    }

    /// Where a new pipeline is best created.
    pub fn least_loaded(&self) -> String {
        let assignment = self.assignment();
        let least = assignment.hosts.iter().min_by_key(|&host| (assignment.load(host), *host != self.url));
        least.unwrap_or(&self.url).clone()
    }

    /// By name, the revision of each pipeline's entry.
    fn revisions(&self) -> BTreeMap<String, u64> {
        self.registers.below(ENTRY).into_iter().map(|(name, register)| (name, register.revision)).collect()
    }

    /// None if there is no such pipeline.
    pub fn entry(&self, name: &str) -> Result<Option<Entry>> {
        let register = self.registers.get(&format!("{ENTRY}{name}"));
        (!register.value.is_empty()).then(|| Entry::decode(&register.value)).transpose()
    }

    /// False if the entry is no longer `old`. None stands for no pipeline.
    pub fn replace(&self, name: &str, old: Option<&Entry>, new: Option<&Entry>) -> Result<bool> {
        let key = format!("{ENTRY}{name}");
        let revision = self.registers.get(&key).revision;
        if self.entry(name).ok().flatten().as_ref() != old {
            return Ok(false);
        }
        if old.is_none() {
            self.overwrite(&format!("{NEED}{name}"), &serde_json::to_vec(&Need { tasks: 0, home: self.url.clone() })?)?;
        }
        let value = new.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        Ok(self.registers.set(&self.io, &key, revision, &value)?)
    }

    fn ask_for_tasks(&self, pipeline: &str, tasks: usize) -> Result<()> {
        let key = format!("{NEED}{pipeline}");
        let (revision, need) = self.read::<Need>(&key);
        if need.tasks != tasks {
            self.registers.set(&self.io, &key, revision, &serde_json::to_vec(&Need { tasks, ..need })?)?;
        }
        Ok(())
    }

    /// Has every host put it in its folder.
    pub fn share_plugin(&self, Plugin { pin, binary, .. }: &Plugin) -> Result<()> {
        self.io.block_on(self.files.put_plugin(pin, binary))?;
        self.overwrite(&format!("{PLUGIN}{}@{:.100}", pin.name, pin.version), &serde_json::to_vec(pin)?)
    }

    /// In the order of their uploads, so that a bare name means the same on every host.
    pub fn install_plugins(&self, library: &Library) -> Result<()> {
        let mut installed = lock(&self.installed);
        let mut new = Vec::from_iter(self.registers.below(PLUGIN).into_values().filter(|own| own.offset >= *installed));
        new.sort_by_key(|register| register.offset);
        for register in new {
            let pin: PluginPin = serde_json::from_slice(&register.value)?;
            let binary = self.io.block_on(self.files.plugin(&pin)).map_err(anyhow::Error::from);
            binary
                .and_then(|binary| library.install(&pin.name, binary))
                .with_context(|| format!("installing {pin}"))?;
            *installed = Offset(register.offset.0 + 1);
        }
        Ok(())
    }
}
