//! Keys, headers, raw values, side outputs and counters, and how `weir try` shows them.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Desk, pipeline};

const REWRITE: &str = "{id: a, plugin: rewrite}";

fn with_sinks(operators: &str, more: &str) -> String {
    pipeline(operators).replace("out}}]", &format!("out}}}}, {more}]"))
}

fn lines(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

#[test]
fn a_plugin_sets_keys_headers_and_values_of_kept_and_made_records() -> Result<()> {
    let record =
        |steps| json!({"$key": "k", "$headers": {"h": "1", "g": null}, "$value": {"inner": {"x": 1}, "do": steps}});
    let input = [
        record(json!([{"set": ["$key", "new"]}, {"seen": "$header.h"}, {"remove": "$header.g"}])),
        record(json!([{"copy": "$value"}, {"set": ["y", "z"]}, {"remove": "$key"}])),
        record(
            json!([{"bytes": ["$value", [255, 0]]}, "aside", {"make": null}, {"copy": "from"}, {"set": ["$key", "m"]}]),
        ),
        record(json!([{"remove": "$value"}, {"make": [104, 105]}, {"seen": "$header.n"}, "aside"])),
        record(json!([{"bytes": ["text", [255]]}])),
    ];
    let file = with_sinks(REWRITE, "{kafka: {topic: side}, from: a.side}");
    let desk = Desk::with(&[("p.yaml", &file), ("in.jsonl", &lines(&input))])?;
    let (ran, headers) = (desk.run("try p.yaml in.jsonl --envelopes --restore-every 1")?, json!({"h": "1", "g": null}));
    let expected = [
        json!({"$key": "new", "$headers": {"h": "1"}, "$value": {"inner": {"x": 1}}}),
        json!({"$headers": headers, "$value": {"x": 1, "y": "z"}}),
        json!({"$key": "m", "$value": {"made": true, "from": {"x": 1}}}),
        json!({"$output": "a.side", "$key": "k", "$headers": headers, "$hex": "ff00"}),
        json!({"$key": "k", "$headers": headers, "$value": null}),
        json!({"$output": "a.side", "$headers": {"n": "4"}, "$text": "hi"}),
    ];
    assert_eq!(ran.out, lines(&expected), "{}", ran.err);
    for said in
        ["a: record 5", "5 in, 0 removed, 2 made; steps 16", "= 6 written + 0 removed + 1 dead letters", "not UTF-8"]
    {
        assert!(ran.err.contains(said), "{said}: {}", ran.err);
    }
    Ok(())
}

#[test]
fn later_operators_see_a_new_key_header_or_value_and_no_side_output() -> Result<()> {
    let filter =
        r#"{id: b, plugin: filter, config: {where: "$key = 'y' or $header.h = 'y' or x = 'y' or $value = 'y'"}}"#;
    let input = [
        json!({"n": 1, "do": [{"set": ["$key", "y"]}]}),
        json!({"n": 2, "do": [{"set": ["$header.h", "y"]}]}),
        json!({"inner": {"x": "y"}, "do": [{"copy": "$value"}]}),
        json!({"x": "y", "inner": {}, "do": [{"copy": "$value"}]}),
        json!({"x": "y", "do": [{"bytes": ["$value", [110]]}]}),
        json!({"do": [{"bytes": ["$value", [121]]}]}),
        json!({"n": 7, "do": ["aside"]}),
    ];
    let desk = Desk::with(&[("in.jsonl", &lines(&input))])?;
    for (sink, shown) in [
        ("{kafka: {topic: side}, from: a.side}", r#"{"$output":"a.side","$value":{"n":7}}"#),
        ("{discard: a.side}", "7 in, 1 removed"),
    ] {
        desk.write("p.yaml", &with_sinks(&format!("{REWRITE}, {filter}"), sink))?;
        let ran = desk.run("try p.yaml in.jsonl")?;
        assert_eq!(ran.out, "{\"n\":1}\n{\"n\":2}\n{\"x\":\"y\"}\ny\n", "{}", ran.err);
        assert!(ran.err.contains(shown) && ran.err.contains("b  6 in, 2 removed"), "{}", ran.err);
    }
    Ok(())
}

#[test]
fn a_side_output_with_no_sink_or_a_sink_with_no_output_is_a_mistake() -> Result<()> {
    for (file, message) in [
        (pipeline(REWRITE), "no sink takes the side output `a.side`. Add `- {kafka: {topic: NAME}, from: a.side}`"),
        (
            with_sinks(REWRITE, "{discard: a.sied}"),
            "sinks[1].discard: unknown side output `a.sied`; did you mean `a.side`?",
        ),
        (with_sinks("", "{kafka: {topic: x}, from: a.side}"), "no operator has a side output"),
        (with_sinks(REWRITE, "{kafka: {topic: x}, discard: a.side}"), "unknown key `kafka`"),
        (pipeline(REWRITE).replace("out}", "out}, from: a.side"), "no sink takes the results"),
    ] {
        Desk::with(&[("p.yaml", &file)])?.run("check p.yaml")?.assert_failed_with(&["p.yaml:3:", message]);
    }
    Ok(())
}

#[test]
fn a_trace_shows_each_record_after_each_operator() -> Result<()> {
    let operators = "{id: unique, plugin: dedup, key: id, config: {ttl: 1h}}, \
        {id: total, plugin: running-total, key: k, config: {ttl: 1h}}, \
        {id: count, plugin: window, key: k, config: {tumbling: 1d, aggregates: {n: count}}}";
    let file = pipeline(operators).replace("[in]", "[in], time: {field: t, unit: s}");
    let order = r#"{"id":1,"k":"a","amount":2,"t":0}"#;
    let desk = Desk::with(&[("p.yaml", &file), ("in.jsonl", &format!("{order}\n\n{order}\n{{\u{1b}\n"))])?;
    let (out, window) = (desk.run("try p.yaml in.jsonl --trace")?.out, r#""window_start":"1970-01-01T00:00:00Z""#);
    let expected = [
        &format!("line 1: {order}"),
        "  unique  unchanged",
        r#"  total   {"id":1,"k":"a","amount":2,"t":0,"running":{"total":2}}"#,
        "  count   removed",
        &format!("line 3: {order}"),
        "  unique  removed",
        "line 4: {\u{fffd}",
        "  source  dead letter (decode): the value is not JSON",
        "as the watermark moves:",
        &format!(r#"  count   made {{"$key":"a","$value":{{"k":"a",{window}"#),
    ];
    assert!(
        out.lines().count() == 10 && out.lines().zip(expected).all(|(line, start)| line.starts_with(start)),
        "{out}"
    );
    Ok(())
}
