//! Numbers between their digits and their binary forms.

use std::str::FromStr;

use bigdecimal::{BigDecimal, num_bigint::BigInt};

use super::Fit;

/// Of a number's text, and of its exponent. Arithmetic takes more than linear time.
const LIMIT: usize = 1000;
/// An average is cut to so many, so a fraction this long has been rounded already.
const ROUNDED_DIGITS: u64 = 34;

fn parse(digits: &str) -> Option<BigDecimal> {
    let number: BigDecimal =
        Some(digits).filter(|digits| digits.len() <= LIMIT && !digits.contains('_'))?.parse().ok()?;
    (number.fractional_digit_count().unsigned_abs() <= LIMIT as u64).then_some(number)
}

/// The digits without their point, and how many followed it. None for a large number or one with an exponent.
#[inline]
fn small(digits: &str) -> Option<(i128, i64)> {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (unsigned, mut number) = (whole.strip_prefix('-').unwrap_or(whole), 0);
    (!unsigned.is_empty() && digits.len() <= 18).then_some(())?;
    for digit in unsigned.bytes().chain(fraction.bytes()) {
        number = number * 10 + i64::from(digit.is_ascii_digit().then(|| digit - b'0')?);
    }
    Some((if unsigned.len() < whole.len() { -number } else { number }.into(), fraction.len() as i64))
}

#[inline]
pub fn whole(digits: &str) -> Option<i128> {
    let slowly =
        || parse(digits).filter(BigDecimal::is_integer)?.with_scale(0).into_bigint_and_scale().0.try_into().ok();
    digits.parse::<i64>().ok().map(i128::from).or_else(slowly)
}

/// The float nearest to the number. To fit exactly, it has to be written with the same digits again.
pub fn float<F: FromStr + ToString + serde::Serialize + Into<f64> + Copy>(digits: &str, fit: Fit) -> Option<f64> {
    let nearest = digits.parse::<F>().ok().filter(|&nearest| nearest.into().is_finite())?;
    let always_kept = if size_of::<F>() == 4 { 6 } else { 15 };
    let is_kept = || {
        let number = parse(digits)?;
        // Of two shortest spellings that are equally near, Rust takes one and JSON's writers the other.
        let is_spelled = |text: Option<String>| text.and_then(|text| parse(&text)).as_ref() == Some(&number);
        let is_same = || is_spelled(Some(nearest.to_string())) || is_spelled(serde_json::to_string(&nearest).ok());
        Some(number.digits() >= ROUNDED_DIGITS && !number.is_integer() || is_same())
    };
    (fit == Fit::Lenient || digits.len() <= always_kept && small(digits).is_some() || is_kept()?)
        .then(|| nearest.into())
}

/// The number as two's complement bytes and their scale, which is its own unless one is given. It is never rounded.
pub fn unscaled(digits: &str, scale: Option<i64>, precision: Option<u64>) -> Option<(Vec<u8>, i64)> {
    if let Some((number, own)) = small(digits)
        && let Ok(shift @ ..=18) = u32::try_from(scale.unwrap_or(own) - own)
    {
        let number = number * 10_i128.pow(shift);
        let bits = 129 - (number ^ number >> 127).leading_zeros() as usize;
        let length = number.unsigned_abs().checked_ilog10().map_or(0, |log| u64::from(log) + 1);
        let bytes = number.to_be_bytes()[16 - bits.div_ceil(8)..].to_vec();
        return precision.is_none_or(|most| length <= most).then_some((bytes, scale.unwrap_or(own)));
    }
    let number = parse(digits)?;
    let scale =
        Some(scale.unwrap_or(number.fractional_digit_count())).filter(|scale| scale.unsigned_abs() <= LIMIT as u64)?;
    let scaled = number.with_scale(scale);
    let fits = scaled == number && precision.is_none_or(|most| scaled.digits() <= most);
    fits.then(|| (scaled.into_bigint_and_scale().0.to_signed_bytes_be(), scale))
}

/// Appends two's complement bytes as a number with this many digits after its point.
#[inline]
pub fn write_decimal(bytes: &[u8], scale: i64, out: &mut Vec<u8>) -> Result<(), &'static str> {
    if bytes.len() > LIMIT || scale.unsigned_abs() > LIMIT as u64 {
        return Err("a decimal has over 1,000 bytes, or a scale beyond 1,000");
    }
    let (mut buffer, large);
    let digits = if bytes.len() <= 8 {
        let sign = -i64::from(bytes.first().is_some_and(|&first| first >= 0x80));
        buffer = itoa::Buffer::new();
        buffer.format(bytes.iter().fold(sign, |number, &byte| number << 8 | i64::from(byte)))
    } else {
        large = BigInt::from_signed_bytes_be(bytes).to_string();
        &large
    };
    let unsigned = digits.strip_prefix('-').inspect(|_| out.push(b'-')).unwrap_or(digits).as_bytes();
    let Ok(scale @ 1..) = usize::try_from(scale) else {
        out.extend_from_slice(unsigned);
        out.extend(std::iter::repeat_n(b'0', if unsigned == b"0" { 0 } else { scale.unsigned_abs() as usize }));
        return Ok(());
    };
    let (whole, fraction) = unsigned.split_at(unsigned.len().saturating_sub(scale));
    weir_wit::short::append(out, if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.extend(std::iter::repeat_n(b'0', scale - fraction.len()));
    weir_wit::short::append(out, fraction);
    Ok(())
}
