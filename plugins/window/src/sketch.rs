//! Counts distinct values in bounded memory, by HyperLogLog. It is stored, so its hash and its sizes must not change.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use xxhash_rust::xxh3::xxh3_64;

/// A hash's first bits choose one of 16,384 registers, for a standard error of 0.8%.
const BITS: u32 = 14;
const MAX_HASHES: usize = 1024;

/// It depends only on which values it has seen, and not on their order.
#[derive(Clone, Serialize, Deserialize)]
pub enum Sketch {
    /// While there are few.
    Hashes(BTreeSet<u64>),
    /// In each, the highest place of a first one bit among the rest of its hashes.
    Registers(ByteBuf),
}

impl Default for Sketch {
    fn default() -> Self {
        Self::Hashes(BTreeSet::new())
    }
}

impl Sketch {
    pub fn add(&mut self, value: &[u8]) {
        self.add_hash(xxh3_64(value));
    }

    fn add_hash(&mut self, hash: u64) {
        match self {
            Self::Hashes(hashes) => {
                if hashes.insert(hash) && hashes.len() > MAX_HASHES {
                    self.merge(&Self::Registers(vec![0; 1 << BITS].into()));
                }
            }
            Self::Registers(registers) => {
                let register = &mut registers[(hash >> (64 - BITS)) as usize];
                *register = (*register).max((hash << BITS).leading_zeros().min(64 - BITS) as u8 + 1);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match (&mut *self, other) {
            (_, Self::Hashes(hashes)) => hashes.iter().for_each(|&hash| self.add_hash(hash)),
            (Self::Registers(own), Self::Registers(others)) => {
                own.iter_mut().zip(others).for_each(|(own, &other)| *own = other.max(*own));
            }
            (Self::Hashes(_), Self::Registers(_)) => {
                let few = std::mem::replace(self, other.clone());
                self.merge(&few);
            }
        }
    }

    /// By Otmar Ertl's improved estimator, which needs no table of biases.
    pub fn estimate(&self) -> i64 {
        let registers = match self {
            Self::Hashes(hashes) => return hashes.len() as i64,
            Self::Registers(registers) => registers,
        };
        let size = registers.len() as f64;
        let empty = registers.iter().filter(|&&register| register == 0).count() as f64 / size;
        let powers = std::iter::successors(Some(empty * empty), |power| Some(power * power));
        let for_empty = empty + powers.zip(0..32).map(|(power, step)| power * 2f64.powi(step)).sum::<f64>();
        let for_others: f64 =
            registers.iter().filter(|&&register| register > 0).map(|&register| 0.5f64.powi(register.into())).sum();
        (size * size / (2.0 * std::f64::consts::LN_2 * (size * for_empty + for_others))).round() as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_within_three_standard_errors_and_the_same_however_it_is_merged() {
        let of = |values: std::ops::Range<i64>| {
            let mut sketch = Sketch::default();
            values.for_each(|value| sketch.add(value.to_string().as_bytes()));
            sketch
        };
        for count in [0, 1, 1024, 1025, 3000, 20_000, 45_000, 80_000, 600_000] {
            let estimate = of(0..count).estimate();
            assert!((estimate - count).abs() <= if count <= 1024 { 0 } else { count / 40 }, "{estimate} for {count}");
            for (first, second) in [(0..count / 50, 0..count), (count / 3..count, 0..count / 2)] {
                let mut merged = of(first);
                merged.merge(&of(second));
                assert_eq!(merged.estimate(), estimate);
            }
        }
    }
}
