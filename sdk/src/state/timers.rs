use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weir_wit::END_OF_TIME;

use super::{
    KeyHasher, Scope, Stored,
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

type Form = SmallVec<[u8; 8]>;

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

struct Schedule {
    /// Each key's timers, earliest first. This is what is stored.
    by_key: Table<VecDeque<Timer>>,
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
}

impl Timers {
    pub(crate) fn new(hasher: KeyHasher) -> Self {
        Self(Rc::new(RefCell::new(Schedule { by_key: Table::new(hasher), by_time: BTreeMap::new() })))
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
        let (slot, _) = schedule.by_key.find_or_add(cx.hash, cx.key.identity, || VecDeque::with_capacity(1));
        let timers = &mut schedule.by_key.write_to(slot, END_OF_TIME).value;
        if let Err(place) = timers.binary_search_by_key(&time, |timer| timer.time) {
            timers.insert(place, Timer { time, form: Form::from_slice(cx.key.form) });
            schedule.by_time.entry(time).or_default().push(slot);
        }
    }

    /// Cancels the key's timer at that time, if it has one.
    pub fn cancel(&mut self, cx: &Context, time: Millis) {
        let schedule = &mut *self.0.borrow_mut();
        if let Some(slot) = schedule.by_key.find(cx.hash, cx.key.identity) {
            take(&mut schedule.by_key, slot, time, &mut Vec::new());
        }
    }

    /// Removes the next timer that the watermark has reached, and puts its key in `key`.
    pub(crate) fn take_due(&self, watermark: Millis, key: &mut Vec<u8>) -> Option<Timer> {
        let Schedule { by_key, by_time } = &mut *self.0.borrow_mut();
        loop {
            let mut first = by_time.first_entry().filter(|first| *first.key() <= watermark)?;
            let (time, due) = (*first.key(), first.get_mut());
            if !std::mem::replace(&mut due.sorted, true) {
                let key_of = |slot| by_key.get(slot).map(|entry| entry.key());
                // With a key's first bytes at hand, few comparisons need to fetch its entry.
                let start =
                    |key: &[u8]| u64::from_be_bytes(std::array::from_fn(|at| key.get(at).copied().unwrap_or(0)));
                let mut order: Vec<_> = due.slots.iter().flat_map(|&slot| Some((start(key_of(slot)?), slot))).collect();
                order.sort_unstable_by(|a, b| b.0.cmp(&a.0).then_with(|| key_of(b.1).cmp(&key_of(a.1))));
                due.slots = order.into_iter().map(|(_, slot)| slot).collect();
            }
            match due.slots.pop() {
                Some(slot) if let Some(timer) = take(by_key, slot, time, key) => return Some(timer),
                Some(_) => {}
                None => drop(first.remove()),
            }
        }
    }
}

fn take(by_key: &mut Table<VecDeque<Timer>>, slot: Slot, time: Millis, key: &mut Vec<u8>) -> Option<Timer> {
    let entry = by_key.get(slot)?;
    let place = entry.value.binary_search_by_key(&time, |timer| timer.time).ok()?;
    entry.key().clone_into(key);
    match entry.value.len() {
        1 => by_key.remove(slot).value.pop_front(),
        _ => by_key.write_to(slot, END_OF_TIME).value.remove(place),
    }
}

impl Stored for Schedule {
    fn write(&mut self, scope: Scope, cursor: &mut usize, chunk: &mut Vec<u8>) -> Result<bool> {
        self.by_key.write(scope, cursor, chunk)
    }

    fn read(&mut self, entries: &[u8], _: u32, watermark: Millis) -> Result<()> {
        self.by_key.read(entries, watermark, decode, |slot, timers| {
            timers.iter().for_each(|timer| self.by_time.entry(timer.time).or_default().push(slot));
        })
    }

    fn size(&self) -> u64 {
        self.by_key.size()
    }

    fn wake(&self) -> Millis {
        self.by_time.first_key_value().map_or(END_OF_TIME, |(&time, _)| time)
    }

    fn expire(&mut self, _: Millis) {}
}
