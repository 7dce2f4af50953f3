use weir_core::{
    batch::{Batch, DeadLetter, NO_TIMESTAMP, Stage},
    pipeline::Logged,
};
use weir_io::{
    Fault, Result,
    kafka::{Destination, Outgoing, Writer},
};

use super::*;
use crate::{ASKED_FOR, Plan};

/// Of a record in the log.
const SHOWN_BYTES: usize = 1000;

pub fn write(
    writer: &mut dyn Writer,
    topic: usize,
    destination: &Destination,
    (plan, task): (&Plan, u32),
    batch: &Batch,
    dead: &DeadLetter,
) -> Result<()> {
    let (record, arena) = (&batch.records[dead.record as usize], &batch.arena);
    let earlier = batch.earlier_envelope(dead.record);
    let (own_key, own_headers) = earlier.unwrap_or((record.key, record.headers));
    let (key, value) = (arena.bytes(own_key), arena.bytes(record.original));
    let notes = notes(plan, task, batch, dead);
    let headers = |edited: Option<_>| {
        let notes = notes.iter().filter_map(|(name, value)| Some((name.as_bytes(), Some(value.as_ref()?.as_bytes()))));
        let envelope = earlier.and(edited).into_iter().flat_map(|_| [(KEY, record.key), (HEADERS, record.headers)]);
        let envelope = envelope.map(|(name, part)| (name.as_bytes(), arena.bytes(part)));
        arena
            .headers(own_headers)
            .chain(notes)
            .chain(record.carries_state.then_some((VALUE.as_bytes(), edited)))
            .chain(envelope)
    };
    let refusal = |edited| {
        let bytes = own_key.size() + record.original.size() + Destination::header_bytes(headers(edited));
        destination.refusal(bytes, key.is_some(), None, 0)
    };
    let edited = arena.bytes(record.value).filter(|&edited| record.carries_state && refusal(Some(edited)).is_none());

    let place = || batch.place_of(dead.record).unwrap_or_else(|| "a result".into());
    if let Some((_, why)) = refusal(edited) {
        return Err(Fault::fatal(format_args!(
            "the dead letter for {} cannot be written: {why}. Change that topic's settings",
            place()
        )));
    }
    let (reason, message, bytes) = (&dead.reason, dead.message.escape_debug(), value.unwrap_or_default());
    match plan.pipeline.dead_letters.log {
        Logged::Nothing => {}
        Logged::Reason => tracing::warn!(target: ASKED_FOR, "{} is a dead letter ({reason})", place()),
        Logged::Record => {
            let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]);
            tracing::warn!(target: ASKED_FOR, "{} is a dead letter ({reason}): {message}: {shown:?}", place());
        }
    }
    let lane = record.origin.map_or(0, |origin| batch.partitions[origin.partition as usize].number as u32);
    writer.send(Outgoing { topic, lane, timestamp: None, key, value, headers: &mut headers(edited) })
}

/// The headers that are text. One with no value is left out.
fn notes(plan: &Plan, task: u32, batch: &Batch, dead: &DeadLetter) -> [(&'static str, Option<String>); 17] {
    let (record, back) = (&batch.records[dead.record as usize], batch.returns.get(dead.record as usize));
    let operator = |index: u16| &plan.operators[usize::from(index)].spec;
    let (stage, class, rejecter, reached) = match dead.stage {
        Stage::Source => ("VALUE_CONVERTER", "source", None, 0),
        Stage::Operator(index) => ("TRANSFORMATION", &*operator(index).plugin, Some(operator(index)), index.into()),
        Stage::Sink => (AT_SINK, "kafka", None, plan.operators.len()),
    };
    let origin = record.origin.map(|origin| (&batch.partitions[origin.partition as usize], origin.offset));
    let maker = record.maker.or(back.and_then(|back| back.maker));
    let has_passed = |&index: &usize| index < reached || back.is_some_and(|back| back.passed.has(index));
    let passed: Vec<&str> =
        (0..plan.operators.len()).filter(has_passed).map(|index| &*operator(index as u16).id).collect();
    let time = batch.times.get(dead.record as usize).filter(|_| maker.is_some() || record.carries_state);
    [
        (ORIGIN[0], origin.map(|(partition, _)| partition.topic_name.to_string())),
        (ORIGIN[1], origin.map(|(partition, _)| partition.number.to_string())),
        (ORIGIN[2], origin.map(|(_, offset)| offset.to_string())),
        (PIPELINE, Some(plan.pipeline.name.clone())),
        ("__connect.errors.task.id", Some(task.to_string())),
        (STAGE, Some(stage.into())),
        ("__connect.errors.class.name", Some(class.into())),
        ("__connect.errors.exception.class.name", Some(dead.reason.clone())),
        (MESSAGE, Some(dead.message.clone())),
        (REASON, Some(dead.reason.clone())),
        (TIMESTAMP, (record.timestamp != NO_TIMESTAMP).then(|| record.timestamp.to_string())),
        (OPERATOR, rejecter.map(|operator| operator.id.clone())),
        (
            OUTPUT,
            record
                .output
                .filter(|_| dead.stage == Stage::Sink)
                .map(|index| plan.side_outputs[usize::from(index)].clone()),
        ),
        (OP, batch.op(dead.record).map(|op| op.letter().to_owned())),
        (MADE_BY, maker.map(|index| operator(index).id.clone())),
        (PASSED, (dead.stage != Stage::Source || !passed.is_empty()).then(|| passed.join(","))),
        (EVENT_TIME, back.and_then(|back| back.time).or(time.map(|times| times.event)).map(|time| time.to_string())),
    ]
}
