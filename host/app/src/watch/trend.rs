//! A pipeline's readings over time.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use schemars::JsonSchema;
use serde::Serialize;
use weir_core::{Millis, tally::Tally};
use weir_engine::{
    meter::{Meter, Readings},
    run::Handle,
};

pub const TICK: Duration = Duration::from_secs(1);
/// A rate is taken over this many ticks, and so often a point is kept.
const SPAN: usize = 5;
/// An hour's.
const POINTS: usize = 720;

#[derive(Default)]
pub struct Trend {
    /// That of the run which all but `points` are of.
    meter: Weak<Meter>,
    /// The oldest first, without their partitions.
    recent: VecDeque<(Instant, Readings)>,
    ticks: usize,
    /// Since the last point. Lag falls at each checkpoint, so single readings would rise and fall with the beat of the two.
    highest_lag: Option<u64>,
    points: VecDeque<Point>,
    pub(super) last_input: Option<Millis>,
    /// When a record last reached the sinks, and the counts then.
    pub(super) last_output: Option<(Millis, Tally)>,
}

/// What is null was not known at that time.
#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Point {
    /// In milliseconds since 1970.
    time: Millis,
    /// In records a second.
    read: f64,
    written: f64,
    dead: f64,
    /// The highest since the point before.
    lag: Option<u64>,
    /// How far the watermark was behind the clock.
    watermark_delay_seconds: Option<f64>,
    state_bytes: Option<u64>,
    checkpoint_seconds: Option<f64>,
}

impl Trend {
    /// Call it at every tick. `handle` is None unless the pipeline is alive.
    pub fn tick(&mut self, handle: Option<&Handle>) {
        let (time, meter) =
            (weir_engine::now(), handle.map(|handle| Arc::downgrade(&handle.meter)).unwrap_or_default());
        if !meter.ptr_eq(&self.meter) {
            let recent = [(Instant::now() - TICK, Readings::default())].into();
            *self = Self { meter, recent, points: std::mem::take(&mut self.points), ..Self::default() };
        }
        let mut readings = handle.map(|handle| handle.meter.read()).unwrap_or_default();
        self.highest_lag = self.highest_lag.max((!readings.partitions.is_empty()).then(|| readings.lag()));
        let (read, written) = self.recent.back().map_or((0, 0), |(_, last)| (last.tally.read, last.tally.written));
        if readings.tally.read > read {
            self.last_input = Some(time);
        }
        if readings.tally.written > written {
            self.last_output = Some((time, readings.tally.clone()));
        }
        let (watermark, checkpoints) = (readings.watermark, readings.checkpoint_times.clone());
        readings.partitions = Vec::new();
        self.recent.push_back((Instant::now(), readings));
        self.recent.drain(..self.recent.len().saturating_sub(SPAN + 1));

        if self.ticks.is_multiple_of(SPAN) {
            let checkpoint = handle.and_then(|handle| handle.status().checkpoint);
            self.points.push_back(Point {
                time,
                read: self.rate(|readings| readings.tally.read as f64),
                written: self.rate(|readings| readings.tally.written as f64),
                dead: self.rate(|readings| readings.tally.dead() as f64),
                lag: self.highest_lag.take(),
                watermark_delay_seconds: watermark.map(|watermark| (time - watermark) as f64 / 1000.0),
                state_bytes: checkpoint.map(|(manifest, _)| manifest.state_bytes()),
                checkpoint_seconds: (checkpoints.count > 0).then_some(checkpoints.last.as_secs_f64()),
            });
            self.points.drain(..self.points.len().saturating_sub(POINTS));
        }
        self.ticks += 1;
    }

    /// How much a count has grown each second, lately.
    pub fn rate(&self, count: impl Fn(&Readings) -> f64) -> f64 {
        match self.recent.front().zip(self.recent.back()) {
            Some(((from, old), (to, new))) if from < to => {
                ((count(new) - count(old)).max(0.0) / (*to - *from).as_secs_f64() * 1000.0).round() / 1000.0
            }
            _ => 0.0,
        }
    }

    /// False until the first tick of a new run.
    pub fn is_of(&self, meter: &Arc<Meter>) -> bool {
        self.meter.ptr_eq(&Arc::downgrade(meter))
    }

    pub fn points(&self) -> Vec<Point> {
        self.points.iter().cloned().collect()
    }
}
