//! A hash table that knows what changed since its last snapshot.
//!
//! Entries live in pages and never move, so a page can be a slice of a snapshot.

use anyhow::Context as _;
use serde::{
    Serialize,
    de::{DeserializeOwned, value::UnitDeserializer},
};
use weir_wit::{
    END_OF_TIME,
    key::{read_varint, write_varint},
    short,
};

use super::{CHUNK_BYTES, KeyHasher, PREFETCHED, Scope, index::Index};
use crate::{Millis, Result};

const PAGE: usize = 256;
const INLINE_KEY: usize = 30;
/// In MessagePack.
const NIL: u8 = 0xc0;

/// An entry's page times `PAGE`, plus its place there.
pub(super) type Slot = u32;

/// A key in a chunk, with its expiry and value unless it was removed.
type Written<'a, T> = (&'a [u8], Option<(Millis, T)>);

pub(super) struct Table<T> {
    hasher: KeyHasher,
    index: Index,
    pages: Vec<Page<T>>,
    free: Vec<Slot>,
    /// The stored keys that were removed since the last snapshot, as a chunk spells them.
    removed: Vec<u8>,
    /// No entry expires before the first of these, or after the second.
    expiries: (Millis, Millis),
    /// The bytes and the entries written or read so far.
    sample: (u64, u64),
}

/// In this order, so that reading the key and the expiry brings the value into the cache.
#[repr(C)]
pub(super) struct Entry<T> {
    key: StoredKey,
    pub value: T,
    pub expiry: Millis,
}

enum StoredKey {
    Inline { len: u8, bytes: [u8; INLINE_KEY] },
    Boxed(Box<[u8]>),
}

struct Page<T> {
    entries: Vec<Option<Entry<T>>>,
    /// Written since the last snapshot.
    changed: Bits,
    /// In some snapshot.
    stored: Bits,
    /// No entry expires before this.
    first_expiry: Millis,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Bits([u32; PAGE / 32]);

impl Bits {
    #[inline]
    fn get(&self, bit: usize) -> bool {
        self.0[bit / 32] & 1 << (bit % 32) != 0
    }

    #[inline]
    fn set(&mut self, bit: usize, on: bool) {
        self.0[bit / 32] = self.0[bit / 32] & !(1 << (bit % 32)) | u32::from(on) << (bit % 32);
    }
}

impl<T> Entry<T> {
    #[inline]
    pub fn key(&self) -> &[u8] {
        match &self.key {
            StoredKey::Inline { len, bytes } => &bytes[..usize::from(*len)],
            StoredKey::Boxed(bytes) => bytes,
        }
    }
}

impl StoredKey {
    /// In place, since moving bytes that were only just written stalls the CPU.
    #[inline(always)]
    fn fill(&mut self, key: &[u8]) {
        match self {
            Self::Inline { len, bytes } if key.len() <= INLINE_KEY => {
                *len = key.len() as u8;
                short::copy(&mut bytes[..key.len()], key);
            }
            _ => *self = Self::Boxed(key.into()),
        }
    }
}

#[inline]
fn locate(slot: Slot) -> (usize, usize) {
    (slot as usize / PAGE, slot as usize % PAGE)
}

#[inline]
fn entry_at<T>(pages: &[Page<T>], slot: Slot) -> Option<&Entry<T>> {
    let (page, place) = locate(slot);
    pages.get(page)?.entries.get(place)?.as_ref()
}

#[inline(always)]
fn holds<T>(pages: &[Page<T>], slot: Slot, key: &[u8]) -> bool {
    entry_at(pages, slot).is_some_and(|entry| short::equal(entry.key(), key))
}

impl<T> Table<T> {
    pub fn new(hasher: KeyHasher) -> Self {
        let (index, expiries) = (Default::default(), (END_OF_TIME, Millis::MIN));
        Self { hasher, index, pages: Vec::new(), free: Vec::new(), removed: Vec::new(), expiries, sample: (0, 0) }
    }

    #[inline]
    pub fn find(&self, hash: u64, key: &[u8]) -> Option<Slot> {
        self.index.find(hash, |slot| holds(&self.pages, slot, key)).ok()
    }

    /// Reads the memory that these keys will need. The reads do not wait for one another, as they would between
    /// one record's work and the next. A small table is in the cache already.
    pub fn prefetch(&self, hashes: &[u64]) {
        if self.pages.len() < 2 {
            return;
        }
        self.index.prefetch(hashes);
        self.touch(hashes.iter().flat_map(|&hash| self.index.likely(hash)));
    }

    /// Brings entries into the cache.
    #[inline]
    pub fn touch(&self, slots: impl Iterator<Item = Slot>) {
        let entries = slots.flat_map(|slot| self.get(slot));
        std::hint::black_box(entries.fold(0, |all, entry| all ^ entry.expiry ^ entry.key().len() as i64));
    }

    /// The key's slot, and whether it was just added. A new one has yet to be given its expiry.
    #[inline(always)]
    pub fn find_or_add(&mut self, hash: u64, key: &[u8], value: impl FnOnce() -> T) -> (Slot, bool) {
        let vacancy = match self.index.find(hash, |slot| holds(&self.pages, slot, key)) {
            Ok(slot) => return (slot, false),
            Err(vacancy) => vacancy,
        };
        let entry = Some(Entry {
            key: StoredKey::Inline { len: 0, bytes: [0; INLINE_KEY] },
            expiry: Millis::MIN,
            value: value(),
        });
        let slot = if let Some(slot) = self.free.pop() {
            let (page, place) = locate(slot);
            self.pages[page].entries[place] = entry;
            slot
        } else {
            if self.pages.last().is_none_or(|page| page.entries.len() == PAGE) {
                let (entries, none) = (Vec::with_capacity(PAGE), Bits::default());
                self.pages.push(Page { entries, changed: none, stored: none, first_expiry: END_OF_TIME });
            }
            let last = self.pages.len() - 1;
            self.pages[last].entries.push(entry);
            (last * PAGE + self.pages[last].entries.len() - 1) as Slot
        };
        let (page, place) = locate(slot);
        self.pages[page].entries[place].as_mut().expect("just added").key.fill(key);
        self.index.insert(vacancy, hash, slot);
        (slot, true)
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Entry<T>> {
        entry_at(&self.pages, slot)
    }

    /// Marks an entry as changed, and moves its expiry forward to `expiry`.
    #[inline]
    pub fn write_to(&mut self, slot: Slot, expiry: Millis) -> &mut Entry<T> {
        self.pages[locate(slot).0].changed.set(locate(slot).1, true);
        self.set_expiry(slot, |own| own.max(expiry))
    }

    #[inline]
    fn set_expiry(&mut self, slot: Slot, expiry: impl FnOnce(Millis) -> Millis) -> &mut Entry<T> {
        let (page, place) = locate(slot);
        let page = &mut self.pages[page];
        let entry = page.entries[place].as_mut().expect("the slot is in use");
        entry.expiry = expiry(entry.expiry);
        page.first_expiry = page.first_expiry.min(entry.expiry);
        self.expiries = (self.expiries.0.min(entry.expiry), self.expiries.1.max(entry.expiry));
        entry
    }

    pub fn remove(&mut self, slot: Slot) -> Entry<T> {
        let (page, place) = locate(slot);
        let stored = self.pages[page].stored.get(place);
        let entry = self.forget(slot);
        if stored {
            write_varint(&mut self.removed, entry.key().len() * 2 + 1);
            self.removed.extend_from_slice(entry.key());
        }
        entry
    }

    /// Removes an entry without telling the next snapshot.
    fn forget(&mut self, slot: Slot) -> Entry<T> {
        let (page, place) = locate(slot);
        let page = &mut self.pages[page];
        let entry = page.entries[place].take().expect("the slot is in use");
        page.stored.set(place, false);
        self.index.remove(self.hasher.hash(entry.key()), slot);
        self.free.push(slot);
        entry
    }

    pub fn first_expiry(&self) -> Millis {
        self.expiries.0
    }

    /// Frees the entries that expire at or before the watermark. `forgotten` is given each, unless all go at once.
    pub fn expire(&mut self, watermark: Millis, mut forgotten: impl FnMut(Slot, Entry<T>)) {
        let watermark = watermark.min(END_OF_TIME - 1);
        if self.expiries.1 <= watermark {
            *self = Self { removed: std::mem::take(&mut self.removed), sample: self.sample, ..Self::new(self.hasher) };
            return;
        }
        for page in 0..self.pages.len() {
            if self.pages[page].first_expiry <= watermark {
                let mut first_expiry = END_OF_TIME;
                for slot in (page * PAGE..(page + 1) * PAGE).map(|slot| slot as Slot) {
                    match self.get(slot).map(|entry| entry.expiry) {
                        Some(expiry) if expiry <= watermark => forgotten(slot, self.forget(slot)),
                        Some(expiry) => first_expiry = first_expiry.min(expiry),
                        None => {}
                    }
                }
                self.pages[page].first_expiry = first_expiry;
            }
        }
        self.expiries.0 = self.pages.iter().map(|page| page.first_expiry).min().unwrap_or(END_OF_TIME);
    }

    pub fn is_empty(&self) -> bool {
        self.index.len() == 0
    }

    pub fn size(&self) -> u64 {
        self.index.len() as u64 * self.sample.0.div_ceil(self.sample.1.max(1))
    }
}

/// What is left of a chunk. One serves for all its values, since making it allocates.
pub(super) type Unread<'a> = rmp_serde::Deserializer<rmp_serde::decode::ReadReader<&'a [u8]>>;

/// Takes one value off the front.
#[inline]
pub(super) fn decode<T: DeserializeOwned>(unread: &mut Unread) -> Result<T> {
    // A set's values are all nil, and looking at what else one might be is a tenth of a restore.
    if size_of::<T>() == 0
        && let [NIL, rest @ ..] = unread.get_ref()
        && let Ok(unit) = T::deserialize(UnitDeserializer::<serde::de::value::Error>::new())
    {
        *unread.get_mut() = rest;
        return Ok(unit);
    }
    Ok(T::deserialize(unread)?)
}

impl<T: Serialize> Table<T> {
    pub fn write(&mut self, scope: Scope, cursor: &mut usize, chunk: &mut Vec<u8>) -> Result<bool> {
        // Removals go first, since a removed key may have been added again.
        let (removed, mut taken) = (&self.removed, 0);
        while taken < removed.len() && taken < CHUNK_BYTES {
            let mut rest = &removed[taken..];
            let key_len = read_varint(&mut rest).expect("written by `remove`") / 2;
            taken = removed.len() - rest.len() + key_len;
        }
        chunk.extend(self.removed.drain(..taken));

        while chunk.len() < CHUNK_BYTES {
            let Some(page) = self.pages.get_mut(*cursor) else { return Ok(true) };
            let whole = (scope.first..scope.end).contains(&(*cursor as u32 % scope.of));
            *cursor += 1;
            if !whole && page.changed == Bits::default() {
                continue;
            }
            let before = chunk.len();
            // Growing by doubling would copy a large chunk several times.
            chunk.reserve(if before > CHUNK_BYTES / 16 { CHUNK_BYTES / 8 * 9 - before } else { 0 });
            for (place, entry) in page.entries.iter().enumerate() {
                let Some(entry) = entry.as_ref().filter(|_| whole || page.changed.get(place)) else { continue };
                write_varint(chunk, entry.key().len() * 2);
                short::append(chunk, entry.key());
                chunk.extend_from_slice(&entry.expiry.to_le_bytes());
                rmp_serde::encode::write_named(chunk, &entry.value)?;
                page.stored.set(place, true);
                self.sample.1 += 1;
            }
            self.sample.0 += (chunk.len() - before) as u64;
            page.changed = Bits::default();
        }
        Ok(false)
    }

    /// Applies a chunk's entries, whose values `decode` reads, and shows `observe` each one that it sets
    /// (with true) or removes.
    pub fn read(
        &mut self,
        bytes: &[u8],
        watermark: Millis,
        decode: impl Fn(&mut Unread) -> Result<T>,
        mut observe: impl FnMut(Slot, &Entry<T>, bool) -> Result<()>,
    ) -> Result<()> {
        let (mut unread, mut hashes, mut entries) = (Unread::new(bytes), Vec::new(), Vec::new());
        // Most chunks have only keys that are new, for which there is no entry to fetch.
        let mut were_new = true;
        while !unread.get_ref().is_empty() {
            while !unread.get_ref().is_empty() && entries.len() < PREFETCHED {
                let (key, stored) = self.take_entry(&mut unread, &decode)?;
                hashes.push(self.hasher.hash(key));
                entries.push((key, stored.filter(|&(expiry, _)| expiry > watermark || expiry == END_OF_TIME)));
            }
            if std::mem::replace(&mut were_new, true) {
                self.index.prefetch(&hashes)
            } else {
                self.prefetch(&hashes)
            }
            for (hash, (key, live)) in hashes.drain(..).zip(entries.drain(..)) {
                let Some((expiry, value)) = live else {
                    were_new = false;
                    self.find(hash, key).map_or(Ok(()), |slot| observe(slot, &self.forget(slot), false))?;
                    continue;
                };
                let mut value = Some(value);
                let (slot, is_new) = self.find_or_add(hash, key, || value.take().expect("called once"));
                were_new &= is_new;
                self.pages[locate(slot).0].stored.set(locate(slot).1, true);
                let entry = self.set_expiry(slot, |_| expiry);
                if let Some(value) = value {
                    entry.value = value;
                }
                observe(slot, entry, true)?;
            }
        }
        Ok(())
    }

    /// Takes one off the front of a chunk.
    #[inline]
    fn take_entry<'a>(
        &mut self,
        unread: &mut Unread<'a>,
        decode: impl Fn(&mut Unread) -> Result<T>,
    ) -> Result<Written<'a, T>> {
        const CUT: &str = "a chunk is cut short";
        let bytes = unread.get_mut();
        let before = bytes.len();
        let header = read_varint(bytes).context(CUT)?;
        let key = bytes.split_off(..header / 2).context(CUT)?;
        if header % 2 == 1 {
            return Ok((key, None));
        }
        let stored = (Millis::from_le_bytes(bytes.split_off(..8).context(CUT)?.try_into()?), decode(unread)?);
        self.sample = (self.sample.0 + (before - unread.get_ref().len()) as u64, self.sample.1 + 1);
        Ok((key, Some(stored)))
    }
}
