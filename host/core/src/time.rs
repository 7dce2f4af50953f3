//! Event time and watermarks.

use serde::{Deserialize, Serialize};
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

impl Activity {
    /// Whether none of so many partitions counts for the lowest watermark.
    pub fn is_idle(&self, partitions: usize) -> bool {
        match self {
            Self::Ended => false,
            Self::All | Self::Reached(_) => partitions == 0,
            Self::Except(out) => out.iter().all(|&out| out),
            Self::QuietUntil(_) => true,
        }
    }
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

/// What a task tells the others at a cut. It holds for all that the task sends after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// Of its operators before the cut.
    pub watermark: Millis,
    /// All its partitions are, so it is left out of the lowest as they would be.
    pub is_idle: bool,
    /// The lowest watermark of its partitions that have more to read, for the others to keep abreast of.
    pub pace: Millis,
}

impl Notice {
    pub fn at(watermark: Millis) -> Self {
        Self { watermark, is_idle: false, pace: START_OF_TIME }
    }
}

/// One task's time after a cut. The tasks are to it what the partitions are to [`Watermarks`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CutClock {
    /// By task, this one too.
    pub notices: Vec<Notice>,
    /// It never goes back.
    pub watermark: Millis,
}

impl CutClock {
    /// A record keeps the watermark that it was given at its source, so it is late just as it would be on one task. This
    /// one is higher only if the record's task was idle.
    pub fn stamp(&self, batch: &mut Batch) {
        for &record in if batch.times.is_empty() { &[][..] } else { &batch.live } {
            let times = &mut batch.times[record as usize];
            (times.watermark, times.stream) = (times.watermark.max(self.watermark), times.stream.max(self.watermark));
        }
    }

    pub fn hear(&mut self, notices: impl IntoIterator<Item = (u32, Notice)>) {
        notices.into_iter().for_each(|(task, notice)| self.notices[task as usize] = notice);
        let active = self.notices.iter().filter(|notice| !notice.is_idle).map(|notice| notice.watermark).min();
        let reached = active.or(self.notices.iter().map(|notice| notice.watermark).max());
        self.watermark = self.watermark.max(reached.unwrap_or(START_OF_TIME));
    }
}
