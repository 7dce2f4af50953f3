//! The distinct values of a chunk, each with its index.

use std::hash::BuildHasher;

use hashbrown::HashMap;
use weir_wit::short;

const MOST_NEAR: usize = 1 << 18;

#[derive(Default)]
pub struct Dictionary {
    /// The values, as a page has them.
    pub plain: Vec<u8>,
    pub len: u32,
    /// By an integer, a short text or a longer one's hash: the value's index, and where it starts in `plain`.
    places: HashMap<u64, (u32, u32)>,
    first: Option<i64>,
    /// One more than the index of each integer near the first, by turns above and below it. Ids and amounts tend to be,
    /// and this stays in the CPU's cache where `places` does not.
    near: Vec<u32>,
}

impl Dictionary {
    /// `write` appends a new value to `plain`.
    pub fn index_integers(
        &mut self,
        numbers: impl Iterator<Item = i64>,
        write: impl Fn(i64, &mut Vec<u8>),
        indexes: &mut Vec<u32>,
    ) {
        let (mut numbers, mut near) = (numbers.peekable(), std::mem::take(&mut self.near));
        self.first = self.first.or(numbers.peek().copied());
        let first = self.first.unwrap_or_default();
        near.resize((self.len as usize * 8).clamp(64, MOST_NEAR), 0);
        indexes.extend(numbers.map(|number| {
            let distance = number.wrapping_sub(first);
            match near.get_mut((distance << 1 ^ distance >> 63) as usize) {
                Some(known) if *known > 0 => *known - 1,
                Some(slot) => {
                    // It may have come while `near` was shorter.
                    let earlier = self.places.get(&(number as u64)).map(|&(index, _)| index);
                    *slot = earlier.unwrap_or_else(|| self.add(|out| write(number, out))) + 1;
                    *slot - 1
                }
                None => self.index(number as u64, |_| true, |out| write(number, out)),
            }
        }));
        self.near = near;
    }

    /// `write` appends a new value to `plain`, after its length.
    pub fn index_texts<'a>(
        &mut self,
        texts: impl Iterator<Item = &'a [u8]>,
        mut write: impl FnMut(&[u8], &mut Vec<u8>),
        indexes: &mut Vec<u32>,
    ) {
        let mut last = None;
        indexes.extend(texts.map(|text| match last {
            Some((before, index)) if short::equal(before, text) => index,
            _ => last.insert((text, self.index_text(text, |out| write(text, out)))).1,
        }));
    }

    #[inline]
    fn index_text(&mut self, text: &[u8], write: impl FnOnce(&mut Vec<u8>)) -> u32 {
        if text.len() < 8 {
            // A one, and then its bytes. That leaves the highest bit for the hashes.
            return self.index(text.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)), |_| true, write);
        }
        let is_at = |plain: &[u8]| {
            plain[..4] == (text.len() as u32).to_le_bytes() && short::equal(&plain[4..][..text.len()], text)
        };
        self.index(self.places.hasher().hash_one(text) | 1 << 63, is_at, write)
    }

    /// Adds the value unless it `is_at` the place of its word.
    #[inline]
    fn index(&mut self, word: u64, is_at: impl Fn(&[u8]) -> bool, write: impl FnOnce(&mut Vec<u8>)) -> u32 {
        let (index, start) = *self.places.entry(word).or_insert((self.len, self.plain.len() as u32));
        if index < self.len && is_at(&self.plain[start as usize..]) { index } else { self.add(write) }
    }

    #[inline]
    fn add(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> u32 {
        write(&mut self.plain);
        self.len += 1;
        self.len - 1
    }

    /// No value will be looked for again.
    pub fn end(&mut self) {
        (self.places, self.near) = Default::default();
    }

    pub fn memory(&self) -> usize {
        self.plain.capacity() + self.places.allocation_size() + size_of_val(&self.near[..])
    }
}
