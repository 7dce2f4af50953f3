//! One sink's table, for as long as an attempt at running its pipeline lasts.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use iceberg::{TableCreation, spec::NestedFieldRef};
use tokio::sync::{Mutex as Turn, MutexGuard as InTurn, watch};
use uuid::Uuid;
use weir_core::{
    batch::Batch,
    pipeline::{Pipeline, TimeRules},
    table::{Pending, TableSink, TableState, WORK_FORMAT},
};
use weir_io::{
    Fault, OrFault, Result,
    lake::{self, Astray, Sealed, Sealing},
};

use crate::{
    chain::{self, Standing},
    draft::Draft,
    format::{Commit, Outcome, TableFormat},
    iceberg::Index,
    layout::Layout,
    schema::Wishes,
    warehouse::Sorted,
    work::Work,
    write::Writer,
};

/// How often to work a change out again when others commit first, before that counts as an outage.
pub const TRIES: u32 = 20;
/// Records that do not fit have the table looked at again, but no more often than this.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Whoever needs several turns takes them in the order of the fields.
pub struct Table {
    pub sink: TableSink,
    pub upserts: bool,
    pub time: TimeRules,
    pub wishes: Wishes,
    pipeline: String,
    pub writer: Turn<Writer>,
    index: Turn<Index>,
    format: Turn<Box<dyn TableFormat>>,
    known: Mutex<Known>,
    /// How many checkpoints are sealed and not yet committed.
    uncommitted: watch::Sender<u32>,
}

#[derive(Default)]
struct Known {
    /// None until the table exists.
    current: Option<Arc<Current>>,
    loaded: Option<Instant>,
    state: TableState,
}

/// The table as it was last loaded.
pub struct Current {
    pub table: iceberg::table::Table,
    pub layout: Arc<Layout>,
}

impl Current {
    /// For a Parquet file of Iceberg's. Partitions have no folders: manifests say which a file is in.
    pub fn new_location(&self, suffix: &str) -> String {
        let metadata = self.table.metadata();
        let folder = metadata
            .properties()
            .get("write.data.path")
            .cloned()
            .unwrap_or_else(|| format!("{}/data", metadata.location()));
        format!("{}/{}{suffix}.parquet", folder.trim_end_matches('/'), Uuid::new_v4())
    }
}

impl Table {
    pub async fn open(
        pipeline: &Pipeline,
        sink: &TableSink,
        upserts: bool,
        format: Box<dyn TableFormat>,
    ) -> Result<Self> {
        let table = Self {
            sink: sink.clone(),
            upserts,
            time: pipeline.source.topics[0].time.clone(),
            wishes: Wishes::read(sink).or_fatal(sink)?,
            pipeline: pipeline.name.clone(),
            writer: Turn::default(),
            index: Turn::default(),
            format: Turn::new(format),
            known: Mutex::default(),
            uncommitted: watch::Sender::new(0),
        };
        table.look_again().await?;
        Ok(table)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().expect("no holder panics")
    }

    pub fn current(&self) -> Option<Arc<Current>> {
        self.known().current.clone()
    }

    /// Takes what the format has given, in whose turn this is called.
    fn adopt(&self, table: Option<iceberg::table::Table>) -> Result<Option<Arc<Current>>> {
        let (before, uuid) = (self.current(), |table: &iceberg::table::Table| table.metadata().uuid().to_string());
        if before.as_ref().is_some_and(|before| Some(uuid(&before.table)) != table.as_ref().map(uuid)) {
            return Err(Fault::passing(format_args!("{} {}", self.sink, Astray::Dropped)));
        }
        let with_layout = |table: iceberg::table::Table| {
            chain::check_markers(table.metadata(), &self.pipeline)
                .or_fatal(format_args!("the marker in {}", self.sink))?;
            let kept =
                before.map(|before| before.layout.clone()).filter(|layout| layout.is_of(table.metadata(), &self.sink));
            let new = || Layout::new(table.metadata(), &self.sink, self.upserts, &self.time).map(Arc::new);
            kept.map_or_else(new, Ok).map(|layout| Arc::new(Current { table, layout }))
        };
        let (current, mut known) = (table.map(with_layout).transpose()?, self.known());
        known.state.uuid = current.as_ref().map(|current| uuid(&current.table));
        (known.current, known.loaded) = (current.clone(), Some(Instant::now()));
        Ok(current)
    }

    /// Takes in what others have done to the table, unless that has just been done.
    pub async fn look_again(&self) -> Result<()> {
        if self.known().loaded.is_some_and(|loaded| loaded.elapsed() < LOOK_AGAIN) {
            return Ok(());
        }
        let mut format = self.format.lock().await;
        self.adopt(format.load().await?).map(drop)
    }

    pub async fn create(&self, table: TableCreation) -> Result<()> {
        let mut format = self.format.lock().await;
        format.create(table).await?;
        tracing::info!("created {}", self.sink);
        self.adopt(format.load().await?).map(drop)
    }

    /// Gives the table these columns, unless it has changed since `from`.
    pub async fn evolve(&self, from: &Current, columns: Vec<NestedFieldRef>) -> Result<()> {
        let before = &from.layout.schema;
        let schema = iceberg::spec::Schema::builder()
            .with_fields(columns)
            .with_identifier_field_ids(before.identifier_field_ids());
        let schema = schema.build().sorted(&self.sink)?;
        let is_changed = |id: &&i32| {
            before
                .field_by_id(**id)
                .is_none_or(|old| old.field_type.is_primitive() && Some(old) != schema.field_by_id(**id))
        };
        let mut ids: Vec<_> = schema.field_id_to_fields().keys().filter(is_changed).collect();
        ids.sort();
        let names: Vec<_> = ids.into_iter().flat_map(|&id| schema.name_by_field_id(id)).take(20).collect();
        let names = names.join(", ");

        let mut format = self.format.lock().await;
        if format.evolve(from, schema).await? {
            tracing::info!("added or widened in {}: {}", self.sink, names.escape_debug());
        }
        self.adopt(format.load().await?).map(drop)
    }

    pub async fn begin(&self) -> Result<Option<Arc<str>>> {
        self.format.lock().await.begin().await
    }

    /// The index with all that came before the last barrier. It stays so until the next.
    pub async fn settled_index(&self) -> Result<InTurn<'_, Index>> {
        _ = self.uncommitted.subscribe().wait_for(|&count| count == 0).await.map(drop);
        let mut index = self.index.lock().await;
        if let Some(current) = self.current()
            && let Some(key) = &current.layout.key
        {
            index.catch_up(&current.table, &key.ids).await.sorted(format!("reading the keys of {}", self.sink))?;
        }
        Ok(index)
    }

    /// Makes the pending commit, if there is one and it has not been made. With `is_late` its files may be gone.
    async fn catch_up(&self, pending: Option<&Pending>, work: &[u8], is_late: bool) -> Result<Result<(), Astray>> {
        let decode = |pending: &Pending| Work::decode(pending.work.state_version, work);
        let work = pending.map(decode).transpose().or_fatal(format!("what the checkpoint has for {}", self.sink))?;
        let (mut index, mut format) = (self.index.lock().await, self.format.lock().await);
        for tries in 0..TRIES {
            let (Some(table), state) = (format.load().await?, self.known().state.clone()) else {
                return Ok(Err(Astray::Dropped));
            };
            let standing =
                match chain::standing(&**format, table.metadata(), &state, pending.map(|pending| pending.snapshot)) {
                    Ok(standing) => standing,
                    Err(astray) => return Ok(Err(astray)),
                };
            let current = self.adopt(Some(table))?.expect("it exists");
            if let Standing::After(commit) = standing {
                (self.known().state.committed, *index) = (Some(commit), Index::default());
                return Ok(Ok(()));
            }
            let (Some(pending), Some(own)) = (pending, &work) else { return Ok(Ok(())) };
            let commit = Commit { pending, work: own, marker: &state.marker, is_late: is_late && tries == 0 };
            match format.commit(&current, commit, &mut index).await? {
                Outcome::Made(table, commit) => {
                    self.known().state.committed = Some(commit);
                    work.into_iter()
                        .filter(|work| !work.key.is_empty())
                        .for_each(|work| index.apply(work, commit.snapshot));
                    return self.adopt(Some(*table)).map(|_| Ok(()));
                }
                Outcome::Needless => return Ok(Ok(())),
                Outcome::Astray(astray) => return Ok(Err(astray)),
                Outcome::LookAgain => {}
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..=10 * u64::from(tries)))).await;
        }
        Err(Fault::passing(format_args!("other writers keep committing to {} first", self.sink)))
    }

    fn begin_chain(&self, name: u64) {
        let state = &mut self.known().state;
        (state.marker, state.committed) = (format!("weir.{}.{name:016x}", self.pipeline), None);
    }
}

#[async_trait]
impl lake::Table for Table {
    async fn resume(&self, state: &TableState, work: &[u8]) -> Result<Result<(), Astray>> {
        let own = std::mem::replace(&mut self.known().state, TableState { pending: None, ..state.clone() });
        let outcome = self.catch_up(state.pending.as_ref(), work, true).await?;
        match outcome {
            Ok(()) => drop(self.settled_index().await?),
            Err(_) => self.known().state = own,
        }
        Ok(outcome)
    }

    async fn start_anew(&self, earlier: &TableState, work: &[u8]) -> Result<()> {
        let is_owed = |current: Arc<Current>| {
            let table = current.table.metadata();
            earlier.uuid == Some(table.uuid().to_string()) && chain::marked(table, &earlier.marker) == earlier.committed
        };
        if let Some(pending) = earlier.pending.as_ref().filter(|_| self.current().is_some_and(is_owed)) {
            // In a chain of its own, which is the same if this has to be done again.
            self.begin_chain(pending.snapshot as u64);
            _ = self.catch_up(Some(pending), work, true).await?;
        }
        self.begin_chain(Uuid::new_v4().as_u64_pair().1);
        let (columns, key) = (&self.wishes.columns, &self.sink.key[..]);
        if self.current().is_none() && !self.upserts && !columns.is_empty() && self.wishes.lacks(columns, key).is_none()
        {
            self.create(self.wishes.creation(&self.sink.name, columns.clone(), (key, true)).or_fatal(&self.sink)?)
                .await?;
        }
        self.settled_index().await.map(drop)
    }

    fn draft(self: Arc<Self>, batch: &Batch, records: Vec<u32>) -> Box<dyn lake::Draft> {
        Box::new(Draft::new(self, batch, records))
    }

    async fn seal(self: Arc<Self>) -> Sealing {
        let writer = std::mem::take(&mut *self.writer.lock().await);
        self.uncommitted.send_modify(|count| *count += 1);
        Box::pin(async move {
            let work = writer.finish().await.sorted(&self.sink)?;
            self.uncommitted.send_modify(|count| *count -= u32::from(work.is_none()));
            let (high, low) = Uuid::new_v4().as_u64_pair();
            let snapshot = ((high ^ low) >> 1) as i64;
            Ok(work.map(|work| Sealed { snapshot, format: WORK_FORMAT, work: work.encode() }))
        })
    }

    async fn commit(&self, pending: &Pending, work: &[u8]) -> Result<Result<(), Astray>> {
        let outcome = self.catch_up(Some(pending), work, false).await?;
        self.uncommitted.send_modify(|count| *count -= u32::from(outcome.is_ok()));
        Ok(outcome)
    }

    fn state(&self) -> TableState {
        self.known().state.clone()
    }
}
