//! One pipeline from within: its stages, its partitions and its checkpoints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{tally::OperatorTally, time};
use weir_engine::{
    Plan,
    meter::{Checkpointed, Meter, PartitionReading, Readings},
};

use super::Trend;

/// Below this share of a core, no stage is worth pointing at.
const NOTICEABLE: f64 = 0.05;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// The source, each operator, and the sinks as one.
    pub stages: Vec<Stage>,
    pub watermark: Option<String>,
    /// The partition that the watermark waits for, as `TOPIC:PARTITION`.
    pub held_back_by: Option<String>,
    pub partitions: Vec<PartitionActivity>,
    /// The latest first.
    pub checkpoints: Vec<Checkpoint>,
}

/// Its rates are in records a second, committed or not.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Stage {
    /// Null for the source and the sinks.
    pub operator: Option<String>,
    /// The topics, the plugin or the sinks.
    pub detail: String,
    pub rate_in: f64,
    pub rate_out: f64,
    /// Dropped on purpose, or taken into a result.
    pub rate_removed: f64,
    pub rate_dead: f64,
    /// The seconds that it takes each second, on all threads together.
    pub busy: f64,
    pub is_busiest: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PartitionActivity {
    pub topic: String,
    pub partition: i32,
    /// The next offset to read, as committed; and as it is now.
    pub position: i64,
    pub read: i64,
    pub end: i64,
    pub lag: u64,
    pub watermark: Option<String>,
    /// It is quiet, and left out of the watermark.
    pub idle: bool,
    /// It is not read for now, since its time is far ahead of the others'.
    pub paced: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Checkpoint {
    pub id: String,
    pub time: String,
    /// From its barrier to its commit.
    pub seconds: f64,
    pub read: u64,
    pub written: u64,
    pub state_bytes: u64,
    /// The part of the state that it wrote.
    pub stored_bytes: u64,
}

impl Activity {
    pub fn of(plan: &Plan, meter: &Meter, trend: &Trend) -> Self {
        let readings = meter.read();
        let partition = |own: &PartitionReading| PartitionActivity {
            topic: own.topic.clone(),
            partition: own.number,
            position: own.committed.0,
            read: own.read.0,
            end: own.end.max(own.read).0,
            lag: own.lag(),
            watermark: own.watermark.map(time::display),
            idle: own.is_idle,
            paced: own.is_paced,
        };
        let checkpoint = |Checkpointed { id, time, took, read, written, state_bytes, stored_bytes }| {
            let (id, time, seconds) = (id.to_string(), time::display(time), took.as_secs_f64());
            Checkpoint { id, time, seconds, read, written, state_bytes, stored_bytes }
        };
        Self {
            stages: stages(plan, trend),
            watermark: readings.watermark.map(time::display),
            held_back_by: readings.slowest().filter(|_| plan.timed).map(PartitionReading::name),
            partitions: readings.partitions.iter().map(partition).collect(),
            checkpoints: meter.checkpoints().into_iter().map(checkpoint).collect(),
        }
    }
}

fn stages(plan: &Plan, trend: &Trend) -> Vec<Stage> {
    let stage = |operator, detail, counts: &dyn Fn(&Readings) -> OperatorTally| {
        let rate = |count: fn(OperatorTally) -> u64| trend.rate(|readings| count(counts(readings)) as f64);
        Stage {
            operator,
            detail,
            rate_in: rate(|own| own.received),
            rate_out: rate(|own| own.passed()),
            rate_removed: rate(|own| own.removed),
            rate_dead: rate(|own| own.rejected),
            busy: trend.rate(|readings| counts(readings).busy.as_secs_f64()),
            is_busiest: false,
        }
    };
    let source = stage(None, plan.pipeline.source.to_string(), &|Readings { tally, source_busy, .. }| OperatorTally {
        received: tally.read,
        rejected: tally.dead_at_source,
        busy: *source_busy,
        ..Default::default()
    });
    let operators = plan.operators.iter().map(|operator| {
        let (id, pin) = (&operator.spec.id, &operator.plugin.pin);
        let counts = |readings: &Readings| readings.tally.operator(id).cloned().unwrap_or_default();
        stage(Some(id.clone()), format!("{} {}", pin.name, pin.version), &counts)
    });
    let sinks = stage(None, plan.pipeline.describe_sinks(), &|Readings { tally, sink_busy, .. }| OperatorTally {
        received: tally.written + tally.withheld + tally.dead_at_sinks,
        removed: tally.withheld,
        rejected: tally.dead_at_sinks,
        busy: *sink_busy,
        ..Default::default()
    });
    let mut all: Vec<_> = [source].into_iter().chain(operators).chain([sinks]).collect();
    if let Some(busiest) = all.iter_mut().max_by(|one, other| one.busy.total_cmp(&other.busy)) {
        busiest.is_busiest = busiest.busy >= NOTICEABLE;
    }
    all
}
