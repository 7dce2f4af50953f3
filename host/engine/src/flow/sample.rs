//! Copies a few records as they pass each stage, while someone is looking. Otherwise it costs one load a batch.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Mutex,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use weir_core::{
    Millis,
    batch::{Batch, Span},
};

use super::trace::as_it_stands;
use crate::{lock, now};

/// Of each stage's input, and of what it made.
const KEPT: usize = 5;
const REFRESH: Millis = 1000;
/// For how long after a look records are copied.
const ATTENTION: Millis = 30_000;
const SHOWN_BYTES: usize = 4096;

#[derive(Default)]
pub struct Sampler {
    /// 0 while nobody looks.
    until: AtomicI64,
    /// The latest first.
    kept: Mutex<BTreeMap<Shelf, VecDeque<Glimpse>>>,
}

/// An operator's id, or None for the source; and whether the records are those that it made.
type Shelf = (Option<String>, bool);

#[derive(Clone)]
pub struct Glimpse {
    pub time: Millis,
    /// `TOPIC:PARTITION@OFFSET`.
    pub source: Option<String>,
    /// None for a record that the stage made.
    pub before: Option<Shown>,
    pub fate: Fate,
}

#[derive(Clone)]
pub enum Fate {
    Passed(Shown),
    Removed,
    /// With the reason and the message.
    Dead(String),
}

/// As text, and cut short if it is long.
#[derive(Clone)]
pub struct Shown {
    pub key: Option<String>,
    pub value: Option<String>,
}

/// A batch before a stage.
pub struct Before<'a> {
    sampler: &'a Sampler,
    operator: Option<String>,
    chosen: Vec<(u32, Shown)>,
    records: usize,
}

impl Sampler {
    /// What there is, by stage. It also has more copied for a while.
    pub fn look(&self) -> Vec<(Option<String>, Glimpse)> {
        let mut kept = lock(&self.kept);
        if self.until.swap(now() + ATTENTION, Relaxed) < now() {
            kept.clear();
        }
        kept.iter().flat_map(|((stage, _), all)| all.iter().map(|one| (stage.clone(), one.clone()))).collect()
    }

    #[inline]
    pub fn before(&self, operator: Option<&str>, batch: &mut Batch) -> Option<Before<'_>> {
        let until = self.until.load(Relaxed);
        (until != 0 && until > now()).then(|| self.choose(operator.map(str::to_owned), batch))
    }

    #[cold]
    fn choose(&self, operator: Option<String>, batch: &mut Batch) -> Before<'_> {
        let chosen: Vec<_> = batch.live.iter().copied().take(self.wanted(&operator, false)).collect();
        let chosen = chosen.into_iter().map(|record| (record, show(batch, record))).collect();
        Before { sampler: self, operator, chosen, records: batch.records.len() }
    }

    fn wanted(&self, operator: &Option<String>, made: bool) -> usize {
        let kept = lock(&self.kept);
        let fresh = kept.get(&(operator.clone(), made)).into_iter().flatten().filter(|one| now() - one.time < REFRESH);
        KEPT - fresh.count()
    }
}

impl Before<'_> {
    #[cold]
    pub fn compare(self, batch: &mut Batch) {
        let Self { sampler, operator, chosen, records } = self;
        let made = (records as u32..batch.records.len() as u32).take(sampler.wanted(&operator, true));
        for (record, before) in
            chosen.into_iter().map(|(own, shown)| (own, Some(shown))).chain(made.map(|own| (own, None)))
        {
            let fate = match batch.dead_letters.iter().find(|dead| dead.record == record) {
                Some(dead) => Fate::Dead(format!("{}: {}", dead.reason, dead.message)),
                None if batch.live.contains(&record) || batch.aside.contains(&record) => {
                    Fate::Passed(show(batch, record))
                }
                None => Fate::Removed,
            };
            let mut kept = lock(&sampler.kept);
            let own = kept.entry((operator.clone(), before.is_none())).or_default();
            own.push_front(Glimpse { time: now(), source: batch.address_of(record), before, fate });
            own.truncate(KEPT);
        }
    }
}

/// It leaves the arena as it was, so that looking cannot make a batch too large.
fn show(batch: &mut Batch, record: u32) -> Shown {
    let (used, record) = (batch.arena.0.len(), as_it_stands(batch, record));
    let text = |span: Span| {
        let bytes = batch.arena.bytes(span)?;
        let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]);
        Some(format!("{shown}{}", if bytes.len() > SHOWN_BYTES { "…" } else { "" }))
    };
    let shown = Shown { key: text(record.key), value: text(record.value) };
    batch.arena.0.truncate(used);
    shown
}
