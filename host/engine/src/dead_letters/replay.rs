//! Turns a dead letter back into a record.
//!
//! An operator with state that has taken the record once must not see it again: a dedup would drop it, and a total
//! would count it twice. One without state runs again, since the fix may be there, as with a row added to a table.
//! If an operator with state had edited the record, it goes on from the value that it had when it was rejected.
//! So does one that the sink of a side output refused, straight to that side output.

use weir_core::{
    batch::{Batch, NO_TIMESTAMP, Origin},
    checkpoint::Offset,
    replay::{Operators, Return},
    time::EVENT_TIMES,
};
use weir_wit::answer::COUNTED_IN_PART;

use super::*;
use crate::Plan;

/// Adds the record to a batch of such, or says why it cannot be replayed.
pub fn push_return(plan: &Plan, batch: &mut Batch, letter: &Letter) -> Result<(), String> {
    if letter.message().ends_with(COUNTED_IN_PART) {
        return Err("it has counted in part, and would count twice".into());
    }
    let topic = letter.origin().and_then(|(topic, ..)| plan.pipeline.source_index(topic));
    let is_of_changes = topic.is_some_and(|topic| plan.pipeline.source.topics[topic].format.is_debezium())
        && letter.text(MADE_BY).is_none();
    if is_of_changes || letter.text(OP).is_some() {
        return Err("it is a change, and would undo any later one of its row: have the row sent again".into());
    }
    let position = |id: &str| plan.operators.iter().position(|operator| operator.spec.id == id);
    let find = |id: &str| position(id).ok_or_else(|| format!("the operator `{id}` is no longer in the pipeline"));
    let passed: Operators = match (letter.text(PASSED), letter.operator()) {
        (Some(ids), _) => ids.split(',').filter_map(position).collect(),
        // As Weir 0.1 wrote them.
        (None, Some(rejecter)) => (0..find(rejecter)?).collect(),
        (None, None) => (0..plan.operators.len()).filter(|_| letter.text(STAGE) == Some(AT_SINK)).collect(),
    };
    let maker = letter.text(MADE_BY).map(find).transpose()?;
    if maker.is_some() && letter.text(MADE_BY) == letter.operator() {
        return Err("the operator that made it made it wrongly".into());
    }
    let edited = letter.note(VALUE).map(|value| value.ok_or("what an operator with state had set in it was not kept"));
    let (edited, time) = (edited.transpose()?, letter.number(EVENT_TIME).filter(|time| EVENT_TIMES.contains(time)));
    if plan.timed && maker.is_some() && time.is_none() {
        return Err("its event time was not kept".into());
    }
    let output = |name: &str| {
        let index = plan.side_outputs.iter().position(|own| own == name);
        index.map(|index| index as u8).ok_or_else(|| format!("no sink takes the side output `{name}` any more"))
    };
    let output = letter.text(OUTPUT).map(output).transpose()?;
    let origin = |(topic, number, offset): (&str, i32, Offset)| {
        let index = batch.partitions.iter().position(|own| (&*own.topic_name, own.number) == (topic, number));
        let index = index.ok_or_else(|| format!("the pipeline no longer reads {topic}:{number}"))?;
        Ok::<_, String>(Origin { partition: index as u32, offset })
    };
    let origin = letter.origin().map(origin).transpose()?;

    let arena = &mut batch.arena;
    let (key, value) = (arena.push_bytes(letter.key.as_deref()), arena.push_bytes(letter.value.as_deref()));
    let (headers, edited) =
        (arena.push_headers(letter.own_headers()), edited.map(|bytes| arena.push_bytes(Some(bytes))));
    let (place, timestamp) = (Origin { partition: 0, offset: Offset(0) }, letter.number(TIMESTAMP));
    batch.push_read(origin.unwrap_or(place), timestamp.unwrap_or(NO_TIMESTAMP), key, value, headers);
    let record = batch.records.last_mut().expect("just added");
    (record.origin, record.value, record.carries_state) = (origin, edited.unwrap_or(value), edited.is_some());

    record.output = output;
    if let Some(key) = letter.note(KEY) {
        let [key, headers] = [key, letter.note(HEADERS).flatten()].map(|part| batch.arena.push_bytes(part));
        batch.set_envelope(batch.records.len() as u32 - 1, key, headers);
    }

    let is_skipped = |&index: &usize| {
        output.is_some()
            || Some(index) <= maker
            || passed.has(index) && (edited.is_some() || !plan.operators[index].is_stateless())
    };
    let (skips, maker) = ((0..plan.operators.len()).filter(is_skipped).collect(), maker.map(|index| index as u16));
    batch.returns.push(Return { passed, skips, maker, time, removed_by: None });
    Ok(())
}
