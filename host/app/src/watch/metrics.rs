//! Prometheus metrics. They are worked out when they are asked for, so the records pay nothing for them.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use prometheus::{
    TextEncoder,
    proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType},
};
use weir_engine::{
    Library,
    meter::{CHECKPOINT_BOUNDS, CheckpointTimes},
    run::Handle,
};

use crate::serve::State;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Subject {
    pub name: String,
    pub state: State,
    pub handle: Option<Arc<Handle>>,
    pub upgrade_failed: bool,
}

type Labels<'a> = &'a [(&'a str, &'a str)];

/// By name, without `weir_`.
#[derive(Default)]
struct Families(BTreeMap<&'static str, MetricFamily>);

pub fn render(library: &Library, pipelines: impl IntoIterator<Item = Subject>) -> Result<String> {
    let mut all = Families::default();
    all.add("build_info", "Always 1", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    pipelines.into_iter().for_each(|subject| describe(&mut all, library, &subject));
    // The default registry has those of the process.
    let all: Vec<_> = all.0.into_values().chain(prometheus::gather()).collect();
    Ok(TextEncoder.encode_to_string(&all)?)
}

fn describe(all: &mut Families, library: &Library, Subject { name, state, handle, upgrade_failed }: &Subject) {
    let mut add = |metric, help, labels: Labels, value: f64| {
        all.add(metric, help, &[&[("pipeline", &**name)], labels].concat(), value)
    };
    for each in State::ALL {
        let labels = [("state", &*each.to_string().to_lowercase())];
        add("pipeline_state", "1 for the state that the pipeline is in", &labels, f64::from(each == *state));
    }
    add("upgrade_failed", "1 if the last upgrade was taken back", &[], f64::from(*upgrade_failed));
    let Some(handle) = handle else { return };
    let (readings, status, memory) = (handle.meter.read(), handle.status(), library.memory(name));
    let (tally, seconds) = (&readings.tally, |time: i64| time as f64 / 1000.0);

    let is_waiting = *state != State::Failed && readings.waits.len() + handle.outages().len() > 0;
    add("pipeline_waiting", "1 while a server that the pipeline needs is away", &[], f64::from(is_waiting));
    add("recoveries_total", "Returns to the last checkpoint", &[], readings.recoveries as f64);
    add("records_read_total", "Records read from the source", &[], tally.read as f64);
    add("records_written_total", "Records given to the sinks", &[], tally.written as f64);
    add("records_withheld_total", "Results from before emit_from", &[], tally.withheld as f64);
    add("records_dead_total", "Dead letters of any reason", &[], tally.dead() as f64);
    for (reason, &count) in &tally.dead_letters {
        add("dead_letters_total", "Dead letters by reason", &[("reason", reason)], count as f64);
    }
    add("source_busy_seconds_total", "Time spent decoding", &[], readings.source_busy.as_secs_f64());
    add("sink_busy_seconds_total", "Time spent encoding and writing", &[], readings.sink_busy.as_secs_f64());
    add("plugin_memory_bytes", "Memory that the pipeline's plugins use", &[], memory.used as f64);
    add("plugin_memory_limit_bytes", "Memory that they could grow to now", &[], (memory.used + memory.room) as f64);

    for operator in status.plan.iter().flat_map(|plan| &plan.operators) {
        let (id, pin) = (("operator", &*operator.spec.id), &operator.plugin.pin);
        let own = tally.operator(id.1).cloned().unwrap_or_default();
        add(
            "operator_info",
            "Always 1",
            &[id, ("plugin", &pin.name), ("version", &format!("{:.64}", pin.version))],
            1.0,
        );
        add("operator_records_received_total", "Records given to the operator", &[id], own.received as f64);
        add(
            "operator_records_removed_total",
            "Records that it dropped or took into a result",
            &[id],
            own.removed as f64,
        );
        add("operator_records_made_total", "Records that it made", &[id], own.made as f64);
        add("operator_busy_seconds_total", "Time in its plugin and its lookups", &[id], own.busy.as_secs_f64());
        for (counter, &count) in &own.counters {
            add("operator_events_total", "The plugin's own counters", &[id, ("name", counter)], count as f64);
        }
    }
    if let Some((manifest, time)) = &status.checkpoint {
        add("last_checkpoint_timestamp_seconds", "When the last checkpoint was committed", &[], seconds(*time));
        for own in &manifest.operators {
            add(
                "operator_state_bytes",
                "Its state in the last checkpoint",
                &[("operator", &own.id)],
                own.bytes() as f64,
            );
        }
    }
    // A failed pipeline no longer asks where its partitions end.
    for own in readings.partitions.iter().filter(|_| *state != State::Failed) {
        let labels = [("topic", &*own.topic), ("partition", &own.number.to_string())];
        add(
            "partition_lag_records",
            "Offsets from the last checkpoint to the partition's end",
            &labels,
            own.lag() as f64,
        );
    }
    if let Some(time) = readings.watermark {
        add("watermark_timestamp_seconds", "The operators' watermark", &[], seconds(time));
    }
    all.add_checkpoints(name, &readings.checkpoint_times);
}

impl Families {
    /// A name that ends in `_total` is a counter's.
    fn add(&mut self, name: &'static str, help: &str, labels: Labels, value: f64) {
        if name.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            self.push(name, help, MetricType::COUNTER, labels).set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            self.push(name, help, MetricType::GAUGE, labels).set_gauge(gauge);
        }
    }

    fn add_checkpoints(&mut self, pipeline: &str, times: &CheckpointTimes) {
        let bucket = |(bound, count)| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            bucket
        };
        let mut histogram = Histogram::default();
        histogram.set_sample_count(times.count);
        histogram.set_sample_sum(times.sum.as_secs_f64());
        histogram.set_bucket(CHECKPOINT_BOUNDS.into_iter().zip(times.within).map(bucket).collect());
        let (help, labels) = ("Time from a checkpoint's barrier to its commit", [("pipeline", pipeline)]);
        self.push("checkpoint_duration_seconds", help, MetricType::HISTOGRAM, &labels).set_histogram(histogram);
    }

    fn push(&mut self, name: &'static str, help: &str, kind: MetricType, labels: Labels) -> &mut Metric {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("weir_{name}"));
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family
        });
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(crate::commands::printable(value));
            pair
        };
        family.mut_metric().push_mut(Metric::from_label(labels.iter().map(pair).collect()))
    }
}
