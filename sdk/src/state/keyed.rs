use std::{
    cell::{Ref, RefCell, RefMut},
    rc::Rc,
};

use serde::{Serialize, de::DeserializeOwned};

use super::{KeyHasher, Scope, Stored, expiring::Expiring, table::Slot};
use crate::{Context, Millis, Result, Ttl};

/// One value for each key, kept across restarts. Every method works on the context's key.
///
/// A write moves the entry's expiry to the record's stream time plus the TTL, and never back. The entry is
/// gone for a record whose stream time has reached its expiry.
pub struct KeyedState<T>(Rc<RefCell<Expiring<T>>>);

impl<T> Expiring<T> {
    #[inline]
    fn find(&self, cx: &Context) -> Option<Slot> {
        self.table.find(cx.hash, cx.key.identity).filter(|&slot| self.live(slot, cx.now()).is_some())
    }

    #[inline]
    fn entry(&mut self, cx: &Context, value: impl FnOnce() -> T) -> (Slot, bool) {
        self.find_or_fill(cx.hash, cx.key.identity, cx.now(), value)
    }
}

impl<T: Serialize + DeserializeOwned + 'static> KeyedState<T> {
    pub(crate) fn new(ttl: Ttl, hasher: KeyHasher) -> Self {
        Self(Rc::new(RefCell::new(Expiring::new(ttl, hasher))))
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
        self.0.borrow_mut().add_migration(from_version, migrate);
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
        RefMut::filter_map(self.0.borrow_mut(), |state| Some(state.write_to(state.find(cx)?, cx.now()))).ok()
    }

    /// The value, to change, starting from its default. This counts as a write.
    #[inline]
    pub fn get_or_default(&mut self, cx: &Context) -> RefMut<'_, T>
    where
        T: Default,
    {
        RefMut::map(self.0.borrow_mut(), |state| {
            let (slot, _) = state.entry(cx, T::default);
            state.write_to(slot, cx.now())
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
        let (slot, _) = state.entry(cx, || value.take().expect("called once"));
        if let Some(value) = value {
            *state.write_to(slot, cx.now()) = value;
        }
    }

    /// Sets the value if there is none, and says whether it did. An existing entry keeps its expiry.
    #[inline]
    pub fn set_if_absent(&mut self, cx: &Context, value: T) -> bool {
        self.0.borrow_mut().entry(cx, || value).1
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
        Expiring::read(self, entries, state_version, watermark, |_, _, _| Ok(()))
    }

    fn size(&self) -> u64 {
        self.table.size()
    }

    fn prefetch(&self, hashes: &[u64]) {
        self.table.prefetch(hashes);
    }

    fn wake(&self) -> Millis {
        Expiring::wake(self)
    }

    fn expire(&mut self, watermark: Millis) {
        self.sweep(watermark, |_, _| {});
    }
}
