//! Puts a manifest together from where a run stands, and from the one before it.

use std::sync::Arc;

use weir_core::{
    checkpoint::{CheckpointId, MANIFEST_FORMAT, Manifest, PartitionState},
    sink::Sink,
};

use super::Run;
use crate::{Plan, flow::Snapshot};

pub struct Standing<'a> {
    /// The source topics.
    pub inputs: Vec<String>,
    pub positions: &'a [PartitionState],
    /// None if the base's operators still stand.
    pub plan: Option<&'a Arc<Plan>>,
    pub snapshot: Snapshot,
}

impl Run<'_> {
    /// Its id and its parent are for whoever commits it to set.
    pub(super) fn manifest(
        &self,
        base: Option<&Manifest>,
        Standing { inputs, positions, plan, snapshot }: Standing,
    ) -> Manifest {
        let read = positions.iter().zip(&snapshot.watermarks.partitions);
        let read = read.map(|(state, &watermark)| PartitionState { watermark, ..state.clone() });
        let is_retired = |state: &&PartitionState| !inputs.contains(&state.topic);
        let retired = base.iter().flat_map(|base| &base.partitions).filter(is_retired).cloned();
        let (pipeline, probation, operators) = match (plan, base) {
            (Some(plan), _) => (plan.pipeline.text.clone(), snapshot.probation, snapshot.operators),
            (None, Some(base)) => (base.pipeline.clone(), base.probation, base.operators.clone()),
            (None, None) => unreachable!("a trial follows a checkpoint"),
        };
        Manifest {
            format: MANIFEST_FORMAT,
            id: CheckpointId { generation: 0, sequence: 0 },
            parent: None,
            savepoints: base.iter().flat_map(|base| &base.savepoints).cloned().collect(),
            outputs: self.pipeline.outputs().cloned().collect(),
            places: self.pipeline.sinks.iter().filter_map(Sink::place).collect(),
            mirror_group: Some(self.pipeline.source.mirror_group.clone()),
            replayed: base.map(|base| base.replayed.clone()).unwrap_or_default(),
            finished: false,
            partitions: read.chain(retired).collect(),
            watermark: snapshot.watermarks.operators,
            tables: base.map(|base| base.tables.clone()).unwrap_or_default(),
            division: None,
            share: None,
            inputs,
            pipeline,
            probation,
            operators,
        }
    }
}
