use std::{
    borrow::Cow,
    cmp::Ordering,
    fmt,
    num::NonZero,
    ops::{AddAssign, Mul, Neg, SubAssign},
    str::FromStr,
};

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, anyhow, value::serialize_json};

/// Text with more characters than this, or an exponent beyond it, is not read as a number.
const MAX_DIGITS: usize = 1000;
/// The digits that always fit an `i64`.
const SMALL_DIGITS: u8 = 18;
const QUOTIENT_DIGITS: NonZero<u64> = NonZero::new(34).unwrap();

/// An exact decimal number of any size. It keeps its digits: `10.50 + 1.50` is `12.00`.
#[derive(Clone, Debug)]
pub struct Decimal(Repr);

#[derive(Clone, Debug)]
enum Repr {
    /// `units / 10^scale`.
    Small {
        units: i64,
        scale: u8,
    },
    Big(Box<BigDecimal>),
}

impl Decimal {
    #[inline]
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        if digits.is_empty() || digits.len() > SMALL_DIGITS.into() {
            return Self::parse_any(text);
        }
        let (mut units, mut scale) = (0, 0);
        for (index, &byte) in digits.iter().enumerate() {
            match byte {
                b'0'..=b'9' => units = units * 10 + i64::from(byte - b'0'),
                b'.' if scale == 0 && index + 1 < digits.len() => scale = (digits.len() - index - 1) as u8,
                _ => return Self::parse_any(text),
            }
        }
        Some(Self(Repr::Small { units: if digits.len() < text.len() { -units } else { units }, scale }))
    }

    #[cold]
    fn parse_any(text: &[u8]) -> Option<Self> {
        let text = text.trim_ascii();
        let unsigned = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
        let mut parts = unsigned.splitn(2, |byte| matches!(byte, b'e' | b'E'));
        let plain = parts.next()?.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.'));
        let exponent: i16 = parts.next().map_or(Some(0), |exponent| str::from_utf8(exponent).ok()?.parse().ok())?;
        if !plain || text.len() > MAX_DIGITS || usize::from(exponent.unsigned_abs()) > MAX_DIGITS {
            return None;
        }
        Some(Self::from_big(BigDecimal::parse_bytes(text, 10)?))
    }

    fn from_big(big: BigDecimal) -> Self {
        let big = if big.fractional_digit_count() < 0 { big.with_scale(0) } else { big };
        let (units, scale) = big.as_bigint_and_scale();
        match (units.to_i64(), u8::try_from(scale)) {
            (Some(units), Ok(scale @ ..=SMALL_DIGITS)) => Self(Repr::Small { units, scale }),
            _ => Self(Repr::Big(Box::new(big))),
        }
    }

    fn big(&self) -> Cow<'_, BigDecimal> {
        match &self.0 {
            &Repr::Small { units, scale } => Cow::Owned(BigDecimal::new(units.into(), scale.into())),
            Repr::Big(big) => Cow::Borrowed(big),
        }
    }

    /// Both numbers' units at their common scale, if those are small.
    #[inline]
    fn aligned(&self, other: &Self) -> Option<(i64, i64, u8)> {
        let (&Repr::Small { units: a, scale: a_scale }, &Repr::Small { units: b, scale: b_scale }) =
            (&self.0, &other.0)
        else {
            return None;
        };
        let shifted = |units: i64, by: u8| units.checked_mul(10_i64.pow(by.into()));
        match a_scale.cmp(&b_scale) {
            Ordering::Equal => Some((a, b, a_scale)),
            Ordering::Less => Some((shifted(a, b_scale - a_scale)?, b, b_scale)),
            Ordering::Greater => Some((a, shifted(b, a_scale - b_scale)?, a_scale)),
        }
    }

    /// The quotient without trailing zeros, rounded half to even at 34 significant digits. None for a
    /// divisor of zero.
    pub fn checked_div(&self, divisor: &Self) -> Option<Self> {
        (*divisor != Self::default()).then(|| {
            let quotient = &*self.big() / &*divisor.big();
            Self::from_big(quotient.with_precision_round(QUOTIENT_DIGITS, RoundingMode::HalfEven).normalized())
        })
    }

    /// The number with this many digits after the point, rounded half to even.
    pub fn round(&self, digits: u8) -> Self {
        Self::from_big(self.big().with_scale_round(digits.into(), RoundingMode::HalfEven))
    }
}

impl Default for Decimal {
    fn default() -> Self {
        0.into()
    }
}

impl From<i64> for Decimal {
    #[inline]
    fn from(units: i64) -> Self {
        Self(Repr::Small { units, scale: 0 })
    }
}

impl FromStr for Decimal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text.as_bytes()).ok_or_else(|| anyhow!("`{text:.60}` is not a number"))
    }
}

impl AddAssign<&Self> for Decimal {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        #[cold]
        fn add_big(a: &Decimal, b: &Decimal) -> Decimal {
            let (a, b) = (a.big(), b.big());
            let scale = a.fractional_digit_count().max(b.fractional_digit_count());
            Decimal::from_big((&*a + &*b).with_scale(scale))
        }
        let small = self.aligned(other).and_then(|(a, b, scale)| Some(Repr::Small { units: a.checked_add(b)?, scale }));
        *self = small.map_or_else(|| add_big(self, other), Self);
    }
}

impl SubAssign<&Self> for Decimal {
    fn sub_assign(&mut self, other: &Self) {
        *self += &-other;
    }
}

impl Neg for &Decimal {
    type Output = Decimal;

    fn neg(self) -> Decimal {
        match self.0 {
            Repr::Small { units, scale } if units != i64::MIN => Decimal(Repr::Small { units: -units, scale }),
            _ => Decimal::from_big(-&*self.big()),
        }
    }
}

impl Mul for &Decimal {
    type Output = Decimal;

    fn mul(self, other: Self) -> Decimal {
        if let (&Repr::Small { units: a, scale: a_scale }, &Repr::Small { units: b, scale: b_scale }) =
            (&self.0, &other.0)
            && let (Some(units), scale @ ..=SMALL_DIGITS) = (a.checked_mul(b), a_scale + b_scale)
        {
            return Decimal(Repr::Small { units, scale });
        }
        let (a, b) = (self.big(), other.big());
        Decimal::from_big((&*a * &*b).with_scale(a.fractional_digit_count() + b.fractional_digit_count()))
    }
}

impl Ord for Decimal {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.aligned(other).map_or_else(|| self.big().cmp(&other.big()), |(a, b, _)| a.cmp(&b))
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

/// A small number's text, which costs a fraction of what `write!` would.
fn spell(units: i64, scale: u8, buffer: &mut [u8; 24]) -> &str {
    let (mut rest, mut digits, mut start) = (units.unsigned_abs(), 0, buffer.len());
    let mut prepend = |byte| {
        start -= 1;
        buffer[start] = byte;
    };
    while rest > 0 || digits <= scale {
        if digits == scale && scale > 0 {
            prepend(b'.');
        }
        prepend(b'0' + (rest % 10) as u8);
        (rest, digits) = (rest / 10, digits + 1);
    }
    if units < 0 {
        prepend(b'-');
    }
    str::from_utf8(&buffer[start..]).expect("it is ASCII")
}

/// Plain digits, never an exponent.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Repr::Small { units, scale } => f.write_str(spell(units, scale, &mut [0; _])),
            Repr::Big(ref big) => big.write_plain_string(f),
        }
    }
}

/// A bare number in JSON. In state, `[units, scale]` with the units as a number or, if they are large, as text.
impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            &Repr::Small { units, scale: 0 } if serializer.is_human_readable() => serializer.serialize_i64(units),
            &Repr::Small { units, scale } if serializer.is_human_readable() => {
                serialize_json(spell(units, scale, &mut [0; _]), serializer)
            }
            _ if serializer.is_human_readable() => serialize_json(&self.to_string(), serializer),
            Repr::Small { units, scale } => (units, scale).serialize(serializer),
            Repr::Big(big) => {
                let (units, scale) = big.as_bigint_and_scale();
                (units.to_string(), scale).serialize(serializer)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Decimal {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_bytes(Reader { stored: false })
        } else {
            deserializer.deserialize_any(Reader { stored: true })
        }
    }
}

#[derive(Clone, Copy)]
struct Reader {
    /// Stored sums may have grown past the limit on input.
    stored: bool,
}

impl<'de> de::DeserializeSeed<'de> for Reader {
    type Value = Decimal;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Decimal, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Reader {
    type Value = Decimal;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number")
    }

    #[inline]
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Decimal, E> {
        if self.stored && !text.contains(['e', 'E']) {
            text.parse().map(Decimal::from_big).map_err(E::custom)
        } else {
            text.parse().map_err(E::custom)
        }
    }

    /// As a field is read, which spares the check for UTF-8.
    #[inline]
    fn visit_bytes<E: de::Error>(self, text: &[u8]) -> Result<Decimal, E> {
        Decimal::parse(text).map_or_else(|| self.visit_str(&String::from_utf8_lossy(text)), Ok)
    }

    fn visit_i64<E: de::Error>(self, units: i64) -> Result<Decimal, E> {
        Ok(units.into())
    }

    fn visit_u64<E: de::Error>(self, units: u64) -> Result<Decimal, E> {
        Ok(i64::try_from(units).map_or_else(|_| Decimal::from_big(units.into()), Decimal::from))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut pair: A) -> Result<Decimal, A::Error> {
        // Serde calls state human-readable inside a tagged enum or a flattened struct, so a pair may also be input. A
        // scale below zero is never stored, and like a vast one it would stand for any number of digits.
        match (pair.next_element_seed(self)?, pair.next_element::<u32>()?) {
            (_, Some(scale)) if !self.stored && scale > u16::MAX.into() => {
                Err(de::Error::custom("its scale is too large"))
            }
            (Some(Decimal(Repr::Small { units, .. })), Some(scale)) if scale <= SMALL_DIGITS.into() => {
                Ok(Decimal(Repr::Small { units, scale: scale as u8 }))
            }
            (Some(units), Some(scale)) => {
                Ok(Decimal::from_big(BigDecimal::new(units.big().as_bigint_and_scale().0.into_owned(), scale.into())))
            }
            _ => Err(de::Error::invalid_length(0, &self)),
        }
    }
}

impl JsonSchema for Decimal {
    fn schema_name() -> Cow<'static, str> {
        "Decimal".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["number", "string"]})
    }
}
