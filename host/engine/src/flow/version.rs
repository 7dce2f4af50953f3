use std::sync::Arc;

use futures_util::future::try_join_all;
use weir_io::{Fault, Result, redis::Table, registry::Registry};

use crate::{Host, Plan};

/// What an upgrade replaces.
#[derive(Clone)]
pub struct Version {
    pub plan: Arc<Plan>,
    /// One for each of the pipeline's.
    pub tables: Vec<Arc<Table>>,
    pub registry: Option<Arc<Registry>>,
}

impl Version {
    /// With tables in Redis. One that the previous version has too keeps its cache.
    pub fn new(plan: Plan, host: &Host, previous: Option<&Self>) -> Result<Self> {
        let known =
            previous.into_iter().flat_map(|previous| previous.plan.pipeline.tables.iter().zip(&previous.tables));
        let table = |spec: &weir_core::pipeline::Table| {
            if let Some((_, table)) = known.clone().find(|&(known, _)| known == spec) {
                return Ok(table.clone());
            }
            Table::in_redis(spec.clone(), &host.redis).map(Arc::new)
        };
        let (tables, registry) =
            (plan.pipeline.tables.iter().map(table).collect::<Result<_>>()?, host.registry.clone());
        let version = Self { tables, registry, plan: Arc::new(plan) };
        version.plan.uses_registry().then(|| version.registry()).transpose()?;
        Ok(version)
    }

    pub(crate) fn registry(&self) -> Result<&Registry> {
        self.registry.as_deref().ok_or_else(|| {
            Fault::fatal(
                "the pipeline reads or writes schema ids, and the host has no --schema-registry. For records with no id, \
                 give the source a `schema`, and a sink a `schema` and `framing: none`",
            )
        })
    }

    /// Whether each table's server answers.
    pub async fn probe(&self) -> Result<()> {
        try_join_all(self.tables.iter().map(|table| table.probe())).await.map(drop)
    }
}
