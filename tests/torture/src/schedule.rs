//! Chooses the faults of each round.

use anyhow::Result;
use fastrand::Rng;

use crate::faults::Kind;

const MOST_AT_ONCE: usize = 7;
/// In this part of a run no host is ended, so that a leak can show.
const LONG_LIFE: std::ops::Range<f64> = 0.2..0.8;

pub fn only_ends_hosts(only: &[Kind]) -> bool {
    !only.is_empty() && only.iter().all(|kind| kind.ends_a_host())
}

pub struct Schedule {
    kinds: Vec<Kind>,
    /// Those that have not counted yet. They go first.
    untried: Vec<Kind>,
}

impl Schedule {
    pub fn new(only: &[Kind]) -> Self {
        let kinds = if only.is_empty() { Kind::all() } else { only };
        Self { kinds: kinds.to_vec(), untried: kinds.to_vec() }
    }

    pub fn has_tried_all(&self) -> bool {
        self.untried.is_empty()
    }

    pub fn count(&mut self, kind: Kind) {
        self.untried.retain(|&own| own != kind);
    }

    /// In the order of injection. `done` is the share of the run that is over. It is empty if none is possible now.
    pub fn choose(&self, done: f64, random: &mut Rng, is_possible: impl Fn(Kind) -> Result<bool>) -> Result<Vec<Kind>> {
        let spares_hosts = LONG_LIFE.contains(&done) && !only_ends_hosts(&self.kinds);
        let allowed = self.kinds.iter().filter(|kind| !(spares_hosts && kind.ends_a_host()));
        let weighted = allowed.flat_map(|&kind| std::iter::repeat_n(kind, kind.weight()));
        let (mut candidates, most) = match self.has_tried_all() {
            true => (weighted.collect(), random.usize(1..=MOST_AT_ONCE)),
            false => (self.untried.clone(), MOST_AT_ONCE),
        };
        random.shuffle(&mut candidates);
        let mut chosen = Vec::<Kind>::new();
        for kind in candidates {
            if chosen.len() < most && chosen.iter().all(|own| own.target() != kind.target()) && is_possible(kind)? {
                chosen.push(kind);
            }
        }
        chosen.sort();
        Ok(chosen)
    }
}
