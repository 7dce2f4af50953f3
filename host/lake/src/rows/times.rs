//! Timestamps in the spellings that event times can have, but with every digit.

use jiff::tz::TimeZone;
use weir_core::{Millis, pipeline::TimeRules};
use weir_formats::{json::Json, scalar};
use weir_wit::{
    Cell, Kind,
    time::{Spelling, TimeUnit},
};

use super::usual::small_number;

/// From 2000 to 2100. Only within these is it safe to tell a count's unit from its size, for any field at all.
pub const PLAUSIBLE: std::ops::Range<Millis> = 946_684_800_000..4_102_444_800_000;
/// In nanoseconds.
const UNITS: [i128; 4] = [1_000_000, 1000, 1_000_000_000, 1];
const MILLISECOND: i128 = 1_000_000;

pub struct Clock {
    /// In nanoseconds.
    unit: i128,
    is_utc: bool,
    spelling: Spelling,
    /// The column is the source's `time.field`, and so is read by all of that's rules.
    is_event_time: bool,
}

impl Clock {
    pub const COUNTS: &str = "a count only if that shows a time from 2000 to 2099, and is no finer than the column";

    pub fn new(unit: u32, is_utc: bool, path: &str, time: &TimeRules) -> Self {
        let is_event_time = time.field.as_ref().is_some_and(|field| field.to_string().eq_ignore_ascii_case(path));
        let spelling = match (is_event_time, is_utc) {
            (true, true) => time.spelling.clone(),
            (false, true) => Spelling { timezone: time.spelling.timezone.clone(), ..Spelling::default() },
            (_, false) => Spelling {
                unit: time.spelling.unit.filter(|_| is_event_time),
                timezone: Some(TimeZone::UTC),
                format: None,
            },
        };
        Self { unit: unit.into(), is_utc, spelling, is_event_time }
    }

    /// The column's units in a millisecond, if a count of the size of [`PLAUSIBLE`] is read as milliseconds.
    pub fn units_in_usual_count(&self) -> Option<i64> {
        let is_millis = matches!(self.spelling, Spelling { unit: None | Some(TimeUnit::Millis), format: None, .. });
        is_millis.then(|| (MILLISECOND / self.unit) as i64)
    }

    /// In the column's unit.
    pub fn read(&self, value: &Json) -> Option<i128> {
        let (kind, text) = match value {
            Json::Number(digits) => (Kind::Number, *digits),
            Json::Text(text) => (Kind::Text, text.trim()),
            _ => return None,
        };
        let millis = weir_wit::time::parse(Cell::new(kind, text.as_bytes()), &self.spelling).ok()?;
        let is_count = kind == Kind::Number || text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let nanos = match is_count && self.spelling.format.is_none() {
            true if self.is_event_time || PLAUSIBLE.contains(&millis) => of_count(text, millis)?,
            // A time with no zone in the column cannot keep an offset, and its plain spelling has been tried.
            false if self.is_utc || text.len() == "2027-01-02".len() => {
                i128::from(millis) * MILLISECOND + finer_digits(text)?
            }
            _ => return None,
        };
        (nanos % self.unit == 0).then(|| nanos / self.unit)
    }
}

/// The nanoseconds of a count, in the unit that makes it these milliseconds.
fn of_count(digits: &str, millis: Millis) -> Option<i128> {
    let is_it = |nanos: &i128| nanos.div_euclid(MILLISECOND) == millis.into();
    if let Some((count, 0, _)) = small_number(digits.as_bytes()) {
        return UNITS.iter().map(|unit| i128::from(count) * unit).find(is_it);
    }
    let in_unit = |unit: &i128| {
        let (bytes, _) = scalar::unscaled(digits, Some(unit.ilog10().into()), Some(38))?;
        Some(super::plain::signed(&bytes))
    };
    UNITS.iter().filter_map(in_unit).find(is_it)
}

/// The nanoseconds after the third digit of a time's fraction. None if it goes on past those.
fn finer_digits(text: &str) -> Option<i128> {
    let after_seconds = text.splitn(3, ':').nth(2).and_then(|seconds| seconds.get(2..)?.strip_prefix(['.', ',']));
    let fraction = after_seconds.and_then(|rest| rest.split(|own: char| !own.is_ascii_digit()).next());
    let finer = fraction.and_then(|digits| digits.get(3..)).unwrap_or_default().trim_end_matches('0');
    format!("{finer:0<6}").parse().ok().filter(|_| finer.len() <= 6)
}
