//! The distinct values of a chunk, each with its index.
//!
//! Its tables do not stay in the CPU's cache from batch to batch. So many values are looked up together, in passes with no
//! branch, whose misses of the cache overlap. Only the values that those do not settle are then taken one by one.

use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;
use weir_wit::short;

const MOST_NEAR: usize = 1 << 18;
/// Marks the word of a text that is too long to be its own.
const HASHED: u64 = 1 << 63;

/// In its tables a value has a number, which is one more than its index. Zero is for none.
pub struct Dictionary {
    /// The values, as a page has them.
    pub plain: Vec<u8>,
    /// By number: the integer, the short text or a longer one's hash; and where a text starts in `plain`.
    words: Vec<u64>,
    starts: Vec<u32>,
    /// A hash table of the words. It is at most half full.
    slots: Vec<u32>,
    filled: usize,
    hasher: DefaultHashBuilder,
    /// For the integers near the first, by turns above and below it. Ids and amounts tend to be, and need no hash.
    near: Vec<u32>,
}

impl Default for Dictionary {
    fn default() -> Self {
        let (plain, filled, hasher, near) = Default::default();
        Self { plain, words: vec![0], starts: vec![0], slots: vec![0; 64], filled, hasher, near }
    }
}

impl Dictionary {
    pub fn len(&self) -> u32 {
        self.words.len() as u32 - 1
    }

    /// `write` appends a new value to `plain`.
    pub fn index_integers(&mut self, values: &[i64], write: impl Fn(i64, &mut Vec<u8>), indexes: &mut Vec<u32>) {
        let Some(first) = self.words.get(1).map(|&word| word as i64).or(values.first().copied()) else { return };
        let place = |value: i64| (value.wrapping_sub(first) << 1 ^ value.wrapping_sub(first) >> 63) as usize;
        self.near.resize((self.words.len() * 8).min(MOST_NEAR), 0);
        let start = indexes.len();
        indexes.extend(values.iter().map(|&value| self.near.get(place(value)).copied().unwrap_or(0)));
        for (number, &value) in indexes[start..].iter_mut().zip(values) {
            if *number == 0 {
                let (slot, near) = (self.slot_of(value as u64, |_| true), self.near.get(place(value)).copied());
                *number = self.slots[slot].max(near.unwrap_or(0));
                if *number == 0 {
                    write(value, &mut self.plain);
                    *number = self.add(value as u64, near.is_none().then_some(slot));
                }
                self.near.get_mut(place(value)).into_iter().for_each(|known| *known = *number);
            }
            *number -= 1;
        }
    }

    /// `write` appends a new value to `plain`, after its length.
    pub fn index_texts(&mut self, texts: &[&[u8]], mut write: impl FnMut(&[u8], &mut Vec<u8>), indexes: &mut Vec<u32>) {
        let (words, start) = (Vec::from_iter(texts.iter().map(|text| self.word_of(text))), indexes.len());
        indexes.extend(words.iter().map(|&word| self.slots[self.first_slot(word)]));
        for (number, &word) in indexes[start..].iter_mut().zip(&words) {
            *number *= u32::from(self.words[*number as usize] == word);
        }
        for ((number, &word), text) in indexes[start..].iter_mut().zip(&words).zip(texts) {
            let is_it = |own: &Self, number| word < HASHED || own.has_text(number, text);
            if *number == 0 || !is_it(self, *number) {
                let slot = self.slot_of(word, |number| is_it(self, number));
                *number = self.slots[slot];
                if *number == 0 {
                    self.starts.push(self.plain.len() as u32);
                    write(text, &mut self.plain);
                    *number = self.add(word, Some(slot));
                }
            }
            *number -= 1;
        }
    }

    /// A short text's is its bytes, below a one.
    #[inline(always)]
    fn word_of(&self, text: &[u8]) -> u64 {
        match (text.len(), text.first_chunk().zip(text.last_chunk())) {
            (8.., _) => self.hasher.hash_one(text) | HASHED,
            (len, Some((&head, &tail))) => {
                let [head, tail] = [head, tail].map(|bytes| u64::from(u32::from_le_bytes(bytes)));
                head | tail << (8 * (len - 4)) | 1 << (8 * len)
            }
            _ => text.iter().rfold(1, |word, &byte| word << 8 | u64::from(byte)),
        }
    }

    #[inline]
    fn has_text(&self, number: u32, text: &[u8]) -> bool {
        let (length, rest) = self.plain[self.starts[number as usize] as usize..].split_at(4);
        length == (text.len() as u32).to_le_bytes() && short::equal(&rest[..text.len()], text)
    }

    #[inline(always)]
    fn first_slot(&self, word: u64) -> usize {
        self.hasher.hash_one(word) as usize & (self.slots.len() - 1)
    }

    /// The one that has the value's number, or else the empty one that it would get.
    #[inline]
    fn slot_of(&self, word: u64, is_it: impl Fn(u32) -> bool) -> usize {
        let mut slot = self.first_slot(word);
        while let number @ 1.. = self.slots[slot]
            && !(self.words[number as usize] == word && is_it(number))
        {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    /// Gives its number.
    fn add(&mut self, word: u64, slot: Option<usize>) -> u32 {
        self.words.push(word);
        if let Some(slot) = slot {
            (self.slots[slot], self.filled) = (self.len(), self.filled + 1);
        }
        if self.filled * 2 > self.slots.len() {
            let larger = vec![0; self.slots.len() * 4];
            for number in std::mem::replace(&mut self.slots, larger).into_iter().filter(|&number| number > 0) {
                let slot = self.slot_of(self.words[number as usize], |_| false);
                self.slots[slot] = number;
            }
        }
        self.len()
    }

    /// No value will be looked for again.
    pub fn end(&mut self) {
        (self.slots, self.starts, self.near) = Default::default();
    }

    pub fn memory(&self) -> usize {
        let numbers = self.starts.capacity() + self.slots.len() + self.near.capacity();
        self.plain.capacity() + 8 * self.words.capacity() + 4 * numbers
    }
}
