//! `weir plugin test`, and the examples' cases.

use std::{fs, process::Command};

use anyhow::Result;
use weir_rig::{plugins, root, tools};

use crate::{Desk, outcome, pipeline};

const TOTAL: &str = "{id: total, plugin: running-total, key: k, config: {ttl: 1d}}";
const ORDERS: &str = "{\"k\":1,\"amount\":2}\n{\"k\":1,\"amount\":\"two\"}\n{\"k\":1,\"amount\":3}\n";

impl Desk {
    fn take_plugin(&self, plugin: &str, file: &str) -> Result<()> {
        Ok(fs::copy(plugins::for_tests().join(format!("{plugin}.wasm")), self.0.path().join(file)).map(drop)?)
    }
}

#[test]
fn the_standard_plugins_and_the_examples_pass_their_cases() -> Result<()> {
    let desk = Desk::with(&[])?;
    outcome(desk.weir(&["plugin", "test"]).arg(root().join("tests")))?
        .assert_reports(true, &["ok ", "window-sessions"]);
    for name in plugins::EXAMPLES {
        let mut weir = desk.weir(&["plugin", "test", "--plugin"]);
        weir.arg(plugins::for_tests().join(format!("{name}.wasm"))).arg(root().join("examples/plugins").join(name));
        outcome(&mut weir)?.assert_reports(true, &["ok "]);
    }
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn the_python_example_passes_its_case_and_is_granted_nothing() -> Result<()> {
    let desk = Desk::with(&[])?;
    tools::run(Command::new("cp").arg("-R").arg(root().join("examples/python/.")).arg(desk.0.path()))?;
    // The same plugin, which also says at `open` what it can reach.
    let probe = "
        import os, socket, time
        def attempt(action):
            try: return action()
            except OSError: return 'refused'
        print('reach:', dict(os.environ), attempt(lambda: os.listdir('/')), time.time())
        if 'socket' in settings.config: socket.socket()
        Operator.key_fields, ";
    let source = desk.read("changes.py")?.replace("import json", "import json, os, socket, time");
    desk.write("probe.py", &source.replace("Operator.key_fields, ", probe))?;
    for (module, file) in [("changes", "changes.wasm"), ("probe", "probe/changes.wasm")] {
        fs::create_dir_all(desk.0.path().join("probe"))?;
        tools::run(tools::componentize_py()?.current_dir(&desk.0).args(["componentize", module, "-o", file]))?;
    }
    desk.run("plugin test")?.assert_reports(true, &["ok "]);

    let probed = desk.run("check pipeline.yaml --plugins probe")?;
    assert!(probed.err.contains("changes: reach: {} refused 0.0"), "{probed:?}");
    desk.write("pipeline.yaml", &desk.read("pipeline.yaml")?.replace("field: status", "field: socket"))?;
    desk.run("check pipeline.yaml --plugins probe")?.assert_failed_with(&["wasi:sockets/", "no plugin is granted"]);
    Ok(())
}

#[test]
fn update_writes_the_expected_files_and_a_difference_is_shown_at_its_line() -> Result<()> {
    let desk = Desk::with(&[("pipeline.yaml", &pipeline(TOTAL)), ("cases/a/input.jsonl", ORDERS)])?;
    let advice = "change the type in the plugin's `Order`";
    desk.run("plugin test")?
        .assert_reports(false, &["expected.jsonl is missing", "2 rejected: `amount`", advice, "--update"]);
    desk.run("plugin test --update")?.assert_reports(true, &["updated"]);
    let expected = desk.read("cases/a/expected.jsonl")?;
    assert_eq!((expected.lines().count(), &*desk.read("cases/a/dead-letters.txt")?), (2, "2 rejected\n"));

    desk.write(
        "cases/a/expected.jsonl",
        &format!(
            "\u{feff}\r\n{}",
            expected.replace("\"k\":1,\"amount\":2", "\"amount\":2,\"k\":1").replace(':', ": ").replace('\n', "\r\n")
        ),
    )?;
    desk.run("plugin test --case a")?.assert_reports(true, &["ok "]);
    desk.write("cases/a/expected.jsonl", &expected.replace(":5", ":6"))?;
    desk.run("plugin test")?.assert_reports(false, &["expected.jsonl:2", ":6}}", ":5}}"]);
    desk.write("cases/a/input.jsonl", "{\"k\":1,\"amount\":2}")?;
    desk.run("plugin test --update")?.assert_reports(true, &["updated"]);
    assert!(desk.read("cases/a/dead-letters.txt").is_err());

    desk.run("plugin test --case b")?.assert_failed_with(&["unknown case `b`"]);
    for (line, message) in [
        (r#"{"$vaule":1}"#, "did you mean `$value`?"),
        (r#"{"$key":"a"}"#, "expected one of `$value`"),
        (r#"{"$topic":"inn","$value":1}"#, "did you mean `in`?"),
        (r#"{"$watermark":"soon"}"#, "$watermark: the time `soon`"),
        (r#"{"$hex":"xy"}"#, "$hex: "),
    ] {
        desk.write("cases/a/input.jsonl", &format!("\n{line}"))?;
        desk.run("plugin test")?.assert_failed_with(&["input.jsonl:2: ", message]);
    }
    Desk::with(&[])?.run("plugin test")?.assert_failed_with(&["has no case"]);
    Ok(())
}

#[test]
fn state_outside_the_sdk_and_output_that_varies_are_caught_even_with_update() -> Result<()> {
    for (action, cause) in [
        ("remember", "restored from its snapshots after every record"),
        ("gamble", "two runs of the same input differ"),
        ("panic", "misbehave/src/lib.rs:"),
    ] {
        let input = format!("{{\"do\":\"{action}\"}}\n").repeat(2);
        let desk = Desk::with(&[("pipeline.yaml", &pipeline("{id: a, plugin: misbehave}")), ("input.jsonl", &input)])?;
        desk.run("plugin test --update")?.assert_reports(false, &["FAILED", cause]);
        assert!(desk.read("expected.jsonl").is_err());
    }

    // The third record puts off a timer that the second has made due. A watermark between them settles it.
    let quiet =
        pipeline(&TOTAL.replace("1d", "1d, quiet: 1s")).replace("[in]", "[in], time: {field: t, unit: s, delay: 0s}");
    let order = |key, time| format!("{{\"k\":{key},\"amount\":1,\"t\":{time}}}\n");
    let desk =
        Desk::with(&[("pipeline.yaml", &quiet), ("input.jsonl", &[order(1, 0), order(2, 5), order(1, 6)].concat())])?;
    desk.run("plugin test --update")?.assert_reports(false, &["timers fire only after them"]);
    desk.write("input.jsonl", &[order(1, 0), "{\"$watermark\":5}\n".into(), order(1, 6)].concat())?;
    desk.run("plugin test --update")?.assert_reports(true, &["updated"]);
    assert_eq!(desk.read("expected.jsonl")?.matches("due").count(), 2);
    Ok(())
}

#[test]
fn an_upgrade_is_tried_after_each_line_and_a_bad_one_is_explained() -> Result<()> {
    let desk = Desk::with(&[("pipeline.yaml", &pipeline(TOTAL)), ("input.jsonl", ORDERS)])?;
    desk.take_plugin("running-total", "old.wasm")?;
    desk.take_plugin("running-total-v2", "running-total.wasm")?;
    desk.run("plugin test --from old.wasm --update")?.assert_reports(true, &["updated"]);

    // Only the old version counts this amount.
    desk.write("input.jsonl", &ORDERS.replace("\"two\"", "1e0"))?;
    desk.run("plugin test --from old.wasm")?
        .assert_reports(false, &["an upgrade after 2 of 3 lines changes the output"]);
    desk.write("input.jsonl", &ORDERS.replace("\"two\"", "0.001"))?;
    desk.run("plugin test --from old.wasm")?.assert_reports(false, &["is not in cents"]);

    desk.take_plugin("running-total-v2", "old.wasm")?;
    desk.take_plugin("running-total", "running-total.wasm")?;
    desk.run("plugin test --from old.wasm")?.assert_reports(false, &["a host would refuse", "the state has version 2"]);
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn bench_gives_each_copy_of_a_case_its_own_keys() -> Result<()> {
    let desk = Desk::with(&[
        ("pipeline.yaml", &pipeline(TOTAL)),
        ("input.jsonl", &ORDERS.replace("\"two\"", "2").repeat(100)),
    ])?;
    let words = ["499800 records: 1666 copies", "ns a record", "dedup takes", "bytes a key stored, for 1666 keys"];
    desk.run("plugin test --update --bench")?.assert_reports(true, &words);
    Ok(())
}
