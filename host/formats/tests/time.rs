use jiff::tz::TimeZone;
use weir_core::pipeline::{TimeRules, TimeUnit};
use weir_formats::time::parse;
use weir_wit::{Cell, Kind};

const TEN_O_CLOCK: i64 = 1_798_884_000_000;

#[test]
fn every_usual_spelling_is_read() {
    for (text, millis) in [
        ("2027-01-02T10:00:00Z", 0),
        ("2027-01-02t10:00:00.123456789z", 123),
        ("2027-01-02 11:30:00.5+01:30", 500),
        ("2027-01-02 05:00:00 -0500", 0),
        ("2027-01-02 10:00:00 UTC", 0),
        ("2027-01-02T10:00+00", 0),
        ("1798884000", 0),
        ("1798884000.25", 250),
        (" 1798884000007 ", 7),
        ("1798884000007999", 7),
        ("1798884000007999999", 7),
    ] {
        assert_eq!(parse(Cell::text(text), &TimeRules::default()), Ok(TEN_O_CLOCK + millis), "{text}");
    }
    assert_eq!(parse(Cell::new(Kind::Number, b"1.798884E9"), &TimeRules::default()), Ok(TEN_O_CLOCK));
}

#[test]
fn times_before_1970_round_down() {
    let with = |unit| TimeRules { unit: Some(unit), ..Default::default() };
    assert_eq!(parse(Cell::text("1969-12-31T23:59:59.9995Z"), &TimeRules::default()), Ok(-1));
    assert_eq!(parse(Cell::text("-1"), &with(TimeUnit::Nanos)), Ok(-1));
    assert_eq!(parse(Cell::text("-0.0005"), &with(TimeUnit::Seconds)), Ok(-1));
    assert_eq!(parse(Cell::text("-1.5"), &with(TimeUnit::Seconds)), Ok(-1500));
}

#[test]
fn an_ambiguous_time_names_the_setting_that_decides() {
    let paris = TimeRules { timezone: TimeZone::get("Europe/Paris").ok(), ..Default::default() };
    assert_eq!(parse(Cell::text("2027-01-02 11:00:00"), &paris), Ok(TEN_O_CLOCK));
    for (text, rules, message) in [
        ("2027-01-02 11:00:00", &TimeRules::default(), "set `time.timezone`"),
        ("2026-10-25 02:30:00", &paris, "occurs twice"),
        ("20270102", &paris, "set `time.unit`"),
        ("-1000000000", &paris, "set `time.unit`"),
        ("01/02/2027", &paris, "expected RFC 3339"),
        ("", &paris, "expected RFC 3339"),
        ("9999-01-01T00:00:00Z", &paris, "outside the years"),
    ] {
        let error = parse(Cell::text(text), rules).unwrap_err();
        assert!(error.contains(message), "{text}: {error}");
    }
}
