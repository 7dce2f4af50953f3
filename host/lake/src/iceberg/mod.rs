//! Iceberg tables.
//!
//! The `iceberg` crate gives the formats, the transforms and the reader. Its transactions cannot delete, and retry
//! in a way that can append twice, so commits are made here.

mod catalog;
mod deletes;
mod index;
mod manifests;
mod snapshot;

use async_trait::async_trait;
pub use catalog::DEFAULT_WAREHOUSE;
use iceberg::{
    TableCreation, TableRequirement,
    spec::{Schema, TableMetadata, TableMetadataBuilder},
    table::Table,
};
pub use index::Index;
use weir_core::{
    pipeline::Mistake,
    table::{TableCommit, TableSink},
};
use weir_io::{Result, bounds::Bounds, lake::Astray};

use self::{catalog::Catalog, snapshot::Proposal};
use crate::{
    format::{Commit, Outcome, TableFormat},
    table::Current,
    warehouse::Sorted,
};

pub fn check(sink: &TableSink, bounds: &Bounds) -> Result<(), Mistake> {
    catalog::Settings::read(sink, bounds).map_err(|mistake| mistake.within(["catalog"]))?;
    if sink.upserts == Some(false) && !sink.key.is_empty() {
        return Err(Mistake::new(["key"], "a key is for `mode: upsert`"));
    }
    Ok(())
}

pub struct Iceberg {
    /// For messages.
    name: String,
    catalog: Box<dyn Catalog>,
}

impl Iceberg {
    pub async fn connect(sink: &TableSink, bounds: &Bounds) -> Result<Self> {
        Ok(Self { name: sink.to_string(), catalog: catalog::connect(sink, bounds).await? })
    }
}

#[async_trait]
impl TableFormat for Iceberg {
    async fn load(&mut self) -> Result<Option<Table>> {
        self.catalog.load().await
    }

    async fn create(&mut self, table: TableCreation) -> Result<()> {
        self.catalog.create(table).await
    }

    async fn evolve(&mut self, from: &Current, schema: Schema) -> Result<bool> {
        let metadata = from.table.metadata();
        let change =
            change(from).add_current_schema(schema).and_then(TableMetadataBuilder::build).sorted(&self.name)?;
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: metadata.uuid() },
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: metadata.current_schema_id() },
            TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: metadata.last_column_id() },
        ];
        Ok(self.catalog.commit(&from.table, requirements, change).await?.is_some())
    }

    fn descends(&self, table: &TableMetadata, commit: TableCommit) -> bool {
        snapshot::descends(table, commit)
    }

    async fn commit(&mut self, current: &Current, commit: Commit<'_>, index: &mut Index) -> Result<Outcome> {
        for file in if commit.is_late { &commit.work.files[..] } else { &[] } {
            if !current.table.file_io().exists(&file.location).await.sorted(&self.name)? {
                return Ok(Outcome::Astray(Astray::FileLost(file.location.clone())));
            }
        }
        let proposal = snapshot::propose(current, commit, index).await.sorted(&self.name)?;
        let Some(Proposal { requirements, change, commit }) = proposal else { return Ok(Outcome::Needless) };
        let table = self.catalog.commit(&current.table, requirements, change).await?;
        Ok(table.map_or(Outcome::LookAgain, |table| Outcome::Made(table.into(), commit)))
    }
}

fn change(Current { table, .. }: &Current) -> TableMetadataBuilder {
    table.metadata().clone().into_builder(table.metadata_location().map(str::to_owned))
}
