//! `weir plugin test --bench`: many copies of a case at once, each with keys of its own.

use std::{
    collections::HashSet,
    io::{self, Write},
    time::Instant,
};

use anyhow::{Error, Result, ensure};
use serde_json::{Value, json};
use weir_core::{
    field::Field,
    pipeline::{Operator, Pipeline, Tolerance},
};
use weir_engine::{
    Plan,
    offline::{Offline, Record, Step, Version},
};
use weir_formats::json::edit::{self, Name};
use weir_wit::{Cell, Kind};

use super::{Case, Tester};

const RECORDS: usize = 500_000;
const BYTES: usize = 256 << 20;
const ROUNDS: usize = 5;
/// No further round starts after this many seconds.
const PATIENCE: u64 = 10;

impl Tester {
    pub(super) fn bench(&self, case: &Case) -> Result<()> {
        crate::log::set_level(tracing::level_filters::LevelFilter::OFF);
        let records =
            || case.steps.iter().filter_map(|step| if let Step::Record(record) = step { Some(record) } else { None });
        let (count, bytes) =
            (records().count(), records().flat_map(|record| &record.value).map(Vec::len).sum::<usize>());
        ensure!(count > 0, "{} has no records to measure with", case.folder.display());
        let (mut pipeline, copies) = (case.file.pipeline.clone(), (RECORDS / count).min(BYTES / bytes.max(1)).max(1));
        pipeline.dead_letters.tolerate = Tolerance::All;
        let steps = multiply(&case.steps, &pipeline.operators, copies)?;

        let version =
            |pipeline: &_| case.with_tables(Plan::new(pipeline, |operator| self.find(&operator.plugin, None))?);
        let mut versions = vec![version(&pipeline)?];
        // A yardstick, since machines differ.
        if let Some(keyed) = pipeline.operators.iter().find(|operator| !operator.key.is_empty()).cloned() {
            let mut dedup = pipeline.clone();
            dedup.operators = vec![Operator { plugin: "dedup".into(), config: json!({"ttl": "30d"}), ..keyed }];
            dedup.sinks.retain(|sink| sink.from.is_none());
            versions.extend(version(&dedup));
        }

        let run = |version: &Version, steps: &[Step], length: usize| {
            let mut offline = Offline::new(&self.workers, case.partitions());
            offline
                .run(version, &mut steps.iter(), length, |_| Ok(()))
                .map_err(|fault| case.file.explain(fault.into()))?;
            anyhow::Ok(offline)
        };

        let (began, mut best) = (Instant::now(), vec![u128::MAX; versions.len()]);
        for _ in (0..ROUNDS).take_while(|_| began.elapsed().as_secs() < PATIENCE) {
            for (version, best) in versions.iter().zip(&mut best) {
                let started = Instant::now();
                run(version, &steps, usize::MAX)?;
                *best = (started.elapsed().as_nanos() / (count * copies) as u128).min(*best);
            }
        }
        let mut out = io::stdout();
        writeln!(out, "{} records: {copies} copies of {}", count * copies, case.folder.display())?;
        let yardstick = best.get(1).map(|time| format!("; the standard dedup takes {time}")).unwrap_or_default();
        writeln!(out, "  {} ns a record on one thread, with decoding and encoding{yardstick}", best[0])?;

        // In one shard and beside half as many copies, which leaves out what a shard takes anyway.
        let in_one_shard = version(&Pipeline { shards: 1, ..pipeline.clone() })?;
        let memory = |_: &Offline| self.library.memory(&pipeline.name).used;
        let half = multiply(&case.steps, &pipeline.operators, copies / 2)?;
        let (less, more_copies) = (memory(&run(&in_one_shard, &half, half.len())?), copies - copies / 2);
        let (full, mut more_keys) = (run(&in_one_shard, &steps, steps.len())?, 0);
        for (state, operator) in full.state().iter().zip(&pipeline.operators).filter(|(state, _)| state.bytes() > 0) {
            let keys = records().filter_map(|record| key_of(record, operator)).collect::<HashSet<_>>().len();
            more_keys += (keys * more_copies) as u64;
            let keys = keys * copies;
            match state.bytes().checked_div(keys as u64) {
                Some(bytes) => writeln!(out, "  {}: {bytes} bytes a key stored, for {keys} keys", state.id)?,
                None => writeln!(out, "  {}: {} bytes stored", state.id, state.bytes())?,
            }
        }
        if let Some(bytes) = memory(&full).saturating_sub(less).checked_div(more_keys) {
            writeln!(out, "  {bytes} bytes a key in memory")?;
        }
        if full.tally.dead() > 0 {
            writeln!(out, "  {} of the records were dead letters", full.tally.dead())?;
        }
        Ok(())
    }
}

/// Each record's copies follow one another, so that time goes on as in the case.
fn multiply(steps: &[Step], operators: &[Operator], copies: usize) -> Result<Vec<Step>> {
    let mut all = Vec::new();
    for step in steps {
        match step {
            Step::Record(record) => all.extend(vary(record, operators, copies)?.into_iter().map(Step::Record)),
            Step::Watermark(_) => all.push(step.clone()),
        }
    }
    Ok(all)
}

/// A field of a source record, if it is text or a number.
fn read(record: &Record, field: &Field) -> Option<String> {
    let value: Value = match field {
        Field::Key(names) if names.is_empty() => String::from_utf8_lossy(record.key.as_ref()?).into(),
        Field::Value(names) => {
            let whole: Value = serde_json::from_slice(record.value.as_ref()?).ok()?;
            names.iter().try_fold(&whole, |value, name| value.get(name))?.clone()
        }
        _ => return None,
    };
    (value.is_string() || value.is_u64()).then(|| value.to_string())
}

/// The first field of the operator's key that the record itself has, and its value as JSON.
fn varied<'a>(record: &Record, operator: &'a Operator) -> Option<(&'a Field, String)> {
    let fields = operator.key.get(record.origin.partition as usize)?;
    fields.iter().find_map(|field| Some((field, read(record, field)?)))
}

/// None if the copies do not differ in it.
fn key_of(record: &Record, operator: &Operator) -> Option<Vec<Option<String>>> {
    varied(record, operator)?;
    let text = |field| Some(read(record, field)?.trim_matches('"').to_owned());
    Some(operator.key[record.origin.partition as usize].iter().map(text).collect())
}

/// Copies of a record, each with its number put before one field of each operator's key.
fn vary(record: &Record, operators: &[Operator], copies: usize) -> Result<Vec<Record>> {
    let mut all = vec![record.clone(); copies];
    for (field, json) in operators.iter().filter_map(|operator| varied(record, operator)) {
        let (quote, rest) = json.split_at(usize::from(json.starts_with('"')));
        let path = if let Field::Value(names) = field { Some(Name::path(names)) } else { None };
        for (number, copy) in all.iter_mut().enumerate() {
            let new = format!("{quote}1{number:06}{rest}");
            let (Some(path), Some(value)) = (&path, &mut copy.value) else {
                copy.key = Some(new.trim_matches('"').into());
                continue;
            };
            edit::set(&std::mem::take(value), path, Cell::new(Kind::Json, new.as_bytes()), value)
                .map_err(Error::msg)?;
        }
    }
    Ok(all)
}
