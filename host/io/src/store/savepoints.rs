//! Restore points and savepoints.
//!
//! A restore point is a file in the pipeline's store that keeps a checkpoint's files from clean-up. A savepoint is a
//! folder laid out as a store of its own, with a copy of all that one checkpoint needs.

use object_store::path::Path;
use weir_core::{
    checkpoint::{CheckpointId, Manifest},
    savepoint::Savepoint,
};

use super::{OWN, PLUGINS, RESTORE_POINTS, StateStore, StateWriter, files::in_time, folder_of};
use crate::{Fault, OrFault, Result, objects};

const SAVEPOINT_FILE: &str = "savepoint.json";
const PIPELINE_FILE: &str = "pipeline.yaml";
const SAVEPOINTS: &str = "savepoints";

impl StateStore {
    /// Keeps a checkpoint. It must be the last that was committed, or [held](Self::hold).
    pub async fn put_restore_point(&self, point: &Savepoint) -> Result<()> {
        self.put(&self.restore_point_path(point.manifest.id), point.encode().into()).await
    }

    /// Keeps a checkpoint from any host's clean-up during `work`, as a restore point does, but unlisted.
    pub async fn pinning<T>(&self, point: &Savepoint, work: impl Future<Output = Result<T>>) -> Result<T> {
        let pin = self.path(RESTORE_POINTS, &format!("{}.{:016x}.pin", point.manifest.id, fastrand::u64(..)));
        self.put(&pin, point.encode().into()).await?;
        let outcome = work.await;
        self.delete(vec![pin]).await.and(outcome)
    }

    /// Oldest first.
    pub async fn restore_point_ids(&self) -> Result<Vec<CheckpointId>> {
        Ok(self.list(RESTORE_POINTS).await?.iter().flat_map(|name| name.strip_suffix(".json")?.parse().ok()).collect())
    }

    pub async fn restore_point(&self, id: CheckpointId) -> Result<Option<Savepoint>> {
        self.read_savepoint(&self.restore_point_path(id)).await
    }

    /// Its files go at the next clean-up.
    pub async fn delete_restore_point(&self, id: CheckpointId) -> Result<()> {
        self.delete(vec![self.restore_point_path(id)]).await
    }

    /// Where a savepoint goes unless told otherwise.
    pub fn savepoint_location(&self, name: impl std::fmt::Display) -> String {
        format!("{}/{SAVEPOINTS}/{name}", self.location)
    }

    /// Of the folders that are there.
    pub async fn savepoint_locations(&self) -> Result<Vec<String>> {
        let listing =
            in_time(self.objects.list_with_delimiter(Some(&self.file(SAVEPOINTS)))).await.or_passing(&self.name)?;
        Ok(listing.common_prefixes.iter().flat_map(Path::filename).map(|name| self.savepoint_location(name)).collect())
    }

    /// Deletes what a savepoint's folder was given, and the folder if that was all.
    pub async fn delete_savepoint(&self) -> Result<()> {
        self.remove(SAVEPOINT_FILE).await?;
        self.remove(PIPELINE_FILE).await?;
        self.delete_copies().await
    }

    async fn delete_copies(&self) -> Result<()> {
        for part in [PLUGINS, OWN] {
            match self.local.as_ref().map(|folder| folder.join(part)) {
                Some(part) if part.exists() => std::fs::remove_dir_all(part).or_fatal(&self.name)?,
                Some(_) => {}
                None => self.delete(self.below(&self.file(part)).await?).await?,
            }
        }
        self.local.iter().for_each(|folder| _ = std::fs::remove_dir(folder));
        Ok(())
    }

    /// Opens a savepoint's folder or URL. None if no whole one is there.
    pub async fn open_savepoint(location: &str) -> Result<Option<(Self, Savepoint)>> {
        if objects::remote(location).is_none() && !folder_of(location)?.is_dir() {
            return Ok(None);
        }
        let store = Self::at(location, None, "the savepoint")?;
        let savepoint = store.read_savepoint(&store.file(SAVEPOINT_FILE)).await?;
        Ok(savepoint.map(|savepoint| (store, savepoint)))
    }

    /// Writes a checkpoint of this store into a folder that is new or empty. One that `is_own` to the checkpoint can only
    /// hold what an interrupted export has left, which is written again.
    pub async fn export(&self, point: &Savepoint, location: &str, is_own: bool) -> Result<()> {
        let to = Self::at(location, None, "the savepoint")?;
        let is_empty = match &to.local {
            Some(folder) => folder.read_dir().or_fatal(location)?.next().is_none(),
            None => to.below(&to.pipeline).await?.is_empty(),
        };
        if !is_empty && !is_own {
            return Err(Fault::fatal(format_args!("{location} is not empty")));
        }
        let manifest = match self.copy_checkpoint(&point.manifest, &to, point.manifest.id).await {
            Ok(manifest) => manifest,
            Err(fault) => {
                _ = to.delete_copies().await;
                return Err(fault);
            }
        };
        to.write(PIPELINE_FILE, manifest.pipeline.clone().into()).await?;
        // Last, so that a folder which has it is whole.
        to.write(SAVEPOINT_FILE, Savepoint { manifest, ..point.clone() }.encode()).await
    }

    /// Copies a checkpoint's plugins and chunks, checking each. Gives a manifest that names the copies, which are in
    /// the state files of `id`.
    pub async fn copy_checkpoint(&self, manifest: &Manifest, to: &Self, id: CheckpointId) -> Result<Manifest> {
        let (mut manifest, files) = (manifest.clone(), StateWriter::new(to.clone(), id));
        let copy = async {
            self.check_state_format(&manifest).await?;
            for operator in &manifest.operators {
                to.put_plugin(&operator.plugin, &self.plugin(&operator.plugin).await?).await?;
            }
            for link in manifest.links_mut() {
                for chunk in &mut link.chunks {
                    *chunk = files.append(self.chunk(link.checkpoint, *chunk).await?).await;
                }
                link.checkpoint = id;
            }
            Ok(())
        };
        // Also after an error, so that no write outlasts this call.
        let copied: Result<()> = copy.await;
        copied.and(files.finish().await).map(|()| manifest)
    }

    /// Reads all that a checkpoint names, and fails if any is missing or damaged.
    pub async fn verify(&self, manifest: &Manifest) -> Result<()> {
        self.check_state_format(manifest).await?;
        for operator in &manifest.operators {
            self.plugin(&operator.plugin).await?;
        }
        for link in manifest.links() {
            for &chunk in &link.chunks {
                self.chunk(link.checkpoint, chunk).await?;
            }
        }
        Ok(())
    }

    fn restore_point_path(&self, id: CheckpointId) -> Path {
        self.path(RESTORE_POINTS, &format!("{id}.json"))
    }

    pub(super) async fn read_savepoint(&self, path: &Path) -> Result<Option<Savepoint>> {
        let decode = |bytes: bytes::Bytes| Savepoint::decode(&bytes).or_fatal(format_args!("{path} in {}", self.name));
        self.get(path).await?.map(decode).transpose()
    }
}
