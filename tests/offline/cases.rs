use std::fmt::Write;

use anyhow::Result;
use serde_json::Value;
use weir_rig::cases::Case;

use crate::{Desk, outcome, pipeline};

#[test]
fn every_case_gives_its_expected_files_with_any_restores_and_threads() -> Result<()> {
    let (desk, cases) = (Desk::with(&[])?, Case::all()?);
    assert!(cases.len() > 10);
    for case in cases {
        let records = case.lines("input.jsonl").len();
        for (restore_every, threads) in (1..=records + 1).flat_map(|every| [(every, "1"), (every, "4")]) {
            let mut weir = desk.weir(&["try", "pipeline.yaml", "input.jsonl", "--threads", threads]);
            weir.current_dir(&case.folder)
                .args(case.tables().map(|(name, file)| format!("--table={name}={}", file.display())));
            let ran =
                outcome(weir.args((restore_every <= records).then(|| format!("--restore-every={restore_every}"))))?;

            let mode = format!("{} restored every {restore_every} on {threads} threads:\n{}", case.name(), ran.err);
            assert!(ran.succeeded, "{mode}");
            assert_eq!(ran.out.lines().collect::<Vec<_>>(), case.lines("expected.jsonl"), "{mode}");
            let dead = ran.err.lines().flat_map(serde_json::from_str::<Value>);
            let dead: Vec<_> =
                dead.map(|dead| format!("{} {}", dead["line"], dead["reason"].as_str().unwrap_or("?"))).collect();
            assert_eq!(dead, case.lines("dead-letters.txt"), "{mode}");
        }
    }
    Ok(())
}

/// Large enough for many batches in flight, and for snapshots that are deltas and slices.
#[test]
fn a_long_stream_keeps_its_order_and_its_state_through_exchanges_and_restores() -> Result<()> {
    let (mut random, mut input, mut expected) = (fastrand::Rng::with_seed(1), String::new(), String::new());
    let (mut seen, mut totals) = (std::collections::HashSet::new(), [0; 500]);
    for _ in 0..200_000 {
        let (id, customer, amount) = (random.u32(..400_000), random.usize(..500), random.u32(..100));
        let fields = format!(r#""id":{id},"customer":{customer},"amount":{amount}"#);
        writeln!(input, "{{{fields}}}")?;
        if seen.insert(id) {
            totals[customer] += amount;
            writeln!(expected, r#"{{{fields},"running":{{"total":{}}}}}"#, totals[customer])?;
        }
    }
    let operators = "{id: a, plugin: dedup, key: id, config: {ttl: 1d}}, {id: b, plugin: running-total, key: customer, config: {ttl: forever}}";
    let desk = Desk::with(&[("p.yaml", &(pipeline(operators) + "shards: 3")), ("in.jsonl", &input)])?;
    for mode in [
        ["--threads=1", "--restore-every=999999"],
        ["--threads=8", "--restore-every=999999"],
        ["--threads=3", "--restore-every=9001"],
    ] {
        let ran = outcome(desk.weir(&["try", "p.yaml", "in.jsonl"]).args(mode))?;
        assert!(ran.out == expected, "{mode:?}: {}", ran.err);
    }
    Ok(())
}

#[test]
fn more_windows_than_one_answer_holds_all_reach_the_next_operator_in_time() -> Result<()> {
    let input: String = (0..60_000).map(|key| format!("{{\"k\":{key},\"g\":{}}}\n", key % 2)).collect();
    let window = |id, key, aggregates| {
        format!("{{id: {id}, plugin: window, key: {key}, config: {{tumbling: 5200w, aggregates: {aggregates}}}}}")
    };
    let operators = [window("each", "[g, k]", "{n: count}"), window("all", "g", "{n: sum(n)}")].join(", ");
    let desk = Desk::with(&[("p.yaml", &(pipeline(&operators) + "shards: 2")), ("in.jsonl", &input)])?;
    let ran = outcome(&mut desk.weir(&["try", "p.yaml", "in.jsonl"]))?;
    assert_eq!(
        ran.out.lines().map(|result| result.ends_with(r#""n":30000}"#)).collect::<Vec<_>>(),
        [true, true],
        "{}",
        ran.err
    );
    assert!(ran.err.contains("60000 read + 60002 made = 2 written + 120000 removed + 0 dead letters"), "{}", ran.err);
    Ok(())
}
