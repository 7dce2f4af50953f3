//! `where`: any text is refused or obeys the laws of logic, and a condition made from the input has the value that SQL
//! gives it.

use serde_json::{Value, json};
use weir_sdk::testing::Harness;

use crate::{
    filter::Filter,
    input::{self, Input},
};

pub fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (text, record) = (input.text(), serde_json::from_slice(input.part()).unwrap_or(json!({})));
    if let Some(verdict) = verdict(text, &record) {
        for same in [format!("not not ({text})"), format!("({text}) and true or false")] {
            assert!(self::verdict(&same, &record).is_none_or(|other| other == verdict), "{same}");
        }
        assert!(verdict != Ok(true) || self::verdict(&format!("not ({text})"), &record) != Some(Ok(true)));
    }

    let (text, value) = or(&mut Input(bytes), 4);
    let record = json!({"one": 1, "a": {"two": "2.0"}, "none": null});
    assert_eq!(verdict(&text, &record), Some(Ok(value == TRUE)), "{text}");
    assert_eq!(verdict(&format!("not ({text})"), &record), Some(Ok(value == FALSE)), "{text}");
}

/// None if the text is refused, and an error if the record is.
fn verdict(text: &str, record: &Value) -> Option<Result<bool, ()>> {
    let mut harness = Harness::<Filter>::open(json!({"where": text}), &[]).ok()?;
    harness.push(0, record.clone()).unwrap();
    Some(if harness.take_dead_letters().is_empty() { Ok(!harness.take_output().is_empty()) } else { Err(()) })
}

/// So `and` is the least, `or` the greatest, and `not` the negative.
type Truth = i8;
const TRUE: Truth = 1;
const UNKNOWN: Truth = 0;
const FALSE: Truth = -1;

fn or(input: &mut Input, depth: u8) -> (String, Truth) {
    let ands = (0..=input.byte() % 2).map(|_| {
        let nots = (0..=input.byte() % 2).map(|_| not(input, depth));
        nots.reduce(|a, b| (format!("{} and {}", a.0, b.0), a.1.min(b.1))).unwrap()
    });
    ands.reduce(|a, b| (format!("{} OR {}", a.0, b.0), a.1.max(b.1))).unwrap()
}

fn not(input: &mut Input, depth: u8) -> (String, Truth) {
    let (field, value) = input.one_of(&[("one", Some(1)), ("`a.two`", Some(2)), ("none", None), ("lacking", None)]);
    let [a, b] = [input.byte() % 4, input.byte() % 4];
    let truth = |holds: &dyn Fn(u8) -> bool| value.map_or(UNKNOWN, |value| if holds(value) { TRUE } else { FALSE });
    match input.byte() % 9 {
        0 => (format!("{field}<={a}"), truth(&|value| value <= a)),
        1 => (format!("{a}.0 <> {field}"), truth(&|value| value != a)),
        2 => (format!("{field} not in ({a}, {b})"), truth(&|value| value != a && value != b)),
        3 => (format!("{field} in ({a}, null)"), truth(&|value| value == a).max(UNKNOWN)),
        4 => (format!("{field} between {a} and {b}"), truth(&|value| (a..=b).contains(&value))),
        7 if depth > 0 => Some(not(input, depth - 1)).map(|(text, value)| (format!("not {text}"), -value)).unwrap(),
        8 if depth > 0 => Some(or(input, depth - 1)).map(|(text, value)| (format!("({text})"), value)).unwrap(),
        _ => (format!("{field} is not null"), if value.is_some() { TRUE } else { FALSE }),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let record = r#"{"amount":50.0,"status":"it's","paid":true,"a b":{"c":null}}"#;
    input::seeds(&[
        &["amount >= 5e1 and status <> 'it''s'", record],
        &["not (paid or `a b.c` is not null)", record],
        &["amount not between -1 and '60' or status in ('é', 2, true, null)", record],
    ])
}
