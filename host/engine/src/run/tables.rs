//! A run's side of its table sinks: what a checkpoint keeps of them, and the commits that follow it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use weir_core::{
    Millis,
    chain::Link,
    checkpoint::Manifest,
    table::{Author, Pending, TableSink, TableState},
    tasks::{chain_name, split_chain_name},
    time::{self, EVENT_TIMES, START_OF_TIME},
};
use weir_io::{
    Fault, Result,
    kafka::Kafka,
    lake::{Astray, Sealed, Table},
    store::{StateStore, StateWriter},
};

use super::{Phase, Run};
use crate::halt::Halt;

const CHUNK_BYTES: usize = 8 << 20;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct OpenTable {
    sink: TableSink,
    /// What checkpoints call its chain of commits.
    chain: String,
    upserts: bool,
    pub table: Arc<dyn Table>,
}

/// A table's commit, which is to follow its checkpoint's.
pub struct Due<'a> {
    open: &'a OpenTable,
    pending: Pending,
    work: Bytes,
}

impl Run<'_> {
    /// One for each table sink. Only a Hudi table that gets new rows needs the Kafka cluster's id.
    fn open_tables(&self, kafka_cluster: &str) -> Result<Vec<OpenTable>> {
        let plan = self.versions().running.plan.clone();
        let task = self.stored.seat.map(|seat| seat.task);
        plan.table_sinks().map(|sink| self.open_table(sink, task, kafka_cluster)).collect()
    }

    fn open_table(
        &self,
        (sink, upserts): (&TableSink, bool),
        task: Option<u32>,
        kafka_cluster: &str,
    ) -> Result<OpenTable> {
        let author = Author {
            kafka_cluster: kafka_cluster.into(),
            pipeline: self.pipeline.name.clone(),
            seat: self.stored.seat,
        };
        let table = self.host.wait(self.host.lake.open(&self.pipeline, sink, upserts, author))?;
        Ok(OpenTable { sink: sink.clone(), chain: chain_name(&sink.to_string(), task), upserts, table })
    }

    /// Refuses a sink that is set up wrongly. A catalog that has been reached before is waited for instead.
    pub fn probe_tables(&self, last: Option<&Manifest>) -> Result<()> {
        let is_known = |last: &Manifest| last.pipeline == self.pipeline.text;
        match self.open_tables("") {
            Err(Fault::Passing(_)) if last.is_some_and(is_known) => Ok(()),
            opened => opened.map(drop),
        }
    }

    /// Refuses a savepoint after which rows have been appended, unless told to repeat them.
    pub fn check_repeats(&self, savepoint: &Manifest, last: &Manifest) -> Result<()> {
        let plan = self.versions().running.plan.clone();
        let latest = |manifest: &Manifest, sink: &TableSink| -> BTreeSet<i64> {
            manifest.chains_of(&sink.to_string()).filter_map(TableState::latest).collect()
        };
        let mut appended = plan.table_sinks().filter(|&(_, upserts)| !upserts);
        match appended.find(|&(sink, _)| !latest(last, sink).is_subset(&latest(savepoint, sink))) {
            Some((sink, _)) if !self.options.repeat_rows => Err(would_repeat(sink)),
            _ => Ok(()),
        }
    }

    /// Brings each table up to the checkpoint that the attempt goes on from.
    pub fn resume_tables(
        &self,
        kafka: &dyn Kafka,
        base: Option<&Manifest>,
        is_savepoint: bool,
    ) -> Result<Vec<OpenTable>> {
        let needs_id = self.pipeline.sinks.iter().any(|sink| sink.table().is_some_and(|table| table.hudi.is_some()));
        let kafka_cluster = if needs_id { kafka.id() } else { Some(String::new()) };
        let kafka_cluster = kafka_cluster.ok_or_else(|| Fault::passing("Kafka does not give its cluster's id"))?;
        let (tables, none) = (self.open_tables(&kafka_cluster)?, TableState::default());
        for open in &tables {
            let state = base.and_then(|base| base.tables.get(&open.chain)).unwrap_or(&none);
            self.resume_chain(open, state, base.is_some_and(was_reset), is_savepoint)?;
        }
        Ok(tables)
    }

    /// The same for what a whole checkpoint has of earlier tasks' chains, which later tasks go on with.
    pub fn resume_task_chains(&self, whole: &mut Manifest, is_savepoint: bool) -> Result<()> {
        let (plan, was_reset) = (self.versions().running.plan.clone(), was_reset(whole));
        for (name, state) in
            whole.tables.iter_mut().filter(|(_, own)| own.pending.is_some() || is_savepoint || was_reset)
        {
            let (place, task) = split_chain_name(name);
            if let Some(sink) = plan.table_sinks().find(|(sink, _)| task.is_some() && sink.to_string() == place) {
                let open = self.open_table(sink, task, "")?;
                self.resume_chain(&open, state, was_reset, is_savepoint)?;
                *state = open.table.state();
            }
        }
        Ok(())
    }

    fn resume_chain(&self, open: &OpenTable, state: &TableState, was_reset: bool, is_savepoint: bool) -> Result<()> {
        let (OpenTable { sink, upserts, table, .. }, work) =
            (open, self.host.wait(read_work(&self.stored.store, state))?);
        if let Some(latest) = state.latest() {
            let token = format!("{}@{latest}", sink.full_name());
            match self.host.wait(table.resume(state, &work))? {
                // A rewind leaves the chain, to which the host that it replaces may yet add a commit.
                Ok(()) if is_savepoint => {}
                Ok(()) => return Ok(()),
                Err(astray) if was_reset || self.options.accept_loss.contains(&token) => {
                    tracing::warn!("{sink} {astray}; going on with it as it is");
                }
                Err(Astray::Ahead) if is_savepoint && (*upserts || self.options.repeat_rows) => {}
                Err(Astray::Ahead) if is_savepoint => return Err(would_repeat(sink)),
                Err(astray) => {
                    return Err(Fault::fatal(format_args!(
                        "{sink} {astray}. To write all its rows again, reset the pipeline's offsets. To go on with the \
                         table as it is, run or resume with --accept-loss {token}"
                    )));
                }
            }
        }
        self.host.wait(table.start_anew(state, &work))
    }

    /// Makes a table's commit, and waits for a catalog or a store that is away.
    pub fn commit_table(&self, Due { open, pending, work }: &Due, halt: &Halt) -> Result<()> {
        let mut phase_before = None;
        let outcome = loop {
            match self.host.wait(halt.or(open.table.commit(pending, work)))? {
                Err(Fault::Passing(why)) if !self.handle.stop.is_cancelled() => {
                    if phase_before.is_none() {
                        tracing::warn!("waiting to commit to {}: {why}", open.sink);
                        phase_before = Some(self.handle.status().phase);
                    }
                    self.handle.enter(Phase::Recovering(format!("waiting to commit to {}: {why}", open.sink)));
                    self.host.wait(halt.or(async { tokio::time::sleep(RETRY).await }))?;
                }
                outcome => break outcome?,
            }
        };
        // The next attempt finds out whether this host has been replaced, and else says what can be done.
        outcome.map_err(|astray| Fault::passing(format_args!("{} {astray}", open.sink)))?;
        if let Some(phase) = phase_before {
            tracing::info!("{} is back", open.sink);
            self.handle.enter(phase);
        }
        Ok(())
    }
}

fn was_reset(checkpoint: &Manifest) -> bool {
    checkpoint.partitions.is_empty() && checkpoint.share.is_none()
}

pub fn note_chains(tables: &[OpenTable], manifest: &mut Manifest) {
    manifest.tables.extend(tables.iter().map(|open| (open.chain.clone(), open.table.state())));
}

/// Adds the tables to a manifest, and their work to its state files. With that work, they have all that any task makes of
/// the time before `watermark`.
pub async fn record<'a>(
    tables: &'a [OpenTable],
    sealed: Vec<Option<Sealed>>,
    (pipeline, watermark): (&str, Millis),
    manifest: &mut Manifest,
    files: &StateWriter,
) -> Vec<Due<'a>> {
    let mut due = Vec::new();
    for (open, sealed) in tables.iter().zip(sealed) {
        let mut state = open.table.state();
        if let Some(Sealed { snapshot, format, work }) = sealed {
            let (work, mut link) =
                (Bytes::from(work), Link { checkpoint: manifest.id, state_version: format, chunks: Vec::new() });
            for chunk in work.chunks(CHUNK_BYTES) {
                link.chunks.push(files.append(work.slice_ref(chunk)).await);
            }
            let pending = Pending { snapshot, summary: summary(pipeline, manifest, watermark), work: link };
            state.pending = Some(pending.clone());
            due.push(Due { open, pending, work });
        }
        manifest.tables.insert(open.chain.clone(), state);
    }
    due
}

fn summary(pipeline: &str, manifest: &Manifest, watermark: Millis) -> BTreeMap<String, String> {
    let offsets: serde_json::Value = manifest.positions().map(|state| (state.name(), state.offset.0)).collect();
    let mut summary = BTreeMap::from([
        ("weir.pipeline".into(), pipeline.to_owned()),
        ("weir.checkpoint".into(), manifest.id.to_string()),
        ("weir.offsets".into(), offsets.to_string()),
    ]);
    summary.extend(manifest.share.as_ref().map(|share| ("weir.task".into(), share.seat.task.to_string())));
    if watermark != START_OF_TIME {
        summary.insert("weir.watermark".into(), time::display(watermark.min(*EVENT_TIMES.end())));
    }
    summary
}

async fn read_work(store: &StateStore, state: &TableState) -> Result<Vec<u8>> {
    let mut work = Vec::new();
    if let Some(Pending { work: link, .. }) = &state.pending {
        for &chunk in &link.chunks {
            work.extend_from_slice(&store.chunk(link.checkpoint, chunk).await?);
        }
    }
    Ok(work)
}

fn would_repeat(sink: &TableSink) -> Fault {
    Fault::fatal(format_args!(
        "{sink} has rows from after the savepoint, and would get them again. To allow that, pass --repeat-rows"
    ))
}
