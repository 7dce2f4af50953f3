//! How a plan can be divided among tasks.

use weir_core::{
    pipeline::{Mistake, Tasks},
    positions::TopicExtent,
    tasks::Edition,
};

use super::{OperatorPlan, Plan};
use crate::Host;

impl Plan {
    /// How many tasks it has on these topics.
    pub fn tasks(&self, host: &Host, sources: &[TopicExtent]) -> Result<u32, Mistake> {
        let (pipeline, partitions) =
            (&self.pipeline, sources.iter().map(|topic| topic.partitions.len() as u32).sum::<u32>());
        if let Some((_, declared)) =
            pipeline.source.partitioned_by.as_ref().filter(|(_, own)| own.partitions as u32 != partitions)
        {
            let message = format!(
                "the topic has {partitions} partitions, not {}, so its keys are elsewhere",
                declared.partitions
            );
            return Err(Mistake::new(["source", "partitioned_by"], message));
        }
        let shards = (!self.cut_names().is_empty()).then_some(pipeline.shards);
        let work = partitions.max(shards.unwrap_or(1));
        match pipeline.tasks {
            Tasks::AtMost(most) => Ok(if host.member.is_some() { most.min(work) } else { 1 }),
            Tasks::Exactly(tasks) if tasks <= work => Ok(tasks),
            Tasks::Exactly(_) => {
                let shards = shards.map(|shards| format!(", and its operators {shards} shards")).unwrap_or_default();
                Err(Mistake::new(
                    ["tasks"],
                    format!("there is work for at most {work}: the source has {partitions} partitions{shards}"),
                ))
            }
        }
    }

    pub(crate) fn edition(&self) -> Edition {
        Edition { text: self.pipeline.text.clone(), pins: self.pins() }
    }

    /// See [`Division::cuts`](weir_core::tasks::Division::cuts).
    pub(crate) fn cut_names(&self) -> Vec<String> {
        let name =
            |own: &OperatorPlan| serde_json::json!([own.spec.id, own.meaning.key, own.meaning.shards]).to_string();
        self.operators.iter().filter(|operator| operator.is_cut).map(name).collect()
    }
}
