//! What a run asks of a lakehouse table. `weir-lake` answers, so that no other crate waits for Arrow to compile.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use weir_core::{
    batch::{Batch, Refusal},
    pipeline::Pipeline,
    table::{Author, Pending, TableSink, TableState},
};

use crate::Result;

#[async_trait]
pub trait Lake: Send + Sync {
    /// Reaches the catalog, and checks that the table can be written if it exists.
    async fn open(
        &self,
        pipeline: &Pipeline,
        sink: &TableSink,
        upserts: bool,
        author: Author,
    ) -> Result<Arc<dyn Table>>;
}

/// The rows since the last barrier, in files that are durable but in no snapshot.
pub struct Sealed {
    /// The id for that snapshot.
    pub snapshot: i64,
    pub format: u32,
    pub work: Vec<u8>,
}

/// Ends those files, which takes a while. None if there have been no rows.
pub type Sealing = BoxFuture<'static, Result<Option<Sealed>>>;

/// How a table differs from what a checkpoint says of it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Astray {
    #[error("has commits of this pipeline's from after that checkpoint")]
    Ahead,
    #[error("has been dropped, or replaced by another")]
    Dropped,
    #[error("has been rolled back behind this pipeline's last commit")]
    RolledBack,
    #[error("has lost the file {0} before it could be committed")]
    FileLost(String),
}

#[async_trait]
pub trait Table: Send + Sync {
    /// Goes on from a checkpoint, and makes its pending commit unless that has been made. `work` is that commit's.
    async fn resume(&self, state: &TableState, work: &[u8]) -> Result<Result<(), Astray>>;

    /// Takes the table as it is. If an earlier chain's pending commit can still be made, it is.
    async fn start_anew(&self, earlier: &TableState, work: &[u8]) -> Result<()>;

    /// Turns records, whose values are JSON, into rows. Batches may come in any order, and at once.
    fn draft(self: Arc<Self>, batch: &Batch, records: Vec<u32>) -> Box<dyn Draft>;

    /// At a barrier. Later rows can be written at once, and belong to the next.
    async fn seal(self: Arc<Self>) -> Sealing;

    /// Once the checkpoint that has it is committed. It may be repeated after a fault.
    async fn commit(&self, pending: &Pending, work: &[u8]) -> Result<Result<(), Astray>>;

    /// With nothing pending.
    fn state(&self) -> TableState;
}

/// One batch's rows for a table. Drafts are settled and written one at a time, in order.
#[async_trait]
pub trait Draft: Send + Sync {
    /// Makes room in the table for new fields, and gives the records that it cannot take. It is called until no
    /// sink refuses any more. `is_refused` is by record.
    async fn settle(&mut self, batch: &Batch, is_refused: &[bool]) -> Result<Vec<(u32, Refusal)>>;

    async fn write(self: Box<Self>) -> Result<()>;
}
