//! Decimals read, print and calculate as `bigdecimal` does, and only a number or its text is read as one.

use bigdecimal::BigDecimal;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use weir_sdk::{prelude::*, testing::Harness};

use crate::input::{self, Input};

pub fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let texts = [input.text(), input.text()];
    if let Ok(amount) = serde_json::from_str::<Json>(texts[0]) {
        check_record(&amount);
    }
    // As a config is read, and as state is.
    serde_json::from_str::<Decimal>(texts[0]).iter().for_each(|decimal| assert!(!decimal.to_string().is_empty()));
    _ = rmp_serde::from_slice::<Decimal>(bytes);
    let [Ok(a), Ok(b)] = texts.map(str::parse::<Decimal>) else { return };
    let [big_a, big_b] = texts.map(|text| text.trim().parse::<BigDecimal>().unwrap());
    let (mut sum, mut difference) = (a.clone(), a.clone());
    sum += &b;
    difference -= &b;
    assert_eq!(a.cmp(&b), big_a.cmp(&big_b));
    assert_eq!(a.checked_div(&b).is_none(), b == Decimal::default());
    for (own, big) in [(&a * &b, &big_a * &big_b), (sum, &big_a + &big_b), (difference, &big_a - &big_b), (a, big_a)] {
        let text = own.to_string();
        assert_eq!(text.parse::<BigDecimal>().unwrap(), big);
        assert_eq!(serde_json::to_string(&own).unwrap(), text);
        assert_eq!(rmp_serde::from_slice::<Decimal>(&rmp_serde::to_vec(&own).unwrap()).unwrap().to_string(), text);
    }
}

fn check_record(amount: &Json) {
    for record in [json!({"amount": amount}), json!({"amounts": [amount]})] {
        let mut harness = Harness::<KeepsAll>::open(json!({}), &[]).unwrap();
        harness.push(0, record).unwrap();
        let is_read = !harness.take_output().is_empty();
        match amount {
            Json::Number(_) => assert!(is_read),
            Json::String(text) => assert_eq!(is_read, text.parse::<Decimal>().is_ok()),
            _ => assert!(!is_read || amount.is_null(), "{amount} was read as a number"),
        }
    }
}

struct KeepsAll;

#[derive(Deserialize)]
#[expect(dead_code)]
struct Amounts {
    amount: Option<Decimal>,
    amounts: Option<Vec<Decimal>>,
}

impl Operator for KeepsAll {
    type Config = ();
    type Input<'a> = Amounts;

    fn open((): (), _: &mut Setup) -> Result<Self> {
        Ok(Self)
    }

    fn process(&mut self, _: Amounts, cx: &mut Context) -> Result<()> {
        cx.keep();
        Ok(())
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    input::seeds(&[
        &["10.50", "-1.5"],
        &["999999999999999999", "0.00000000000000001"],
        &["-9223372036854775808", "+1e-30"],
        &["1.5E+40", " .5"],
        &["\"12.5\""],
        &["[125, 1]"],
    ])
}
