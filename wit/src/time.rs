//! Reads times as records and people write them.

use std::ops::RangeInclusive;

use jiff::{
    civil::DateTime,
    fmt::{strtime, temporal::Pieces},
    tz::{AmbiguousOffset, Offset, TimeZone},
};

use crate::{Cell, Kind, Millis};

/// The years 1 to 8999, which leaves any window of such a time within RFC 3339.
pub const EVENT_TIMES: RangeInclusive<Millis> = -62_135_596_800_000..=221_845_391_999_999;

const OUT_OF_RANGE: &str = "is outside the years 1 to 8999";

/// What decides a time that its text leaves open.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spelling {
    /// Of times written as numbers. None to tell it from their size.
    pub unit: Option<TimeUnit>,
    /// Of times written without an offset.
    pub timezone: Option<TimeZone>,
    /// As for `strptime`. With one, no other spelling is read.
    pub format: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl TimeUnit {
    pub const NAMES: [(&str, Self); 4] =
        [("s", Self::Seconds), ("ms", Self::Millis), ("us", Self::Micros), ("ns", Self::Nanos)];
}

pub fn zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name.trim())
        .map_err(|_| format!("`{name}` is not a time zone: expected an IANA time zone, such as UTC or Europe/Paris"))
}

/// Checks that a format has a whole date, and can be read back.
pub fn check_format(format: &str) -> Result<(), String> {
    let spelling = Spelling { unit: None, timezone: Some(TimeZone::UTC), format: Some(format.to_owned()) };
    let sample = strtime::format(format, &jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC)).ok();
    match sample.and_then(|sample| parse(Cell::text(&sample), &spelling).ok()) {
        Some(_) => Ok(()),
        None => Err(format!(
            "`{format}` is no format to read times by: expected a whole date as for strptime, such as %d/%m/%Y %H:%M:%S"
        )),
    }
}

/// Reads RFC 3339 and its usual variations, or a count since 1970. The error completes "the time ...".
#[inline]
pub fn parse(cell: Cell, rules: &Spelling) -> Result<Millis, String> {
    if cell.kind.is_null() {
        return Err("is null or missing".into());
    }
    let text = cell.bytes.trim_ascii();
    let time = match (&rules.format, number(text, cell.kind)) {
        (Some(format), _) => from_format(text, format, rules),
        (None, Some((whole, thousandths))) => from_epoch(whole, thousandths, rules.unit),
        (None, None) => from_text(text, rules),
    };
    let time = time.and_then(|time| EVENT_TIMES.contains(&time).then_some(time).ok_or(OUT_OF_RANGE));
    time.map_err(|problem| format!("`{:.60}` {problem}", String::from_utf8_lossy(text)))
}

/// A number's floor, and the whole thousandths above that.
#[inline]
fn number(text: &[u8], kind: Kind) -> Option<(i64, i64)> {
    if (1..=18).contains(&text.len()) && text.iter().all(u8::is_ascii_digit) {
        return Some((text.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')), 0));
    }
    let is_plain = text.iter().skip(1).all(|byte| byte.is_ascii_digit() || *byte == b'.');
    if kind != Kind::Number && !(is_plain && text.last().is_some_and(u8::is_ascii_digit)) {
        return None;
    }
    let text = str::from_utf8(text).ok()?;
    let plain = if text.contains(['e', 'E']) { &text.parse::<f64>().ok()?.to_string() } else { text };
    let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
    let nanos: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;
    let thousandths = nanos.div_euclid(1_000_000);
    Some((thousandths.div_euclid(1000).try_into().ok()?, thousandths.rem_euclid(1000) as i64))
}

/// Without a unit, a number is read in the one unit that puts it between 1973 and 5138, or before 1966.
#[inline]
fn from_epoch(whole: i64, thousandths: i64, unit: Option<TimeUnit>) -> Result<Millis, &'static str> {
    let unit = match (unit, whole.unsigned_abs()) {
        (Some(unit), _) => unit,
        (None, 100_000_000_000_000_000..) => TimeUnit::Nanos,
        (None, 100_000_000_000_000..) => TimeUnit::Micros,
        (None, 100_000_000_000.. | 0) => TimeUnit::Millis,
        (None, 100_000_000..) if whole > 0 => TimeUnit::Seconds,
        (None, _) => return Err("is too near 1970 to show its unit: set `time.unit` to s, ms, us or ns"),
    };
    Ok(match unit {
        TimeUnit::Seconds => whole.saturating_mul(1000).saturating_add(thousandths),
        TimeUnit::Millis => whole,
        TimeUnit::Micros => whole.div_euclid(1000),
        TimeUnit::Nanos => whole.div_euclid(1_000_000),
    })
}

fn from_text(text: &[u8], rules: &Spelling) -> Result<Millis, &'static str> {
    const EXPECTED: &str = "is not a time: expected RFC 3339, such as 2027-01-02T10:00:00Z, or a count since 1970. \
        For any other spelling, set `time.format`";
    // As SQL databases print them: `2027-01-02 10:00:00 UTC` and `2027-01-02 10:00:00 +0100`.
    let joined = match text.iter().rposition(|&byte| byte == b' ').map(|space| (&text[..space], &text[space + 1..])) {
        Some((time, zone)) if zone.eq_ignore_ascii_case(b"UTC") => &[time, b"Z"].concat(),
        Some((time, zone @ [b'+' | b'-' | b'Z', ..])) => &[time, zone].concat(),
        _ => text,
    };
    let pieces = Pieces::parse(joined).map_err(|_| EXPECTED)?;
    from_local(
        pieces.date().to_datetime(pieces.time().unwrap_or_default()),
        pieces.to_numeric_offset(),
        rules.timezone.as_ref(),
    )
}

fn from_format(text: &[u8], format: &str, rules: &Spelling) -> Result<Millis, &'static str> {
    const UNFIT: &str = "does not fit `time.format`";
    let parts = strtime::parse(format, text).map_err(|_| UNFIT)?;
    if let Some(instant) = parts.timestamp() {
        return Ok(instant.as_nanosecond().div_euclid(1_000_000) as Millis);
    }
    let named = parts.iana_time_zone().map(TimeZone::get).transpose().map_err(|_| "names no known time zone")?;
    from_local(parts.to_datetime().map_err(|_| UNFIT)?, parts.offset(), named.as_ref().or(rules.timezone.as_ref()))
}

fn from_local(local: DateTime, offset: Option<Offset>, zone: Option<&TimeZone>) -> Result<Millis, &'static str> {
    let offset = match (offset, zone) {
        (Some(offset), _) => offset,
        (None, None) => return Err("has no offset from UTC: set `time.timezone`, such as UTC or Europe/Paris"),
        (None, Some(zone)) => match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { .. } => return Err("does not exist in `time.timezone`: the clocks skipped it"),
            AmbiguousOffset::Fold { .. } => return Err("occurs twice in `time.timezone`: it needs its offset"),
        },
    };
    Ok(offset.to_timestamp(local).map_err(|_| OUT_OF_RANGE)?.as_nanosecond().div_euclid(1_000_000) as Millis)
}
