//! Keeps partitions abreast in a back-fill.
//!
//! What a partition has read beyond the slowest one's watermark can neither close nor expire, so it is the
//! number of such records that is limited, not their distance in time.

use std::collections::VecDeque;

use crate::{Millis, batch::Batch, time::START_OF_TIME};

#[derive(Default)]
pub struct Pace(Vec<Lead>);

#[derive(Clone)]
struct Lead {
    watermark: Millis,
    /// Runs of records that are still ahead: the watermark after each, and its length.
    runs: VecDeque<(Millis, usize)>,
    records: usize,
}

impl Pace {
    /// Notes a batch, and the partitions' watermarks after it.
    pub fn observe(&mut self, batch: &Batch, watermarks: &[Millis]) {
        self.0.resize(watermarks.len(), Lead { watermark: START_OF_TIME, runs: VecDeque::new(), records: 0 });
        let mut counts = vec![0; watermarks.len()];
        batch.records.iter().flat_map(|record| record.origin).for_each(|origin| counts[origin.partition as usize] += 1);
        for ((lead, &watermark), count) in self.0.iter_mut().zip(watermarks).zip(counts) {
            lead.watermark = watermark;
            lead.records += count;
            lead.runs.extend((count > 0).then_some((watermark, count)));
        }
    }

    /// Updates which partitions to pause, and gives the watermark that they keep abreast of. One that is at its end keeps
    /// no other paused.
    pub fn decide(&mut self, at_end: &[bool], paused: &mut [bool]) -> Millis {
        self.0.resize(at_end.len(), Lead { watermark: START_OF_TIME, runs: VecDeque::new(), records: 0 });
        let limit = (1_000_000 / self.0.len().max(1)).clamp(10_000, 100_000);
        let lagging = self.0.iter().zip(at_end).filter(|(_, at_end)| !**at_end);
        let slowest = lagging.map(|(lead, _)| lead.watermark).min().unwrap_or(Millis::MAX);
        for (lead, paused) in self.0.iter_mut().zip(paused) {
            while let Some((_, count)) = lead.runs.pop_front_if(|(watermark, _)| *watermark <= slowest) {
                lead.records -= count;
            }
            *paused = lead.records > if *paused { limit / 4 } else { limit };
        }
        slowest
    }
}
