//! The types that hold no others. A value is taken only if nothing of it is lost.

use std::borrow::Cow;

use iceberg::spec::PrimitiveType;
use weir_core::{
    pipeline::TimeRules,
    schema::{Integer, Meaning, Node, Shape},
};
use weir_formats::{
    json::{Json, Scanner},
    scalar::{self, Fit, Scalar},
    schema::Misfit,
};
use weir_wit::short;

use super::{builder::passed, times::Clock, usual::Usual};

const MICROS_IN_A_DAY: i128 = 86_400_000_000;
/// Since 1970, from the year 1 to 9999.
const DAYS: std::ops::RangeInclusive<i128> = -719_162..=2_932_896;

pub struct Plain {
    kind: PrimitiveType,
    /// The same type in the model that all formats share.
    node: Node,
    /// The bytes of a value. None if they vary.
    pub width: Option<usize>,
    /// Of a timestamp.
    clock: Option<Clock>,
    usual: Usual,
}

impl Plain {
    /// `path` is its column's.
    pub fn new(kind: &PrimitiveType, path: &str, time: &TimeRules) -> Self {
        let (int, long) = (Shape::Integer(Integer::INT), Shape::Integer(Integer::LONG));
        let timestamp = |unit, is_utc| (long.clone(), Meaning::Timestamp { unit, is_utc }, Some(8));
        let (shape, meaning, width) = match *kind {
            PrimitiveType::Boolean => (Shape::Bool, Meaning::Plain, Some(1)),
            PrimitiveType::Int => (int, Meaning::Plain, Some(4)),
            PrimitiveType::Long => (long, Meaning::Plain, Some(8)),
            PrimitiveType::Float => (Shape::Float, Meaning::Plain, Some(4)),
            PrimitiveType::Double => (Shape::Double, Meaning::Plain, Some(8)),
            PrimitiveType::Decimal { precision, scale } => {
                (Shape::Bytes, Meaning::Decimal { scale: scale.into(), precision: Some(precision.into()) }, Some(16))
            }
            PrimitiveType::Date => (int, Meaning::Date, Some(4)),
            PrimitiveType::Time => (long, Meaning::Time { unit: 1000 }, Some(8)),
            PrimitiveType::Timestamp => timestamp(1000, false),
            PrimitiveType::Timestamptz => timestamp(1000, true),
            PrimitiveType::TimestampNs => timestamp(1, false),
            PrimitiveType::TimestamptzNs => timestamp(1, true),
            PrimitiveType::String => (Shape::Text, Meaning::Plain, None),
            PrimitiveType::Uuid => (Shape::Fixed(16), Meaning::Uuid, Some(16)),
            PrimitiveType::Fixed(size) => (Shape::Fixed(size as usize), Meaning::Plain, Some(size as usize)),
            PrimitiveType::Binary => (Shape::Bytes, Meaning::Plain, None),
        };
        let clock = if let Meaning::Timestamp { unit, is_utc } = meaning {
            Some(Clock::new(unit, is_utc, path, time))
        } else {
            None
        };
        let usual = Usual::new(kind, clock.as_ref());
        Self { kind: kind.clone(), node: Node { meaning, ..shape.into() }, width, clock, usual }
    }

    pub fn holds(&self, value: &Json) -> bool {
        self.kind == PrimitiveType::String || self.write(value, &mut Vec::new()).is_some()
    }

    /// Appends the value that comes next, which starts with `first` and is not null.
    #[inline(always)]
    pub fn push(&self, first: u8, scanner: &mut Scanner, out: &mut Vec<u8>) -> Result<(), Misfit> {
        if first == b'"' && matches!(self.kind, PrimitiveType::String) {
            short::append(out, &scanner.string()?);
        } else if let Some(length) = self.usual.push(scanner.rest(), out) {
            scanner.at += length;
        } else {
            self.push_any(scanner.apart(passed)?, out)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn push_any(&self, json: &[u8], out: &mut Vec<u8>) -> Result<(), Misfit> {
        // What is no text is kept as its JSON.
        if self.kind == PrimitiveType::String {
            out.extend_from_slice(json);
            return Ok(());
        }
        let value = Json::parse(json).map_err(Misfit::new)?;
        self.write(&value, out).ok_or_else(|| self.misfit(&value))
    }

    #[cold]
    fn misfit(&self, value: &Json) -> Misfit {
        Misfit::new(format_args!(
            "is {value}, but its column, a {}, takes {}",
            self.kind,
            match self.kind {
                PrimitiveType::Float | PrimitiveType::Double => "only a number that it need not round".into(),
                _ if self.clock.is_some() && matches!(value, Json::Number(_)) => Cow::from(Clock::COUNTS),
                _ => scalar::describe(&self.node).into(),
            }
        ))
    }

    /// Appends it as Arrow has it, if it fits.
    fn write(&self, value: &Json, out: &mut Vec<u8>) -> Option<()> {
        if let Some(clock) = &self.clock {
            let as_written = matches!(value, Json::Text(_)).then(|| scalar::convert(&self.node, value, Fit::Exact));
            let count = if let Some(Some(Scalar::Integer(count))) = as_written { count } else { clock.read(value)? };
            out.extend(i64::try_from(count).ok()?.to_ne_bytes());
            return Some(());
        }
        let is_numeric = matches!(self.node.meaning, Meaning::Decimal { .. })
            || matches!(
                (self.node.meaning, &self.node.shape),
                (Meaning::Plain, Shape::Integer(_) | Shape::Float | Shape::Double)
            );
        let (value, fit) = match (value, &self.kind) {
            // Redis has only text, and Debezium can be told to write decimals so.
            (Json::Text(text), _) if is_numeric && text.ends_with(|last: char| last.is_ascii_digit()) => {
                (&Json::Number(text), Fit::Exact)
            }
            (_, PrimitiveType::Boolean | PrimitiveType::Date) => (value, Fit::Lenient),
            (Json::Number(_), PrimitiveType::Time) => return None,
            _ => (value, Fit::Exact),
        };
        match (scalar::convert(&self.node, value, fit)?, &self.kind) {
            (Scalar::Bool(flag), _) => out.push(u8::from(flag)),
            (Scalar::Integer(days), PrimitiveType::Date) if !DAYS.contains(&days) => return None,
            (Scalar::Integer(micros), PrimitiveType::Time) if !(0..MICROS_IN_A_DAY).contains(&micros) => return None,
            (Scalar::Integer(number), PrimitiveType::Int | PrimitiveType::Date) => {
                out.extend((number as i32).to_ne_bytes())
            }
            (Scalar::Integer(number), _) => out.extend((number as i64).to_ne_bytes()),
            (Scalar::Float(number), PrimitiveType::Float) => out.extend((number as f32).to_ne_bytes()),
            (Scalar::Float(number), _) => out.extend(number.to_ne_bytes()),
            (Scalar::Bytes(bytes), PrimitiveType::Decimal { .. }) => out.extend(signed(&bytes).to_ne_bytes()),
            (Scalar::Bytes(bytes), _) => out.extend_from_slice(&bytes),
            (Scalar::Null | Scalar::Text(_) | Scalar::Decimal(..), _) => return None,
        }
        Some(())
    }
}

/// Of up to 16 bytes of two's complement, the highest first.
pub fn signed(bytes: &[u8]) -> i128 {
    let sign = -i128::from(bytes.first().is_some_and(|&first| first >= 0x80));
    bytes.iter().fold(sign, |number, &byte| number << 8 | i128::from(byte))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_short_cut_gives_what_the_general_way_does(
            number in r"-?(0|[1-9][0-9]{0,3}|[1-9][0-9]{8,19}|[1-4][0-9]{12})(\.[0-9]{1,12})?(e-?[0-9])?",
            (precision, scale) in (1..=38_u32).prop_flat_map(|precision| (Just(precision), 0..=precision)),
        ) {
            use PrimitiveType::*;
            for kind in [Int, Long, Double, Decimal { precision, scale }, Timestamp, TimestamptzNs] {
                let (plain, mut quick, mut general) = (Plain::new(&kind, "n", &TimeRules::default()), vec![], vec![]);
                if let Some(length) = plain.usual.push(format!("{number},").as_bytes(), &mut quick) {
                    prop_assert!(plain.push_any(number.as_bytes(), &mut general).is_ok(), "{kind}");
                    prop_assert_eq!((length, quick), (number.len(), general), "{}", kind);
                }
            }
        }
    }
}
