//! One table's entry in a catalog.

mod rest;
mod settings;
mod sql;

use async_trait::async_trait;
use iceberg::{TableCreation, TableRequirement, spec::TableMetadataBuildResult, table::Table};
pub use settings::{DEFAULT_WAREHOUSE, Settings};
use weir_core::table::TableSink;
use weir_io::{OrFault, Result, bounds::Bounds};

use crate::{format::table, warehouse::Warehouse};

#[async_trait]
pub trait Catalog: Send {
    /// None if there is no such table.
    async fn load(&mut self) -> Result<Option<Table>>;

    /// With its namespace. It is no error if another has just done so.
    async fn create(&mut self, table: TableCreation) -> Result<()>;

    /// Makes a change that was worked out from `base`, once. None if another commit came first.
    async fn commit(
        &mut self,
        base: &Table,
        requirements: Vec<TableRequirement>,
        change: TableMetadataBuildResult,
    ) -> Result<Option<Table>>;
}

pub async fn connect(sink: &TableSink, bounds: &Bounds) -> Result<Box<dyn Catalog>> {
    let files = Warehouse::within(bounds);
    Ok(match Settings::read(sink, bounds).or_fatal("the catalog")? {
        Settings::Rest(url) => Box::new(rest::Rest::connect(sink, url, files).await?),
        Settings::Sql { database, warehouse } => Box::new(sql::Sql::new(sink, database, warehouse, &files)),
    })
}
