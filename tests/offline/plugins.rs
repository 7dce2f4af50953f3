use std::fs;

use anyhow::Result;
use weir_rig::{plugins, root};

use crate::{Desk, outcome, pipeline};

#[test]
fn the_built_plugins_are_of_the_present_sources() -> Result<()> {
    let recorded = fs::read_to_string(root().join("plugins/built").join(plugins::HASH_FILE))?;
    assert_eq!(recorded.trim(), plugins::sources_hash()?.trim(), "run ./x plugins, and commit plugins/built");
    Ok(())
}

#[test]
fn a_plugin_that_traps_loops_or_leaks_fails_the_pipeline_by_name() -> Result<()> {
    for (action, limits, flag, cause) in [
        ("panic", "{}", "4GiB", "misbehave/src/lib.rs:"),
        ("recurse", "{}", "4GiB", "call stack exhausted"),
        ("sleep", "{}", "4GiB", "monotonic-clock#subscribe-duration, which no plugin is granted"),
        ("loop", "{time: 300ms}", "4GiB", "one call ran for over 300ms"),
        ("leak", "{memory: 32MiB}", "4GiB", "a shard may use 32.0 MiB"),
        ("leak", "{}", "64MiB", "all plugins together may use 64.0 MiB"),
    ] {
        let operator = format!("{{id: wild, plugin: misbehave, limits: {limits}}}");
        let desk =
            Desk::with(&[("p.yaml", &pipeline(&operator)), ("in.jsonl", &format!("\n{{\"do\":\"{action}\"}}"))])?;
        let ran = outcome(&mut desk.weir(&["try", "p.yaml", "in.jsonl", "--plugin-memory", flag]))?;
        ran.assert_failed_with(&["the plugin misbehave 0.1.0 of the operator `wild`", "at offset 2", cause]);
    }
    Ok(())
}

#[test]
fn a_plugin_has_random_numbers_and_a_clock_that_stands_still() -> Result<()> {
    let input = "{\"do\":\"clock\"}\n".to_owned() + &"{\"do\":\"gamble\"}\n".repeat(3);
    let desk = Desk::with(&[("p.yaml", &pipeline("{id: a, plugin: misbehave}")), ("in.jsonl", &input)])?;
    let ran = desk.run("try p.yaml in.jsonl --restore-every 1")?;
    assert!(ran.out.starts_with("{\"do\":\"clock\",\"now\":0}\n"), "{ran:?}");
    assert_eq!(std::collections::HashSet::<_>::from_iter(ran.out.lines()).len(), 4, "{ran:?}");
    Ok(())
}

#[test]
fn a_file_in_the_folder_wins_and_a_bad_one_is_refused_with_its_reason() -> Result<()> {
    let desk = Desk::with(&[("p.yaml", &pipeline("{id: a, plugin: dedup}")), ("in.jsonl", "{}\n{}\n")])?;
    let component = fs::read(plugins::for_tests().join("misbehave.wasm"))?;
    let try_with = |binary: &[u8]| {
        fs::write(desk.0.path().join("dedup.wasm"), binary)?;
        outcome(&mut desk.weir(&["try", "p.yaml", "in.jsonl", "--plugins", "."]))
    };
    assert_eq!(try_with(&component)?.out, "{}\n{}\n");

    let (mut of_the_future, mut of_the_next) = (component.clone(), component.clone());
    let version = b"weir:plugin/operator@1.1.0";
    for at in (0..component.len()).filter(|&at| component[at..].starts_with(version)) {
        (of_the_future[at + version.len() - 5], of_the_next[at + version.len() - 3]) = (b'7', b'2');
    }
    for (binary, reason) in [
        (&b"#!/bin/sh"[..], "not a WebAssembly file"),
        (b"\0asm\x01\0\0\0", "core Wasm module"),
        (b"\0asm\x0d\0\x01\0", "not a Weir plugin"),
        (&component[..component.len() / 2], "may be cut short"),
        (&of_the_future, "it is for weir:plugin@7.1.0, and this host has 1.1.0"),
        (&of_the_next, "it is for weir:plugin@1.2.0, and this host has 1.1.0"),
    ] {
        try_with(binary)?.assert_failed_with(&["p.yaml:4:", "dedup.wasm", reason]);
    }
    Ok(())
}

#[test]
fn a_flood_of_bad_records_fails_with_an_example_and_the_setting_to_change() -> Result<()> {
    let flood = |tail: &str| {
        let file = pipeline("{id: unique, plugin: dedup, key: idd, config: {ttl: 1h}}") + tail;
        outcome(
            &mut Desk::with(&[("p.yaml", &file), ("in.jsonl", &"{\"id\":1}\n".repeat(1000))])?
                .weir(&["try", "p.yaml", "in.jsonl"]),
        )
    };
    flood("")?.assert_failed_with(&[
        "the first 1000 records are all bad",
        "`idd` is null or missing",
        "{\"id\":1}",
        "`key` and `config` of `unique`",
    ]);
    assert!(flood("dead_letters: {tolerate: all}")?.err.contains("1000 dead letters (1000 rejected)"));
    Ok(())
}
