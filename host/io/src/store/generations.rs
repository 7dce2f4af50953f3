//! Each start and each recovery claims the next generation, by creating a file that only one host can.

use object_store::path::Path;

use super::{GENERATIONS, StateStore};
use crate::Result;

impl StateStore {
    /// Claims the next generation, which is above `floor`. A host that recovers passes its own, and gets None if
    /// another has followed it.
    pub async fn claim_generation(&self, own: Option<u64>, floor: u64) -> Result<Option<u64>> {
        let claimant = || self.claimant_text().into();
        loop {
            let last = self.last_generation().await?;
            if let Some(own) = own
                && self.succeeds(last, own).await?
            {
                return Ok(None);
            }
            let lowest = last.max(own.unwrap_or(0)).max(floor).max(self.seat.map_or(0, |seat| seat.since)) + 1;
            let is_own = |&next: &u64| self.seat.is_none_or(|seat| seat.has_generation(next));
            let next = (lowest..u64::MAX).find(is_own).expect("each task has its turn");
            if self.create(&self.generation_path(next), claimant()).await? {
                // Some stores take the condition and ignore it.
                if self.local.is_some() || !self.create(&self.generation_path(next), claimant()).await? {
                    return Ok(Some(next));
                }
                // Unless a successor has cleaned the claim up between the two.
                if self.last_generation().await? <= next {
                    return Err(self.cannot_create());
                }
            }
        }
    }

    /// Whether another host has claimed a later generation than this.
    pub async fn has_successor(&self, own: u64) -> Result<bool> {
        self.succeeds(self.last_generation().await?, own).await
    }

    pub async fn last_generation(&self) -> Result<u64> {
        Ok(self.list(GENERATIONS).await?.iter().flat_map(|name| name.parse()).max().unwrap_or(0))
    }

    /// A claim of this host's may have been made although its answer was lost.
    async fn succeeds(&self, last: u64, own: u64) -> Result<bool> {
        Ok(last > own && self.get(&self.generation_path(last)).await?.is_none_or(|by| by != self.claimant_text()))
    }

    fn claimant_text(&self) -> String {
        format!("{:032x}\n", self.claimant)
    }

    fn generation_path(&self, generation: u64) -> Path {
        self.path(GENERATIONS, &format!("{generation:010}"))
    }
}
