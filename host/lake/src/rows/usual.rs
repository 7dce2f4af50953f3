//! Short cuts for numbers as they are nearly always written. Each gives what `Plain`'s general way would.

use iceberg::spec::PrimitiveType;

use super::times::{Clock, PLAUSIBLE};

/// As many as always fit in 64 bits.
const DIGITS: usize = 18;
const POWERS: [i64; DIGITS + 1] = {
    let (mut powers, mut index) = ([1; DIGITS + 1], 1);
    while index <= DIGITS {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

pub enum Usual {
    Int,
    Long,
    Double,
    Decimal {
        scale: usize,
        limit: u128,
    },
    /// A timestamp, with so many of its units in a millisecond.
    Millis(i64),
    None,
}

impl Usual {
    pub fn new(kind: &PrimitiveType, clock: Option<&Clock>) -> Self {
        match *kind {
            PrimitiveType::Int => Self::Int,
            PrimitiveType::Long => Self::Long,
            PrimitiveType::Double => Self::Double,
            PrimitiveType::Decimal { precision, scale } => {
                Self::Decimal { scale: scale as usize, limit: 10_u128.saturating_pow(precision) }
            }
            _ => clock.and_then(Clock::units_in_usual_count).map_or(Self::None, Self::Millis),
        }
    }

    /// Appends the number that the JSON starts with, and gives its length. None if it is no usual one.
    #[inline(always)]
    pub fn push(&self, json: &[u8], out: &mut Vec<u8>) -> Option<usize> {
        let (number, decimals, length) = small_number(json)?;
        match (self, decimals) {
            (Self::Int, 0) => out.extend_from_slice(&i32::try_from(number).ok()?.to_ne_bytes()),
            (Self::Long, 0) => out.extend_from_slice(&number.to_ne_bytes()),
            // Both are exact as doubles, so that the quotient is the nearest.
            (Self::Double, _) if number.abs() < POWERS[15] => {
                out.extend_from_slice(&(number as f64 / POWERS[decimals] as f64).to_ne_bytes());
            }
            (&Self::Decimal { scale, limit }, _) => {
                let number = i128::from(number) * i128::from(*POWERS.get(scale.checked_sub(decimals)?)?);
                out.extend_from_slice(&(number.unsigned_abs() < limit).then_some(number)?.to_ne_bytes());
            }
            (Self::Millis(units), 0) if PLAUSIBLE.contains(&number) => {
                out.extend_from_slice(&(number * units).to_ne_bytes());
            }
            _ => return None,
        }
        Some(length)
    }
}

/// The digits of the number that a text starts with, how many follow its point, and its length. None for a long one, one
/// with an exponent, minus zero, and one that JSON does not allow.
#[inline(always)]
pub fn small_number(text: &[u8]) -> Option<(i64, usize, usize)> {
    let (is_negative, mut number) = (text.first() == Some(&b'-'), 0_i64);
    let mut digits_from = |mut at: usize| {
        while let Some(digit @ 0..10) = text.get(at).map(|byte| byte.wrapping_sub(b'0')) {
            (number, at) = (number.wrapping_mul(10).wrapping_add(digit.into()), at + 1);
        }
        at
    };
    let start = usize::from(is_negative);
    let point = digits_from(start);
    let end = if text.get(point) == Some(&b'.') { digits_from(point + 1) } else { point };
    let is_json = point > start && end != point + 1 && (point == start + 1 || text[start] != b'0');
    let is_usual = is_json && end <= DIGITS && !matches!(text.get(end), Some(b'e' | b'E'));
    let signed = if is_negative { number.wrapping_neg() } else { number };
    (is_usual && !(is_negative && number == 0)).then(|| (signed, (end - point).saturating_sub(1), end))
}
