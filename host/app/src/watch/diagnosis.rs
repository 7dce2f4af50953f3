//! Says in words why a pipeline that is running makes no output.

use weir_core::{Millis, tally::Tally, time};
use weir_engine::{Plan, meter::Readings};
use weir_wit::duration;

use super::Trend;

/// For so long after the last input or output, there is more of it as far as a person cares.
const LATELY: Millis = 10_000;

/// None if it makes some. `committed` is what readers have been given.
pub fn why_no_output(plan: &Plan, readings: &Readings, committed: &Tally, trend: &Trend) -> Option<String> {
    let (now, none) = (weir_engine::now(), Tally::default());
    let (last_output, before) = trend.last_output.as_ref().map_or((None, &none), |(time, tally)| (Some(*time), tally));
    let interval = plan.pipeline.checkpoint_interval.as_millis() as Millis;
    if committed.written == 0 && readings.tally.written > 0 && interval > LATELY {
        let interval = duration::display(interval);
        return Some(format!("Its first output shows at the next checkpoint. They are {interval} apart."));
    }
    if readings.tally.written > before.written || last_output.is_some_and(|time| now - time < LATELY) {
        return None;
    }
    let has_input = trend.last_input.is_some_and(|time| now - time < LATELY);
    let swallowed = swallowed(plan, readings, before);
    let words = [(!has_input).then(|| no_input(plan, readings, trend.last_input)), swallowed];
    Some(words.into_iter().flatten().collect::<Vec<_>>().join(" ")).filter(|words| !words.is_empty())
}

fn no_input(plan: &Plan, readings: &Readings, last_input: Option<Millis>) -> String {
    let (source, since) = (&plan.pipeline.source, last_input.map(|time| format!(" since {}", moment(time))));
    let is_unread = |own: &&weir_engine::meter::PartitionReading| own.read < own.end && !own.is_paced;
    match readings.partitions.iter().find(is_unread) {
        _ if readings.batches_in_flight > 0 => "It is still working on the records that it last read.".into(),
        Some(partition) => format!(
            "{} has records that cannot be read yet. If that lasts, a producer has left a transaction open there.",
            partition.name()
        ),
        None => format!("No record has come from {source}{}.", since.unwrap_or(" since it started".into())),
    }
}

/// Names the first stage that has taken records since the last output, and let none through.
fn swallowed(plan: &Plan, readings: &Readings, before: &Tally) -> Option<String> {
    let (tally, name) = (readings.tally.since(before), &plan.pipeline.name);
    let dead = |stage: &str, count: u64| {
        let reasons: Vec<_> = tally.dead_letters.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        format!(
            "{stage} made dead letters of all {count} records ({}). See `weir dlq {name} --show`.",
            reasons.join(", ")
        )
    };
    if tally.read > 0 && tally.dead_at_source == tally.read {
        return Some(dead("The source", tally.read));
    }
    for operator in &plan.operators {
        let id = &operator.spec.id;
        match tally.operator(id).filter(|own| own.received > 0 && own.passed() == 0) {
            Some(own) if own.rejected == own.received => return Some(dead(&format!("`{id}`"), own.rejected)),
            Some(own) => {
                let taken = format!("`{id}` has taken {} records and let none out.", own.received);
                return Some(match &*operator.plugin.pin.name {
                    "window" => {
                        format!("{taken} Its windows close when the watermark passes them. {}", watermark(readings))
                    }
                    "dedup" => format!("{taken} They repeat keys that it has seen."),
                    _ if operator.needs.time => format!("{taken} {}", watermark(readings)),
                    _ => taken,
                });
            }
            None => {}
        }
    }
    match (tally.withheld, tally.dead_at_sinks) {
        (0, 0) => None,
        (0, refused) => Some(dead("The sinks", refused)),
        (withheld, _) => Some(format!("Its last {withheld} results are from before `emit_from`.")),
    }
}

fn watermark(readings: &Readings) -> String {
    let at = readings
        .watermark
        .map_or("There is no watermark yet".into(), |time| format!("The watermark is at {}", moment(time)));
    match readings.slowest() {
        None => {
            format!("{at}. All partitions are idle, so it waits for a later record, or for `time.advance_when_quiet`.")
        }
        Some(slowest) if slowest.watermark.is_none() && slowest.lag() == 0 => {
            format!(
                "{at}: it waits for {}, which has had no record, until that has been quiet for `time.idle`.",
                slowest.name()
            )
        }
        Some(slowest) => format!("{at}, held back by {}.", slowest.name()),
    }
}

fn moment(time: Millis) -> String {
    time::display(time - time.rem_euclid(1000))
}
