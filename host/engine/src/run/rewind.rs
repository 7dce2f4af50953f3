//! Starts from a savepoint in place of the last checkpoint. The manifest remembers it, so it is applied once.

use weir_core::{
    checkpoint::{CheckpointId, CommitRecord, Manifest},
    positions::{self, TopicExtent},
    sink::Sink,
};
use weir_io::Fault;

use super::Run;
use crate::{Error, savepoints::Found};

impl Run<'_> {
    /// The savepoint that was asked for, unless the pipeline has gone on from it already.
    pub fn pending_savepoint(&self, last: Option<&Manifest>) -> Option<&Found> {
        let is_applied =
            |found: &&Found| last.is_some_and(|last| last.savepoints.contains(&found.savepoint.identity()));
        self.savepoint.as_ref().filter(|found| !is_applied(found))
    }

    /// Whether the last commit is from the store that the savepoint came from, and this is another: the pipeline moves.
    pub fn is_moving(&self, commit: &CommitRecord, deployment: Option<&String>) -> bool {
        let came_from = |found: &Found| {
            found.savepoint.deployment == commit.deployment && found.savepoint.name == self.pipeline.name
        };
        deployment != Some(&commit.deployment) && self.savepoint.as_ref().is_some_and(came_from)
    }

    /// All that can be known about a savepoint before anything changes.
    pub fn check_savepoint(
        &self,
        found @ Found { store, savepoint, .. }: &Found,
        last: Option<&Manifest>,
        extents: &[TopicExtent],
    ) -> Result<(), Error> {
        let (manifest, original) = (&savepoint.manifest, &savepoint.name);
        if manifest.finished {
            return Err(Fault::fatal("the savepoint is of a pipeline that was finished by --drain").into());
        }
        let mut targets = self.pipeline.sinks.iter().filter_map(Sink::place).chain(self.pipeline.outputs().cloned());
        if let Some(shared) =
            targets.find(|target| manifest.places.contains(target) || manifest.outputs.contains(target))
            && *original != self.pipeline.name
            && !self.options.share_sinks
        {
            let problem = format!("the savepoint is of the pipeline {original}, which also writes to {shared}");
            return Err(Fault::fatal(format_args!("{problem}. Change that here, or pass --share-sinks")).into());
        }
        last.into_iter().try_for_each(|last| self.check_repeats(manifest, last))?;
        found.verify(self.host)?;
        positions::reconcile(&manifest.partitions, extents, &self.options.accept_loss).map_err(Fault::fatal)?;
        self.adopt_plugins(manifest, store)
    }

    /// Copies the savepoint into the store, as the checkpoint before this generation's first. `last` is kept if it
    /// `is_whole`.
    pub fn import(
        &self,
        Found { store, savepoint, .. }: &Found,
        last: Option<&Manifest>,
        is_whole: bool,
    ) -> Result<Manifest, Fault> {
        let claim = self.claim.as_ref().expect("claimed");
        last.filter(|_| is_whole).map(|last| self.stored.keep_restore_point(claim, "rewind", last)).transpose()?;
        let id = CheckpointId { generation: claim.generation, sequence: 0 };
        let mut manifest = self.host.wait(store.copy_checkpoint(&savepoint.manifest, &self.stored.store, id))?;
        // What a table is owed is the original's to commit, and not a clone's.
        manifest.tables.retain(|_, _| savepoint.name == self.pipeline.name);
        manifest.savepoints =
            last.iter().flat_map(|last| &last.savepoints).cloned().chain([savepoint.identity()]).collect();
        tracing::warn!("going on from the savepoint of checkpoint {}; any output since then is repeated", manifest.id);
        Ok(manifest)
    }
}
