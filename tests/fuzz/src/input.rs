//! Takes a target's arguments out of its bytes.

/// Between the parts of an input. It is not valid in JSON.
const SEPARATOR: u8 = 0x1e;

/// Each input from its parts.
pub fn seeds(inputs: &[&[&str]]) -> Vec<Vec<u8>> {
    inputs.iter().map(|parts| join(parts.iter().map(|part| part.as_bytes()))).collect()
}

pub fn join<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    Vec::from_iter(parts).join(&SEPARATOR)
}

/// The bytes not yet taken. Past their end, all is zero or empty.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn one_of<T: Copy>(&mut self, options: &[T]) -> T {
        options[usize::from(self.byte()) % options.len()]
    }

    /// Up to so many, by the next byte.
    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let len = (usize::from(self.byte()) % (most + 1)).min(self.0.len());
        self.0.split_off(..len).expect("there are as many")
    }

    pub fn part(&mut self) -> &'a [u8] {
        let len = self.0.iter().take_while(|&&byte| byte != SEPARATOR).count();
        let part = self.0.split_off(..len).expect("there are as many");
        self.byte();
        part
    }

    /// A part, as far as it is UTF-8.
    pub fn text(&mut self) -> &'a str {
        self.part().utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }

    pub fn parts(mut self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || (!self.0.is_empty()).then(|| self.part()))
    }
}
