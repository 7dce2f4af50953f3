//! A dead letter is the record as it was read, with Kafka Connect's error headers and Weir's after its own.

use weir_core::batch::{Batch, DeadLetter, NO_TIMESTAMP, Stage};
use weir_io::{
    Fault, Result,
    kafka::{Destination, Outgoing, Writer},
};

use crate::Plan;

pub fn write(
    writer: &mut Writer,
    topic: usize,
    destination: &Destination,
    plan: &Plan,
    batch: &Batch,
    dead: &DeadLetter,
) -> Result<()> {
    let (record, arena) = (&batch.records[dead.record as usize], &batch.arena);
    let operator = |index: u16| &plan.operators[usize::from(index)].spec;
    let (stage, class, rejecter) = match dead.stage {
        Stage::Source => ("VALUE_CONVERTER", "source", None),
        Stage::Operator(index) => ("TRANSFORMATION", &*operator(index).plugin, Some(operator(index))),
        Stage::Sink => ("TASK_PUT", "kafka", None),
    };
    let origin = record.origin.map(|origin| (&batch.partitions[origin.partition as usize], origin.offset));
    let added = [
        ("__connect.errors.topic", origin.map(|(partition, _)| partition.topic_name.to_string())),
        ("__connect.errors.partition", origin.map(|(partition, _)| partition.number.to_string())),
        ("__connect.errors.offset", origin.map(|(_, offset)| offset.to_string())),
        ("__connect.errors.connector.name", Some(plan.pipeline.name.clone())),
        ("__connect.errors.task.id", Some("0".into())),
        ("__connect.errors.stage", Some(stage.into())),
        ("__connect.errors.class.name", Some(class.into())),
        ("__connect.errors.exception.class.name", Some(dead.reason.clone())),
        ("__connect.errors.exception.message", Some(dead.message.clone())),
        ("weir.reason", Some(dead.reason.clone())),
        ("weir.timestamp", (record.timestamp != NO_TIMESTAMP).then(|| record.timestamp.to_string())),
        ("weir.operator", rejecter.map(|operator| operator.id.clone())),
        ("weir.made-by", record.maker.map(|index| operator(index).id.clone())),
    ];
    let headers = || {
        let added = added.iter().filter_map(|(name, value)| Some((name.as_bytes(), Some(value.as_ref()?.as_bytes()))));
        arena.headers(record.headers).chain(added)
    };

    let (key, value) = (arena.bytes(record.key), arena.bytes(record.original));
    let bytes = record.key.size() + record.original.size() + Destination::header_bytes(headers());
    if let Some((_, why)) = destination.refusal(bytes, key.is_some(), None, 0) {
        let place = batch.place_of(dead.record).unwrap_or_else(|| "a result".into());
        return Err(Fault::fatal(format_args!(
            "the dead letter for {place} cannot be written: {why}. Change that topic's settings"
        )));
    }
    let lane = origin.map_or(0, |(partition, _)| partition.number as u32);
    writer.send(Outgoing { topic, lane, timestamp: None, key, value, headers: headers() })
}
