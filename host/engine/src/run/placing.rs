//! Where in each partition an attempt begins, and where a bounded run ends.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;
use weir_core::{
    checkpoint::{Manifest, PartitionState},
    pipeline::Start,
    positions::{self, TopicExtent},
};
use weir_io::{
    Fault, Result,
    kafka::{Kafka, Place},
};

use super::{Run, Until};
use crate::{Error, offsets::locate};

/// For so long after a partition was set to its beginning, retention may move that beginning.
const RACE_WITH_RETENTION: Duration = Duration::from_secs(60);

impl Run<'_> {
    /// The stored positions, held against what Kafka has now.
    pub fn positions(&mut self, stored: &[PartitionState], extents: &[TopicExtent]) -> Result<Vec<PartitionState>> {
        self.beginnings.retain(|(_, since)| since.elapsed() < RACE_WITH_RETENTION);
        let raced = self.beginnings.iter().map(|(token, _)| token);
        let accepted: Vec<String> = self.options.accept_loss.iter().chain(raced).cloned().collect();
        let positions = positions::reconcile(stored, extents, &accepted).map_err(Fault::fatal)?;
        let place = |state: &PartitionState| (state.topic_id.clone(), state.partition, state.offset.0);
        let places: HashSet<_> = stored.iter().map(place).collect();
        let moved = positions.iter().filter(|&position| !places.contains(&place(position)));
        self.beginnings.extend(moved.map(|position| (position.loss_token(), Instant::now())));
        Ok(positions)
    }

    /// What `source.start` says. A partition that is left out is read from its beginning.
    pub fn first_positions(&self, cluster: &dyn Kafka, extents: &[TopicExtent]) -> Result<Vec<PartitionState>> {
        let offsets = match &self.pipeline.source.start {
            Start::Earliest => Vec::new(),
            start => locate(self.host, cluster, start, &partitions_of(extents)).map_err(|fault| match fault {
                Fault::Fatal(why) => Fault::fatal(format_args!("`source.start`: {why}")),
                passing => passing,
            })?,
        };
        let beginnings = positions::reconcile(&[], extents, &[]).map_err(Fault::fatal)?;
        Ok(beginnings
            .into_iter()
            .zip(offsets)
            .filter_map(|(state, offset)| Some(PartitionState { offset: offset?, ..state }))
            .collect())
    }

    /// Fixes the end of a bounded run, once.
    pub fn set_bounds(&mut self, cluster: &dyn Kafka, positions: &[PartitionState]) -> Result<()> {
        let place = match self.options.until {
            Until::End if self.bounds.is_none() => Place::StableEnd,
            // No rerun will read what an open transaction hides, so wait for it.
            Until::Drained if self.bounds.is_none() => Place::End,
            _ => return Ok(()),
        };
        let ends = cluster
            .offsets(&positions.iter().map(|state| (&*state.topic, state.partition)).collect::<Vec<_>>(), place)?;
        let bounds =
            positions.iter().zip(ends).map(|(state, end)| (state.name(), (state.offset, end.max(state.offset))));
        self.bounds = Some(bounds.collect::<HashMap<_, _>>());
        Ok(())
    }

    /// A finished pipeline may be run again to no effect, but not be taken for one that reads on.
    pub fn refuse_more(&self, finished: &Manifest, extents: &[TopicExtent]) -> Result<(), Error> {
        let ends = extents.iter().flat_map(|topic| &topic.partitions).map(|extent| extent.end);
        let positions = positions::reconcile(&finished.partitions, extents, &[]).unwrap_or_default();
        let nothing_new = positions.iter().map(|state| state.offset).eq(ends);
        if self.options.until != Until::Stopped && (nothing_new || self.bounds.is_some()) {
            return Ok(());
        }
        Err(Fault::fatal(format_args!(
            "the pipeline was finished by --drain, and every later record would be late. To read on, run it under a \
             new name with `source.start: group:{}`, or start over with `weir offsets --reset`",
            self.pipeline.source.mirror_group
        ))
        .into())
    }
}

pub fn partitions_of(extents: &[TopicExtent]) -> Vec<(&str, i32)> {
    extents
        .iter()
        .flat_map(|topic| (0..topic.partitions.len() as i32).map(|partition| (&*topic.name, partition)))
        .collect()
}
