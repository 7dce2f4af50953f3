//! Dates and times between their counts and ISO 8601.

use std::io::Write;

use jiff::{
    SignedDuration,
    civil::{self, DateTime},
    fmt::temporal::{DateTimePrinter, Pieces},
};
use weir_core::schema::Meaning;

/// In nanoseconds.
pub const SECOND: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * SECOND;
const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

fn unit(meaning: Meaning) -> i128 {
    match meaning {
        Meaning::Time { unit } | Meaning::Timestamp { unit, .. } => unit.into(),
        _ => DAY,
    }
}

/// None outside the years -9999 to 9999, as for a database's "infinity".
fn date_time(meaning: Meaning, count: i128) -> Option<DateTime> {
    let nanos = count.checked_mul(unit(meaning))?;
    EPOCH.checked_add(SignedDuration::new((nanos / SECOND).try_into().ok()?, (nanos % SECOND) as i32)).ok()
}

pub fn has_text(meaning: Meaning, count: i128) -> bool {
    matches!(meaning, Meaning::Time { .. }) || date_time(meaning, count).is_some()
}

/// Appends it as a JSON string, or as its count if it has no text.
pub fn write_time(meaning: Meaning, count: i128, out: &mut Vec<u8>) {
    const PRINTER: DateTimePrinter = DateTimePrinter::new();
    // MySQL's times are also spans: negative, or of many hours.
    if let Meaning::Time { unit } = meaning {
        let (sign, nanos) = (if count < 0 { "-" } else { "" }, count.abs() * i128::from(unit));
        let (seconds, fraction) = (nanos / SECOND, format!(".{:09}", nanos % SECOND));
        let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
        _ = write!(out, "\"{sign}{:02}:{:02}:{:02}{fraction}\"", seconds / 3600, seconds / 60 % 60, seconds % 60);
        return;
    }
    let Some(time) = date_time(meaning, count) else {
        return out.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
    };
    out.push(b'"');
    let printed = match meaning {
        Meaning::Date => PRINTER.print_date(&time.date(), &mut *out),
        _ => PRINTER.print_datetime(&time, &mut *out),
    };
    printed.expect("a Vec takes all");
    out.extend_from_slice(if matches!(meaning, Meaning::Timestamp { is_utc: true, .. }) { b"Z\"" } else { b"\"" });
}

/// The count that the text stands for. None if it is another kind of time, or finer than the unit.
pub fn parse(meaning: Meaning, text: &str) -> Option<i128> {
    let nanos = if let Meaning::Time { .. } = meaning {
        let (hours, rest) = text.strip_prefix('-').unwrap_or(text).split_once(':')?;
        let within: civil::Time = format!("00:{rest}").parse().ok().filter(|_| !rest.contains(['+', '-']))?;
        let nanos =
            i128::from(hours.parse::<u32>().ok()?) * 3600 * SECOND + within.duration_since(civil::Time::MIN).as_nanos();
        if text.starts_with('-') { -nanos } else { nanos }
    } else {
        let pieces = Pieces::parse(text).ok()?;
        let offset = match (meaning, pieces.time(), pieces.to_numeric_offset()) {
            (Meaning::Date, None, None) | (Meaning::Timestamp { is_utc: false, .. }, Some(_), None) => 0,
            (Meaning::Timestamp { is_utc: true, .. }, Some(_), Some(offset)) => offset.seconds(),
            _ => return None,
        };
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        local.duration_since(EPOCH).as_nanos() - i128::from(offset) * SECOND
    };
    (nanos % unit(meaning) == 0).then(|| nanos / unit(meaning))
}
