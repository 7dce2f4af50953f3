//! `weir try`.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    num::NonZero,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::value::RawValue;
use weir_core::{
    batch::{Batch, MAX_RECORD_BYTES, Stage},
    pipeline::{self, Pipeline},
    spelling,
};
use weir_engine::{
    Plan,
    offline::{Input, Offline},
};
use weir_formats::json::without_bom;
use weir_io::{OrFault, redis::Table};

use crate::{files::PipelineFile, settings::Settings, summary};

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline file
    pipeline: PathBuf,
    /// The records, one value a line; - for standard input
    file: PathBuf,
    /// A lookup table, from a JSON object of key -> row; repeatable
    #[arg(long, value_name = "NAME=FILE")]
    table: Vec<String>,
    /// The source topic that the records stand for [default: the first]
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Snapshot and restore every operator after each N records. The results must not change
    #[arg(long, value_name = "N")]
    restore_every: Option<NonZero<usize>>,
}

pub fn run(settings: &Settings, args: Args) -> Result<()> {
    let (started, file) = (Instant::now(), PipelineFile::read(&args.pipeline)?);
    let (pipeline, plan) = (&file.pipeline, file.plan(&settings.library()?)?);
    let topics = || pipeline.source.topics.iter().map(|topic| &*topic.name);
    let find_topic =
        |name: &str| pipeline.source_index(name).with_context(|| spelling::unknown("topic", name, topics()));
    let offline = Offline {
        topic: args.topic.as_deref().map_or(Ok(0), find_topic)?,
        tables: read_tables(&plan, &args.table)?,
        restore_every: args.restore_every.map(NonZero::get),
        workers: &settings.workers()?,
        plan: Arc::new(plan),
    };

    let mut reader_left = false;
    let write = |batch: &Batch| {
        write(pipeline, batch).inspect_err(|error| reader_left = error.kind() == io::ErrorKind::BrokenPipe)
    };
    match offline.run(&mut Lines::open(&args.file)?, write) {
        Ok(tally) => summary::print(pipeline, "finished", started.elapsed(), &tally),
        Err(_) if reader_left => Ok(()),
        Err(fault) => Err(file.explain(fault.into())),
    }
}

/// The lines of a file that are not blank, without their endings.
struct Lines {
    name: String,
    reader: BufReader<Box<dyn Read>>,
    line: Vec<u8>,
    number: i64,
}

impl Lines {
    fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file: Box<dyn Read> =
            if name == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).context(name.clone())?) };
        let mut reader = BufReader::with_capacity(1 << 18, file);
        let start = reader.fill_buf().context(name.clone())?;
        ensure!(!matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]), "{name} is UTF-16: save it as UTF-8");
        let bom = start.len() - without_bom(start).len();
        reader.consume(bom);
        Ok(Self { name, reader, line: Vec::new(), number: 0 })
    }
}

impl Input for Lines {
    fn next(&mut self) -> weir_io::Result<Option<(i64, &[u8])>> {
        loop {
            self.line.clear();
            self.number += 1;
            // One byte past the limit, after the ending, is enough for the line to be refused.
            if (&mut self.reader)
                .take(MAX_RECORD_BYTES as u64 + 3)
                .read_until(b'\n', &mut self.line)
                .or_fatal(&self.name)?
                == 0
            {
                return Ok(None);
            }
            if !self.line.trim_ascii_start().is_empty() {
                let line = self.line.strip_suffix(b"\n").unwrap_or(&self.line);
                return Ok(Some((self.number, line.strip_suffix(b"\r").unwrap_or(line))));
            }
        }
    }
}

fn read_tables(plan: &Plan, flags: &[String]) -> Result<Vec<Arc<Table>>> {
    let names = || plan.pipeline.tables.iter().map(|table| &*table.name);
    let mut files = HashMap::new();
    for flag in flags {
        let (name, file) = flag.split_once('=').with_context(|| format!("--table takes NAME=FILE, not `{flag}`"))?;
        ensure!(names().any(|table| table == name), "--table: {}", spelling::unknown("table", name, names()));
        ensure!(files.insert(name, file).is_none(), "--table names `{name}` twice");
    }
    let read = |spec: &pipeline::Table| {
        let name = &spec.name;
        let is_used =
            plan.operators.iter().flat_map(|operator| &operator.needs.lookups).any(|(table, _)| table == name);
        let (file, bytes) = match files.get(&**name) {
            Some(&file) => (file, fs::read(file).with_context(|| file.to_owned())?),
            None if is_used => bail!("the pipeline looks up the table `{name}`: pass --table {name}=FILE"),
            None => ("", b"{}".to_vec()),
        };
        let rows: HashMap<String, &RawValue> = serde_json::from_slice(without_bom(&bytes))
            .with_context(|| format!("{file}: expected a JSON object of key -> row"))?;
        ensure!(
            !rows.is_empty() || spec.allow_empty || !is_used,
            "{file} has no rows, and `{name}` has no `allow_empty`"
        );
        Ok(Arc::new(Table::fixed(spec.clone(), rows.iter().map(|(key, row)| (&**key, row.get())))))
    };
    plan.pipeline.tables.iter().map(read).collect()
}

#[derive(Serialize)]
struct DeadLetter<'a> {
    reason: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operator: Option<&'a str>,
    message: &'a str,
    value: Box<RawValue>,
}

fn write(pipeline: &Pipeline, batch: &Batch) -> io::Result<()> {
    let (mut results, mut dead_letters) = (Vec::with_capacity(batch.arena.0.len()), Vec::new());
    for &record in &batch.live {
        results.extend_from_slice(batch.arena.bytes(batch.records[record as usize].value).unwrap_or(b"null"));
        results.push(b'\n');
    }
    for dead in &batch.dead_letters {
        let record = &batch.records[dead.record as usize];
        let text = String::from_utf8_lossy(batch.arena.get(record.original).bytes);
        let value = serde_json::from_str(&text).or_else(|_| serde_json::value::to_raw_value(&text))?;
        let operator = if let Stage::Operator(index) = dead.stage {
            Some(&*pipeline.operators[usize::from(index)].id)
        } else {
            None
        };
        let line = record.origin.map(|origin| origin.offset.0);
        serde_json::to_writer(
            &mut dead_letters,
            &DeadLetter { reason: &dead.reason, line, operator, message: &dead.message, value },
        )?;
        dead_letters.push(b'\n');
    }
    io::stdout().write_all(&results)?;
    io::stderr().write_all(&dead_letters)
}
