//! Compares what comes with what is expected, in order and in constant memory.

use std::{
    error::Error,
    fmt::{self, Debug, Display},
    iter::Peekable,
};

use crate::input::PARTITIONS;

/// How many offsets a missing record may be behind before it counts as lost, and not as out of order.
const PATIENCE: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    Lost,
    Twice,
    Reordered,
    /// Its contents differ, as when state was lost or repeated.
    Wrong,
    /// It should not be there at all, like a duplicate that got through.
    Unexpected,
    /// A bad record has no dead letter.
    Unaccounted,
}

#[derive(Debug)]
pub struct Violation {
    pub breach: Breach,
    pub detail: String,
}

impl Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "VIOLATION: {:?}: {}", self.breach, self.detail)
    }
}

impl Error for Violation {}

struct Sequence<T> {
    name: String,
    /// What it means if a record never comes.
    absence: Breach,
    expected: Peekable<Box<dyn Iterator<Item = (u64, T)> + Send>>,
    /// The first offset that was passed over.
    missing: Option<u64>,
    /// The highest offset that has come.
    reached: Option<u64>,
    count: u64,
}

impl<T: Debug + PartialEq> Sequence<T> {
    /// `expected` has rising offsets.
    fn new(name: String, absence: Breach, expected: impl Iterator<Item = (u64, T)> + Send + 'static) -> Self {
        let expected: Box<dyn Iterator<Item = _> + Send> = Box::new(expected);
        Self { name, absence, expected: expected.peekable(), missing: None, reached: None, count: 0 }
    }

    fn see(&mut self, offset: u64, found: &T) -> Result<(), Violation> {
        if let Some(reached) = self.reached.filter(|&reached| offset <= reached) {
            let breach = if self.missing.is_some_and(|own| own <= offset) { Breach::Reordered } else { Breach::Twice };
            return Err(self.violation(breach, offset, format_args!("came after {reached}")));
        }
        while let Some((passed, _)) = self.expected.next_if(|(own, _)| *own < offset) {
            self.missing.get_or_insert(passed);
            self.ensure_none_missing_before(offset.saturating_sub(PATIENCE))?;
        }
        self.ensure_none_missing_before(offset.saturating_sub(PATIENCE))?;
        (self.reached, self.count) = (Some(offset), self.count + 1);
        match self.expected.next_if(|(own, _)| *own == offset) {
            Some((_, expected)) if expected == *found => Ok(()),
            Some((_, expected)) => {
                // The loss is the likelier cause.
                self.ensure_none_missing_before(offset)?;
                Err(self.violation(Breach::Wrong, offset, format_args!("is {found:?}, not {expected:?}")))
            }
            None => Err(self.violation(Breach::Unexpected, offset, format_args!("came as {found:?}"))),
        }
    }

    /// The input ended before this offset, and nothing more will come.
    fn finish(&mut self, end: u64) -> Result<(), Violation> {
        self.missing = self.missing.or(self.expected.peek().map(|(next, _)| *next));
        self.ensure_none_missing_before(end)?;
        match self.reached.filter(|&reached| reached >= end) {
            Some(offset) => Err(self.violation(Breach::Unexpected, offset, format_args!("was never written"))),
            None => Ok(()),
        }
    }

    fn ensure_none_missing_before(&self, offset: u64) -> Result<(), Violation> {
        let missing = self.missing.filter(|&missing| missing < offset);
        missing.map_or(Ok(()), |missing| Err(self.violation(self.absence, missing, format_args!("did not come"))))
    }

    fn violation(&self, breach: Breach, offset: u64, what: fmt::Arguments) -> Violation {
        Violation { breach, detail: format!("in {}, offset {offset} {what}", self.name) }
    }
}

/// One for each partition of the input.
pub struct Partitioned<T>(Vec<Sequence<T>>);

impl<T: Debug + PartialEq> Partitioned<T> {
    pub fn new<I>(name: &str, absence: Breach, expected: impl Fn(usize) -> I) -> Self
    where
        I: Iterator<Item = (u64, T)> + Send + 'static,
    {
        let of = |partition| Sequence::new(format!("{name} of partition {partition}"), absence, expected(partition));
        Self((0..PARTITIONS).map(of).collect())
    }

    pub fn see(&mut self, partition: usize, offset: u64, found: &T) -> Result<(), Violation> {
        let stray = || Violation { breach: Breach::Unexpected, detail: format!("{found:?} of partition {partition}") };
        self.0.get_mut(partition).ok_or_else(stray)?.see(offset, found)
    }

    /// Gives the number of records.
    pub fn finish(&mut self, end: u64) -> Result<u64, Violation> {
        self.0.iter_mut().map(|sequence| sequence.finish(end).map(|()| sequence.count)).sum()
    }

    /// By every partition.
    pub fn reached(&self) -> u64 {
        self.0.iter().map(|sequence| sequence.reached.unwrap_or(0)).min().unwrap_or(0)
    }
}
