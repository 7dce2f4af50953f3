//! A table's rows in memory, bounded in size and age.
//!
//! A hit writes nothing, so the cores share the cache's lines instead of taking them from each other. Rows are
//! appended to the newer of two generations; when that is full, or as old as the TTL, the older is dropped.

use std::{
    hash::BuildHasher,
    time::{Duration, Instant},
};

use hashbrown::HashTable;

use weir_wit::{Kind, short};

use super::{Row, Unusable};

/// Keys, one after another.
#[derive(Default)]
pub struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    #[inline]
    pub(super) fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.ends.iter().scan(0, |start, &end| Some(&self.bytes[std::mem::replace(start, end)..end]))
    }
}

pub struct Cache {
    /// The newer first.
    generations: [Generation; 2],
    generation_bytes: usize,
    ttl: Duration,
    hasher: foldhash::fast::RandomState,
    /// By hash, when a key was last said to have changed. A row that was asked for before then may be stale.
    changed: Vec<Instant>,
}

struct Generation {
    born: Instant,
    /// Where each entry starts in `bytes`. It is small enough to stay in the CPU's cache.
    starts: HashTable<u32>,
    /// Each entry is a header, its key and its row, so that a hit reads one or two cache lines.
    bytes: Vec<u8>,
}

/// Four `u32`s: the key's length, the row's length, what the row is, and its expiry in milliseconds since `born`.
const HEADER: usize = 16;
const CHANGE_MARKS: usize = 4096;
const MAX_GENERATION_BYTES: u64 = 3 << 30;
/// What a row can be, by its number in the header.
const SHAPES: [Row<()>; 6] = [
    Row::Found(Kind::Json, ()),
    Row::Found(Kind::Text, ()),
    Row::Missing,
    Row::Unusable(Unusable::WrongType),
    Row::Unusable(Unusable::NotText),
    Row::Unusable(Unusable::TooLarge),
];

impl Cache {
    pub fn new(bytes: u64, ttl: Duration) -> Self {
        let generations = [(); 2].map(|()| Generation::new(Instant::now()));
        Self {
            generations,
            generation_bytes: MAX_GENERATION_BYTES.min(bytes / 2) as usize,
            ttl,
            hasher: Default::default(),
            changed: Vec::new(),
        }
    }

    /// Shows each key's row, if it has one that is still fresh.
    #[inline]
    pub fn get_all(&self, keys: &Keys, now: Instant, mut visit: impl FnMut(Option<Row<&[u8]>>)) {
        let hashes: Vec<u64> = keys.iter().map(|key| self.hasher.hash_one(key)).collect();
        // Reading the likely entries first lets their cache misses overlap.
        let [newer, older] = &self.generations;
        let likely: Vec<u32> = hashes.iter().flat_map(|&hash| newer.starts.iter_hash(hash).next().copied()).collect();
        let byte = |at: u32| newer.bytes.get(at as usize).copied().unwrap_or(0);
        std::hint::black_box(likely.into_iter().fold(0, |all, start| all ^ byte(start) ^ byte(start + 63)));

        let ages = [newer.age(now), older.age(now)];
        for (key, hash) in keys.iter().zip(hashes) {
            visit(newer.get(hash, key, ages[0]).or_else(|| older.get(hash, key, ages[1])).flatten());
        }
    }

    pub fn forget(&mut self, key: &[u8]) {
        let (hash, now) = (self.hasher.hash_one(key), Instant::now());
        self.changed.resize(CHANGE_MARKS, now);
        self.changed[hash as usize % CHANGE_MARKS] = now;
        for Generation { starts, bytes, .. } in &mut self.generations {
            _ = starts.find_entry(hash, |&start| entry(bytes, start).0 == key).map(|found| found.remove());
        }
    }

    pub fn forget_all(&mut self) {
        let now = Instant::now();
        (self.generations, self.changed) = ([now; 2].map(Generation::new), vec![now; CHANGE_MARKS]);
    }

    /// Adds a row that was true at `time`.
    pub fn insert(&mut self, key: &[u8], row: &Row, time: Instant, ttl: Duration) {
        if self.changed.get(self.hasher.hash_one(key) as usize % CHANGE_MARKS).is_some_and(|&changed| changed >= time) {
            return;
        }
        let bytes = if let Row::Found(_, bytes) = row { &bytes[..] } else { &[] };
        let newer = &self.generations[0];
        let size = newer.bytes.len() + HEADER + key.len() + bytes.len() + newer.starts.allocation_size();
        if size > self.generation_bytes || time.saturating_duration_since(newer.born) > self.ttl {
            self.generations[1] = std::mem::replace(&mut self.generations[0], Generation::new(time));
        }
        let newer = &mut self.generations[0];
        let (start, expiry) =
            (newer.bytes.len() as u32, time.checked_add(ttl).map_or(u32::MAX, |expiry| newer.age(expiry)));
        let shape = SHAPES.iter().position(|shape| *shape == row.map(|_| ())).expect("a row is JSON or text");
        newer.bytes.extend(
            [key.len() as u32, bytes.len() as u32, shape as u32, expiry].into_iter().flat_map(u32::to_ne_bytes),
        );
        newer.bytes.extend_from_slice(key);
        newer.bytes.extend_from_slice(bytes);
        let key_at = |&start: &u32| entry(&newer.bytes, start).0;
        let rehash = |start: &u32| self.hasher.hash_one(key_at(start));
        newer.starts.entry(self.hasher.hash_one(key), |start| key_at(start) == key, rehash).insert(start);
    }
}

impl Generation {
    fn new(born: Instant) -> Self {
        Self { born, starts: HashTable::new(), bytes: Vec::new() }
    }

    /// It stops at 49 days, when all has expired that ever does.
    fn age(&self, now: Instant) -> u32 {
        now.saturating_duration_since(self.born).as_millis().min(u128::from(u32::MAX - 1)) as u32
    }

    /// The inner None is for a row that has expired.
    #[inline(always)]
    fn get(&self, hash: u64, key: &[u8], age: u32) -> Option<Option<Row<&[u8]>>> {
        let mut entries = self.starts.iter_hash(hash).map(|&start| entry(&self.bytes, start));
        entries.find(|(own, ..)| short::equal(own, key)).map(|(_, row, expiry)| (age < expiry).then_some(row))
    }
}

/// An entry's key, row and expiry.
#[inline(always)]
fn entry(bytes: &[u8], start: u32) -> (&[u8], Row<&[u8]>, u32) {
    let (header, rest) = bytes[start as usize..].split_first_chunk::<HEADER>().expect("written by `insert`");
    let [key_len, row_len, shape, expiry] = std::array::from_fn(|word| u32::from_ne_bytes(header.as_chunks().0[word]));
    let (key, rest) = rest.split_at(key_len as usize);
    (key, SHAPES[shape as usize].map(|()| &rest[..row_len as usize]), expiry)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has(cache: &Cache, key: u32, now: Instant) -> bool {
        let (mut keys, mut found) = (Keys::default(), false);
        keys.push_with(|bytes| bytes.extend(key.to_le_bytes()));
        cache.get_all(&keys, now, |row| found = row == Some(Row::Found(Kind::Text, &[key as u8; 100])));
        found
    }

    #[test]
    fn it_keeps_the_latest_rows_within_its_size_and_their_ttl() {
        let (ttl, limit) = (Duration::from_secs(10), 100_000);
        let (mut cache, now) = (Cache::new(limit as u64, ttl), Instant::now());
        for key in 0..10_000u32 {
            cache.insert(&key.to_le_bytes(), &Row::Found(Kind::Text, vec![key as u8; 100]), now, ttl);
            assert!(cache.generations.iter().map(|generation| generation.bytes.len()).sum::<usize>() <= limit);
        }
        assert!((9800..10_000).all(|key| has(&cache, key, now + ttl / 2)));
        assert!(!has(&cache, 0, now) && !has(&cache, 9999, now + ttl));
    }

    #[test]
    fn a_row_that_changed_while_it_was_being_fetched_is_not_kept() {
        let (ttl, key, row) = (Duration::from_secs(10), 7u32.to_le_bytes(), Row::Found(Kind::Text, vec![7; 100]));
        let (mut cache, asked) = (Cache::new(100_000, ttl), Instant::now());
        cache.insert(&key, &row, asked, ttl);
        cache.forget(&key);
        cache.insert(&key, &row, asked, ttl);
        assert!(!has(&cache, 7, Instant::now()));
        cache.insert(&key, &row, Instant::now() + Duration::from_millis(1), ttl);
        assert!(has(&cache, 7, Instant::now()));
    }
}
