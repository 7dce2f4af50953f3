//! The types that hold no others. A value is taken only if nothing of it is lost.

use std::borrow::Cow;

use arrow_buffer::MutableBuffer;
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

use super::{builder::passed, times::Clock};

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
        Self { kind: kind.clone(), node: Node { meaning, ..shape.into() }, width, clock }
    }

    pub fn holds(&self, value: &Json) -> bool {
        self.kind == PrimitiveType::String || self.write(value, &mut MutableBuffer::new(0)).is_some()
    }

    /// Appends the value that comes next, which is not null.
    #[inline]
    pub fn push(&self, scanner: &mut Scanner, out: &mut MutableBuffer) -> Result<(), Misfit> {
        match (&self.kind, scanner.peek()) {
            (PrimitiveType::String, b'"') => out.extend_from_slice(&scanner.string()?),
            // Anything else is kept as its JSON.
            (PrimitiveType::String, _) => out.extend_from_slice(passed(scanner)?),
            (kind, first) => match passed(scanner)? {
                digits
                    if *kind == PrimitiveType::Long
                        && let Some(number) = small_integer(digits) =>
                {
                    out.push(number)
                }
                text => {
                    let value = match first {
                        b'0'..=b'9' => Json::Number(str::from_utf8(text).expect("a number is ASCII")),
                        _ => Json::parse(text).map_err(Misfit::new)?,
                    };
                    self.write(&value, out).ok_or_else(|| self.misfit(&value))?;
                }
            },
        }
        Ok(())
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
    fn write(&self, value: &Json, out: &mut MutableBuffer) -> Option<()> {
        if let Some(clock) = &self.clock {
            let as_written = matches!(value, Json::Text(_)).then(|| scalar::convert(&self.node, value, Fit::Exact));
            let count = if let Some(Some(Scalar::Integer(count))) = as_written { count } else { clock.read(value)? };
            out.push(i64::try_from(count).ok()?);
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
            (Scalar::Integer(number), PrimitiveType::Int | PrimitiveType::Date) => out.push(number as i32),
            (Scalar::Integer(number), _) => out.push(number as i64),
            (Scalar::Float(number), PrimitiveType::Float) => out.push(number as f32),
            (Scalar::Float(number), _) => out.push(number),
            (Scalar::Bytes(bytes), PrimitiveType::Decimal { .. }) => out.push(signed(&bytes)),
            (Scalar::Bytes(bytes), _) => out.extend_from_slice(&bytes),
            (Scalar::Null | Scalar::Text(_) | Scalar::Decimal(..), _) => return None,
        }
        Some(())
    }
}

#[inline]
pub fn small_integer(digits: &[u8]) -> Option<i64> {
    let digit = |number: i64, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0'));
    Some(digits).filter(|digits| (1..=18).contains(&digits.len()))?.iter().try_fold(0, digit)
}

/// Of up to 16 bytes of two's complement, the highest first.
pub fn signed(bytes: &[u8]) -> i128 {
    let sign = -i128::from(bytes.first().is_some_and(|&first| first >= 0x80));
    bytes.iter().fold(sign, |number, &byte| number << 8 | i128::from(byte))
}
