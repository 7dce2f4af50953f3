//! Files as people write them, and the mistakes that they make.

use std::fs;

use anyhow::Result;
use serde_json::json;

use crate::{Desk, outcome, pipeline};

fn example() -> Result<String> {
    Ok(fs::read_to_string(weir_rig::root().join("examples/revenue.yaml"))?)
}

#[test]
fn a_mistake_gets_its_line_what_was_expected_and_the_nearest_name() -> Result<()> {
    let example = example()?;
    for (right, wrong, message) in [
        ("topics:", "topcs:", "source.topcs: unknown key `topcs`; did you mean `topics`?"),
        ("sinks:", "Sinks:", "did you mean `sinks`?"),
        ("delay: 30s", "delay: 30", "source.time.delay: `30` is not a duration: expected a number and a unit"),
        ("delay: 30s", "delay: 30s, format: yyyy-MM-dd", "as for strptime, such as %d/%m/%Y"),
        ("delay: 30s", "delay: 30s, timezone: Mars", "expected an IANA time zone"),
        ("  time:", "  format: jsno\n  time:", "unknown format `jsno`; did you mean `json`?"),
        ("  time:", "  start: latets\n  time:", "did you mean `latest`?"),
        ("  time:", "  start: 2027-01-02\n  time:", "has no offset from UTC"),
        ("name: revenue", "name: ../up", "expected a name of up to 200 letters"),
        ("\"product:{}\"", "product", "with {} for the value"),
        ("plugin: dedup", "plugin: dedupe", "unknown plugin `dedupe`; did you mean `dedup`?"),
        ("key: order_id", "key: $kye", "did you mean `$key`?"),
        ("key: order_id", "key: a, b", "expected one field, or a list"),
        ("key: order_id", "key: {order: id}", "unknown topic `order`; did you mean `orders`?"),
        ("id: totals", "id: unique", "an earlier operator has this id"),
        ("ttl: 2h", "tll: 2h", "operators[0].config.tll: unknown key `tll`; did you mean `ttl`?"),
        ("{ttl: 2h}", "{}", "the key `ttl` is missing. How long after a kept record"),
        ("ttl: 2h", "ttl: 2M", "could be minutes or months"),
        ("ttl: 2h", "ttl: [2h]", "is not of types"),
        ("table: products", "table: product", "unknown table `product`; did you mean `products`?"),
        ("into: product", "missing: dorp", "unknown value `dorp`; did you mean `drop`?"),
        ("tumbling: 5m", "hopping: {size: 1h, evry: 5m}", "did you mean `every`?"),
        ("tumbling: 5m", "hopping: {size: 1m, every: 5m}", "`size` is less than `every`"),
        ("tumbling: 5m", "timezone: America/NewYork", "is not a time zone"),
        ("sum(amount)", "total(amount)", "aggregates.revenue: `total(amount)` is not an aggregate"),
        ("sum(amount)", "sum(amount * 2)", "is not one field"),
        ("orders: count", "category: count", "already has a field of this name"),
        (
            "- kafka: {topic: revenue}",
            "- kafka: {topic: orders}",
            "the topic orders is a sink, but already is a source",
        ),
        ("- kafka:", "- kafak:", "did you mean `kafka`?"),
        ("key: order_id", "plugin: window", "not valid YAML: duplicate mapping key"),
        ("topics: [orders]", "topics: ${env:WEIR_TEST_UNSET}", "the variable WEIR_TEST_UNSET is not set"),
    ] {
        let line = example[..example.find(right).expect(right)].matches('\n').count() + 1;
        let desk = Desk::with(&[("p.yaml", &example.replacen(right, wrong, 1))])?;
        outcome(&mut desk.weir(&["check", "p.yaml"]))?.assert_failed_with(&[&format!("p.yaml:{line}:"), message]);
    }
    let desk = Desk::with(&[("p.yaml", &example.replace("    key: order_id\n", ""))])?;
    outcome(&mut desk.weir(&["check", "p.yaml"]))?.assert_failed_with(&["p.yaml:9:", "the key `key` is missing"]);
    Ok(())
}

#[test]
fn files_as_people_save_them_give_the_same_results() -> Result<()> {
    let orders = "{\"order_id\":1,\"product_id\":7,\"amount\":2.50,\"ts\":1767225600000}\n{\"order_id\":2,\"product_id\":7,\"amount\":1,\"ts\":1767225600001}";
    let run = |pipeline: &str, save: fn(&str) -> String| {
        let table = "{\n\"7\": {\n\"category\": \"books\"}}";
        let desk = Desk::with(&[("p.yaml", &save(pipeline)), ("in.jsonl", &save(orders)), ("t.json", &save(table))])?;
        outcome(&mut desk.weir(&["try", "p.yaml", "in.jsonl", "--table", "products=t.json"])).map(|ran| ran.out)
    };
    let clean = run(&example()?, str::to_owned)?;
    assert!(clean.ends_with("\"orders\":2,\"revenue\":3.50}\n"), "{clean}");
    let typed = example()?
        .replace("2h", "2 Hours")
        .replace("sum(amount)", "SUM( amount )")
        .replace("into: product", "into: product, missing: Dead_Letter")
        .replace("  time:", "  format: JSON\n  start: Earliest\n  time:");
    assert_eq!(run(&typed, |text| format!("\u{feff}\r\n{}\r\n  \r\n", text.replace('\n', "\r\n\r\n")))?, clean);
    Ok(())
}

#[test]
fn an_array_or_pretty_printed_objects_are_the_same_records_as_lines() -> Result<()> {
    let records = [json!({"a": "]}\\\" ,", "b": [1, {"c": null}]}), json!({}), json!({"long": "x".repeat(300_000)})];
    let (desk, lines) =
        (Desk::with(&[("p.yaml", &pipeline(""))])?, records.each_ref().map(|record| format!("{record}\n")).concat());
    let try_with = |text: &str, flags: &str| {
        desk.write("in", text).map_err(Into::into).and_then(|()| desk.run(&format!("try p.yaml in{flags}")))
    };
    let pretty = records.each_ref().map(|record| format!("{record:#}"));
    for text in [
        json!(records).to_string(),
        format!("{:#}", json!(records)),
        pretty.join("\n"),
        pretty.concat(),
        pretty.join(",\n\n"),
        lines.clone(),
    ] {
        for saved in [text.replace('\n', "\r"), format!("\u{feff}\r\n{}\r\n", text.replace('\n', "\r\n")), text] {
            assert!(try_with(&saved, "")?.out == lines, "{saved:.80}");
        }
    }

    for (text, out, dead) in [
        ("{\n \"a\": 1\n}\n{\n \"a\": oops\n}\n{\"a\": 3}", "{\"a\":1}\n{\"a\":3}\n", "\"line\":4"),
        ("[{\"a\":1},{\"a\"},3]", "{\"a\":1}\n3\n", "\"line\":2"),
        ("{\"a\":\n{\"a\":2}\n", "{\"a\":2}\n", "\"line\":1"),
        ("[1,2]\n[3]\n", "[1,2]\n[3]\n", " 0 dead letters"),
    ] {
        let ran = try_with(text, "")?;
        assert!(ran.succeeded && ran.out == out && ran.err.contains(dead), "{text}: {ran:?}");
    }
    try_with("[{},{}", "")?.assert_failed_with(&["in: the array is not closed"]);
    try_with("[{}]\n[{}]\n", "")?.assert_failed_with(&["pass --lines"]);
    assert_eq!(try_with("[{}]\n[{}]\n", " --lines")?.out, "[{}]\n[{}]\n");
    Ok(())
}

#[test]
fn a_secret_is_resolved_and_never_shown() -> Result<()> {
    let filter = pipeline(r#"{id: f, plugin: filter, config: {where: "a = '${file:word}' or a = '${env:WORD}'"}}"#);
    let desk = Desk::with(&[
        ("p.yaml", &filter),
        ("word", "hunter2\n"),
        ("in.jsonl", "{\"a\":\"hunter2\"}\n{\"a\":\"b\"}\n{\"a\":\"c\"}"),
    ])?;
    assert_eq!(
        outcome(desk.weir(&["try", "p.yaml", "in.jsonl"]).env("WORD", "c"))?.out,
        "{\"a\":\"hunter2\"}\n{\"a\":\"c\"}\n"
    );

    for wrong in
        ["checkpoint: {interval: '${env:WORD}'}", "tables: {t: {key: 'k', redis: 'redis://:hunter2@127.0.0.1'}}"]
    {
        let desk = Desk::with(&[("p.yaml", &(pipeline("") + wrong))])?;
        let ran = outcome(desk.weir(&["check", "p.yaml"]).env("WORD", "hunter2"))?;
        assert!(!ran.succeeded && !ran.err.contains("hunter2"), "{}", ran.err);
    }
    Ok(())
}

#[test]
fn input_past_a_limit_is_refused() -> Result<()> {
    let aliases: String =
        (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    for (text, message) in [
        ("#".repeat(2 << 20), "limit of 1 MiB"),
        ("[".repeat(100_000), "not valid YAML"),
        (format!("a0: &a0 x\n{aliases}"), "not valid YAML"),
    ] {
        outcome(&mut Desk::with(&[("p.yaml", &text)])?.weir(&["check", "p.yaml"]))?.assert_failed_with(&[message]);
    }
    let desk = Desk::with(&[("p.yaml", &pipeline("")), ("in.jsonl", &format!("1\n{}", "2".repeat(65 << 20)))])?;
    outcome(&mut desk.weir(&["try", "p.yaml", "in.jsonl"]))?
        .assert_failed_with(&["line 2 is longer than the limit of 64 MiB"]);
    Ok(())
}

#[test]
fn a_flag_beats_a_variable_and_a_variable_the_host_file() -> Result<()> {
    let desk = Desk::with(&[
        ("p.yaml", &pipeline("")),
        ("host.yaml", "plugins: from-file\n"),
        ("bad.yaml", "threads: 1\nkafak: x"),
    ])?;
    let check = |arguments: &[&str], variable: Option<&str>| {
        let mut weir = desk.weir(&["check", "p.yaml"]);
        outcome(weir.env_remove("WEIR_PLUGINS").envs(variable.map(|folder| ("WEIR_PLUGINS", folder))).args(arguments))
    };
    check(&["--host-file=host.yaml"], None)?.assert_failed_with(&["from-file"]);
    check(&["--host-file=host.yaml"], Some("from-variable"))?.assert_failed_with(&["from-variable"]);
    check(&["--host-file=host.yaml", "--plugins=from-flag"], Some("from-variable"))?.assert_failed_with(&["from-flag"]);
    check(&["--host-file=bad.yaml"], None)?.assert_failed_with(&["bad.yaml:2:", "did you mean `kafka`?"]);
    outcome(&mut desk.weir(&["run", "p.yaml", "-X", "isolation.level=read_uncommitted"]))?
        .assert_failed_with(&["is Weir's to set"]);
    Ok(())
}
