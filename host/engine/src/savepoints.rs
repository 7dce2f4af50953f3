//! Takes and finds savepoints. The pipeline may be running in another process, or not at all.

use std::path::{Path, PathBuf};

use weir_core::{
    checkpoint::{CheckpointId, Manifest, sha256},
    pipeline,
    savepoint::Savepoint,
};
use weir_io::{
    Fault, OrFault, Result,
    kafka::{self, Cluster, LastCommit},
    store::StateStore,
};

use crate::run::Host;

/// How often to try again when a running pipeline cleans a checkpoint up before it can be kept.
const TRIES: usize = 20;

/// A savepoint or a restore point, and the store that has its files.
pub struct Found {
    pub store: StateStore,
    pub savepoint: Savepoint,
    /// None for a restore point.
    pub folder: Option<PathBuf>,
}

impl Found {
    pub fn delete(&self, host: &Host) -> Result<()> {
        match &self.folder {
            Some(folder) => self.store.delete_savepoint().or_fatal(folder.display()),
            None => host.workers.io().block_on(self.store.delete_restore_point(self.savepoint.manifest.id)),
        }
    }
}

pub struct Savepoints<'a> {
    host: &'a Host,
    name: &'a str,
    store: StateStore,
}

impl<'a> Savepoints<'a> {
    /// Those of the pipeline of this name.
    pub fn of(host: &'a Host, name: &'a str) -> Result<Self> {
        Ok(Self { host, name, store: StateStore::open(&host.state, name)? })
    }

    /// Copies the last committed checkpoint into a folder, by default one in the state store.
    pub fn take(&self, to: Option<&Path>) -> Result<Found> {
        let io = self.host.workers.io();
        let none =
            || Fault::fatal(format_args!("no pipeline named {} has a checkpoint in {}", self.name, self.host.state));
        let deployment = io.block_on(self.store.deployment())?.ok_or_else(none)?;
        let cluster = Cluster::connect(&self.host.kafka, &format!("connect-{}", self.name))?;
        let last_commit =
            || kafka::last_commit(&cluster, &pipeline::commit_topic(self.name), LastCommit::Visible)?.ok_or_else(none);
        for _ in 0..TRIES {
            let commit = last_commit()?;
            let bytes = io
                .block_on(self.store.manifest(commit.checkpoint))?
                .filter(|bytes| sha256(bytes) == commit.manifest_sha256);
            let Some(manifest) =
                bytes.map(|bytes| Manifest::decode(&bytes)).transpose().or_fatal("the last manifest")?
            else {
                continue;
            };
            let point = point(self.name, &deployment, "savepoint", manifest);

            // A restore point keeps the files while they are copied, unless a clean-up had begun without it.
            let was_kept = io.block_on(self.store.restore_point(commit.checkpoint))?.is_some();
            io.block_on(self.store.put_restore_point(&point))?;
            let folder =
                to.map_or_else(|| self.store.savepoints_folder().join(commit.checkpoint.to_string()), Path::to_owned);
            let is_there = || {
                io.block_on(StateStore::open_savepoint(&folder))
                    .is_ok_and(|(_, there)| there.identity() == point.identity())
            };
            let whole = io.block_on(self.store.verify(&point.manifest));
            let exported = whole
                .clone()
                .and_then(|()| if is_there() { Ok(()) } else { io.block_on(self.store.export(&point, &folder)) });
            if !was_kept {
                io.block_on(self.store.delete_restore_point(commit.checkpoint))?;
            }
            if whole.is_ok() || last_commit()? == commit {
                return exported.and_then(|()| open(self.host, &folder));
            }
        }
        Err(Fault::fatal(format_args!("the last checkpoint in Kafka is not in {}; check --state", self.host.state)))
    }

    /// The restore points, and the savepoints in the state store, oldest first.
    pub fn list(&self) -> Result<Vec<Found>> {
        let ids = self.host.workers.io().block_on(self.store.restore_point_ids())?;
        let points = ids.into_iter().filter_map(|id| self.restore_point(id).transpose());
        let folders = self.store.savepoints_folder().read_dir().into_iter().flatten().flatten();
        let mut all: Vec<Found> =
            points.chain(folders.map(|folder| open(self.host, &folder.path()))).collect::<Result<_>>()?;
        all.sort_by_key(|found| found.savepoint.manifest.id);
        Ok(all)
    }

    /// By its folder, or by the id that `list` shows.
    pub fn find(&self, which: &str) -> Result<Found> {
        let Some(id) = which.parse::<CheckpointId>().ok().filter(|_| !Path::new(which).exists()) else {
            return open(self.host, Path::new(which));
        };
        match (self.restore_point(id)?, self.store.savepoints_folder().join(id.to_string())) {
            (_, folder) if folder.exists() => open(self.host, &folder),
            (point, _) => point
                .ok_or_else(|| Fault::fatal(format_args!("{} has no savepoint or restore point {which}", self.name))),
        }
    }

    fn restore_point(&self, id: CheckpointId) -> Result<Option<Found>> {
        let point = self.host.workers.io().block_on(self.store.restore_point(id))?;
        Ok(point.map(|savepoint| Found { store: self.store.clone(), savepoint, folder: None }))
    }
}

pub fn open(host: &Host, folder: &Path) -> Result<Found> {
    let (store, savepoint) = host.workers.io().block_on(StateStore::open_savepoint(folder))?;
    Ok(Found { store, savepoint, folder: Some(folder.to_owned()) })
}

pub(crate) fn point(name: &str, deployment: &str, reason: &str, manifest: Manifest) -> Savepoint {
    Savepoint {
        name: name.to_owned(),
        deployment: deployment.to_owned(),
        created: crate::now(),
        reason: reason.to_owned(),
        manifest,
    }
}
