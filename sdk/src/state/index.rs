//! Finds an entry's slot by its key's hash.
//!
//! A large state is bound by memory latency, so a search reads one cache line whose address the hash alone
//! decides, and which can be fetched ahead. The segments grow one at a time, so no insert pays for the whole index.

use super::table::Slot;

const SEGMENTS: usize = 16;
const EMPTY: u64 = 0;
/// Most searches end within so many words.
const NEAR: usize = 4;

#[derive(Default)]
pub(super) struct Index([Segment; SEGMENTS]);

/// Open addressing with linear probing. A word is the high half of a hash, then the slot plus one.
struct Segment {
    words: Box<[u64]>,
    len: usize,
}

/// Where a search ended without a match.
pub(super) struct Vacancy(usize);

impl Index {
    #[inline(always)]
    pub fn find(&self, hash: u64, is_match: impl Fn(Slot) -> bool) -> Result<Slot, Vacancy> {
        let segment = &self.0[hash as usize % SEGMENTS];
        let place = segment.search(hash, |word| word >> 32 == hash >> 32 && is_match(word as Slot - 1));
        (segment.words[place] as Slot).checked_sub(1).ok_or(Vacancy(place))
    }

    #[inline]
    pub fn insert(&mut self, Vacancy(place): Vacancy, hash: u64, slot: Slot) {
        let segment = &mut self.0[hash as usize % SEGMENTS];
        segment.words[place] = hash >> 32 << 32 | u64::from(slot + 1);
        segment.len += 1;
        if segment.len > segment.words.len() / 4 * 3 {
            segment.grow();
        }
    }

    pub fn remove(&mut self, hash: u64, slot: Slot) {
        let segment = &mut self.0[hash as usize % SEGMENTS];
        let (mut hole, mask) = (segment.search(hash, |word| word as Slot == slot + 1), segment.words.len() - 1);
        // Later words of the run move back into the hole, unless that would put them before their home.
        let mut next = (hole + 1) & mask;
        while segment.words[next] != EMPTY {
            if next.wrapping_sub(segment.home(segment.words[next])) & mask >= next.wrapping_sub(hole) & mask {
                segment.words[std::mem::replace(&mut hole, next)] = segment.words[next];
            }
            next = (next + 1) & mask;
        }
        segment.words[hole] = EMPTY;
        segment.len -= 1;
    }

    /// The slot that a search will most likely end at. It has no loop whose end the CPU could mispredict.
    #[inline(always)]
    pub fn likely(&self, hash: u64) -> Option<Slot> {
        let segment = &self.0[hash as usize % SEGMENTS];
        let slot = |word: u64| if word >> 32 == hash >> 32 { word as Slot } else { 0 };
        (0..NEAR).fold(0, |found, step| found | slot(segment.near(hash, step))).checked_sub(1)
    }

    pub fn prefetch(&self, hashes: &[u64]) {
        let home = |&hash: &u64| {
            let segment = &self.0[hash as usize % SEGMENTS];
            segment.near(hash, 0) ^ segment.near(hash, NEAR - 1)
        };
        std::hint::black_box(hashes.iter().map(home).fold(0, |all, word| all ^ word));
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|segment| segment.len).sum()
    }
}

impl Default for Segment {
    fn default() -> Self {
        Self { words: Box::new([EMPTY; 4]), len: 0 }
    }
}

impl Segment {
    /// By the top bits, so that growing writes the new words in order.
    #[inline]
    fn home(&self, hash: u64) -> usize {
        (((hash >> 32) * self.words.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn near(&self, hash: u64, step: usize) -> u64 {
        self.words[(self.home(hash) + step) & (self.words.len() - 1)]
    }

    /// The first place from the hash's home that is empty or wanted.
    #[inline]
    fn search(&self, hash: u64, is_wanted: impl Fn(u64) -> bool) -> usize {
        let mut place = self.home(hash);
        while self.words[place] != EMPTY && !is_wanted(self.words[place]) {
            place = (place + 1) & (self.words.len() - 1);
        }
        place
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![EMPTY; self.words.len() * 2].into();
        for word in std::mem::replace(&mut self.words, larger).into_iter().filter(|&word| word != EMPTY) {
            self.words[self.search(word, |_| false)] = word;
        }
    }
}
