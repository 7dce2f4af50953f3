use jiff::tz::TimeZone;
use weir_wit::{
    Cell, Kind,
    time::{Spelling, TimeUnit, check_format, parse},
};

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
        assert_eq!(parse(Cell::text(text), &Spelling::default()), Ok(TEN_O_CLOCK + millis), "{text}");
    }
    assert_eq!(parse(Cell::new(Kind::Number, b"1.798884E9"), &Spelling::default()), Ok(TEN_O_CLOCK));
}

#[test]
fn times_before_1970_round_down() {
    let with = |unit| Spelling { unit: Some(unit), ..Default::default() };
    assert_eq!(parse(Cell::text("1969-12-31T23:59:59.9995Z"), &Spelling::default()), Ok(-1));
    assert_eq!(parse(Cell::text("-1"), &with(TimeUnit::Nanos)), Ok(-1));
    assert_eq!(parse(Cell::text("-0.0005"), &with(TimeUnit::Seconds)), Ok(-1));
    assert_eq!(parse(Cell::text("-1.5"), &with(TimeUnit::Seconds)), Ok(-1500));
}

#[test]
fn an_ambiguous_time_names_the_setting_that_decides() {
    let paris = Spelling { timezone: TimeZone::get("Europe/Paris").ok(), ..Default::default() };
    assert_eq!(parse(Cell::text("2027-01-02 11:00:00"), &paris), Ok(TEN_O_CLOCK));
    for (text, rules, message) in [
        ("2027-01-02 11:00:00", &Spelling::default(), "set `time.timezone`"),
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

#[test]
fn a_format_reads_any_other_spelling_and_no_more() {
    let with = |format: &str| Spelling {
        format: Some(format.into()),
        timezone: TimeZone::get("Europe/Paris").ok(),
        unit: None,
    };
    for (format, text, millis) in [
        ("%d/%m/%Y %H:%M", "02/01/2027 11:00", 0),
        ("%Y%m%d%H%M%S", "20270102110000", 0),
        ("%d/%b/%Y:%H:%M:%S %z", "02/jan/2027:05:00:00 -0500", 0),
        ("%F %T%.f %Q", "2027-01-02 19:00:00.25 Asia/Tokyo", 250),
        ("%Y%m%d", "20270102", -11 * 3_600_000),
        ("%s", "1798884000", 0),
    ] {
        assert_eq!(
            (check_format(format), parse(Cell::text(text), &with(format))),
            (Ok(()), Ok(TEN_O_CLOCK + millis)),
            "{text}"
        );
    }
    for text in ["2027-01-02T10:00:00Z", "31/02/2027", "02/01/2027 11:00"] {
        assert!(
            parse(Cell::text(text), &with("%d/%m/%Y")).unwrap_err().contains("does not fit `time.format`"),
            "{text}"
        );
    }
    assert!(["yyyy-MM-dd", "%H:%M", "%Y-%m-%d %"].iter().all(|format| check_format(format).is_err()));
}
