//! Iceberg tables as sinks.
//!
//! A batch's records become `rows` in a `Draft`, and the table's `schema` grows if they need it to. They are `write`n
//! to Parquet files in the `warehouse`, which a barrier closes. Once the checkpoint is committed, `commit` adds those
//! files to the table through its `catalog`.
//!
//! The `iceberg` crate gives the formats, the transforms and the reader. Its transactions cannot delete, and retry
//! in a way that can append twice, so commits are made here.

mod catalog;
mod commit;
mod draft;
mod intent;
mod layout;
mod rows;
mod schema;
mod table;
mod warehouse;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
pub use catalog::DEFAULT_WAREHOUSE;
use weir_core::{
    pipeline::{Mistake, Pipeline},
    table::TableSink,
};
use weir_io::{Result, bounds::Bounds, lake};

/// Its tables' files and catalogs stay within these bounds, whatever a catalog says.
pub struct Iceberg(pub Bounds);

#[async_trait]
impl lake::Lake for Iceberg {
    async fn open(&self, pipeline: &Pipeline, sink: &TableSink, upserts: bool) -> Result<Arc<dyn lake::Table>> {
        Ok(Arc::new(table::Table::open(pipeline, sink, upserts, &self.0).await?))
    }
}

/// Finds the mistakes in a sink's settings that need no server to be seen.
pub fn check(sink: &TableSink, bounds: &Bounds) -> Result<(), Mistake> {
    catalog::Settings::read(sink, bounds).map_err(|mistake| mistake.within(["catalog"]))?;
    if sink.upserts == Some(false) && !sink.key.is_empty() {
        return Err(Mistake::new(["key"], "a key is for `mode: upsert`"));
    }
    write::Options::read(|key| sink.properties.get(key)).map_err(|why| Mistake::new(["properties"], why))?;
    schema::Wishes::read(sink).map(drop)
}
