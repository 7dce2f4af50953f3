//! Takes and finds savepoints. The pipeline may be running in another process, or not at all.

use std::path::Path;

use weir_core::{
    checkpoint::{CheckpointId, Manifest},
    savepoint::Savepoint,
};
use weir_io::{Fault, Result, store::StateStore};

use crate::{Host, Stored, stored::TRIES};

/// A savepoint or a restore point, and the store that has its files.
pub struct Found {
    pub store: StateStore,
    pub savepoint: Savepoint,
    /// Its folder or URL. None for a restore point.
    pub location: Option<String>,
}

impl Found {
    /// Reads all of it, and fails if any is missing or damaged.
    pub fn verify(&self, host: &Host) -> Result<()> {
        host.wait(self.store.verify(&self.savepoint.manifest))
    }

    pub fn delete(&self, host: &Host) -> Result<()> {
        match &self.location {
            Some(_) => host.wait(self.store.delete_savepoint()),
            None => host.wait(self.store.delete_restore_point(self.savepoint.manifest.id)),
        }
    }
}

impl Stored<'_> {
    /// Copies the last committed checkpoint into a folder, by default one in the state store.
    pub fn take_savepoint(&self, to: Option<&str>) -> Result<Found> {
        let cluster = self.connect()?;
        let (mut manifest, mut tries) = (self.whole(&*cluster)?, 0..TRIES);
        loop {
            let fault = match self.export(&manifest, to) {
                Ok(location) => return open(self.host, &location),
                Err(fault) => fault,
            };
            // A clean-up may have begun before the checkpoint was pinned.
            let was_whole = || self.host.wait(self.store.verify(&manifest)).is_ok();
            match self.whole(&*cluster)? {
                later if later.id != manifest.id && !was_whole() && tries.next().is_some() => manifest = later,
                _ => return Err(fault),
            }
        }
    }

    fn export(&self, manifest: &Manifest, to: Option<&str>) -> Result<String> {
        let deployment = self.host.wait(self.store.deployment())?.unwrap_or_default();
        let point = self.point(&deployment, "savepoint", manifest);
        let location = to.map_or_else(|| self.store.savepoint_location(manifest.id), str::to_owned);
        match open(self.host, &location) {
            Ok(there) if there.savepoint.identity() == point.identity() => there.verify(self.host)?,
            _ => self.host.wait(self.store.pinning(&point, self.store.export(&point, &location, to.is_none())))?,
        }
        Ok(location)
    }

    /// The restore points, and the savepoints in the state store: oldest first, and then why each other cannot be read.
    pub fn savepoints(&self) -> Result<(Vec<Found>, Vec<String>)> {
        let ids = self.host.wait(self.store.restore_point_ids())?;
        let points = ids.into_iter().filter_map(|id| self.restore_point(id).transpose());
        let locations = self.host.wait(self.store.savepoint_locations())?;
        let savepoints = locations.iter().filter_map(|location| look(self.host, location).transpose());
        let (mut all, mut unreadable) = (Vec::new(), Vec::new());
        for found in points.chain(savepoints) {
            match found {
                Err(Fault::Fatal(why)) => unreadable.push(why),
                found => all.push(found?),
            }
        }
        all.sort_by_key(|found| found.savepoint.manifest.id);
        Ok((all, unreadable))
    }

    /// By its folder or URL, or by its id.
    pub fn find_savepoint(&self, which: &str) -> Result<Found> {
        let id = which.parse::<CheckpointId>().ok().filter(|_| !Path::new(which).exists());
        id.map_or_else(|| open(self.host, which), |id| self.savepoint(id))
    }

    /// One in the state store.
    pub fn savepoint(&self, id: CheckpointId) -> Result<Found> {
        let found = look(self.host, &self.store.savepoint_location(id))?.or(self.restore_point(id)?);
        found.ok_or_else(|| Fault::fatal(format_args!("{} has no savepoint or restore point {id}", self.name)))
    }

    fn restore_point(&self, id: CheckpointId) -> Result<Option<Found>> {
        let point = self.host.wait(self.store.restore_point(id))?;
        Ok(point.map(|savepoint| Found { store: self.store.clone(), savepoint, location: None }))
    }
}

pub fn open(host: &Host, location: &str) -> Result<Found> {
    let missing = || Fault::fatal(format_args!("{location} is not a savepoint: it has no savepoint.json"));
    look(host, location)?.ok_or_else(missing)
}

fn look(host: &Host, location: &str) -> Result<Option<Found>> {
    let opened = host.wait(StateStore::open_savepoint(location))?;
    Ok(opened.map(|(store, savepoint)| Found { store, savepoint, location: Some(location.to_owned()) }))
}
