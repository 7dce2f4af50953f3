use std::{
    borrow::Borrow,
    cell::{Ref, RefCell, RefMut},
    collections::BTreeMap,
    ops::{Bound, RangeBounds},
    rc::Rc,
};

use anyhow::Context as _;
use serde::{Serialize, de::DeserializeOwned};
use weir_wit::{
    END_OF_TIME,
    key::{read_varint, write_varint},
};

use super::{
    KeyHasher, Scope, Stored,
    expiring::Expiring,
    table::{Entry, Slot, Table},
};
use crate::{Context, Millis, Result, Ttl};

/// A sorted map for each key, kept across restarts. Every method works on the context's key.
///
/// Each entry has its own expiry, as a [`KeyedState`](crate::KeyedState) has, and a checkpoint writes only those that
/// changed. For a map that stays small, a `KeyedState<BTreeMap<K, V>>` is faster.
pub struct MapState<K, V>(Rc<RefCell<Maps<K, V>>>);

struct Maps<K, V> {
    /// This is what is stored: each entry of each map, under the two keys together.
    entries: Expiring<V>,
    /// No map here is empty.
    maps: Table<BTreeMap<K, Slot>>,
    hasher: KeyHasher,
}

impl<K: Ord + Clone + Serialize + DeserializeOwned + 'static, V: Serialize + DeserializeOwned + 'static>
    MapState<K, V>
{
    pub(crate) fn new(ttl: Ttl, hasher: KeyHasher) -> Self {
        Self(Rc::new(RefCell::new(Maps { entries: Expiring::new(ttl, hasher), maps: Table::new(hasher), hasher })))
    }

    pub(crate) fn stored(&self) -> Rc<RefCell<dyn Stored>> {
        self.0.clone()
    }

    /// As [`KeyedState::with_migration`](crate::KeyedState::with_migration), for each entry's value.
    #[must_use]
    pub fn with_migration<Old: DeserializeOwned>(
        self,
        from_version: u32,
        migrate: impl Fn(Old) -> Result<V> + 'static,
    ) -> Self {
        self.0.borrow_mut().entries.add_migration(from_version, migrate);
        self
    }

    /// An entry's value, to read.
    pub fn get<Q: Ord + ?Sized>(&self, cx: &Context, key: &Q) -> Option<Ref<'_, V>>
    where
        K: Borrow<Q>,
    {
        Ref::filter_map(self.state(), |state| state.entries.live(state.find(cx, key)?, cx.now())).ok()
    }

    /// An entry's value, to change, starting from its default. This counts as a write.
    pub fn get_or_default(&mut self, cx: &Context, key: K) -> RefMut<'_, V>
    where
        V: Default,
    {
        RefMut::map(self.0.borrow_mut(), |state| {
            let slot = state.find(cx, &key).unwrap_or_else(|| state.insert(cx, key, V::default()));
            state.entries.write_to(slot, cx.now())
        })
    }

    /// Sets an entry.
    pub fn insert(&mut self, cx: &Context, key: K, value: V) {
        self.0.borrow_mut().insert(cx, key, value);
    }

    /// Removes an entry, and returns its value.
    pub fn remove<Q: Ord + ?Sized>(&mut self, cx: &Context, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let mut state = self.0.borrow_mut();
        let slot = state.find(cx, key)?;
        unlist(&mut state.maps, (cx.hash, cx.key.identity), key, slot);
        Some(state.entries.table.remove(slot).value)
    }

    /// The entries, in the order of their keys. The context stays free, to emit with.
    pub fn iter(&self, cx: &Context) -> impl Iterator<Item = (K, Ref<'_, V>)> + use<'_, K, V> {
        self.range(cx, ..)
    }

    /// The same, for those within a range of keys.
    pub fn range<R: RangeBounds<K>>(
        &self,
        cx: &Context,
        range: R,
    ) -> impl Iterator<Item = (K, Ref<'_, V>)> + use<'_, K, V, R> {
        let (own, now) = (self.state().maps.find(cx.hash, cx.key.identity), cx.now());
        let mut from = range.start_bound().cloned();
        std::iter::from_fn(move || {
            let state = self.state();
            let mut rest = state.maps.get(own?)?.value.range((from.as_ref(), range.end_bound()));
            let (key, &slot) = rest.find(|&(_, &slot)| state.entries.live(slot, now).is_some())?;
            from = Bound::Excluded(key.clone());
            Some((key.clone(), Ref::filter_map(self.state(), |state| state.entries.live(slot, now)).ok()?))
        })
    }

    /// How many entries there are. With a TTL, it may have to look at each.
    pub fn len(&self, cx: &Context) -> usize {
        let state = self.state();
        state.map(cx).map_or(0, |map| match state.entries.table.first_expiry() > cx.now() {
            true => map.len(),
            false => map.values().filter_map(|&slot| state.entries.live(slot, cx.now())).count(),
        })
    }

    /// Whether there are no entries.
    pub fn is_empty(&self, cx: &Context) -> bool {
        self.iter(cx).next().is_none()
    }

    /// Removes all entries, and returns them in the order of their keys.
    pub fn take(&mut self, cx: &Context) -> Vec<(K, V)> {
        let Maps { entries, maps, .. } = &mut *self.0.borrow_mut();
        let map = maps.find(cx.hash, cx.key.identity).map(|own| maps.remove(own).value).unwrap_or_default();
        let removed = map.into_iter().map(|(key, slot)| (key, entries.table.remove(slot)));
        removed.filter(|(_, entry)| entry.expiry > cx.now()).map(|(key, entry)| (key, entry.value)).collect()
    }

    /// The highest key, even if its entry has expired.
    pub(super) fn last_key(&self, cx: &Context) -> Option<K> {
        self.state().map(cx)?.keys().next_back().cloned()
    }

    fn state(&self) -> Ref<'_, Maps<K, V>> {
        RefCell::borrow(&self.0)
    }
}

impl<K: Ord + Serialize, V> Maps<K, V> {
    fn map(&self, cx: &Context) -> Option<&BTreeMap<K, Slot>> {
        Some(&self.maps.get(self.maps.find(cx.hash, cx.key.identity)?)?.value)
    }

    /// The slot of an entry that has not expired.
    fn find<Q: Ord + ?Sized>(&self, cx: &Context, key: &Q) -> Option<Slot>
    where
        K: Borrow<Q>,
    {
        self.map(cx)?.get(key).copied().filter(|&slot| self.entries.live(slot, cx.now()).is_some())
    }

    fn insert(&mut self, cx: &Context, key: K, value: V) -> Slot {
        let map = map_of(&mut self.maps, (cx.hash, cx.key.identity));
        if let Some(&slot) = map.get(&key) {
            *self.entries.write_to(slot, cx.now()) = value;
            return slot;
        }
        let mut both = Vec::with_capacity(64);
        write_varint(&mut both, cx.key.identity.len());
        both.extend_from_slice(cx.key.identity);
        rmp_serde::encode::write_named(&mut both, &key).expect("a map's key can be serialized");
        let (slot, _) = self.entries.find_or_fill(self.hasher.hash(&both), &both, cx.now(), || value);
        map.insert(key, slot);
        slot
    }
}

/// The hash and the identity of the key that a map belongs to.
type Owner<'a> = (u64, &'a [u8]);

fn split<K: DeserializeOwned, V>(entry: &Entry<V>, hasher: KeyHasher) -> Result<(Owner<'_>, K)> {
    let mut rest = entry.key();
    let identity = read_varint(&mut rest).and_then(|len| rest.split_off(..len)).context("it is not of a map")?;
    Ok(((hasher.hash(identity), identity), rmp_serde::from_slice(rest)?))
}

fn map_of<'m, K>(maps: &'m mut Table<BTreeMap<K, Slot>>, (hash, identity): Owner) -> &'m mut BTreeMap<K, Slot> {
    let (own, _) = maps.find_or_add(hash, identity, BTreeMap::new);
    &mut maps.write_to(own, END_OF_TIME).value
}

/// Takes a key out of its map, if it still names this slot. Keys can be equal and yet be stored apart, as 1.0 and 1.00.
fn unlist<K: Ord + Borrow<Q>, Q: Ord + ?Sized>(maps: &mut Table<BTreeMap<K, Slot>>, owner: Owner, key: &Q, slot: Slot) {
    let Some(own) = maps.find(owner.0, owner.1) else { return };
    let map = &mut maps.write_to(own, END_OF_TIME).value;
    if map.get(key) == Some(&slot) && map.remove(key).is_some() && map.is_empty() {
        maps.remove(own);
    }
}

impl<K: Ord + DeserializeOwned, V: Serialize + DeserializeOwned> Stored for Maps<K, V> {
    fn write(&mut self, scope: Scope, cursor: &mut usize, chunk: &mut Vec<u8>) -> Result<bool> {
        self.entries.table.write(scope, cursor, chunk)
    }

    fn read(&mut self, entries: &[u8], state_version: u32, watermark: Millis) -> Result<()> {
        self.entries.read(entries, state_version, watermark, |slot, entry, is_set| {
            let (owner, key): (_, K) = split(entry, self.hasher)?;
            if is_set {
                map_of(&mut self.maps, owner).insert(key, slot);
            } else {
                unlist(&mut self.maps, owner, &key, slot);
            }
            Ok(())
        })
    }

    fn size(&self) -> u64 {
        self.entries.table.size()
    }

    fn prefetch(&self, hashes: &[u64]) {
        self.maps.prefetch(hashes);
    }

    fn wake(&self) -> Millis {
        self.entries.wake()
    }

    fn expire(&mut self, watermark: Millis) {
        self.entries.sweep(watermark, |slot, entry| {
            let (owner, key): (_, K) = split(&entry, self.hasher).expect("a map's key can be deserialized");
            unlist(&mut self.maps, owner, &key, slot);
        });
        if self.entries.table.is_empty() && !self.maps.is_empty() {
            self.maps = Table::new(self.hasher);
        }
    }
}
