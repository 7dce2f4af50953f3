//! Restore points and savepoints.
//!
//! A restore point is a file in the pipeline's store that keeps a checkpoint's files from clean-up. A savepoint is a
//! folder laid out as a store of its own, with a copy of all that one checkpoint needs.

use std::path::Path as FilePath;

use object_store::{ObjectStoreExt, path::Path};
use weir_core::{
    checkpoint::{CheckpointId, Manifest},
    savepoint::Savepoint,
};

use super::{RESTORE_POINTS, StateStore, StateWriter};
use crate::{Fault, OrFault, Result};

const SAVEPOINT_FILE: &str = "savepoint.json";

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
        self.delete(&pin).await.and(outcome)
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
        self.delete(&self.restore_point_path(id)).await
    }

    /// Where savepoints go unless told otherwise.
    pub fn savepoints_folder(&self) -> std::path::PathBuf {
        self.local.clone().unwrap_or_default().join("savepoints")
    }

    /// Deletes what a savepoint's folder was given, and the folder if that was all.
    pub fn delete_savepoint(&self) -> std::io::Result<()> {
        let folder = self.local.as_ref().expect("a savepoint is a folder");
        std::fs::remove_file(folder.join(SAVEPOINT_FILE))?;
        _ = std::fs::remove_file(folder.join("pipeline.yaml"));
        self.delete_copies()
    }

    fn delete_copies(&self) -> std::io::Result<()> {
        let folder = self.local.as_ref().expect("a savepoint is a folder");
        let mut parts = ["plugins", super::TASK].into_iter().map(|part| folder.join(part)).filter(|part| part.exists());
        parts.try_for_each(std::fs::remove_dir_all)?;
        _ = std::fs::remove_dir(folder);
        Ok(())
    }

    /// Opens a savepoint's folder.
    pub async fn open_savepoint(folder: &FilePath) -> Result<(Self, Savepoint)> {
        let missing =
            || Fault::fatal(format_args!("{} is not a savepoint: it has no {SAVEPOINT_FILE}", folder.display()));
        let store = Self::in_folder(folder.is_dir().then_some(folder).ok_or_else(missing)?, "", "the savepoint")?;
        let savepoint = store.read_savepoint(&SAVEPOINT_FILE.into()).await?.ok_or_else(missing)?;
        Ok((store, savepoint))
    }

    /// Writes a checkpoint of this store into a folder that is new or empty.
    pub async fn export(&self, point: &Savepoint, folder: &FilePath) -> Result<()> {
        if folder.read_dir().is_ok_and(|mut files| files.next().is_some()) {
            return Err(Fault::fatal(format_args!("{} is not empty", folder.display())));
        }
        let to = Self::in_folder(folder, "", "the savepoint")?;
        let copied = self.copy_checkpoint(&point.manifest, &to, point.manifest.id).await;
        let manifest = copied.inspect_err(|_| _ = to.delete_copies())?;
        to.put(&"pipeline.yaml".into(), manifest.pipeline.clone().into()).await?;
        // Last, so that a folder which has it is whole.
        to.put(&SAVEPOINT_FILE.into(), Savepoint { manifest, ..point.clone() }.encode().into()).await
    }

    /// Copies a checkpoint's plugins and chunks, checking each. Gives a manifest that names the copies, which are in
    /// the state files of `id`.
    pub async fn copy_checkpoint(&self, manifest: &Manifest, to: &Self, id: CheckpointId) -> Result<Manifest> {
        let (mut manifest, files) = (manifest.clone(), StateWriter::new(to.clone(), id));
        let copy = async {
            for operator in &mut manifest.operators {
                to.put_plugin(&operator.plugin, &self.plugin(&operator.plugin).await?).await?;
                for link in operator.shards.values_mut().flat_map(|chain| &mut chain.links) {
                    for chunk in &mut link.chunks {
                        *chunk = files.append(self.chunk(link.checkpoint, *chunk).await?).await;
                    }
                    link.checkpoint = id;
                }
            }
            Ok(())
        };
        // Also after an error, so that no write outlasts this call.
        let copied: Result<()> = copy.await;
        copied.and(files.finish().await).map(|()| manifest)
    }

    /// Reads all that a checkpoint names, and fails if any is missing or damaged.
    pub async fn verify(&self, manifest: &Manifest) -> Result<()> {
        for operator in &manifest.operators {
            self.plugin(&operator.plugin).await?;
            for link in operator.shards.values().flat_map(|chain| &chain.links) {
                for &chunk in &link.chunks {
                    self.chunk(link.checkpoint, chunk).await?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn delete(&self, path: &Path) -> Result<()> {
        match self.objects.delete(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted.or_passing(&self.name),
        }
    }

    fn restore_point_path(&self, id: CheckpointId) -> Path {
        self.path(RESTORE_POINTS, &format!("{id}.json"))
    }

    pub(super) async fn read_savepoint(&self, path: &Path) -> Result<Option<Savepoint>> {
        let decode = |bytes: bytes::Bytes| Savepoint::decode(&bytes).or_fatal(format_args!("{path} in {}", self.name));
        self.get(path).await?.map(decode).transpose()
    }
}
