//! Applies one operator's answers to the batch that its rows came from.

mod edits;

use weir_core::{
    Millis,
    batch::{Batch, NO_TIMESTAMP, Record, Span, Stage},
    format::Format,
    tally::add_named,
    time::EVENT_TIMES,
};
use weir_formats::json::Habits;
use weir_wit::{
    Cell, Kind,
    answer::{Answer, Change, LAST_MADE},
    batch::Times,
};

use super::growth::Growth;
use crate::{Plan, plan::OperatorPlan};

/// A dead letter keeps no more of its message.
const LONGEST_MESSAGE: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Dropped,
    Kept,
    /// Kept, for a side output.
    Aside,
    Rejected,
}

pub struct Answers<'a> {
    pub batch: &'a mut Batch,
    growth: &'a mut Growth,
    plan: &'a Plan,
    operator: &'a OperatorPlan,
    index: usize,
    has_state: bool,
    /// The watermark before and after the batch.
    span: (Millis, Millis),
    /// For each record.
    fates: Vec<Fate>,
    /// New records, each with the record that it follows.
    followers: Vec<(u32, u32)>,
    /// New records from `advance`.
    results: Vec<u32>,
    edits: edits::Edits<'a>,
    habits: Habits<'a>,
}

impl<'a> Answers<'a> {
    pub fn new(
        plan: &'a Plan,
        index: usize,
        batch: &'a mut Batch,
        growth: &'a mut Growth,
        span: (Millis, Millis),
    ) -> Self {
        let (operator, fates) = (&plan.operators[index], vec![Fate::Dropped; batch.records.len()]);
        let (followers, results, edits, habits) = Default::default();
        let has_state = !operator.is_stateless();
        Self { batch, growth, plan, operator, index, has_state, span, fates, followers, results, edits, habits }
    }

    /// Applies a shard's answer for these records, and gives its wake-up time. An error is the plugin's fault.
    pub fn apply(&mut self, shard: usize, rows: &[u32], answer: &[u8]) -> Result<Millis, String> {
        let answer = Answer::new(answer, rows.len()).map_err(|error| error.to_string())?;
        for (&record, &verdict) in rows.iter().zip(answer.verdicts) {
            self.fates[record as usize] = if verdict == 1 { Fate::Kept } else { Fate::Dropped };
        }
        // None also if the latest record was not made, as for a replay.
        let (wake, mut last_made) = (answer.wake, None);
        for change in answer {
            let (row, change) = change.map_err(|error| error.to_string())?;
            let word = |name| str::from_utf8(name).ok().filter(|name| weir_wit::is_word(name));
            match (change, if row == LAST_MADE { last_made } else { rows.get(row).copied() }) {
                (Change::Emit { time, key, value }, leader) => last_made = self.emit(shard, leader, time, key, value),
                (Change::Count { name, amount }, _) => {
                    let name = word(name).ok_or_else(|| format!("a counter's name is {}", weir_wit::WORD))?;
                    add_named(&mut self.batch.tallies[self.index].counters, name, amount);
                }
                (_, None) => {}
                (Change::Set { path, value }, Some(record)) => self.set(record, path, value)?,
                (Change::Copy { path, column }, Some(record)) => self.copy(record, path, column)?,
                (Change::Divert { output }, Some(record)) => self.divert(record, output)?,
                (Change::Reject { reason, message }, Some(record)) => {
                    let message = &message[..message.len().min(LONGEST_MESSAGE + char::MAX_LEN_UTF8)];
                    self.reject(record, word(reason).unwrap_or("rejected"), &String::from_utf8_lossy(message));
                }
            }
            self.check_limits()?;
        }
        Ok(wake)
    }

    #[inline]
    fn check_limits(&mut self) -> Result<(), String> {
        self.growth.check(self.batch)
    }

    /// Leaves in `live` what was kept and made, in order. An error is the plugin's fault.
    pub fn finish(mut self) -> Result<(), String> {
        self.apply_edits()?;
        let Self { batch, fates, mut followers, mut results, .. } = self;
        followers.sort_by_key(|&(leader, _)| leader);
        results.sort_by_key(|&record| batch.times[record as usize].event);
        let earlier = std::mem::take(&mut batch.live);
        batch.live.reserve(earlier.len() + followers.len() + results.len());
        let mut place = |record: u32| match fates[record as usize] {
            Fate::Kept => batch.live.push(record),
            Fate::Aside => batch.aside.push(record),
            Fate::Dropped => {
                batch.tallies[self.index].removed += 1;
                if let Some(back) = batch.returns.get_mut(record as usize) {
                    back.removed_by = Some(self.index as u16);
                }
            }
            Fate::Rejected => {}
        };
        for record in earlier {
            place(record);
            let own = &followers[followers.partition_point(|&(leader, _)| leader < record)..];
            own.iter().take_while(|&&(leader, _)| leader == record).for_each(|&(_, follower)| place(follower));
        }
        results.into_iter().for_each(place);
        Ok(())
    }

    #[inline]
    fn is_kept(&self, record: u32) -> bool {
        matches!(self.fates[record as usize], Fate::Kept | Fate::Aside)
    }

    fn divert(&mut self, index: u32, output: u32) -> Result<(), String> {
        let output =
            *self.operator.side_outputs.get(output as usize).ok_or("it used a side output that it did not declare")?;
        if self.is_kept(index) {
            let record = &mut self.batch.records[index as usize];
            (record.output, record.carries_state) = (output, true);
            self.fates[index as usize] = if output.is_some() { Fate::Aside } else { Fate::Dropped };
        }
        Ok(())
    }

    fn reject(&mut self, record: u32, reason: &str, message: &str) {
        if std::mem::replace(&mut self.fates[record as usize], Fate::Rejected) != Fate::Rejected {
            self.growth.add_dead_letter(message);
            self.batch.reject(record, Stage::Operator(self.index as u16), reason, message);
        }
    }

    /// Gives the new record.
    fn emit(&mut self, shard: usize, leader: Option<u32>, time: Millis, key: Cell, value: Cell) -> Option<u32> {
        let batch = &mut *self.batch;
        if leader.and_then(|leader| batch.returns.get(leader as usize)).is_some_and(|back| back.passed.has(self.index))
        {
            return None;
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
            output: None,
        };
        let (before, after) = self.span;
        let times = self.plan.timed.then(|| match leader.map(|leader| batch.times[leader as usize]) {
            Some(times) if self.operator.needs.time => Times { event: time, ..times },
            Some(times) => times,
            None => Times { event: time, stream: time.clamp(before, after), watermark: before },
        });
        let shard = leader.map_or(shard as u32, |leader| batch.shards[leader as usize]);
        let record = batch.push_made(record, shard, times);
        self.growth.add_record(batch);
        batch.tallies[self.index].made += 1;
        self.fates.push(Fate::Kept);
        match (self.operator.downstream.decode(batch, record, format, &mut self.habits), leader) {
            (Err(why), _) => self.reject(record, "decode", &why),
            _ if times.is_some_and(|times| !EVENT_TIMES.contains(&times.event)) => {
                self.reject(record, "bad-time", "its time is outside the years 1 to 8999");
            }
            (Ok(()), Some(leader)) => self.followers.push((leader, record)),
            (Ok(()), None) => self.results.push(record),
        }
        Some(record)
    }
}
