//! Decodes source records, once for all operators.

use weir_core::{
    batch::{Batch, NO_TIMESTAMP, Record, SET_ASIDE, Span, Stage},
    checkpoint::Offset,
    tally::OperatorTally,
    time::{self, EVENT_TIMES},
};
use weir_formats::Decoder;
use weir_wit::{batch::Times, change::Op};

use crate::Plan;

/// Makes room in a new batch for all that the plan notes of its records.
pub fn prepare(plan: &Plan, batch: &mut Batch) {
    let count = batch.records.len();
    batch.width = plan.width;
    batch.cells = vec![Span::MISSING; count * plan.width];
    batch.times = vec![Times::default(); if plan.timed { count } else { 0 }];
    batch.tallies = vec![OperatorTally::default(); plan.operators.len()];
    batch.live = (0..count as u32).collect();
}

/// Fills the columns and the event times. A record that has neither is a dead letter.
pub fn decode(plan: &Plan, has_tables: bool, batch: &mut Batch) {
    let (mut decoder, now) = (Decoder::new(&plan.source), crate::now());
    let is_left_to_tables = plan.only_tables_read && has_tables && batch.returns.is_empty();
    batch.sift(Stage::Source, |batch, record| {
        let index = batch.topic_of(record);
        let topic = &plan.pipeline.source.topics[index];
        let (was_made, known_time) =
            batch.returns.get(record as usize).map_or((false, None), |back| (back.maker.is_some(), back.time));
        let Record { value, carries_state, .. } = batch.records[record as usize];
        if is_left_to_tables {
            // See `undecodable`.
        } else if !was_made && !carries_state {
            decoder.decode(batch, record, topic).map_err(|why| ("decode", why))?;
        } else if decoder.edited(batch, record, (!was_made).then_some(topic)).is_err() {
            // A plugin may emit or set raw bytes. JSON that it got wrong is never replayed.
            batch.records[record as usize].value = value;
            decoder.raw(batch, record).map_err(|why| ("decode", why))?;
        }
        // While the record is in the CPU's cache. Each later stage then reads a few dense bytes, and not every record.
        // What was picked from Avro or Protobuf is dense already.
        if !batch.is_packed(record) {
            let cells = &mut batch.cells[record as usize * plan.width..][..plan.width];
            cells.iter_mut().filter(|cell| cell.size() > 0).for_each(|cell| *cell = batch.arena.gather(*cell));
        }
        if let Some(event) = known_time.filter(|_| plan.timed) {
            batch.times[record as usize] = Times { event, stream: event.min(now), watermark: time::START_OF_TIME };
        } else if plan.timed {
            let timestamp = batch.records[record as usize].timestamp;
            let event = match plan.time_columns[index].zip(topic.time.field.as_ref()) {
                Some(_) if let Some(event) = decoder.event_time() => Ok(event),
                Some((column, field)) => weir_wit::time::parse(batch.cell(record, column), &topic.time.spelling)
                    .or_else(|why| {
                        // What is left of a deleted row may be only its key.
                        let is_gone = matches!(batch.op(record), Some(Op::Delete | Op::Truncate))
                            && EVENT_TIMES.contains(&timestamp);
                        if is_gone { Ok(timestamp) } else { Err(format!("the time in `{field}` {why}")) }
                    }),
                None if timestamp != NO_TIMESTAMP && EVENT_TIMES.contains(&timestamp) => Ok(timestamp),
                None => Err("it has no usable Kafka timestamp, and `time.field` is not set".into()),
            };
            let event = event.map_err(|why| ("bad-time", why))?;
            batch.times[record as usize] =
                time::cap(event, timestamp, now, &topic.time).map_err(|why| ("future", why))?;
        }
        Ok(())
    });
}

/// Why a record that a table has refused would have been refused here, if its check was left to the table.
pub fn undecodable(plan: &Plan, batch: &mut Batch, record: u32) -> Option<String> {
    let topic = (plan.only_tables_read && batch.returns.is_empty()).then(|| batch.topic_of(record))?;
    Decoder::new(&plan.source).decode(batch, record, &plan.pipeline.source.topics[topic]).err()
}

/// Makes dead letters of the records at these addresses.
pub fn set_aside(addresses: &[String], stage: Stage, batch: &mut Batch) {
    let offsets: Vec<_> =
        addresses.iter().filter_map(|address| address.rsplit_once('@')?.1.parse().ok().map(Offset)).collect();
    if !offsets.is_empty() && batch.returns.is_empty() {
        batch.sift(stage, |batch, record| {
            let may_be = batch.records[record as usize].origin.is_some_and(|origin| offsets.contains(&origin.offset));
            let is_named = may_be && batch.address_of(record).is_some_and(|address| addresses.contains(&address));
            if is_named { Err((SET_ASIDE, "it was named in --dead-letter".into())) } else { Ok(()) }
        });
    }
}

/// Takes out of `live` the replayed records that this operator must not see again.
pub fn take_skipping(batch: &mut Batch, operator: usize) -> Vec<u32> {
    if batch.returns.is_empty() {
        return Vec::new();
    }
    let skips = |record: &mut u32| batch.returns.get(*record as usize).is_some_and(|back| back.skips.has(operator));
    batch.live.extract_if(.., skips).collect()
}

/// Puts them back, each before the first replayed record that came after it.
pub fn put_back(batch: &mut Batch, skipping: &mut Vec<u32>) {
    if skipping.is_empty() {
        return;
    }
    let (mut skipping, returns) = (skipping.drain(..).peekable(), batch.returns.len() as u32);
    for record in std::mem::take(&mut batch.live) {
        batch.live.extend(std::iter::from_fn(|| skipping.next_if(|&earlier| earlier < record && record < returns)));
        batch.live.push(record);
    }
    batch.live.extend(skipping);
}
