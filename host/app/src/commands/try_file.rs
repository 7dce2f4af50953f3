//! `weir try`.

use std::{
    collections::HashMap,
    io::{self, Write},
    num::NonZero,
    path::PathBuf,
    time::Instant,
};

use anyhow::{Context, Error, Result, bail, ensure};
use serde::Serialize;
use serde_json::value::RawValue;
use weir_core::{
    batch::{Batch, Stage},
    format::Format,
    pipeline::{self, Pipeline},
    spelling,
};
use weir_engine::{
    Plan,
    offline::{Input, Offline, Step, Version},
};
use weir_io::{Fault, redis::Table};

use crate::{
    files::PipelineFile,
    offline::{self, Lines, envelope, sample, tables, trace},
    settings::Settings,
    summary,
};

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline file
    pipeline: PathBuf,
    /// The records: JSON Lines, an array of objects, or pretty-printed objects; - for standard input
    #[arg(required_unless_present = "sample")]
    file: Option<PathBuf>,
    /// In place of a file, the last N records of the source topics. Nothing is committed or written
    #[arg(long, value_name = "N", conflicts_with = "file", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    sample: Option<u32>,
    /// A lookup table, from a JSON object of key -> row; repeatable [default with --sample: the table in Redis]
    #[arg(long, value_name = "NAME=FILE")]
    table: Vec<String>,
    /// The source topic that the records stand for, or to sample [default: the first, or all]
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Take each line as one record, whatever the file looks like
    #[arg(long)]
    lines: bool,
    /// In place of the results, show each record after each operator
    #[arg(long)]
    trace: bool,
    /// Read and print lines such as {"$topic": ..., "$key": ..., "$headers": ..., "$value": ...}
    #[arg(long)]
    envelopes: bool,
    /// Snapshot and restore every operator after each N records. The results must not change
    #[arg(long, value_name = "N")]
    restore_every: Option<NonZero<usize>>,
}

pub fn run(settings: &Settings, args: Args) -> Result<()> {
    let (started, file) = (Instant::now(), PipelineFile::read(&args.pipeline)?);
    let (pipeline, workers) = (&file.pipeline, settings.workers()?);
    let topic = args.topic.as_deref().map_or(Ok(0), |name| offline::topic_index(pipeline, name)).map_err(Error::msg)?;
    let version =
        Version { registry: settings.registry()?, ..with_tables(settings, file.plan(&settings.library()?)?, &args)? };
    workers.io().block_on(version.probe())?;

    let sampled;
    let (partitions, mut input): (_, Box<dyn Input>) = match &args.file {
        Some(path) => {
            let topics = if args.envelopes { 0..pipeline.source.topics.len() } else { topic..topic + 1 };
            let is_json = !args.lines && (args.envelopes || pipeline.source.topics[topic].format != Format::Raw);
            let (envelopes, step) = (args.envelopes.then_some((pipeline, topic)), None);
            (
                offline::partitions(pipeline, topics),
                Box::new(FileInput { lines: Lines::open(path, is_json)?, envelopes, step }),
            )
        }
        None => {
            sampled =
                sample::read(&settings.kafka()?, pipeline, args.topic.as_deref(), args.sample.unwrap_or_default())?;
            (sampled.0.clone().into(), Box::new(sampled.1.iter()))
        }
    };
    let mut offline = Offline::new(&workers, partitions);
    (offline.is_traced, offline.is_one_by_one, offline.reads_text) = (args.trace, args.trace, args.file.is_some());

    let (mut reader_left, steps) = (false, args.restore_every.map_or(usize::MAX, NonZero::get));
    loop {
        let write = |batch: &Batch| {
            write(&version.plan, batch, &args)
                .inspect_err(|error| reader_left = error.kind() == io::ErrorKind::BrokenPipe)
        };
        match offline.run(&version, &mut *input, steps, write) {
            Ok(false) => {}
            Ok(true) => return summary::print(pipeline, "finished", started.elapsed(), &offline.tally),
            Err(_) if reader_left => return Ok(()),
            Err(fault) => return Err(file.explain(fault.into())),
        }
    }
}

struct FileInput<'a> {
    lines: Lines,
    /// The pipeline and the default topic, if lines may be envelopes.
    envelopes: Option<(&'a Pipeline, usize)>,
    step: Option<Step>,
}

impl FileInput<'_> {
    fn read(&mut self) -> Result<Option<Step>> {
        // The last value's memory is used again.
        let mut line =
            if let Some(Step::Record(last)) = self.step.take() { last.value.unwrap_or_default() } else { Vec::new() };
        while self.lines.read(&mut line)? {
            let Some((pipeline, topic)) = self.envelopes else {
                return Ok(Some(Step::Record(envelope::plain(0, self.lines.number, line))));
            };
            if let Some(step) =
                envelope::parse(pipeline, topic, self.lines.number, &line).with_context(|| self.lines.place())?
            {
                return Ok(Some(step));
            }
        }
        Ok(None)
    }
}

impl Input for FileInput<'_> {
    fn step(&mut self) -> weir_io::Result<Option<&Step>> {
        self.step = self.read().map_err(|error| Fault::fatal(format_args!("{error:#}")))?;
        Ok(self.step.as_ref())
    }
}

fn with_tables(settings: &Settings, plan: Plan, args: &Args) -> Result<Version> {
    let names = || plan.pipeline.tables.iter().map(|table| &*table.name);
    let mut files = HashMap::new();
    for flag in &args.table {
        let (name, file) = flag.split_once('=').with_context(|| format!("--table takes NAME=FILE, not `{flag}`"))?;
        ensure!(names().any(|table| table == name), "--table: {}", spelling::unknown("table", name, names()));
        ensure!(files.insert(name, file).is_none(), "--table names `{name}` twice");
    }
    let otherwise = |spec: &pipeline::Table| match args.sample {
        Some(_) => Ok(Table::in_redis(spec.clone(), &settings.redis()?)?),
        None => bail!("the pipeline looks up the table `{0}`: pass --table {0}=FILE", spec.name),
    };
    tables::version(plan, |name| files.get(name).map(PathBuf::from), otherwise)
}

#[derive(Serialize)]
struct DeadLetter<'a> {
    reason: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<i64>,
    /// Of a sampled record.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operator: Option<&'a str>,
    message: &'a str,
    value: Box<RawValue>,
}

fn write(plan: &Plan, batch: &Batch, args: &Args) -> io::Result<()> {
    let (mut results, mut others) = (Vec::with_capacity(batch.arena.0.len()), Vec::new());
    if args.trace {
        trace::write(&mut results, plan, batch, args.file.is_some())?;
        return io::stdout().write_all(&results);
    }
    for record in batch.live.iter().map(|&record| &batch.records[record as usize]) {
        match record.output.map(|index| &*plan.side_outputs[usize::from(index)]) {
            output if args.envelopes => writeln!(results, "{}", envelope::show(&batch.arena, record, output))?,
            output @ Some(_) => writeln!(others, "{}", envelope::show(&batch.arena, record, output))?,
            None => {
                results.extend_from_slice(batch.arena.bytes(record.value).unwrap_or(b"null"));
                results.push(b'\n');
            }
        }
    }
    for dead in &batch.dead_letters {
        let record = &batch.records[dead.record as usize];
        let text = String::from_utf8_lossy(batch.arena.get(record.original).bytes);
        let value = serde_json::from_str(&text).or_else(|_| serde_json::value::to_raw_value(&text))?;
        let operator = if let Stage::Operator(index) = dead.stage {
            Some(&*plan.operators[usize::from(index)].spec.id)
        } else {
            None
        };
        let line = record.origin.map(|origin| origin.offset.0).filter(|_| args.file.is_some());
        let source = batch.address_of(dead.record).filter(|_| line.is_none());
        serde_json::to_writer(
            &mut others,
            &DeadLetter { reason: &dead.reason, line, source, operator, message: &dead.message, value },
        )?;
        others.push(b'\n');
    }
    io::stdout().write_all(&results)?;
    io::stderr().write_all(&others)
}
