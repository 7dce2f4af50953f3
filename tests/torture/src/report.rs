//! What a run did and found.

use std::{collections::BTreeMap, fmt, time::Duration};

use crate::{Kind, checker::Found, flatness::Usage};

#[derive(Default)]
pub struct Report {
    /// For each fault that counts, how long the pipelines took to go on after its round.
    pub recoveries: BTreeMap<Kind, Vec<Duration>>,
    /// The same for each round.
    pub(crate) rounds: Vec<Duration>,
    pub(crate) records: u64,
    pub(crate) duration: Duration,
    pub(crate) usage: Usage,
    /// In the topics, and the tables' rows. None until all is checked.
    pub(crate) found: Option<(Found, [u64; 2])>,
}

impl Report {
    pub fn faults(&self) -> usize {
        self.recoveries.values().map(Vec::len).sum()
    }
}

pub fn median<T: Copy + Default + Ord>(values: impl Iterator<Item = T>) -> T {
    let mut values: Vec<_> = values.collect();
    values.sort();
    values.get(values.len() / 2).copied().unwrap_or_default()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "\nfault                count  its round went on after: median s  longest s")?;
        let kinds = self.recoveries.iter().map(|(kind, times)| (kind.to_string(), times.len(), times));
        for (name, count, times) in kinds.chain([("all".into(), self.faults(), &self.rounds)]) {
            let (median, longest) = (median(times.iter().copied()), times.iter().max().copied().unwrap_or_default());
            writeln!(f, "{name:20}{count:>6}{:>35.1}{:>11.1}", median.as_secs_f64(), longest.as_secs_f64())?;
        }
        let (rounds, records) = (self.rounds.len(), self.records);
        writeln!(f, "\n{rounds} rounds and {records} records in {} s", self.duration.as_secs())?;
        if let Some((Found { rows, windows, dead_letters }, [iceberg, hudi])) = &self.found {
            let duplicates = records - rows - dead_letters;
            writeln!(f, "{records} read = {rows} written + {duplicates} duplicates + {dead_letters} dead letters")?;
            writeln!(f, "{iceberg} rows in the Iceberg table, {hudi} in the Hudi table, and {windows} windows")?;
        }
        write!(f, "\n{}", self.usage)
    }
}
