//! Applies one operator's answers to the batch that its rows came from.

use std::collections::HashMap;

use weir_core::{
    Millis,
    batch::{Batch, Edit, MAX_BATCH_BYTES, NO_TIMESTAMP, Record, Span, Stage},
    field::Field,
    pipeline::Format,
    time::EVENT_TIMES,
};
use weir_formats::{
    Effect,
    json::{self, Habits, edit::Editor},
};
use weir_wit::{
    Cell, Kind,
    answer::{Answer, Change},
    batch::Times,
    short,
};

use crate::{Plan, plan::OperatorPlan};

/// What a plugin may add to one batch.
const MAX_RECORDS: usize = 4 << 20;
const MAX_EDITS: usize = 16 << 20;
const MAX_PATHS: usize = 1 << 16;
const FIRST_PATHS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Dropped,
    Kept,
    Rejected,
}

pub struct Answers<'a> {
    pub batch: &'a mut Batch,
    plan: &'a Plan,
    operator: &'a OperatorPlan,
    index: usize,
    has_state: bool,
    /// The watermark before and after the batch.
    span: (Millis, Millis),
    /// For each record that the batch had at the start.
    fates: Vec<Fate>,
    /// New records, each with the record that it follows.
    followers: Vec<(u32, u32)>,
    /// New records from `advance`.
    results: Vec<u32>,
    /// The paths met so far, as indexes into the batch's. The first few are found without hashing.
    first_paths: Vec<(Vec<u8>, (u32, Effect<'a>))>,
    paths: HashMap<Vec<u8>, (u32, Effect<'a>)>,
    /// Edits that later operators will see. They wait, so that a copy reads the columns as the plugin saw them.
    effects: Vec<(u32, Effect<'a>, Span)>,
    habits: Habits<'a>,
}

impl<'a> Answers<'a> {
    pub fn new(plan: &'a Plan, index: usize, batch: &'a mut Batch, span: (Millis, Millis)) -> Self {
        let (operator, fates) = (&plan.operators[index], vec![Fate::Dropped; batch.records.len()]);
        let (followers, results, paths, first_paths, effects, habits) = Default::default();
        let has_state = !operator.is_stateless();
        Self {
            batch,
            plan,
            operator,
            index,
            has_state,
            span,
            fates,
            followers,
            results,
            paths,
            first_paths,
            effects,
            habits,
        }
    }

    /// Applies a shard's answer for these records, and gives its wake-up time. An error is the plugin's fault.
    pub fn apply(&mut self, shard: usize, rows: &[u32], answer: &[u8]) -> Result<Millis, String> {
        let answer = Answer::new(answer, rows.len()).map_err(|error| error.to_string())?;
        for (&record, &verdict) in rows.iter().zip(answer.verdicts) {
            self.fates[record as usize] = if verdict == 1 { Fate::Kept } else { Fate::Dropped };
        }
        let wake = answer.wake;
        for change in answer {
            match change.map_err(|error| error.to_string())? {
                (row, Change::Set { path, value }) => {
                    let value = self.import(value)?;
                    self.edit(rows[row], path, value)?;
                }
                (row, Change::Copy { path, column }) => {
                    let column =
                        *self.operator.input.get(column as usize).ok_or("it copied a column that it was not given")?;
                    let value = self.batch.row(rows[row])[column];
                    self.edit(rows[row], path, if value == Span::MISSING { Span::NULL } else { value })?;
                }
                (row, Change::Reject { reason, message }) => {
                    let is_word = |word: &&str| {
                        (1..=32).contains(&word.len())
                            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
                    };
                    let reason = str::from_utf8(reason).ok().filter(is_word).unwrap_or("rejected");
                    self.reject(rows[row], reason, &String::from_utf8_lossy(message));
                }
                (row, Change::Emit { time, key, value }) => self.emit(shard, rows.get(row).copied(), time, key, value),
            }
            let batch = &self.batch;
            if batch.arena.0.len() > MAX_BATCH_BYTES
                || batch.records.len() > MAX_RECORDS
                || batch.edits.len() > MAX_EDITS
            {
                return Err(format!(
                    "it answered one batch with over 2 GiB, {MAX_RECORDS} records or {MAX_EDITS} edits"
                ));
            }
        }
        Ok(wake)
    }

    /// Leaves in `live` what was kept and made, in order.
    pub fn finish(mut self) {
        self.apply_effects();
        let Self { batch, fates, mut followers, mut results, .. } = self;
        followers.sort_by_key(|&(leader, _)| leader);
        results.sort_by_key(|&record| batch.times[record as usize].event);
        let mut live = Vec::with_capacity(batch.live.len() + followers.len() + results.len());
        for &record in &batch.live {
            match fates[record as usize] {
                Fate::Kept => live.push(record),
                Fate::Dropped => {
                    batch.tallies[self.index].removed += 1;
                    if let Some(back) = batch.returns.get_mut(record as usize) {
                        back.removed_by = Some(self.index as u16);
                    }
                }
                Fate::Rejected => {}
            }
            let own = &followers[followers.partition_point(|&(leader, _)| leader < record)..];
            live.extend(own.iter().take_while(|&&(leader, _)| leader == record).map(|&(_, follower)| follower));
        }
        live.append(&mut results);
        batch.live = live;
    }

    fn reject(&mut self, record: u32, reason: &str, message: &str) {
        if std::mem::replace(&mut self.fates[record as usize], Fate::Rejected) != Fate::Rejected {
            self.batch.reject(record, Stage::Operator(self.index as u16), reason, message);
        }
    }

    /// Takes a plugin's value into the batch, checking that it is what its kind says.
    fn import(&mut self, value: Cell) -> Result<Span, String> {
        let arena = &mut self.batch.arena;
        match value.kind {
            Kind::Missing => Ok(Span::MISSING),
            Kind::Null => Ok(Span::NULL),
            Kind::Text | Kind::Bytes => {
                Ok(arena.push(Cell::text(str::from_utf8(value.bytes).map_err(|_| "it set text that is not UTF-8")?)))
            }
            Kind::Bool | Kind::Number | Kind::Json => {
                let text = arena.push(value);
                json::to_cell(arena, text).map_err(|why| format!("it set a value that is not JSON: {why}"))
            }
        }
    }

    #[inline]
    fn edit(&mut self, index: u32, path: &[u8], value: Span) -> Result<(), String> {
        let (path, effect) = match self.first_paths.iter().find(|(known, _)| short::equal(known, path)) {
            Some((_, known)) => *known,
            None => self.learn_path(path)?,
        };
        let record = &mut self.batch.records[index as usize];
        match record.value.kind() {
            _ if self.fates[index as usize] != Fate::Kept => {}
            Kind::Json => {
                record.carries_state |= self.has_state;
                let previous = record.last_edit.replace(self.batch.edits.len() as u32);
                self.batch.edits.push(Edit { path, value, previous });
                self.effects.extend(effect.is_seen().then_some((index, effect, value)));
            }
            // A tombstone stays one.
            Kind::Null => {}
            _ => self.reject(index, "rejected", "a field cannot be set in a `raw` value"),
        }
        Ok(())
    }

    fn learn_path(&mut self, path: &[u8]) -> Result<(u32, Effect<'a>), String> {
        if !self.paths.contains_key(path) {
            let names = match String::from_utf8_lossy(path).parse()? {
                _ if self.paths.len() == MAX_PATHS => {
                    return Err(format!("it set over {MAX_PATHS} fields in one batch"));
                }
                Field::Value(names) if !names.is_empty() => names,
                field => return Err(format!("it set `{field}`, but only fields of the value can be set")),
            };
            let known = (self.batch.paths.len() as u32, self.operator.downstream.effect_of(&names));
            self.paths.insert(path.to_vec(), known);
            self.first_paths.extend((self.paths.len() <= FIRST_PATHS).then(|| (path.to_vec(), known)));
            self.batch.paths.push(names);
        }
        Ok(self.paths[path])
    }

    fn apply_effects(&mut self) {
        let (effects, mut editor) = (std::mem::take(&mut self.effects), Editor::default());
        for &(record, effect, value) in &effects {
            if let Err(why) = effect.apply(self.batch, record, value, &mut self.habits) {
                self.reject(record, "rejected", &why);
            }
        }
        for &(record, ..) in effects.iter().filter(|(_, effect, _)| effect.needs_encoding()) {
            if self.batch.records[record as usize].last_edit.is_some() {
                let encoded = editor.apply(self.batch, record);
                if let Err(why) =
                    encoded.and_then(|()| self.operator.downstream.read_again(self.batch, record, &mut self.habits))
                {
                    self.reject(record, "rejected", &why);
                }
            }
        }
    }

    fn emit(&mut self, shard: usize, leader: Option<u32>, time: Millis, key: Cell, value: Cell) {
        let (batch, stage) = (&mut *self.batch, Stage::Operator(self.index as u16));
        if leader.and_then(|leader| batch.returns.get(leader as usize)).is_some_and(|back| back.passed.has(self.index))
        {
            return;
        }
        let format = if value.kind == Kind::Json { Format::Json } else { Format::Raw };
        let [key, value] =
            [key, value].map(|cell| batch.arena.push_bytes((!cell.kind.is_null()).then_some(cell.bytes)));
        let record = Record {
            origin: leader.and_then(|leader| batch.records[leader as usize].origin),
            maker: Some(self.index as u16),
            timestamp: NO_TIMESTAMP,
            key,
            original: value,
            value,
            headers: Span::NULL,
            last_edit: None,
            carries_state: false,
        };
        let (before, after) = self.span;
        let times = self.plan.timed.then(|| match leader.map(|leader| batch.times[leader as usize]) {
            Some(times) if self.operator.needs.time => Times { event: time, ..times },
            Some(times) => times,
            None => Times { event: time, stream: time.clamp(before, after), watermark: before },
        });
        let shard = leader.map_or(shard as u32, |leader| batch.shards[leader as usize]);
        let record = batch.push_made(record, shard, times);
        batch.tallies[self.index].made += 1;
        match (self.operator.downstream.decode(batch, record, format, &mut self.habits), leader) {
            (Err(why), _) => batch.reject(record, stage, "decode", why),
            _ if times.is_some_and(|times| !EVENT_TIMES.contains(&times.event)) => {
                batch.reject(record, stage, "bad-time", "its time is outside the years 1 to 8999");
            }
            (Ok(()), Some(leader)) => self.followers.push((leader, record)),
            (Ok(()), None) => self.results.push(record),
        }
    }
}
