//! Runs an operator in a unit test, with no host and no server.
//!
//! Records and answers take the same packed form as in a host. Values are `serde_json`'s, so numbers with more
//! digits than an `f64` holds are best written as strings. A record's key and headers are its members `$key` and
//! `$header.NAME`, in input and output alike, and a raw value is a string.

use std::collections::HashMap;

use anyhow::Context as _;
pub use serde_json::{Value as Json, json};
use weir_wit::{
    Cell, END_OF_TIME, Kind,
    answer::{Answer, Change, LAST_MADE},
    batch::{BatchWriter, Times},
    key, path,
};

use crate::{Millis, Operator, Result, runtime::Runtime, state::Scope};

/// The harness rewrites the state in this many checkpoints.
const SLICES: u32 = 3;

/// A record that the operator rejected.
#[derive(Debug, PartialEq)]
pub struct DeadLetter {
    /// The record as it was pushed.
    pub record: Json,
    /// Such as `late`; `rejected` for an error.
    pub reason: String,
    /// What was wrong.
    pub message: String,
}

/// One shard of an operator, and a stand-in for the host around it.
pub struct Harness<O> {
    runtime: Runtime<O>,
    config: String,
    watermark: Millis,
    tables: HashMap<(String, String), Json>,
    /// The chunks to restore, and how many of them precede the present round of slices.
    chain: (Vec<Vec<u8>>, usize),
    next_slice: u32,
    /// Each with its side output.
    output: Vec<(Json, Option<u32>)>,
    counters: HashMap<String, u64>,
    dead_letters: Vec<DeadLetter>,
}

impl<O: Operator> Harness<O> {
    /// Opens the operator with its `config` and `key`.
    pub fn open(config: Json, key: &[&str]) -> Result<Self> {
        Self::open_on(false, config, key)
    }

    /// The same on a change stream. A record then has members such as `$op` and `$source.lsn`.
    pub fn open_on_changes(config: Json, key: &[&str]) -> Result<Self> {
        Self::open_on(true, config, key)
    }

    fn open_on(changes: bool, config: Json, key: &[&str]) -> Result<Self> {
        let config = config.to_string();
        let runtime = Runtime::open(&config, key.iter().map(|&field| field.to_owned()).collect(), 0, changes)?;
        crate::ensure!(
            !runtime.setup.keyed || runtime.setup.allows_no_key || !key.is_empty(),
            "the operator needs a key"
        );
        Ok(Self {
            runtime,
            config,
            watermark: Millis::MIN,
            tables: HashMap::new(),
            chain: (Vec::new(), 0),
            next_slice: 0,
            output: Vec::new(),
            counters: HashMap::new(),
            dead_letters: Vec::new(),
        })
    }

    /// Puts a row in a lookup table. The parts of a key of several fields are joined by `:`.
    pub fn set_row(&mut self, table: &str, key: &str, row: Json) {
        self.tables.insert((table.to_owned(), key.to_owned()), row);
    }

    /// Gives the operator a record with this event time.
    pub fn push(&mut self, time: Millis, record: Json) -> Result<()> {
        let setup = &self.runtime.setup;
        let cells = |fields: &[String]| fields.iter().map(|name| to_cell(field(&record, name))).collect::<Vec<_>>();
        let mut columns: Vec<Option<&Json>> = vec![None; setup.keyed.into()];
        columns.extend(setup.fields.iter().map(|name| field(&record, name)));
        columns.extend(setup.lookups.iter().map(|(table, by)| {
            let key: Vec<_> = cells(by).into_iter().map(|(_, text)| text).collect();
            self.tables.get(&(table.clone(), key.join(":")))
        }));

        let mut batch = Vec::new();
        let mut writer = BatchWriter::new(&mut batch, 1, columns.len(), setup.timed);
        if setup.timed {
            writer.set_times(0, Times { event: time, stream: time.max(self.watermark), watermark: self.watermark });
        }
        for (column, (kind, text)) in columns.iter().copied().map(to_cell).enumerate() {
            writer.set(column, 0, Cell::new(kind, text.as_bytes()));
        }
        if setup.keyed {
            let mut key = Vec::new();
            key::write(&mut key, cells(&setup.key_fields).iter().map(|(kind, text)| Cell::new(*kind, text.as_bytes())));
            writer.set(0, 0, Cell::new(Kind::Bytes, &key));
        }

        let columns: Vec<Json> = columns.into_iter().map(|value| value.cloned().unwrap_or_default()).collect();
        let answer = self.runtime.process(&batch)?;
        self.apply(Answer::new(&answer, 1)?, record, &columns)
    }

    /// Moves the watermark forward, which fires timers and expires state.
    pub fn watermark(&mut self, watermark: Millis) -> Result<()> {
        self.watermark = self.watermark.max(watermark);
        loop {
            let answer = self.runtime.advance(self.watermark)?;
            let answer = Answer::new(&answer, 0)?;
            let pending = answer.wake <= self.watermark && answer.wake != END_OF_TIME;
            self.apply(answer, Json::Null, &[])?;
            if !pending {
                return Ok(());
            }
        }
    }

    /// Fires every timer, as `weir run --drain` does.
    pub fn drain(&mut self) -> Result<()> {
        self.watermark(END_OF_TIME)
    }

    /// Takes a snapshot as the host would, of the changes and one slice, and returns its size in bytes.
    pub fn checkpoint(&mut self) -> Result<usize> {
        let scope = Scope { first: self.next_slice, end: self.next_slice + 1, of: SLICES };
        let scope = if self.chain.0.is_empty() { Scope::FULL } else { scope };
        let ((chunks, older), mut size) = (&mut self.chain, 0);
        if scope.first == 0 {
            *older = chunks.len();
        }
        while let Some(chunk) = self.runtime.snapshot(scope)? {
            size += chunk.len();
            chunks.push(chunk);
        }
        self.next_slice = scope.end % scope.of;
        if self.next_slice == 0 {
            chunks.drain(..*older);
        }
        Ok(size)
    }

    /// Takes a checkpoint, and replaces the operator with a new one restored from it.
    pub fn restart(&mut self) -> Result<()> {
        self.checkpoint()?;
        let seed = self.chain.0.len() as u64;
        self.runtime =
            Runtime::open(&self.config, self.runtime.setup.key_fields.clone(), seed, self.runtime.setup.changes.0)?;
        self.next_slice = 0;
        self.chain.0.iter().try_for_each(|chunk| self.runtime.restore(chunk, O::STATE_VERSION, self.watermark))
    }

    /// All of the state, as the chunks that a host would store.
    pub fn snapshot(&mut self) -> Result<Vec<Vec<u8>>> {
        self.chain.0.clear();
        self.checkpoint().map(|_| self.chain.0.clone())
    }

    /// Applies one chunk of a [`snapshot`](Self::snapshot) that was taken under the same state version.
    pub fn restore(&mut self, chunk: &[u8]) -> Result<()> {
        self.runtime.restore(chunk, O::STATE_VERSION, self.watermark).map(|()| self.chain.0.push(chunk.to_vec()))
    }

    /// Replaces the operator with a later version that is restored from its state, as an upgrade does.
    pub fn upgrade<New: Operator>(mut self, config: Json) -> Result<Harness<New>> {
        self.checkpoint()?;
        let key: Vec<&str> = self.runtime.setup.key_fields.iter().map(|field| &**field).collect();
        let mut new = Harness {
            watermark: self.watermark,
            tables: self.tables,
            ..Harness::open_on(self.runtime.setup.changes.0, config, &key)?
        };
        self.chain.0.iter().try_for_each(|chunk| new.runtime.restore(chunk, O::STATE_VERSION, self.watermark))?;
        Ok(new)
    }

    /// The records that were kept or emitted since the last call.
    pub fn take_output(&mut self) -> Vec<Json> {
        self.take(None)
    }

    /// The same for a side output.
    ///
    /// # Panics
    /// If the operator has none of this name.
    pub fn take_side_output(&mut self, name: &str) -> Vec<Json> {
        let number = self.runtime.setup.side_outputs.iter().position(|own| own == name);
        self.take(Some(number.unwrap_or_else(|| panic!("the operator has no side output `{name}`")) as u32))
    }

    /// What has been added to a counter.
    pub fn counter(&self, name: &str) -> u64 {
        self.counters.get(name).copied().unwrap_or(0)
    }

    /// The records that were rejected since the last call.
    pub fn take_dead_letters(&mut self) -> Vec<DeadLetter> {
        std::mem::take(&mut self.dead_letters)
    }

    fn take(&mut self, output: Option<u32>) -> Vec<Json> {
        self.output.extract_if(.., |(_, own)| *own == output).map(|(record, _)| record).collect()
    }

    fn apply(&mut self, answer: Answer, record: Json, columns: &[Json]) -> Result<()> {
        // The record, then those that were made.
        let (mut kept, mut all) = (answer.verdicts == [1], vec![(record.clone(), None)]);
        for change in answer {
            let (row, change) = change?;
            let (changed, side_output) =
                if row == LAST_MADE { all.last_mut() } else { all.first_mut() }.expect("not empty");
            match change {
                Change::Set { path, value } => set(changed, path, from_cell(value)?)?,
                Change::Copy { path, column } => set(changed, path, Some(columns[column as usize].clone()))?,
                Change::Divert { output } => *side_output = Some(output),
                Change::Emit { value, .. } => all.push((from_cell(value)?.unwrap_or_default(), None)),
                Change::Count { name, amount } => *self.counters.entry(text(name)).or_default() += amount,
                Change::Reject { reason, message } => {
                    kept = false;
                    let record = record.clone();
                    self.dead_letters.push(DeadLetter { record, reason: text(reason), message: text(message) });
                }
            }
        }
        self.output.extend(all.into_iter().skip(usize::from(!kept)));
        Ok(())
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn from_cell(cell: Cell) -> Result<Option<Json>> {
    Ok(match cell.kind {
        Kind::Missing => None,
        Kind::Null => Some(Json::Null),
        Kind::Text | Kind::Bytes => Some(text(cell.bytes).into()),
        Kind::Bool | Kind::Number | Kind::Json => Some(serde_json::from_slice(cell.bytes)?),
    })
}

fn field<'a>(record: &'a Json, name: &str) -> Option<&'a Json> {
    match name {
        "$value" => Some(record),
        _ if name.starts_with('$') => record.get(name),
        _ => path::split(name).ok()?.iter().try_fold(record, |value, name| value.get(name)),
    }
}

fn to_cell(value: Option<&Json>) -> (Kind, String) {
    match value {
        None => (Kind::Missing, String::new()),
        Some(Json::Null) => (Kind::Null, String::new()),
        Some(Json::String(text)) => (Kind::Text, text.clone()),
        Some(value @ Json::Bool(_)) => (Kind::Bool, value.to_string()),
        Some(value @ Json::Number(_)) => (Kind::Number, value.to_string()),
        Some(value) => (Kind::Json, value.to_string()),
    }
}

fn set(mut record: &mut Json, path: &[u8], value: Option<Json>) -> Result<()> {
    let mut names = match str::from_utf8(path)? {
        "$value" => {
            *record = value.unwrap_or_default();
            return Ok(());
        }
        // A raw value has nowhere to show them.
        path if path.starts_with('$') && !record.is_object() => return Ok(()),
        path if path.starts_with('$') => vec![path.to_owned()],
        path => path::split(path)?,
    };
    let last = names.pop().expect("a path has a name");
    for name in names {
        if value.is_none() && !record.get(&name).is_some_and(Json::is_object) {
            return Ok(());
        }
        record = record.as_object_mut().context("only an object has fields")?.entry(name).or_insert(Json::Null);
        if record.is_null() {
            *record = json!({});
        }
    }
    let object = record.as_object_mut().context("only an object has fields")?;
    match value {
        Some(value) => object.insert(last, value),
        None => object.shift_remove(&last),
    };
    Ok(())
}
