//! Takes and finds savepoints. The pipeline may be running in another process, or not at all.

use std::path::{Path, PathBuf};

use weir_core::{
    checkpoint::{CheckpointId, Manifest},
    savepoint::Savepoint,
};
use weir_io::{Fault, OrFault, Result, store::StateStore};

use crate::{Host, Stored};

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
    /// Reads all of it, and fails if any is missing or damaged.
    pub fn verify(&self, host: &Host) -> Result<()> {
        host.wait(self.store.verify(&self.savepoint.manifest))
    }

    pub fn delete(&self, host: &Host) -> Result<()> {
        match &self.folder {
            Some(folder) => self.store.delete_savepoint().or_fatal(folder.display()),
            None => host.wait(self.store.delete_restore_point(self.savepoint.manifest.id)),
        }
    }
}

impl Stored<'_> {
    /// Copies the last committed checkpoint into a folder, by default one in the state store.
    pub fn take_savepoint(&self, to: Option<&Path>) -> Result<Found> {
        let cluster = self.connect()?;
        let (mut manifest, mut tries) = (self.require_checkpoint(&cluster)?, 0..TRIES);
        loop {
            let fault = match self.export(&manifest, to) {
                Ok(folder) => return open(self.host, &folder),
                Err(fault) => fault,
            };
            // A clean-up may have begun before the checkpoint was pinned.
            let was_whole = || self.host.wait(self.store.verify(&manifest)).is_ok();
            match self.require_checkpoint(&cluster)? {
                later if later.id != manifest.id && !was_whole() && tries.next().is_some() => manifest = later,
                _ => return Err(fault),
            }
        }
    }

    fn export(&self, manifest: &Manifest, to: Option<&Path>) -> Result<PathBuf> {
        let deployment = self.host.wait(self.store.deployment())?.unwrap_or_default();
        let point = self.point(&deployment, "savepoint", manifest);
        let folder = to.map_or_else(|| self.store.savepoints_folder().join(manifest.id.to_string()), Path::to_owned);
        match open(self.host, &folder) {
            Ok(there) if there.savepoint.identity() == point.identity() => there.verify(self.host)?,
            _ => self.host.wait(self.store.pinning(&point, self.store.export(&point, &folder)))?,
        }
        Ok(folder)
    }

    /// The restore points, and the savepoints in the state store, oldest first.
    pub fn savepoints(&self) -> Result<Vec<Found>> {
        let ids = self.host.wait(self.store.restore_point_ids())?;
        let points = ids.into_iter().filter_map(|id| self.restore_point(id).transpose());
        let folders = self.store.savepoints_folder().read_dir().into_iter().flatten().flatten();
        let mut all: Vec<Found> =
            points.chain(folders.map(|folder| open(self.host, &folder.path()))).collect::<Result<_>>()?;
        all.sort_by_key(|found| found.savepoint.manifest.id);
        Ok(all)
    }

    /// By its folder, or by its id.
    pub fn find_savepoint(&self, which: &str) -> Result<Found> {
        let id = which.parse::<CheckpointId>().ok().filter(|_| !Path::new(which).exists());
        id.map_or_else(|| open(self.host, Path::new(which)), |id| self.savepoint(id))
    }

    /// One in the state store.
    pub fn savepoint(&self, id: CheckpointId) -> Result<Found> {
        match (self.restore_point(id)?, self.store.savepoints_folder().join(id.to_string())) {
            (_, folder) if folder.exists() => open(self.host, &folder),
            (point, _) => {
                point.ok_or_else(|| Fault::fatal(format_args!("{} has no savepoint or restore point {id}", self.name)))
            }
        }
    }

    fn restore_point(&self, id: CheckpointId) -> Result<Option<Found>> {
        let point = self.host.wait(self.store.restore_point(id))?;
        Ok(point.map(|savepoint| Found { store: self.store.clone(), savepoint, folder: None }))
    }
}

pub fn open(host: &Host, folder: &Path) -> Result<Found> {
    let (store, savepoint) = host.wait(StateStore::open_savepoint(folder))?;
    Ok(Found { store, savepoint, folder: Some(folder.to_owned()) })
}
