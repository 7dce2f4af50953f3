use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;
use weir_wit::END_OF_TIME;

use super::{
    KeyHasher, PREFETCHED, Scope, Stored,
    table::{Slot, Table, decode},
};
use crate::{Context, Millis, Result};

/// Calls [`Operator::on_timer`](crate::Operator::on_timer) when the watermark reaches a time. Timers belong to
/// the context's key, are kept across restarts, and fire in order of time, then of key.
pub struct Timers(Rc<RefCell<Schedule>>);

#[derive(Serialize, Deserialize)]
#[serde(from = "(Millis, Form)", into = "(Millis, Form)")]
#[derive(Clone)]
pub(crate) struct Timer {
    pub time: Millis,
    /// How the record that set it wrote the key.
    pub form: Form,
}

type Form = SmallVec<u8, 8>;

impl From<(Millis, Form)> for Timer {
    fn from((time, form): (Millis, Form)) -> Self {
        Self { time, form }
    }
}

impl From<Timer> for (Millis, Form) {
    fn from(timer: Timer) -> Self {
        (timer.time, timer.form)
    }
}

/// One key's timers, earliest first. Most keys have one, which then takes no allocation.
#[derive(Deserialize)]
#[serde(try_from = "VecDeque<Timer>")]
struct Pending {
    first: Timer,
    later: VecDeque<Timer>,
}

impl Pending {
    fn iter(&self) -> impl Iterator<Item = &Timer> {
        std::iter::once(&self.first).chain(&self.later)
    }

    /// False if there is one at that time.
    fn insert(&mut self, timer: Timer) -> bool {
        match self.later.binary_search_by_key(&timer.time, |timer| timer.time) {
            _ if timer.time < self.first.time => self.later.push_front(std::mem::replace(&mut self.first, timer)),
            Err(place) if timer.time > self.first.time => self.later.insert(place, timer),
            _ => return false,
        }
        true
    }
}

impl Serialize for Pending {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl TryFrom<VecDeque<Timer>> for Pending {
    type Error = &'static str;

    fn try_from(mut later: VecDeque<Timer>) -> std::result::Result<Self, Self::Error> {
        let first = later.pop_front().ok_or("a key has no timers")?;
        later.shrink_to_fit();
        Ok(Self { first, later })
    }
}

struct Schedule {
    /// This is what is stored.
    by_key: Table<Pending>,
    /// How often `by_key` was searched since the last prefetch. Often few records set a timer, and it is not worth one.
    searches: Cell<usize>,
    /// Where to look at each time. It may name slots that no longer have such a timer.
    by_time: BTreeMap<Millis, Due>,
}

#[derive(Default)]
struct Due {
    slots: Vec<Slot>,
    /// By key, last first.
    sorted: bool,
}

impl Due {
    fn push(&mut self, slot: Slot) {
        self.slots.push(slot);
        self.sorted = false;
    }

    fn sort(&mut self, by_key: &Table<Pending>) {
        if !std::mem::replace(&mut self.sorted, true) && self.slots.len() > 1 {
            let key_of = |slot| by_key.get(slot).map(|entry| entry.key());
            // With a key's first bytes at hand, few comparisons need to fetch its entry.
            let start = |key: &[u8]| u64::from_be_bytes(std::array::from_fn(|at| key.get(at).copied().unwrap_or(0)));
            let mut order: Vec<_> = self.slots.iter().flat_map(|&slot| Some((start(key_of(slot)?), slot))).collect();
            order.sort_unstable_by(|a, b| b.0.cmp(&a.0).then_with(|| key_of(b.1).cmp(&key_of(a.1))));
            self.slots = order.into_iter().map(|(_, slot)| slot).collect();
        }
    }
}

impl Timers {
    pub(crate) fn new(hasher: KeyHasher) -> Self {
        Self(Rc::new(RefCell::new(Schedule {
            by_key: Table::new(hasher),
            searches: Cell::new(0),
            by_time: BTreeMap::new(),
        })))
    }

    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(crate) fn stored(&self) -> Rc<RefCell<dyn Stored>> {
        self.0.clone()
    }

    /// Sets a timer, unless the key has one at that time.
    pub fn set(&mut self, cx: &Context, time: Millis) {
        let (schedule, time) = (&mut *self.0.borrow_mut(), time.min(END_OF_TIME - 1));
        let timer = || Timer { time, form: Form::from(cx.key.form) };
        let only = || Pending { first: timer(), later: VecDeque::new() };
        let (slot, is_first) = schedule.by_key.find_or_add(cx.hash, cx.key.identity, only);
        *schedule.searches.get_mut() += 1;
        let pending = &mut schedule.by_key.write_to(slot, END_OF_TIME).value;
        if is_first || pending.insert(timer()) {
            schedule.by_time.entry(time).or_default().push(slot);
        }
    }

    /// Cancels the key's timer at that time, if it has one.
    pub fn cancel(&mut self, cx: &Context, time: Millis) {
        let schedule = &mut *self.0.borrow_mut();
        if let Some(slot) = schedule.by_key.find(cx.hash, cx.key.identity) {
            take(&mut schedule.by_key, slot, time);
        }
    }

    /// The hashes of the keys whose timers will fire next, for a prefetch.
    pub(crate) fn upcoming(&self, watermark: Millis, hasher: KeyHasher) -> Vec<u64> {
        let Schedule { by_key, by_time, searches } = &mut *self.0.borrow_mut();
        // Only the first time's list is sorted, since the timers that fire may go on adding to the later ones.
        if let Some((_, first)) = by_time.range_mut(..=watermark).next() {
            first.sort(by_key);
        }
        let due = by_time.range(..=watermark).flat_map(|(_, due)| due.slots.iter().rev());
        let slots: Vec<Slot> = due.take(PREFETCHED).copied().collect();
        *searches.get_mut() += slots.len();
        by_key.touch(slots.iter().copied());
        slots.into_iter().flat_map(|slot| by_key.get(slot)).map(|entry| hasher.hash(entry.key())).collect()
    }

    /// Removes the next timer that the watermark has reached, and puts its key in `key`.
    pub(crate) fn take_due(&self, watermark: Millis, key: &mut Vec<u8>) -> Option<Timer> {
        let Schedule { by_key, by_time, .. } = &mut *self.0.borrow_mut();
        loop {
            let mut first = by_time.first_entry().filter(|first| *first.key() <= watermark)?;
            let (time, due) = (*first.key(), first.get_mut());
            due.sort(by_key);
            let Some(slot) = due.slots.pop() else {
                first.remove();
                continue;
            };
            by_key.get(slot).inspect(|entry| entry.key().clone_into(key));
            if let Some(timer) = take(by_key, slot, time) {
                return Some(timer);
            }
        }
    }
}

fn take(by_key: &mut Table<Pending>, slot: Slot, time: Millis) -> Option<Timer> {
    let Pending { first, later } = &by_key.get(slot)?.value;
    if first.time != time {
        let place = later.binary_search_by_key(&time, |timer| timer.time).ok()?;
        return by_key.write_to(slot, END_OF_TIME).value.later.remove(place);
    }
    if later.is_empty() {
        return Some(by_key.remove(slot).value.first);
    }
    let Pending { first, later } = &mut by_key.write_to(slot, END_OF_TIME).value;
    Some(std::mem::replace(first, later.pop_front()?))
}

impl Stored for Schedule {
    fn write(&mut self, scope: Scope, cursor: &mut usize, chunk: &mut Vec<u8>) -> Result<bool> {
        self.by_key.write(scope, cursor, chunk)
    }

    fn read(&mut self, entries: &[u8], _: u32, watermark: Millis) -> Result<()> {
        self.by_key.read(entries, watermark, decode, |slot, entry, is_set| {
            let timers = entry.value.iter().filter(|_| is_set);
            timers.for_each(|timer| self.by_time.entry(timer.time).or_default().push(slot));
            Ok(())
        })
    }

    fn size(&self) -> u64 {
        self.by_key.size()
    }

    fn wake(&self) -> Millis {
        self.by_time.first_key_value().map_or(END_OF_TIME, |(&time, _)| time)
    }

    fn expire(&mut self, _: Millis) {}

    fn prefetch(&self, hashes: &[u64]) {
        if self.searches.take() > hashes.len() / 4 {
            self.by_key.prefetch(hashes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keys_timers_are_stored_as_a_list_of_times_and_forms() {
        let stored = b"\x92\x92\x05\x91\x04\x92\x07\x91\x03";
        let pending: Pending = rmp_serde::from_slice(stored).unwrap();
        assert_eq!(Vec::from_iter(pending.iter().map(|timer| (timer.time, timer.form[0]))), [(5, 4), (7, 3)]);
        assert_eq!(rmp_serde::to_vec_named(&pending).unwrap(), stored);
    }
}
