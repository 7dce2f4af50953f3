//! Between JSON and the types that hold no others. Every format spells them alike in JSON, and no digit is lost.

mod decimal;
mod temporal;

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
pub use decimal::{unscaled, write_decimal};
pub use temporal::{DAY, SECOND, write_time};
use weir_core::schema::{Meaning, Node, Shape, Wire};

use crate::json::{self, Json};

/// How readily a value is taken for a type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// Only if it reads back the same.
    Exact,
    /// As a user who gives a schema means it: text and numbers stand for each other, and floats round.
    Lenient,
}

/// A value, ready for any format to write.
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    /// Also a time in its unit, and an enum's number.
    Integer(i128),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(Vec<u8>),
    /// Two's complement bytes, and their scale.
    Decimal(Vec<u8>, i64),
}

/// The value as this type. None if it does not fit, or the type holds others.
pub fn convert<'a>(node: &Node, json: &'a Json, fit: Fit) -> Option<Scalar<'a>> {
    let is_lenient = fit == Fit::Lenient;
    let number = match json {
        Json::Number(digits) => Some(*digits),
        Json::Text(text) if is_lenient => Some(text.trim()),
        _ => None,
    };
    match (node.meaning, &node.shape, json) {
        (Meaning::ScaledDecimal, ..) => {
            unscaled(number?, None, None).map(|(bytes, scale)| Scalar::Decimal(bytes, scale))
        }
        (Meaning::Decimal { scale, precision }, shape, _) => {
            let (mut bytes, _) = unscaled(number?, Some(scale), precision)?;
            if let Shape::Fixed(size) = shape {
                let sign = if bytes[0] < 0x80 { 0 } else { 0xff };
                bytes.splice(..0, std::iter::repeat_n(sign, size.checked_sub(bytes.len())?));
            }
            Some(Scalar::Bytes(bytes))
        }
        (Meaning::Date | Meaning::Time { .. } | Meaning::Timestamp { .. }, Shape::Integer(integer), _) => {
            let count = match json {
                // Protobuf's messages count nanoseconds, but a number that a person gives is in milliseconds.
                Json::Number(digits) if integer.wire == Wire::Message && node.meaning != Meaning::Date => {
                    decimal::whole(digits)
                        .filter(|_| is_lenient)?
                        .checked_mul(1_000_000)
                        .filter(|&count| temporal::has_text(node.meaning, count))
                }
                Json::Number(digits) => {
                    decimal::whole(digits).filter(|&count| is_lenient || !temporal::has_text(node.meaning, count))
                }
                Json::Text(text) => temporal::parse(node.meaning, text),
                _ => None,
            };
            count.filter(|&count| integer.holds(count)).map(Scalar::Integer)
        }
        (Meaning::Uuid, _, Json::Text(text)) => {
            let digits = Some(text.replace('-', "")).filter(|digits| digits.len() == 32 && !digits.starts_with('+'))?;
            Some(Scalar::Bytes(u128::from_str_radix(&digits, 16).ok()?.to_be_bytes().into()))
        }
        (_, Shape::Null, Json::Null) => Some(Scalar::Null),
        (_, Shape::Bool, Json::Bool(flag)) => Some(Scalar::Bool(*flag)),
        (_, Shape::Bool, Json::Text(text)) if is_lenient => text.to_ascii_lowercase().parse().ok().map(Scalar::Bool),
        (_, Shape::Integer(integer), _) => {
            decimal::whole(number?).filter(|&whole| integer.holds(whole)).map(Scalar::Integer)
        }
        (_, Shape::Float | Shape::Double, Json::Text(text)) if ["NaN", "Infinity", "-Infinity"].contains(&&**text) => {
            text.parse().ok().map(Scalar::Float)
        }
        (_, Shape::Float, _) => decimal::float::<f32>(number?, fit).map(Scalar::Float),
        (_, Shape::Double, _) => decimal::float::<f64>(number?, fit).map(Scalar::Float),
        (_, Shape::Text, Json::Text(text)) => Some(Scalar::Text(Cow::Borrowed(text))),
        (_, Shape::Text, Json::Number(digits)) if is_lenient => Some(Scalar::Text(Cow::Borrowed(digits))),
        (_, Shape::Text, Json::Bool(flag)) if is_lenient => Some(Scalar::Text(flag.to_string().into())),
        (_, Shape::Bytes, Json::Text(text)) => from_base64(text).map(Scalar::Bytes),
        (_, Shape::Fixed(size), Json::Text(text)) => {
            from_base64(text).filter(|bytes| bytes.len() == *size).map(Scalar::Bytes)
        }
        (_, Shape::Enum(symbols), Json::Text(text)) => {
            symbols.iter().find(|(_, name)| name == text).map(|&(number, _)| Scalar::Integer(number.into()))
        }
        _ => None,
    }
}

/// What a type takes, for a message.
pub fn describe(node: &Node) -> String {
    match (node.meaning, &node.shape) {
        (Meaning::Decimal { scale, precision: Some(digits) }, _) => format!("a decimal({digits}, {scale})"),
        (Meaning::Decimal { scale, .. }, _) => format!("a decimal of scale {scale}"),
        (Meaning::ScaledDecimal, _) => "a decimal".into(),
        (Meaning::Date, _) => "a date".into(),
        (Meaning::Time { unit }, _) => format!("a time of day in steps of {unit} ns"),
        (Meaning::Timestamp { unit, is_utc }, _) => {
            format!("a time {} an offset, in steps of {unit} ns", if is_utc { "with" } else { "without" })
        }
        (Meaning::Uuid, _) => "a UUID".into(),
        (_, Shape::Null) => "null".into(),
        (_, Shape::Bool) => "true or false".into(),
        (_, Shape::Integer(integer)) => {
            format!("{} integer of {} bits", if integer.is_signed { "an" } else { "an unsigned" }, integer.bits)
        }
        (_, Shape::Float) => "a float".into(),
        (_, Shape::Double) => "a double".into(),
        (_, Shape::Text) => "text".into(),
        (_, Shape::Bytes) => "bytes in base64".into(),
        (_, Shape::Fixed(size)) => format!("{size} bytes in base64"),
        (_, Shape::Enum(_)) => format!("a symbol of {}", node.name.as_deref().unwrap_or("its enum")),
        (_, Shape::Array(_)) => "an array".into(),
        (_, Shape::Map(..) | Shape::Record(_) | Shape::Union(_)) => "an object".into(),
    }
}

pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

#[inline]
pub fn write_integer(meaning: Meaning, number: i64, out: &mut Vec<u8>) {
    match meaning {
        Meaning::Plain | Meaning::Wrapper => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        _ => write_time(meaning, number.into(), out),
    }
}

/// With the fewest digits that read back as it. JSON has no number for the others, so they are text.
#[inline]
pub fn write_float<F: Into<f64> + Copy + serde::Serialize>(number: F, out: &mut Vec<u8>) {
    match number.into() {
        wide if wide.is_finite() => serde_json::to_writer(out, &number).expect("a Vec takes all"),
        f64::INFINITY => json::write_text("Infinity", out),
        f64::NEG_INFINITY => json::write_text("-Infinity", out),
        _ => json::write_text("NaN", out),
    }
}

pub fn write_bytes(meaning: Meaning, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
    match (meaning, <[u8; 16]>::try_from(bytes)) {
        (Meaning::Decimal { scale, .. }, _) => return write_decimal(bytes, scale, out),
        (Meaning::Uuid, Ok(bytes)) => json::write_text(&uuid(bytes), out),
        _ => json::write_text(&BASE64_STANDARD.encode(bytes), out),
    }
    Ok(())
}

pub fn uuid(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
