use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, MutexGuard, Weak},
};

use tokio::time::Instant;
use weir_core::{
    Millis,
    checkpoint::{CheckpointId, Manifest},
    savepoint::RESTORE_POINT_LIFE,
};

use super::{GENERATIONS, MANIFESTS, RESTORE_POINTS, STATE, StateStore, state_files::file_name};
use crate::{Fault, OrFault, Result};

/// The earlier checkpoints that clean-up leaves whole.
#[derive(Default)]
pub(super) struct Kept {
    being_read: Vec<Weak<Manifest>>,
    /// By file name, when each was made and its files. Remembered so that each is read once.
    restore_points: HashMap<String, (Millis, Vec<String>)>,
    cleaned: Option<Instant>,
}

fn files_of(manifest: &Manifest) -> impl Iterator<Item = String> + use<> {
    manifest.state_files().into_iter().map(|(id, file)| file_name(id, file))
}

/// The checkpoint or the generation that a file is of. On HDFS a half-written file is `.NAME.tmp.1`.
fn stem(name: &str) -> &str {
    name.trim_start_matches('.').split('.').next().unwrap_or_default()
}

impl StateStore {
    /// Keeps a checkpoint's files for as long as the result is held. It must be the last that was committed.
    #[must_use]
    pub fn hold(&self, checkpoint: &Manifest) -> Arc<Manifest> {
        let (hold, mut kept) = (Arc::new(checkpoint.clone()), self.kept());
        kept.being_read.retain(|earlier| earlier.strong_count() > 0);
        kept.being_read.push(Arc::downgrade(&hold));
        hold
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().expect("no holder panics")
    }

    /// What the restore points need, once those that have had their time are deleted: their state files, and every file
    /// up to a checkpoint whose own cannot be read.
    async fn needs_of_restore_points(&self, now: Millis) -> Result<(Vec<String>, Option<CheckpointId>)> {
        let (mut known, mut lasting) = (std::mem::take(&mut self.kept().restore_points), HashMap::new());
        let mut unreadable = None;
        for name in self.list(RESTORE_POINTS).await? {
            let path = self.path(RESTORE_POINTS, &name);
            let point = match known.remove(&name) {
                None if !name.ends_with(".json") && !name.ends_with(".pin") => continue,
                None => match self.read_savepoint(&path).await {
                    Err(Fault::Fatal(_)) => {
                        unreadable = unreadable.max(stem(&name).parse().ok());
                        continue;
                    }
                    point => point?.map(|point| (point.created, files_of(&point.manifest).collect())),
                },
                known => known,
            };
            match point {
                Some(point) if now - point.0 < RESTORE_POINT_LIFE => _ = lasting.insert(name, point),
                _ => self.delete(vec![path]).await?,
            }
        }
        let files = lasting.values().flat_map(|(_, files)| files).cloned().collect();
        self.kept().restore_points = lasting;
        Ok((files, unreadable))
    }

    /// Deletes the files that are older than a checkpoint which this host committed, and that nothing kept names.
    ///
    /// That is safe even for a host that has been replaced: its successor went on from this checkpoint, or from
    /// a later one, which names only this one's files and newer ones.
    pub async fn clean_up(&self, committed: &Manifest, now: Millis) -> Result<()> {
        if self.kept().cleaned.is_some_and(|cleaned| cleaned.elapsed() < self.clean_up_pause) {
            return Ok(());
        }
        let (of_points, unreadable) = self.needs_of_restore_points(now).await?;
        let mut needed: HashSet<String> = of_points.into_iter().chain(files_of(committed)).collect();
        needed.extend(self.kept().being_read.iter().flat_map(Weak::upgrade).flat_map(|held| files_of(&held)));
        // All tasks' state files are in one folder. Those from before the division are the pipeline's to delete.
        let is_own = |generation: u64| match (self.seat, &committed.division) {
            (Some(seat), _) => seat.has_generation(generation),
            (None, division) => division.as_ref().is_none_or(|division| generation <= division.from.generation),
        };
        let mut unneeded = Vec::new();
        for folder in [MANIFESTS, STATE, GENERATIONS] {
            let is_older = |name: &str| {
                let is_due = |id: CheckpointId| unreadable < Some(id) && id < committed.id;
                stem(name)
                    .parse()
                    .is_ok_and(|id: CheckpointId| is_due(id) && (folder != STATE || is_own(id.generation)))
                    || stem(name).parse().is_ok_and(|claim: u64| claim < committed.id.generation)
            };
            let names = self.list(folder).await?.into_iter().filter(|name| is_older(name) && !needed.contains(name));
            unneeded.extend(names.map(|name| self.path(folder, &name)));
            // A crash can leave a half-written `NAME#1`, which `object_store` neither lists nor deletes.
            let files = self
                .local
                .iter()
                .flat_map(|pipeline| pipeline.join(self.way_to(folder)).read_dir())
                .flatten()
                .flatten();
            for file in files {
                if file.file_name().to_string_lossy().split_once('#').is_some_and(|(name, _)| is_older(name)) {
                    std::fs::remove_file(file.path()).or_passing(&self.name)?;
                }
            }
        }
        self.delete(unneeded).await?;
        self.kept().cleaned = Some(Instant::now());
        Ok(())
    }
}
