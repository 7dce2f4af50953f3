//! The orders that make the plugin `hostile` fail, and what Weir is to say. Both `offline` and `kafka` have this module.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_rig::plugins;

/// What the tests run with. Deeds that take memory take several times this, unless they are stopped.
pub const PLUGIN_MEMORY: &str = "--plugin-memory=300MiB";
pub const BUDGET_SPENT: &str = "all plugins together may use 300.0 MiB";
const TOO_LONG: &str = "one call ran for over 300ms";
const STILL_FIRING: &str = "its timers went on firing for 9s";
const TOO_MUCH: &str = "it gave the host over 128.0 MiB at once";
const OUTSIDE: &str = "out of bounds";

/// Each call, what Weir says of the place, and the deeds with their causes.
pub const CALLS: [Call; 7] = [
    Call { name: "start", place: "it failed to start", deeds: &[] },
    Call {
        name: "describe",
        place: "it failed to describe itself",
        deeds: &[
            ("stray", OUTSIDE),
            ("version", "its version is longer than 128 bytes"),
            ("versions", "it answered `describe` with over 1.0 MiB"),
            ("schema", "it answered `describe` with over 1.0 MiB"),
        ],
    },
    Call {
        name: "open",
        place: "the plugin hostile failed to open",
        deeds: &[
            ("loop", TOO_LONG),
            ("stray", OUTSIDE),
            ("alias", TOO_MUCH),
            ("settings", "it answered `open` with over 1.0 MiB"),
        ],
    },
    Call {
        name: "process",
        place: "the plugin hostile 0.1.0 of the operator `wild` failed",
        deeds: &[
            ("loop", TOO_LONG),
            ("error", "sorry sorry"),
            ("stray", OUTSIDE),
            ("huge", TOO_MUCH),
            ("short", "it is cut short"),
            ("cell", "it is cut short"),
            ("rows", "another number of rows"),
            ("row", "a row that the batch does not have"),
            ("verdict", "neither 0 nor 1"),
            ("type", "of an unknown type"),
            ("column", "a column that it was not given"),
            ("output", "a side output that it did not declare"),
            ("dots", "longer than 64 KiB"),
            ("columns", BUDGET_SPENT),
            ("emits", BUDGET_SPENT),
            ("copies", BUDGET_SPENT),
            ("headers", BUDGET_SPENT),
            ("paths", BUDGET_SPENT),
            ("escapes", BUDGET_SPENT),
            ("rewrites", "over 64.0 GiB of copying"),
        ],
    },
    Call {
        name: "advance",
        place: "the plugin hostile 0.1.0 of the operator `wild` failed in shard 0, advancing the watermark",
        deeds: &[
            ("loop", TOO_LONG),
            ("error", "sorry sorry"),
            ("row", "a row that the batch does not have"),
            ("emits", BUDGET_SPENT),
            ("pending", STILL_FIRING),
            ("pending-output", STILL_FIRING),
        ],
    },
    Call {
        name: "snapshot",
        place: "the plugin hostile 0.1.0 of the operator `wild` failed in shard 0, taking a snapshot",
        deeds: &[
            ("loop", TOO_LONG),
            ("error", "sorry sorry"),
            ("stray", OUTSIDE),
            ("huge", TOO_MUCH),
            ("large", "though its memory is only"),
            ("tiny", "it was not done after 65536 chunks"),
            ("empty", "it was not done after 65536 chunks"),
        ],
    },
    Call {
        name: "restore",
        place: "the plugin hostile 0.1.0 of the operator `wild` failed in shard 0, restoring its state",
        deeds: &[("loop", TOO_LONG), ("error", "sorry sorry")],
    },
];
const IN_ANY_CALL: [(&str, &str); 3] =
    [("trap", "`unreachable`"), ("recurse", "call stack exhausted"), ("leak", BUDGET_SPENT)];

pub struct Call {
    pub name: &'static str,
    pub place: &'static str,
    deeds: &'static [(&'static str, &'static str)],
}

impl Call {
    /// Each order, and its cause.
    pub fn orders(&self) -> impl Iterator<Item = (String, &'static str)> {
        IN_ANY_CALL.iter().chain(self.deeds).map(|(deed, cause)| (format!("{} {deed}", self.name), *cause))
    }
}

/// Only what is to run out of time has little of it.
pub fn operator(order: &str, cause: &str) -> Value {
    let time = if [TOO_LONG, STILL_FIRING].contains(&cause) { "300ms" } else { "1m" };
    json!({"id": "wild", "plugin": "hostile", "key": "k", "config": {"do": order}, "limits": {"time": time}})
}

/// Large enough that to copy it again and again takes much.
pub fn record() -> Value {
    json!({"k": 1, "padding": "x".repeat(500_000)})
}

/// The component for an order. One for a call before `open` has to be written into it.
pub fn binary(order: &str) -> Result<Vec<u8>> {
    const BLANK: &[u8] = b"no order has been given.";
    let mut binary = fs::read(plugins::for_tests().join("hostile.wasm"))?;
    if is_before_open(order) {
        let at = binary.windows(BLANK.len()).position(|bytes| bytes == BLANK).context("no place for an order")?;
        binary[at..][..BLANK.len()].copy_from_slice(format!("{order:0$}", BLANK.len()).as_bytes());
    }
    Ok(binary)
}

pub fn is_before_open(order: &str) -> bool {
    order.starts_with("start") || order.starts_with("describe")
}
