//! The end of a flow: records are encoded, checked, counted and queued for whoever writes them.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use futures_util::future::join_all;
use tokio::sync::{Semaphore, mpsc};
use weir_core::{
    QUOTE,
    batch::{Batch, MAX_BATCH_BYTES, Record, Span, Stage},
    flood::{Flood, FloodGuard},
    packet::Packet,
    replay::Outcome,
    tally::Tally,
};
use weir_formats::{json::edit::Editor, unpack};
use weir_io::{Fault, Result, lake::Draft};

use super::{Output, Setting, Snapshot, growth::Growth, sinks};
use crate::{Plan, halt::Halt, lock};

/// How much output may wait, such as for the commit before it, while work goes on.
const BUFFER_BYTES: usize = 16 << 20;

pub struct Exit<M> {
    outputs: mpsc::UnboundedSender<Output<M>>,
    room: Arc<Semaphore>,
    flood: FloodGuard,
    tally: Tally,
}

/// Applies each record's edits. An error is the fault of the plugins that made them.
pub fn apply_edits(setting: &Setting, batch: &mut Batch, growth: &mut Growth) -> Result<(), String> {
    let mut editor = Editor::default();
    batch.live.append(&mut batch.aside);
    if let Some(from) = setting.version.plan.pipeline.emit_from {
        // By stream time, so that a straggler which comes once output has begun is not lost.
        let (times, all) = (&batch.times, batch.live.len());
        batch.live.retain(|&record| times[record as usize].event.max(times[record as usize].stream) >= from);
        batch.withheld = (all - batch.live.len()) as u64;
    }
    let mut fits = Ok(());
    batch.sift(Stage::Sink, |batch, index| {
        if batch.arena.0.len() > MAX_BATCH_BYTES {
            return Err(("too-large", "its batch grew past 2 GiB".into()));
        }
        if batch.records[index as usize].last_edit.is_none() || fits.is_err() {
            return Ok(());
        }
        fits = growth.check(batch);
        editor.apply(batch, index).map_err(|why| {
            batch.records[index as usize].value = Span::MISSING;
            ("rejected", why)
        })
    });
    fits
}

/// Puts them in order, and gives those that a replay cannot work out again their values.
fn finish_dead_letters(batch: &mut Batch) {
    let mut editor = Editor::default();
    batch.dead_letters.sort_by_key(|dead| dead.record);
    for index in 0..batch.dead_letters.len() {
        let record = batch.dead_letters[index].record;
        let has_room = batch.arena.0.len() <= MAX_BATCH_BYTES;
        if batch.records[record as usize].carries_state
            && !(has_room && editor.apply(batch, record).and_then(|()| unpack(batch, record)).is_ok())
        {
            batch.records[record as usize].value = Span::MISSING;
        }
    }
}

/// Of each replayed record in a batch that has passed every stage.
fn outcomes(plan: &Plan, batch: &Batch) -> Vec<Outcome> {
    let removed = |operator: u16| Outcome::Removed(plan.operators[usize::from(operator)].spec.id.clone());
    let mut outcomes: Vec<_> =
        batch.returns.iter().map(|back| back.removed_by.map_or(Outcome::Withheld, removed)).collect();
    let dead = batch
        .dead_letters
        .iter()
        .map(|dead| (dead.record, Outcome::Dead(format!("{}: {}", dead.reason, dead.message))));
    for (record, outcome) in batch.live.iter().map(|&record| (record, Outcome::Written)).chain(dead) {
        if let Some(own) = outcomes.get_mut(record as usize) {
            *own = outcome;
        }
    }
    outcomes
}

impl<M> Exit<M> {
    pub fn new(outputs: mpsc::UnboundedSender<Output<M>>, flood: FloodGuard) -> Self {
        Self { outputs, room: Arc::new(Semaphore::new(BUFFER_BYTES)), flood, tally: Tally::default() }
    }

    pub async fn deliver(&mut self, setting: &Setting, mut batch: Batch, drafts: Vec<Box<dyn Draft>>) -> Result<()> {
        if !drafts.is_empty() {
            let started = Instant::now();
            sinks::write_tables(&setting.version.plan, &mut batch, drafts).await?;
            setting.meter.write().sink_busy += started.elapsed();
        }
        finish_dead_letters(&mut batch);
        self.flood.check(&batch).map_err(|flood| explain(&setting.version.plan, &batch, flood))?;
        setting.gauges.flood_suspected.store(self.flood.is_suspected(), Relaxed);
        let plan = &setting.version.plan;
        let ids = plan.operators.iter().map(|operator| &operator.spec.id);
        self.tally.count(&batch, ids.clone());
        setting.meter.write().tally.count(&batch, ids);
        if !batch.returns.is_empty() {
            lock(&setting.gauges.outcomes).extend(outcomes(plan, &batch));
        }
        if batch.parcels.is_empty() && batch.dead_letters.is_empty() && batch.packets.is_empty() && !setting.is_traced {
            return Ok(());
        }
        (batch.cells, batch.edits) = Default::default();
        if batch.dead_letters.is_empty() {
            batch.times = Vec::new();
        }
        if batch.parcels.is_empty() && batch.dead_letters.is_empty() && !setting.is_traced {
            batch.arena = Default::default();
        }
        let packed: usize = batch.packets.iter().map(Packet::size).sum();
        let bytes = batch.arena.0.len() + batch.records.len() * size_of::<Record>() + packed + 1024;
        let room = self.room.clone().acquire_many_owned(bytes.min(BUFFER_BYTES) as u32).await.expect("never closed");
        self.outputs.send(Output::Batch(Box::new(batch), plan.clone(), room)).map_err(|_| Halt::echo())
    }

    /// For a new configuration.
    pub fn begin_probation(&mut self) {
        self.flood.begin_probation();
    }

    pub async fn barrier(&mut self, setting: &Setting, mark: M, snapshot: Snapshot) {
        let sealings = join_all(setting.outlets.tables.iter().map(|table| table.clone().seal())).await;
        let snapshot = Snapshot { probation: self.flood.probation(), ..snapshot };
        _ = self.outputs.send(Output::Barrier(mark, snapshot, std::mem::take(&mut self.tally), sealings));
    }
}

fn explain(plan: &Plan, batch: &Batch, Flood { finding, example }: Flood) -> Fault {
    let setting = match (example.stage, &*example.reason) {
        (_, "late") => "`source.time.field` and `source.time.delay`".to_owned(),
        (Stage::Source, "decode") => "`source.format`".to_owned(),
        (Stage::Source, _) => "`source.time`".to_owned(),
        (Stage::Operator(index), _) => {
            format!("the `key` and `config` of `{}`", plan.operators[usize::from(index)].spec.id)
        }
        (Stage::Sink, "encode" | "rejected" | "unavailable") => "the settings of the sink".to_owned(),
        (Stage::Sink, "column") => "the table's columns, and the sink's `schema`".to_owned(),
        (Stage::Sink, _) => "the sink topic's settings".to_owned(),
    };
    let value = batch.arena.get(batch.records[example.record as usize].original).bytes;
    let shown = String::from_utf8_lossy(&value[..value.len().min(200)]).replace(char::is_control, "\u{fffd}");
    Fault::fatal(format_args!(
        "{finding}, so nothing since the last checkpoint is committed.\n  For example, {} ({}):{QUOTE}{}{QUOTE}{shown}\n  \
         Check {setting}. If such records are expected, raise `dead_letters.tolerate`, up to `all`",
        batch.place_of(example.record).unwrap_or_else(|| "a result".into()),
        example.reason,
        example.message.replace(char::is_control, " "),
    ))
}
