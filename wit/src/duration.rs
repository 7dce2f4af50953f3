//! Durations as people write them: `250ms`, `10m`, `1.5h`, `1h 30m`, `2 Days`.

use crate::Millis;

pub const DAY: Millis = 86_400_000;
const LONGEST: Millis = 36_525 * DAY;

const UNITS: [(Millis, &[&str]); 6] = [
    (7 * DAY, &["w", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (3_600_000, &["h", "hr", "hrs", "hour", "hours"]),
    (60_000, &["m", "min", "mins", "minute", "minutes"]),
    (1000, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms", "milli", "millis", "millisecond", "milliseconds"]),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` {problem}")]
pub struct BadDuration {
    text: String,
    problem: &'static str,
}

pub fn parse(text: &str) -> Result<Millis, BadDuration> {
    const EXPECTED: &str = "is not a duration: expected a number and a unit (ms, s, m, h, d or w), such as `10m`";
    let bad = |problem| BadDuration { text: text.to_owned(), problem };
    let mut rest = text.trim();
    if rest == "0" {
        return Ok(0);
    }
    let mut total = 0.0;
    loop {
        let number = take(&mut rest, |character| character.is_ascii_digit() || character == '.');
        let unit = take(&mut rest, char::is_alphabetic);
        if unit == "M" {
            return Err(bad("could be minutes or months: write `m` for minutes, or `d` for days"));
        }
        let named = UNITS.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(unit)));
        let (Ok(number), Some((millis, _))) = (number.parse::<f64>(), named) else { return Err(bad(EXPECTED)) };
        total += number * *millis as f64;
        if rest.is_empty() {
            break;
        }
    }
    if total > LONGEST as f64 {
        return Err(bad("is longer than the limit of 100 years"));
    }
    if (total - total.round()).abs() > 1e-3 {
        return Err(bad("is not a whole number of milliseconds"));
    }
    Ok(total.round() as Millis)
}

fn take<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|character| !wanted(character)).unwrap_or(rest.len()));
    *rest = after.trim_start();
    taken
}

/// The duration in the largest unit that divides it.
pub fn display(duration: Millis) -> String {
    let (millis, names) = UNITS[1..].iter().find(|(millis, _)| duration % millis == 0).expect("1 divides all");
    format!("{}{}", duration / millis, names[0])
}
