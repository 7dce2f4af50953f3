//! Iceberg and Hudi tables as sinks.
//!
//! A batch's records become `rows` in a `Draft`, and the table's `schema` grows if they need it to. They are `write`n
//! to Parquet files in the `warehouse`, which a barrier closes. Once the checkpoint is committed, its `work` is added to the
//! `table` as the next commit of a `chain`.
//!
//! All that is the same for each table `format`, and describes a table in the `iceberg` crate's terms. Only how a table is
//! read and changed differs, in `iceberg` and `hudi`.

mod chain;
mod draft;
mod format;
mod hudi;
mod iceberg;
mod intent;
mod layout;
mod rows;
mod schema;
mod table;
mod warehouse;
mod work;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use weir_core::{
    pipeline::{Mistake, Pipeline},
    table::{Author, TableSink},
};
use weir_io::{Result, bounds::Bounds, lake};

pub use crate::iceberg::DEFAULT_WAREHOUSE;

/// Its tables' files and catalogs stay within these bounds, whatever a catalog says.
pub struct Tables(pub Bounds);

#[async_trait]
impl lake::Lake for Tables {
    async fn open(
        &self,
        pipeline: &Pipeline,
        sink: &TableSink,
        upserts: bool,
        author: Author,
    ) -> Result<Arc<dyn lake::Table>> {
        let format: Box<dyn format::TableFormat> = match &sink.hudi {
            Some(place) => Box::new(hudi::Hudi::new(sink, place, author, &self.0)?),
            None => Box::new(iceberg::Iceberg::connect(sink, &self.0).await?),
        };
        Ok(Arc::new(table::Table::open(pipeline, sink, upserts, format).await?))
    }
}

/// Finds the mistakes in a sink's settings that need no server to be seen.
pub fn check(sink: &TableSink, bounds: &Bounds) -> Result<(), Mistake> {
    match &sink.hudi {
        Some(place) => hudi::check(sink, place, bounds)?,
        None => iceberg::check(sink, bounds)?,
    }
    write::Options::read(sink, |key| sink.properties.get(key)).map_err(|why| Mistake::new(["properties"], why))?;
    schema::Wishes::read(sink).map(drop)
}
