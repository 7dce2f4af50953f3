//! An event time is what jiff or exact arithmetic makes of its text, and comes back from RFC 3339.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use weir_core::time::display;
use weir_wit::{
    Cell, Kind,
    time::{EVENT_TIMES, Spelling, TimeUnit, check_format, parse, zone},
};

use crate::input::{self, Input};

pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let (text, unit, timezone, format) = (input.part(), input.text(), input.text(), input.text());
    let spelling = Spelling {
        unit: TimeUnit::NAMES.iter().find(|(name, _)| *name == unit).map(|&(_, unit)| unit),
        timezone: zone(timezone).ok(),
        format: check_format(format).ok().map(|()| format.to_owned()),
    };
    let is_number = serde_json::from_slice::<serde_json::Number>(text).is_ok();
    let time = parse(Cell::new(if is_number { Kind::Number } else { Kind::Text }, text), &spelling).ok();
    if let Some(time) = time {
        assert!(EVENT_TIMES.contains(&time));
        assert_eq!(parse(Cell::text(&display(time)), &Spelling::default()), Ok(time));
    }
    let (None, Ok(text)) = (spelling.format, str::from_utf8(text)) else { return };
    if let Ok(instant) = text.parse::<jiff::Timestamp>() {
        let expected = instant.as_nanosecond().div_euclid(1_000_000) as i64;
        assert_eq!(time, Some(expected).filter(|time| EVENT_TIMES.contains(time)));
    }
    // A number with an exponent was a float to its writer, and digits past the ninth decimal do not count.
    let is_plain = !text.contains(['e', 'E']) && text.split_once('.').is_none_or(|(_, decimals)| decimals.len() <= 9);
    if let Some(unit) = spelling.unit.filter(|_| is_number && is_plain) {
        let millis = text.trim().parse::<BigDecimal>().unwrap() * BigDecimal::new(1.into(), unit as i64 * 3 - 3);
        let expected = millis.with_scale_round(0, RoundingMode::Floor).to_i64();
        // A count has 64 bits, which in nanoseconds ends in 2262.
        let fits =
            text.trim().parse::<BigDecimal>().unwrap().with_scale_round(0, RoundingMode::Floor).to_i64().is_some();
        assert_eq!(time, expected.filter(|time| fits && EVENT_TIMES.contains(time)));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    input::seeds(&[
        &["2027-01-02T10:00:00.123456+01:00"],
        &["1969-12-31 23:59:59.9995 UTC"],
        &["2027-03-28 01:30:00", "", "Europe/Paris"],
        &["1798884000123456"],
        &["-1798884000.25", "s"],
        &["1.798884e18", "ns"],
        &["02/01/2027 10:00 +0100", "", "UTC", "%d/%m/%Y %H:%M %z"],
        &["1798884000.5 Asia/Tokyo", "", "", "%s%.f %Q"],
    ])
}
