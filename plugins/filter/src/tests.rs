use weir_sdk::testing::{Harness, json};

use crate::Filter;

fn outcome(condition: &str) -> String {
    let record = json!({
        "amount": 50.5, "text": "007", "status": "it's", "nothing": null, "on": true, "flag": "FALSE",
        "ship": {"to": "DE"}, "big": "18446744073709551617", "odd name": 1,
    });
    let mut harness = match Harness::<Filter>::open(json!({"where": condition}), &[]) {
        Ok(harness) => harness,
        Err(error) => return error.to_string(),
    };
    harness.push(0, record).unwrap();
    match harness.take_dead_letters().pop() {
        Some(dead) => dead.message,
        None if harness.take_output().is_empty() => "dropped".into(),
        None => "kept".into(),
    }
}

#[test]
fn true_conditions_keep() {
    for condition in [
        "amount >= 50 AND status <> 'test'",
        "amount=50.50 and amount>-1e3 and amount between 50 and 51",
        "text = 7 and text <> '7' and amount = '50.50'",
        "big > 18446744073709551616",
        "status = 'it''s' and ship.to in ('FR', 'DE') and `odd name` = 1",
        "nothing is null and absent IS NULL and amount is not null",
        "on and not flag and on = true and on = 'true'",
        "nothing = 1 or amount > 1",
        "not (nothing = 1 and amount < 1)",
        "status > 1 or amount > 1",
        "amount < 1 and amount < 2 or amount not in (1, 2)",
        "amount <> 'test'",
    ] {
        assert_eq!(outcome(condition), "kept", "{condition}");
    }
}

#[test]
fn false_and_unknown_conditions_drop() {
    for condition in [
        "amount < 50.5",
        "nothing = 1",
        "not nothing = 1",
        "absent <> 'x'",
        "amount not in (1, null)",
        "absent not in (1)",
        "not (nothing = 1 or amount < 1)",
        "amount not between 50 and 51",
    ] {
        assert_eq!(outcome(condition), "dropped", "{condition}");
    }
}

#[test]
fn a_value_of_the_wrong_type_is_a_dead_letter() {
    assert_eq!(outcome("status > 1"), r#"`status`: "it's" is not a number"#);
    assert_eq!(outcome("status"), r#"`status`: "it's" is not true or false"#);
}

#[test]
fn a_mistake_is_named_with_its_place() {
    for (condition, message) in [
        ("amount >", "expected a field or a value at the end"),
        ("amount > 5 status", "at character 12: expected `and`, `or` or the end, found `status`"),
        ("status = \"test\"", "write 'text' or `field`"),
        ("status = null", "write `is null`"),
        ("status = 'test", "at character 10: this quote is not closed"),
        ("(amount > 5", "expected `)`"),
        ("amount > 1_000", "`1_000` is not a number"),
        (&"(".repeat(100_000), "nested more than 64 deep"),
    ] {
        assert!(outcome(condition).contains(message), "{condition:.20}: {}", outcome(condition));
    }
}
