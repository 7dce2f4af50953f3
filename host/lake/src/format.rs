//! What differs between Iceberg and Hudi.

use std::sync::Arc;

use async_trait::async_trait;
use iceberg::{
    Runtime, TableCreation, TableIdent,
    spec::{Schema, TableMetadata},
    table::Table,
};
use weir_core::table::{Pending, TableCommit, TableSink};
use weir_io::{Result, lake::Astray};

use crate::{
    iceberg::Index,
    table::Current,
    warehouse::{Sorted, Warehouse},
    work::Work,
};

/// One table. A change is worked out from what was last loaded, and is not made if the table has moved on in a way that matters.
#[async_trait]
pub trait TableFormat: Send {
    /// None if there is no such table.
    async fn load(&mut self) -> Result<Option<Table>>;

    /// It is no error if another has just done so.
    async fn create(&mut self, table: TableCreation) -> Result<()>;

    /// Gives the table a schema with more or wider columns. False if another change came first.
    async fn evolve(&mut self, from: &Current, schema: Schema) -> Result<bool>;

    /// Before a checkpoint's first file, for a format whose files name their commit. Gives that name.
    async fn begin(&mut self) -> Result<Option<Arc<str>>> {
        Ok(None)
    }

    /// Whether the table, as last loaded, follows from a commit.
    fn descends(&self, table: &TableMetadata, commit: TableCommit) -> bool;

    /// Adds a checkpoint's files and sets the marker, as one change.
    async fn commit(&mut self, current: &Current, commit: Commit<'_>, index: &mut Index) -> Result<Outcome>;
}

pub struct Commit<'a> {
    pub pending: &'a Pending,
    pub work: &'a Work,
    /// The property that is to name it.
    pub marker: &'a str,
    /// An earlier attempt has written its files, so they may be gone.
    pub is_late: bool,
}

pub enum Outcome {
    Made(Box<Table>, TableCommit),
    /// It would change nothing.
    Needless,
    /// The table has changed, by this commit or another.
    LookAgain,
    Astray(Astray),
}

/// `location` is that of the metadata's own file.
pub fn table(
    sink: &TableSink,
    metadata: TableMetadata,
    location: Option<String>,
    warehouse: &Warehouse,
) -> Result<Table> {
    // The crate wants a namespace, which a Hudi table does not have.
    let namespace = if sink.namespace.is_empty() { std::slice::from_ref(&sink.name) } else { &sink.namespace };
    let name = TableIdent::from_strs(namespace.iter().chain([&sink.name])).sorted(sink)?;
    let table = Table::builder().identifier(name).metadata(Arc::new(metadata)).file_io(warehouse.io());
    let table = location.into_iter().fold(table, |table, location| table.metadata_location(location));
    table.runtime(Runtime::current()).disable_cache().build().sorted(sink)
}
