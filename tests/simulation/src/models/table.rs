//! A table whose commits form chains, as [`TableState`] has it. Each is a load and then a swap that is refused if the
//! table has moved.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use weir_core::{
    batch::{Batch, Refusal},
    pipeline::Pipeline,
    table::{Author, Pending, TableCommit, TableSink, TableState},
};
use weir_engine::lock;
use weir_io::{
    Result,
    lake::{Astray, Draft, Lake, Sealed, Sealing, Table},
};

use crate::{
    checker::{self, Row},
    job::Fate,
    network::{Link, Server},
};

#[derive(Clone, Default)]
pub struct Catalog {
    commits: i64,
    /// Each chain's last commit.
    markers: HashMap<String, TableCommit>,
}

struct Client {
    link: Link,
    state: Mutex<TableState>,
    unsealed: Mutex<Vec<Row>>,
}

#[async_trait]
impl Lake for Link {
    async fn open(&self, _: &Pipeline, _: &TableSink, _: bool, _: Author) -> Result<Arc<dyn Table>> {
        let client = Client { link: self.clone(), state: Mutex::default(), unsealed: Mutex::default() };
        client.load().await?;
        Ok(Arc::new(client))
    }
}

fn encode(rows: Vec<Row>) -> Vec<u8> {
    let total = |fate| if let Fate::Written { total } = fate { total } else { -1 };
    let rows: Vec<_> = rows.into_iter().map(|(partition, offset, fate)| (partition, offset, total(fate))).collect();
    serde_json::to_vec(&rows).expect("they are JSON")
}

fn decode(work: &[u8]) -> Vec<Row> {
    let rows: Vec<(usize, usize, i64)> = serde_json::from_slice(work).unwrap_or_default();
    rows.into_iter().map(|(partition, offset, total)| (partition, offset, Fate::Written { total })).collect()
}

impl Client {
    async fn load(&self) -> Result<Catalog> {
        self.link.call(Server::Catalog, "load the table", |world| Ok(world.catalog.clone())).await
    }

    async fn catch_up(&self, pending: Option<&Pending>, work: &[u8]) -> Result<Result<(), Astray>> {
        loop {
            let (table, TableState { marker, committed, .. }) = (self.load().await?, self.state());
            let pending = match (table.markers.get(&marker).copied(), pending) {
                (Some(found), Some(pending)) if found.snapshot == pending.snapshot => {
                    lock(&self.state).committed = Some(found);
                    return Ok(Ok(()));
                }
                (found, _) if found != committed => return Ok(Err(Astray::Ahead)),
                (_, None) => return Ok(Ok(())),
                (_, Some(pending)) => pending,
            };
            let (id, rows) = (pending.summary["weir.checkpoint"].parse().expect("it is an id"), decode(work));
            let (commit, process) =
                (TableCommit { snapshot: pending.snapshot, order: table.commits + 1 }, self.link.process);
            let swap = self.link.call(Server::Catalog, format!("commit {id} to the table"), move |world| {
                let is_unmoved = world.catalog.commits == table.commits;
                if is_unmoved {
                    world.catalog.commits += 1;
                    world.catalog.markers.insert(marker, commit);
                    let verdict = world.checker.table_commit(id, &rows);
                    world.judge(verdict);
                    world.count(process, "the table commits");
                }
                Ok(is_unmoved)
            });
            if swap.await? {
                lock(&self.state).committed = Some(commit);
                return Ok(Ok(()));
            }
        }
    }

    fn begin_chain(&self, name: i64) {
        *lock(&self.state) = TableState { marker: format!("{name:x}"), ..TableState::default() };
    }
}

#[async_trait]
impl Table for Client {
    async fn resume(&self, state: &TableState, work: &[u8]) -> Result<Result<(), Astray>> {
        *lock(&self.state) = TableState { pending: None, ..state.clone() };
        self.catch_up(state.pending.as_ref(), work).await
    }

    async fn start_anew(&self, earlier: &TableState, work: &[u8]) -> Result<()> {
        let is_owed = self.load().await?.markers.get(&earlier.marker).copied() == earlier.committed;
        if let Some(pending) = earlier.pending.as_ref().filter(|_| is_owed) {
            self.begin_chain(pending.snapshot);
            _ = self.catch_up(Some(pending), work).await?;
        }
        self.begin_chain(fastrand::i64(0..));
        Ok(())
    }

    fn draft(self: Arc<Self>, batch: &Batch, records: Vec<u32>) -> Box<dyn Draft> {
        let value = |record: u32| batch.arena.bytes(batch.records[record as usize].value).unwrap_or_default();
        Box::new(Rows(self, records.into_iter().map(|record| checker::row(value(record), false)).collect()))
    }

    async fn seal(self: Arc<Self>) -> Sealing {
        let rows = std::mem::take(&mut *lock(&self.unsealed));
        Box::pin(async move {
            if rows.is_empty() {
                return Ok(None);
            }
            self.link.call(Server::Store, "write the table's files", |_| Ok(())).await?;
            Ok(Some(Sealed { snapshot: fastrand::i64(0..), format: 1, work: encode(rows) }))
        })
    }

    async fn commit(&self, pending: &Pending, work: &[u8]) -> Result<Result<(), Astray>> {
        self.catch_up(Some(pending), work).await
    }

    fn state(&self) -> TableState {
        lock(&self.state).clone()
    }
}

struct Rows(Arc<Client>, Vec<Row>);

#[async_trait]
impl Draft for Rows {
    async fn settle(&mut self, _: &Batch, _: &[bool]) -> Result<Vec<(u32, Refusal)>> {
        Ok(Vec::new())
    }

    async fn write(self: Box<Self>) -> Result<()> {
        lock(&self.0.unsealed).extend(&self.1);
        Ok(())
    }
}
