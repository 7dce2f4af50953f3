use std::{
    cell::{Ref, RefCell, RefMut},
    rc::Rc,
};

use serde::{Serialize, de::DeserializeOwned};
use weir_wit::END_OF_TIME;

use super::{
    KeyHasher, Scope, Stored,
    table::{Slot, Table, Unread, decode},
};
use crate::{Context, Millis, Result, Ttl};

/// Memory is freed in this many sweeps for each TTL. Reads never see an expired entry, swept or not.
const SWEEPS_PER_TTL: Millis = 32;

/// One value for each key, kept across restarts. Every method works on the context's key.
///
/// A write moves the entry's expiry to the record's stream time plus the TTL, and never back. The entry is
/// gone for a record whose stream time has reached its expiry.
pub struct KeyedState<T>(Rc<RefCell<Expiring<T>>>);

struct Expiring<T> {
    table: Table<T>,
    ttl: Option<Millis>,
    next_sweep: Millis,
    /// By state version.
    migrations: Vec<(u32, Migration<T>)>,
}

type Migration<T> = Box<dyn Fn(&mut Unread) -> Result<T>>;

impl<T> Expiring<T> {
    #[inline]
    fn is_live(&self, slot: Slot, cx: &Context) -> bool {
        self.table.get(slot).is_some_and(|entry| entry.expiry > cx.times.stream || !cx.setup.timed)
    }

    #[inline]
    fn find(&self, cx: &Context) -> Option<Slot> {
        self.table.find(cx.hash, cx.key.identity).filter(|&slot| self.is_live(slot, cx))
    }

    #[inline]
    fn write_to(&mut self, slot: Slot, cx: &Context) -> &mut T {
        let expiry = self.ttl.map_or(END_OF_TIME, |ttl| cx.times.stream.saturating_add(ttl));
        &mut self.table.write_to(slot, expiry).value
    }

    /// The key's slot, and whether `value` had to fill it.
    #[inline]
    fn find_or_fill(&mut self, cx: &Context, value: impl FnOnce() -> T) -> (Slot, bool) {
        let mut value = Some(value);
        let mut make = || value.take().expect("called once")();
        let (slot, added) = self.table.find_or_add(cx.hash, cx.key.identity, &mut make);
        if added {
            self.write_to(slot, cx);
        } else if self.is_live(slot, cx) {
            return (slot, false);
        } else {
            *self.write_to(slot, cx) = make();
        }
        (slot, true)
    }
}

impl<T: Serialize + DeserializeOwned + 'static> KeyedState<T> {
    pub(crate) fn new(ttl: Ttl, hasher: KeyHasher) -> Self {
        let ttl = match ttl {
            Ttl::After(duration) => Some(duration.millis()),
            Ttl::Forever => None,
        };
        Self(Rc::new(RefCell::new(Expiring {
            table: Table::new(hasher),
            ttl,
            next_sweep: Millis::MIN,
            migrations: Vec::new(),
        })))
    }

    pub(crate) fn stored(&self) -> Rc<RefCell<dyn Stored>> {
        self.0.clone()
    }

    /// Says how to read a value that was stored under one of the operator's
    /// [`MIGRATES_FROM`](crate::Operator::MIGRATES_FROM) versions. The entry keeps its expiry. An error refuses the
    /// upgrade. The function may be given the same entry again at each restart, until the host has rewritten it.
    #[must_use]
    pub fn with_migration<Old: DeserializeOwned>(
        self,
        from_version: u32,
        migrate: impl Fn(Old) -> Result<T> + 'static,
    ) -> Self {
        self.0.borrow_mut().migrations.push((from_version, Box::new(move |bytes| migrate(decode(bytes)?))));
        self
    }

    /// The value, to read.
    #[inline]
    pub fn get(&self, cx: &Context) -> Option<Ref<'_, T>> {
        Ref::filter_map(self.0.borrow(), |state| Some(&state.table.get(state.find(cx)?)?.value)).ok()
    }

    /// The value, to change. This counts as a write.
    #[inline]
    pub fn get_mut(&mut self, cx: &Context) -> Option<RefMut<'_, T>> {
        RefMut::filter_map(self.0.borrow_mut(), |state| Some(state.write_to(state.find(cx)?, cx))).ok()
    }

    /// The value, to change, starting from its default. This counts as a write.
    #[inline]
    pub fn get_or_default(&mut self, cx: &Context) -> RefMut<'_, T>
    where
        T: Default,
    {
        RefMut::map(self.0.borrow_mut(), |state| {
            let (slot, _) = state.find_or_fill(cx, T::default);
            state.write_to(slot, cx)
        })
    }

    /// Changes the value, starting from its default, and returns a copy.
    #[inline]
    pub fn update(&mut self, cx: &Context, change: impl FnOnce(&mut T)) -> T
    where
        T: Default + Clone,
    {
        let mut value = self.get_or_default(cx);
        change(&mut value);
        value.clone()
    }

    /// Sets the value.
    #[inline]
    pub fn set(&mut self, cx: &Context, value: T) {
        let (mut state, mut value) = (self.0.borrow_mut(), Some(value));
        let (slot, _) = state.find_or_fill(cx, || value.take().expect("called once"));
        if let Some(value) = value {
            *state.write_to(slot, cx) = value;
        }
    }

    /// Sets the value if there is none, and says whether it did. An existing entry keeps its expiry.
    #[inline]
    pub fn set_if_absent(&mut self, cx: &Context, value: T) -> bool {
        self.0.borrow_mut().find_or_fill(cx, || value).1
    }

    /// Removes the value, and returns it.
    pub fn remove(&mut self, cx: &Context) -> Option<T> {
        let mut state = self.0.borrow_mut();
        let slot = state.find(cx)?;
        Some(state.table.remove(slot).value)
    }
}

impl<T: Serialize + DeserializeOwned> Stored for Expiring<T> {
    fn write(&mut self, scope: Scope, cursor: &mut usize, chunk: &mut Vec<u8>) -> Result<bool> {
        self.table.write(scope, cursor, chunk)
    }

    fn read(&mut self, entries: &[u8], state_version: u32, watermark: Millis) -> Result<()> {
        match self.migrations.iter().find(|(from, _)| *from == state_version) {
            Some((_, migration)) => self.table.read(entries, watermark, migration, |_, _| {}),
            None => self.table.read(entries, watermark, decode, |_, _| {}),
        }
    }

    fn size(&self) -> u64 {
        self.table.size()
    }

    fn prefetch(&self, hashes: &[u64]) {
        self.table.prefetch(hashes);
    }

    fn wake(&self) -> Millis {
        self.table.first_expiry().max(self.next_sweep)
    }

    fn expire(&mut self, watermark: Millis) {
        if self.wake() <= watermark {
            self.table.expire(watermark);
            self.next_sweep = watermark.saturating_add(self.ttl.unwrap_or(0) / SWEEPS_PER_TTL);
        }
    }
}
