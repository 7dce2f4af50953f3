use std::collections::HashSet;

use object_store::{Error, ObjectStoreExt};
use weir_core::checkpoint::{CheckpointId, Manifest};

use super::{GENERATIONS, MANIFESTS, STATE, StateStore, state_files::file_name};
use crate::{OrFault, Result};

impl StateStore {
    /// Deletes the files that are older than a checkpoint which this host committed, and that it does not name.
    ///
    /// That is safe even for a host that has been replaced: its successor went on from this checkpoint, or from
    /// a later one, which names only this one's files and newer ones.
    pub async fn clean_up(&self, committed: &Manifest) -> Result<()> {
        let needed: HashSet<String> =
            committed.state_files().into_iter().map(|(id, file)| file_name(id, file)).collect();
        let is_older = |name: &str| {
            let id = name.split('.').next().and_then(|id| id.parse::<CheckpointId>().ok());
            id.is_some_and(|id| id < committed.id)
                || name.parse().is_ok_and(|claim: u64| claim < committed.id.generation)
        };
        for folder in [MANIFESTS, STATE, GENERATIONS] {
            for name in self.list(folder).await?.iter().filter(|name| is_older(name) && !needed.contains(*name)) {
                match self.objects.delete(&self.path(folder, name)).await {
                    Err(Error::NotFound { .. }) => {}
                    deleted => deleted.or_passing(&self.name)?,
                }
            }
            // A crash can leave a half-written `NAME#1`, which `object_store` neither lists nor deletes.
            let files = self.local.iter().flat_map(|task| task.join(folder).read_dir()).flatten().flatten();
            for file in files {
                if file.file_name().to_string_lossy().split_once('#').is_some_and(|(name, _)| is_older(name)) {
                    std::fs::remove_file(file.path()).or_passing(&self.name)?;
                }
            }
        }
        Ok(())
    }
}
