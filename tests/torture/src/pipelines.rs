//! The two pipelines. The second reads what the first has committed.

use serde_json::{Value, json};
use weir_rig::{
    hudi::Hudi,
    lake::{Lake, Table},
};

use crate::input::{TTL, WINDOW};

pub const INPUT: &str = "orders";
/// The name of a pipeline, and of the topic that it writes.
pub const TOTALS: &str = "totals";
pub const WINDOWS: &str = "windows";
pub const TASKS: usize = 3;
/// The plugin that is swapped.
pub const PLUGIN: &str = "running-total";

pub fn dead_letters(pipeline: &str) -> String {
    format!("{pipeline}.dlq")
}

pub fn commits(pipeline: &str) -> String {
    format!("weir.{pipeline}.commits")
}

/// A change of state that is lost or repeated shows in every later total of its account.
pub fn totals(lake: &Lake, hudi: &Hudi) -> Value {
    // So that faults meet the archiving of its timeline too.
    let kept = json!({"hoodie.keep.min.commits": 5, "hoodie.keep.max.commits": 10});
    json!({
        "name": TOTALS,
        "source": source(INPUT),
        "operators": [
            {"id": "unique", "plugin": "dedup", "key": ["p", "id"], "config": {"ttl": format!("{TTL}ms")}},
            {"id": "total", "plugin": PLUGIN, "key": ["p", "account"], "config": {"ttl": "forever"}},
        ],
        "sinks": [{"kafka": {"topic": TOTALS}}, lake.sink(json!({})), hudi.sink(json!({"properties": kept}))],
        "checkpoint": {"interval": "500ms"},
        "shards": 8,
    })
}

pub fn windows() -> Value {
    let aggregates = json!({"orders": "count", "amounts": "sum(amount)", "totals": "sum(running.total)"});
    let config = json!({"tumbling": format!("{WINDOW}ms"), "aggregates": aggregates});
    json!({
        "name": WINDOWS,
        "source": source(TOTALS),
        "operators": [{"id": "sums", "plugin": "window", "key": "p", "config": config}],
        "sinks": [{"kafka": {"topic": WINDOWS}}],
        "checkpoint": {"interval": "300ms"},
        "shards": 4,
    })
}

/// With three tasks, and only the last operator, keyed by the partition. That is for a plain input.
pub fn divided(mut pipeline: Value) -> Value {
    let mut last = pipeline["operators"].as_array_mut().and_then(Vec::pop).expect("it has operators");
    last["key"] = "p".into();
    (pipeline["operators"], pipeline["tasks"]) = (json!([last]), TASKS.into());
    pipeline
}

/// No partition goes idle, so no record is late.
fn source(topic: &str) -> Value {
    json!({"topics": [topic], "time": {"field": "ts", "delay": "0s", "idle": "1d"}})
}
