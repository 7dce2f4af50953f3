use std::sync::Arc;

use futures_util::future::try_join_all;
use weir_io::{
    Result,
    redis::{Redis, Table},
};

use crate::Plan;

/// What an upgrade replaces.
#[derive(Clone)]
pub struct Version {
    pub plan: Arc<Plan>,
    /// One for each of the pipeline's.
    pub tables: Vec<Arc<Table>>,
}

impl Version {
    /// With tables in Redis. One that the previous version has too keeps its cache.
    pub fn new(plan: Plan, redis: &Arc<Redis>, previous: Option<&Self>) -> Result<Self> {
        let known =
            previous.into_iter().flat_map(|previous| previous.plan.pipeline.tables.iter().zip(&previous.tables));
        let table = |spec: &weir_core::pipeline::Table| {
            if let Some((_, table)) = known.clone().find(|&(known, _)| known == spec) {
                return Ok(table.clone());
            }
            Table::in_redis(spec.clone(), redis).map(Arc::new)
        };
        Ok(Self { tables: plan.pipeline.tables.iter().map(table).collect::<Result<_>>()?, plan: Arc::new(plan) })
    }

    /// Whether each table's server answers.
    pub async fn probe(&self) -> Result<()> {
        try_join_all(self.tables.iter().map(|table| table.probe())).await.map(drop)
    }
}
