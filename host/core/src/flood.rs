//! Tells bad records, which are dead letters, from a wrong configuration, which must stop the pipeline.

use std::collections::VecDeque;

use crate::{
    batch::{Batch, DeadLetter, SET_ASIDE},
    pipeline::Tolerance,
};

const PROBATION: u32 = 1000;
const WINDOW: u64 = 10_000;
/// A flood is suspected from the first of these on. The second is how far suspicion can grow.
const SUSPICION: (f64, f64) = (8.0, 64.0);

pub struct FloodGuard {
    tolerance: Tolerance,
    /// How many records this configuration has seen, while all were dead letters and none was late.
    probation: Option<u32>,
    partitions: Vec<Recent>,
    /// What other tasks send is judged by its cut.
    cuts: Vec<Recent>,
    /// How many more of the latest records were bad than the tolerated share of them.
    excess: f64,
}

#[derive(Clone, Default)]
struct Recent {
    seen: u64,
    /// The value of `seen` at each dead letter in the window.
    dead: VecDeque<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Flood<'a> {
    pub finding: String,
    pub example: &'a DeadLetter,
}

impl FloodGuard {
    /// `probation` is `Some(0)` for a new configuration, or else what the last checkpoint stored.
    pub fn new(tolerance: Tolerance, probation: Option<u32>) -> Self {
        Self { tolerance, probation, partitions: Vec::new(), cuts: Vec::new(), excess: 0.0 }
    }

    pub fn begin_probation(&mut self) {
        self.probation = Some(0);
    }

    pub fn probation(&self) -> Option<u32> {
        self.probation
    }

    /// Whether records have lately been bad at a rate that, if it lasts, is a flood.
    pub fn is_suspected(&self) -> bool {
        self.excess >= SUSPICION.0
    }

    /// Judges the next batch, whose dead letters are in the order of their records.
    pub fn check<'a>(&mut self, batch: &'a Batch) -> Result<(), Flood<'a>> {
        let share = match (self.tolerance, batch.dead_letters.iter().find(|dead| dead.reason != SET_ASIDE)) {
            // These were known to be bad.
            _ if !batch.returns.is_empty() => return Ok(()),
            (Tolerance::Share(share), _) => share,
            (Tolerance::None, Some(example)) => return Err(Flood { finding: "a record is bad".into(), example }),
            (Tolerance::None | Tolerance::All, _) => return Ok(()),
        };
        let cut = batch.arrived.map(|(cut, _)| cut);
        let (lanes, count) =
            cut.map_or((&mut self.partitions, batch.partitions.len()), |cut| (&mut self.cuts, cut + 1));
        lanes.resize(lanes.len().max(count), Recent::default());
        let mut dead_letters = batch.dead_letters.iter().peekable();
        for (index, record) in batch.records[..batch.read()].iter().enumerate() {
            let dead = dead_letters.next_if(|dead| dead.record as usize == index);
            let Some(origin) = record.origin.filter(|_| record.maker.is_none()) else { continue };
            let recent = &mut lanes[cut.unwrap_or(origin.partition as usize)];
            recent.seen += 1;
            let Some(example) = dead else {
                self.probation = None;
                if self.excess > 0.0 {
                    self.excess -= share;
                }
                continue;
            };
            self.probation = self.probation.filter(|_| example.reason != "late").map(|seen| seen + 1);
            if self.probation >= Some(PROBATION) {
                return Err(Flood { finding: format!("the first {PROBATION} records are all bad"), example });
            }
            self.excess = SUSPICION.1.min(self.excess + 1.0 - share);
            recent.dead.push_back(recent.seen);
            while recent.dead.pop_front_if(|at| *at + WINDOW <= recent.seen).is_some() {}
            if recent.dead.len() as f64 > share * WINDOW as f64 {
                let (partition, of) = (&batch.partitions[origin.partition as usize], recent.seen.min(WINDOW));
                let from = cut.map_or_else(|| format!("of {partition}"), |_| "from other tasks".into());
                let finding = format!("{} of the last {of} records {from} are bad", recent.dead.len());
                return Err(Flood { finding, example });
            }
        }
        Ok(())
    }
}
