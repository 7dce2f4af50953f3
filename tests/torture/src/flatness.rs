//! Whether a host's memory, threads and open files stay flat through its life.

use std::{collections::BTreeMap, fmt};

use anyhow::{Result, ensure};
use weir_rig::usage;

use crate::report::median;

/// A process is judged if it has lived through this many faults.
const LONG_LIFE: usize = 100;
/// A run of this many faults has such a process for each pipeline.
pub const LONG_RUN: usize = 250;
/// A life is cut into so many parts, of which the first is the warm-up.
const PARTS: usize = 5;

struct Measure {
    name: &'static str,
    read: fn(u32) -> u64,
    /// The most that it may grow to.
    limit: fn(u64) -> u64,
}

const MEASURES: [Measure; 3] = [
    Measure {
        name: "resident MiB",
        read: |id| usage::memory_mib(id, "VmRSS"),
        limit: |before| before + before / 7 + 8,
    },
    Measure { name: "threads", read: usage::threads, limit: |before| before + 4 },
    Measure { name: "open files", read: usage::open_files, limit: |before| before + 6 },
];

/// By the name of the process.
#[derive(Default)]
pub struct Usage(BTreeMap<String, Life>);

#[derive(Default)]
struct Life {
    faults: usize,
    /// One after each round.
    samples: Vec<[u64; MEASURES.len()]>,
}

impl Life {
    /// The median of each part.
    fn trend(&self, measure: usize) -> [u64; PARTS] {
        let bound = |part| self.samples.len() * part / PARTS;
        std::array::from_fn(|part| median(self.samples[bound(part)..bound(part + 1)].iter().map(|own| own[measure])))
    }
}

impl Usage {
    pub fn sample(&mut self, name: &str, process: u32, faults: usize) {
        let life = self.0.entry(name.into()).or_default();
        life.faults += faults;
        life.samples.push(MEASURES.map(|measure| (measure.read)(process)));
    }

    fn long_lives(&self) -> impl Iterator<Item = (&String, &Life)> {
        self.0.iter().filter(|(_, life)| life.faults >= LONG_LIFE)
    }

    pub fn ensure_flat(&self, is_long_run: bool) -> Result<()> {
        ensure!(!is_long_run || self.long_lives().count() >= 2, "no host lived long enough to show a leak");
        for (name, life) in self.long_lives() {
            for (index, measure) in MEASURES.iter().enumerate() {
                let [_, early, .., late] = life.trend(index);
                let what = measure.name;
                ensure!(late <= (measure.limit)(early), "VIOLATION: the {what} of {name} grew from {early} to {late}");
            }
        }
        Ok(())
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.long_lives().next().is_none() {
            return writeln!(f, "No host lived through {LONG_LIFE} faults, so none is judged for leaks.");
        }
        for (name, life) in self.long_lives() {
            writeln!(f, "The host {name} lived through {} faults. The median of each fifth of that:", life.faults)?;
            for (index, measure) in MEASURES.iter().enumerate() {
                writeln!(f, "  {:14}{}", measure.name, life.trend(index).map(|own| format!("{own:>6}")).concat())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 100 rounds.
    fn is_flat(sample: fn(u64) -> [u64; 3]) -> bool {
        let life = Life { faults: 300, samples: (0..100).map(sample).collect() };
        Usage([("host".into(), life)].into()).ensure_flat(false).is_ok()
    }

    #[test]
    fn a_warm_up_and_spikes_are_no_leak() {
        assert!(is_flat(|round| [100 + round.min(15) * 10, if round.is_multiple_of(7) { 90 } else { 40 }, 60]));
    }

    #[test]
    fn steady_growth_of_any_measure_is_a_leak() {
        assert!(!is_flat(|round| [200 + round, 40, 60]));
        assert!(!is_flat(|round| [200, 40 + round / 10, 60]));
        assert!(!is_flat(|round| [200, 40, 60 + round / 5]));
    }

    #[test]
    fn a_long_run_fails_if_no_host_could_be_judged() {
        assert!(Usage::default().ensure_flat(true).is_err());
    }
}
