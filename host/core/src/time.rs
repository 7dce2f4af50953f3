//! Event time and watermarks.

pub use weir_wit::time::EVENT_TIMES;
use weir_wit::{batch::Times, duration};

use crate::{
    END_OF_TIME, Millis,
    batch::{Batch, NO_TIMESTAMP},
    pipeline::{TimeRules, Topic},
};

/// The watermark before any record.
pub const START_OF_TIME: Millis = Millis::MIN;

pub fn display(time: Millis) -> String {
    jiff::Timestamp::from_millisecond(time).map_or_else(|_| time.to_string(), |time| time.to_string())
}

/// A record's times before it meets its watermark. Its stream time is capped by its Kafka timestamp and the
/// host's clock, so that one wrong clock does not make its neighbours late.
#[inline]
pub fn cap(event: Millis, timestamp: Millis, now: Millis, rules: &TimeRules) -> Result<Times, String> {
    let by_timestamp = timestamp != NO_TIMESTAMP && timestamp < now;
    let cap = if by_timestamp { timestamp } else { now };
    if event.saturating_sub(cap) > rules.max_ahead {
        return Err(format!(
            "its time, {}, is ahead of {}, {}, by more than `time.max_ahead`, {}",
            display(event),
            if by_timestamp { "its Kafka timestamp" } else { "the host's clock" },
            display(cap),
            duration::display(rules.max_ahead),
        ));
    }
    Ok(Times { event, stream: event.min(cap), watermark: START_OF_TIME })
}

/// What the source knows of its partitions as of a batch's end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    /// Every partition may have more.
    #[default]
    All,
    /// For each partition, whether it is idle or drained and so left out of the lowest watermark.
    Except(Vec<bool>),
    /// All were idle at this time on the host's clock, which is to move their watermarks.
    QuietUntil(Millis),
    /// A test says that the watermark is at least this.
    Reached(Millis),
    /// No record will ever follow.
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watermarks {
    /// For each partition, its highest capped time less the delay.
    pub partitions: Vec<Millis>,
    /// The lowest of the active partitions'. It never goes back.
    pub operators: Millis,
}

impl Watermarks {
    /// For replayed dead letters, which move no watermark, and are late only for a window that has been emitted.
    pub fn stamp_returns(&self, batch: &mut Batch) {
        for times in &mut batch.times {
            (times.watermark, times.stream) = (self.operators, times.stream.max(self.operators));
        }
    }

    /// Gives each live record its watermark and stream time, and moves on past the batch.
    pub fn stamp(&mut self, batch: &mut Batch, topics: &[Topic], activity: &Activity) {
        self.partitions.resize(batch.partitions.len(), START_OF_TIME);
        let delay = |partition: usize| topics[batch.partitions[partition].topic].time.delay;
        for &record in &batch.live {
            let Some(origin) = batch.records[record as usize].origin else { continue };
            let (partition, times) = (origin.partition as usize, &mut batch.times[record as usize]);
            let own = &mut self.partitions[partition];
            times.watermark = self.operators.max(*own);
            *own = (times.stream - delay(partition)).max(*own);
            times.stream = times.stream.max(times.watermark);
        }

        let all = self.partitions.iter().copied();
        let reached = match activity {
            Activity::All => all.min(),
            // With none active, the highest: the same as if they had gone idle one by one, the lowest first.
            Activity::Except(out) => {
                all.clone().zip(out).filter(|(_, out)| !**out).map(|(own, _)| own).min().or(all.max())
            }
            Activity::QuietUntil(now) => all.max().max((0..self.partitions.len()).map(|each| now - delay(each)).min()),
            Activity::Reached(watermark) => all.min().max(Some(*watermark)),
            Activity::Ended => Some(END_OF_TIME),
        };
        self.operators = self.operators.max(reached.unwrap_or(START_OF_TIME));
    }
}
