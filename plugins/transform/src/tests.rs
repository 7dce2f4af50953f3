use proptest::{prelude::*, test_runner::RngSeed};
use weir_sdk::testing::{Harness, Json, json};

use crate::Transform;

/// The record after the steps, or the message of its dead letter or of a mistake.
fn outcome(steps: Json, record: Json) -> Result<Json, String> {
    let mut harness = Harness::<Transform>::open(json!({"steps": steps}), &[]).map_err(|error| error.to_string())?;
    harness.push(0, record).unwrap();
    harness.take_output().pop().ok_or_else(|| harness.take_dead_letters().remove(0).message)
}

#[test]
fn each_step_does_its_work() {
    let people = json!({"all": [{"card": "1", "n": "2"}, {"card": null}, 3]});
    for (step, before, after) in [
        (
            json!({"select": ["b.c", "a", "z"]}),
            json!({"a": 1, "b": {"c": 2, "d": 3}, "e": 4}),
            json!({"b": {"c": 2}, "a": 1}),
        ),
        (json!({"drop": ["a", "b.c", "z.y"]}), json!({"a": 1, "b": {"c": 2, "d": 3}}), json!({"b": {"d": 3}})),
        (json!({"drop": ["all.card"]}), people.clone(), json!({"all": [{"n": "2"}, {}, 3]})),
        (
            json!({"mask": {"all.card": "*", "z": "*"}}),
            people,
            json!({"all": [{"card": "*", "n": "2"}, {"card": null}, 3]}),
        ),
        (json!({"rename": {"a": "b", "b": "a", "z": "y"}}), json!({"a": 1, "b": 2}), json!({"a": 2, "b": 1})),
        (json!({"rename": {"payload": "$value"}}), json!({"payload": {"a": 1}, "b": 2}), json!({"a": 1})),
        (json!({"rename": {"$value": "line"}}), json!("text"), json!({"line": "text"})),
        (json!({"rename": {"a\\.b": "\\$c"}}), json!({"a.b": 1}), json!({"$c": 1})),
        (
            json!({"copy": {"id": "$key", "$topic": "from.topic"}}),
            json!({"id": 1, "$topic": "t"}),
            json!({"id": 1, "$topic": "t", "$key": 1, "from": {"topic": "t"}}),
        ),
        (
            json!({"set": {"a.b": [1], "$header.h": "x"}}),
            json!({"a": null}),
            json!({"a": {"b": [1]}, "$header.h": "x"}),
        ),
        (
            json!({"cast": {"a": "text", "b": "number", "c": "integer", "d": "boolean", "e": "text", "f": "number"}}),
            json!({"a": 1.5, "b": " 2.5", "c": "3.0", "d": "TRUE", "e": {"x": 1}, "f": null}),
            json!({"a": "1.5", "b": 2.5, "c": 3, "d": true, "e": "{\"x\":1}", "f": null}),
        ),
        (
            json!({"flatten": "_"}),
            json!({"a": {"b": {"c": 1}, "d": [{"e": 2}]}, "f": {}}),
            json!({"a_b_c": 1, "a_d": [{"e": 2}], "f": {}}),
        ),
        (
            json!({"time": {"field": "t", "to": "rfc3339"}}),
            json!({"t": 1_798_884_000}),
            json!({"t": "2027-01-02T10:00:00Z"}),
        ),
        (
            json!({"time": {"field": "t", "to": "%F %H", "timezone": "Asia/Tokyo"}}),
            json!({"t": "2027-01-02T20:00:00Z"}),
            json!({"t": "2027-01-03 05"}),
        ),
        (
            json!({"time": {"field": "t", "to": "s", "format": "%d/%m/%Y", "timezone": "UTC"}}),
            json!({"t": "02/01/1970"}),
            json!({"t": 86_400}),
        ),
        (json!({"mask": {"card": "*"}}), json!([{"card": "1"}]), json!([{"card": "*"}])),
        (json!({"select": ["a"]}), json!(null), json!(null)),
        (json!({"rename": {"$value": "a"}}), json!(null), json!(null)),
    ] {
        assert_eq!(outcome(json!([step]), before), Ok(after), "{step}");
    }
}

#[test]
fn a_masked_field_stays_masked_wherever_a_later_step_takes_it() {
    let record = json!({"user": {"email": "secret"}});
    for later in [
        json!({"rename": {"user": "u"}}),
        json!({"copy": {"user.email": "$key"}}),
        json!({"flatten": "."}),
        json!({"select": ["user"]}),
    ] {
        let after = outcome(json!([{"mask": {"user.email": "*"}}, later]), record.clone()).unwrap().to_string();
        assert!(after.contains('*') && !after.contains("secret"), "{after}");
    }
}

#[test]
fn a_record_that_does_not_fit_and_a_mistake_are_explained() {
    let record = json!({"n": 1.5, "list": [{"a": 1}], "a": {"b": 1}, "a_b": 2, "t": "2027-01-02 10:00"});
    for (step, message) in [
        (json!({"cast": {"n": "integer"}}), "`n`: 1.5 is not a whole number"),
        (json!({"cast": {"a": "number"}}), "`a`: it is an object or an array"),
        (json!({"rename": {"list.a": "b"}}), "`list.a`: `a` would be in an array"),
        (json!({"set": {"n.x": 1}}), "`n.x`: what should hold `x` is not an object"),
        (json!({"flatten": "_"}), "two fields would both be named `a_b`"),
        (json!({"time": {"field": "t", "to": "ms"}}), "set `time.timezone`"),
        (json!({"time": {"field": "t", "to": "yyyy-MM-dd"}}), "steps: 0: `to` is `yyyy-MM-dd`"),
        (json!({"drop": ["a"], "flatten": "_"}), "steps: 0: a step has exactly one key"),
        (json!({"rename": {"$offset": "o"}}), "not `$offset`"),
    ] {
        let error = outcome(json!([step]), record.clone()).unwrap_err();
        assert!(error.contains(message), "{step}: {error}");
    }
}

fn any_step() -> impl Strategy<Value = Json> {
    let path = || "[ab](\\.[ab])?";
    (0..8u8, path(), path()).prop_map(|(kind, one, other): (u8, String, String)| match kind {
        0 => json!({"select": [one, other]}),
        1 => json!({"drop": [one]}),
        2 => json!({"rename": {one: other}}),
        3 => json!({"copy": {one: other}}),
        4 => json!({"set": {one: {"a": 7}}}),
        5 => json!({"mask": {one: "*"}}),
        6 => json!({"rename": {"$value": one}}),
        _ => json!({"flatten": "_"}),
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

    #[test]
    fn a_list_of_steps_gives_what_an_operator_for_each_would(steps in prop::collection::vec(any_step(), 1..5)) {
        let record = json!({"a": {"a": 1, "b": null, "c": 3}, "b": {"a": {"b": 2}}, "c": 4});
        let one_by_one = steps.iter().try_fold(record.clone(), |record, step| outcome(json!([step]), record));
        prop_assert_eq!(outcome(json!(steps), record), one_by_one);
    }
}
