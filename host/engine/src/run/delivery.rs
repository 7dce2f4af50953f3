//! Tables and Redis sinks get a checkpoint's rows after its commit, and after a crash from the next start. So a sink
//! may be removed only once it has had them all.

use weir_core::{checkpoint::Manifest, sink::Sink};
use weir_io::{Fault, Result};

use super::Run;

impl Run<'_> {
    /// At the end of an attempt whose sinks have all followed its last commit.
    pub fn note_delivery(&self) -> Result<()> {
        let last = self.handle.status().checkpoint.filter(|(last, _)| !last.places.is_empty() && last.share.is_none());
        last.map_or(Ok(()), |(last, _)| self.host.wait(self.stored.store.put_delivered(last.id)))
    }

    /// Refuses a pipeline that lacks a sink which may still be owed rows of the last checkpoint.
    pub fn check_delivery(&self, last: &Manifest) -> Result<()> {
        let kept: Vec<_> = self.pipeline.sinks.iter().filter_map(Sink::place).collect();
        let may_be_owed = |place: &&String| {
            last.chains_of(place).next().is_none() || last.chains_of(place).any(|chain| chain.pending.is_some())
        };
        let Some(place) = last.places.iter().filter(may_be_owed).find(|place| !kept.contains(place)) else {
            return Ok(());
        };
        // It names no checkpoint, since a host that is running the pipeline would keep changing that.
        let token = format!("sinks@{}", last.id.generation);
        if self.options.accept_loss.contains(&token) || self.host.wait(self.stored.store.delivered())? == Some(last.id)
        {
            return Ok(());
        }
        Err(Fault::fatal(format_args!(
            "the file no longer writes to {place}, which may lack the last checkpoint's rows, since the last run has not \
             ended cleanly. Run the earlier file and stop it, and then remove the sink. To leave it as it is, run or \
             resume with --accept-loss {token}"
        )))
    }
}
