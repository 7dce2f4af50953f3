//! Shows each record as it came, and after each operator.

use std::io::{self, Write};

use weir_core::{
    batch::{Batch, Record, Sighting, Stage},
    format::Format,
};
use weir_engine::Plan;
use weir_wit::Kind;

use super::envelope;
use crate::commands::printable;

/// For a traced batch of at most one source record. `is_file` if offsets are line numbers.
pub fn write(out: &mut impl Write, plan: &Plan, batch: &Batch, is_file: bool) -> io::Result<()> {
    let show = |record: &Record| {
        let output = record.output.map(|index| &*plan.side_outputs[usize::from(index)]);
        let is_bare = output.is_none() && record.key.size() + record.headers.size() == 0;
        let plain = envelope::show_plain(&batch.arena, record.value).filter(|_| is_bare);
        printable(&plain.map_or_else(|| envelope::show(&batch.arena, record, output), str::to_owned))
    };
    // How each record was last shown.
    let mut shown = vec![None; batch.records.len()];
    match batch.records[..batch.read()].first().and_then(|record| Some((record, record.origin?))) {
        Some((record, origin)) => {
            let (key, headers) = batch.earlier_envelope(0).unwrap_or((record.key, record.headers));
            let is_json = plan.pipeline.source.topics[batch.topic_of(0)].format != Format::Raw
                && weir_formats::json::validate(batch.arena.get(record.original).bytes).is_ok();
            let value = if is_json { record.original.of_kind(Kind::Json) } else { record.original };
            let place = if is_file { Some(format!("line {}", origin.offset)) } else { batch.address_of(0) };
            let read = show(&Record { key, headers, value, output: None, ..*record });
            writeln!(out, "{}: {}", place.unwrap_or_default(), shown[0].insert(read))?;
        }
        None if batch.sightings.is_empty() && batch.dead_letters.is_empty() => {}
        None => writeln!(out, "as the watermark moves:")?,
    }

    let width = plan.operators.iter().map(|operator| operator.spec.id.len()).fold("source".len(), usize::max);
    let operators = (0..).zip(&plan.operators).map(|(index, operator)| (Stage::Operator(index), &*operator.spec.id));
    for (stage, name) in [(Stage::Source, "source")].into_iter().chain(operators).chain([(Stage::Sink, "sink")]) {
        let own = batch.sightings.iter().filter(|sighting| Stage::Operator(sighting.operator as u16) == stage);
        for &Sighting { record, after, op, .. } in own {
            let letter = op.map(|op| format!("({}) ", op.letter())).unwrap_or_default();
            let after = after.as_ref().map(|after| format!("{letter}{}", show(after)));
            match (std::mem::replace(&mut shown[record as usize], after.clone()), after) {
                (Some(before), None) if record as usize >= batch.read() => {
                    writeln!(out, "  {name:width$}  removed {before}")
                }
                (_, None) => writeln!(out, "  {name:width$}  removed"),
                (None, Some(after)) => writeln!(out, "  {name:width$}  made {after}"),
                (Some(before), Some(after)) if before == after => writeln!(out, "  {name:width$}  unchanged"),
                (Some(_), Some(after)) => writeln!(out, "  {name:width$}  {after}"),
            }?;
        }
        for dead in batch.dead_letters.iter().filter(|dead| dead.stage == stage) {
            writeln!(out, "  {name:width$}  dead letter ({}): {}", dead.reason, printable(&dead.message))?;
        }
    }
    Ok(())
}
