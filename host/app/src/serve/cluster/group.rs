//! Who is in the cluster, and the work of the one host that Kafka has chosen to share the tasks out.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use weir_core::{
    assignment::{Assignment, Demand},
    checkpoint::MANIFEST_FORMAT,
    packet::PACKET_FORMAT,
};
use weir_engine::lock;
use weir_io::{
    Fault,
    kafka::{self, Membership},
};

use super::{super::entry::ENTRY_FORMAT, ASSIGNMENT, CLUSTER_FORMAT, Cluster, NEED, Need};

const TURN: Duration = Duration::from_millis(250);
/// A new Kafka takes a moment to have a coordinator for groups.
const FIRST_LOOKS: usize = 40;

pub struct Group {
    kafka: Arc<kafka::Cluster>,
    /// None once this host has left.
    membership: Mutex<Option<Membership>>,
}

/// What a member says of itself.
struct Member {
    /// The versions of all that hosts write for each other.
    formats: String,
    version: String,
    url: String,
}

fn formats() -> String {
    format!("{CLUSTER_FORMAT}.{ENTRY_FORMAT}.{MANIFEST_FORMAT}.{PACKET_FORMAT}")
}

fn members(kafka: &kafka::Cluster) -> weir_io::Result<Vec<Member>> {
    let member = |description: &String| {
        let mut words = description.splitn(3, ' ').map(str::to_owned);
        Some(Member { formats: words.next()?, version: words.next()?, url: words.next()? })
    };
    Ok(kafka.members()?.iter().filter_map(member).collect())
}

impl Group {
    pub fn join(kafka: Arc<kafka::Cluster>, topic: &str, url: &str) -> Result<Self> {
        let (version, mut looks) = (env!("CARGO_PKG_VERSION"), 0..FIRST_LOOKS);
        let others = loop {
            match members(&kafka) {
                Err(Fault::Passing(_)) if looks.next().is_some() => thread::sleep(TURN),
                others => break others?,
            }
        };
        if let Some(Member { version: other, url, .. }) = others.iter().find(|member| member.formats != formats()) {
            bail!(
                "this is Weir {version}, and cannot work with the Weir {other} at {url}: they store and exchange other \
                 formats. Stop every host of the cluster, and start them all in one version"
            );
        }
        let membership = Membership::join(&kafka, topic, &format!("{} {version} {url}", formats()))?;
        Ok(Self { kafka, membership: Mutex::new(Some(membership)) })
    }

    pub fn leave(&self) {
        let membership = lock(&self.membership).take();
        // It waits for the coordinator, which may be away.
        thread::spawn(move || drop(membership));
    }

    /// Of the hosts that can work with this one.
    pub fn urls(&self) -> Result<Vec<String>> {
        Ok(members(&self.kafka)?.into_iter().filter(|own| own.formats == formats()).map(|own| own.url).collect())
    }
}

pub fn keep_assigning(cluster: Arc<Cluster>) -> Result<()> {
    let assign = move || {
        let mut is_failing = false;
        while let Some(is_chosen) = { lock(&cluster.group.membership).as_ref().map(Membership::is_chosen) } {
            let outcome = if is_chosen { cluster.assign() } else { Ok(()) };
            if !std::mem::replace(&mut is_failing, outcome.is_err()) {
                outcome.unwrap_or_else(|error| tracing::warn!("sharing the tasks out: {error:#}; will try again"));
            }
            thread::sleep(TURN);
        }
    };
    Ok(thread::Builder::new().name("group".into()).spawn(assign).map(drop)?)
}

impl Cluster {
    /// The members are asked for after the assignment is read, so a host that was held up between the two loses the write.
    fn assign(&self) -> Result<()> {
        let (revision, before) = self.read::<Assignment>(ASSIGNMENT);
        let need = |name: String| (self.read::<Need>(&format!("{NEED}{name}")).1, name);
        let (needs, hosts) = (Vec::from_iter(self.revisions().into_keys().map(need)), self.group.urls()?);
        let demands =
            needs.iter().map(|(need, pipeline)| Demand { pipeline, tasks: need.tasks.max(1), home: &need.home });
        let next =
            (!hosts.is_empty()).then(|| before.next(hosts, &Vec::from_iter(demands))).filter(|next| *next != before);
        if let Some(next) = next
            && self.registers.set(&self.io, ASSIGNMENT, revision, &serde_json::to_vec(&next)?)?
            && next.hosts != before.hosts
        {
            tracing::info!("the cluster's hosts are now {}", next.hosts.join(", "));
        }
        Ok(())
    }
}
