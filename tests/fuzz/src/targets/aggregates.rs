//! An aggregate of `window` is refused, or gives one result whether its records are added up or merged from panes.

use serde_json::{Value, json};
use weir_sdk::{testing::Harness, window::Windowed};

use crate::{
    input::{self, Input},
    window::Aggregates,
};

pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let aggregate = input.text();
    let records: Vec<Value> = input.parts().flat_map(serde_json::from_slice).take(8).collect();
    let result = |mut config: Value| {
        config["aggregates"] = json!({"result": aggregate});
        let mut harness = Harness::<Windowed<Aggregates>>::open(config, &[]).ok()?;
        (0..).zip(&records).for_each(|(second, record)| harness.push(second * 1000, record.clone()).unwrap());
        harness.restart().unwrap();
        // The harness cannot hold a number past the range of an `f64`.
        harness.drain().ok()?;
        Some((harness.take_output().pop()?["result"].take(), harness.take_dead_letters()))
    };
    assert_eq!(result(json!({"tumbling": "8s"})), result(json!({"cumulating": {"size": "8s", "every": "1s"}})));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let aggregates = [
        "count",
        "COUNT(distinct `a`) where b is not null",
        "sum(a)",
        "min(a)",
        "avg( b.c )",
        "first(b)",
        "last(a) where a > 1",
        "median(a)",
        "percentile(a, 0.95)",
        "approx_count_distinct(b)",
    ];
    let records = [r#"{"a":1.5,"b":{"c":2}}"#, r#"{"a":"-7","b":"x"}"#, r#"{"a":1e30}"#];
    aggregates.iter().flat_map(|&aggregate| input::seeds(&[&[&[aggregate], &records[..]].concat()])).collect()
}
