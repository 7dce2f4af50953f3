//! What each operator and each conversion costs for a record, through `weir try` on one thread.

use std::{
    fs::{self, File},
    io::BufWriter,
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_rig::{
    encoded::{AVRO_SCHEMA, PROTOBUF_SCHEMA},
    orders,
    shapes::Shape,
};

use crate::{Bench, usage::Cost};

const ORDERS: u64 = 1_000_000;

/// Each with its name, its operators, and its sink's keys.
fn cases() -> Vec<(&'static str, Value, Value)> {
    let one = |name, plugin: &str, key: Value, config: Value| {
        (name, json!([{"id": "it", "plugin": plugin, "key": key, "config": config}]), json!({}))
    };
    let step = |name, step: Value| one(name, "transform", json!(null), json!({"steps": [step]}));
    let window = |name, mut config: Value, aggregate: &str| {
        config["aggregates"] = json!({"it": aggregate});
        one(name, "window", json!("product_id"), config)
    };
    let tumbling = |name, aggregate| window(name, json!({"tumbling": "5m"}), aggregate);
    let lookup = |name, columns: Value| {
        one(name, "lookup", json!(null), json!({"table": "products", "by": "product_id", "columns": columns}))
    };
    vec![
        ("no operator", json!([]), json!({})),
        ("to Avro", json!([]), json!({"format": "avro", "schema": AVRO_SCHEMA})),
        ("to Protobuf", json!([]), json!({"format": "protobuf", "schema": PROTOBUF_SCHEMA, "message": "Order"})),
        ("to Connect's JSON", json!([]), json!({"format": "connect-json"})),
        ("topic by a field", json!([]), json!({"topic": "out-{quantity}"})),
        one("dedup", "dedup", json!("order_id"), json!({"ttl": "1h"})),
        one("dedup, newest", "dedup", json!("customer_id"), json!({"ttl": "1h", "newest": "ts"})),
        lookup("lookup", json!(null)),
        lookup("lookup, columns", json!(["category"])),
        step("copy to the key", json!({"copy": {"order_id": "$key"}})),
        step("set", json!({"set": {"seen": true}})),
        step("drop", json!({"drop": ["status"]})),
        step("cast", json!({"cast": {"quantity": "text"}})),
        step("mask", json!({"mask": {"order_id": "***"}})),
        step("time", json!({"time": {"field": "ts", "to": "rfc3339"}})),
        step("rename", json!({"rename": {"quantity": "count"}})),
        step("select", json!({"select": ["order_id", "amount"]})),
        step("flatten", json!({"flatten": "_"})),
        tumbling("window, sum", "sum(amount)"),
        window("calendar", json!({"calendar": "month"}), "sum(amount)"),
        window("cumulating", json!({"cumulating": {"size": "1h", "every": "1m"}}), "sum(amount)"),
        window("allowed_lateness", json!({"tumbling": "1m", "allowed_lateness": "5m"}), "sum(amount)"),
        window("early", json!({"tumbling": "5m", "early": "1m"}), "sum(amount)"),
        tumbling("where", "sum(amount) where quantity > 4"),
        tumbling("last", "last(status)"),
        tumbling("approx_count_distinct", "approx_count_distinct(customer_id)"),
        tumbling("count(distinct)", "count(distinct customer_id)"),
        tumbling("percentile", "percentile(amount, 0.95)"),
    ]
}

impl Bench {
    pub fn operators(&self, seed: u64, repeat: u8) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = |name: &str| folder.path().join(name);
        orders::write_lines(BufWriter::new(File::create(path("in"))?), ORDERS, seed)?;
        let products = (0..Shape::USUAL.products)
            .map(|id| (id.to_string(), json!({"name": format!("Product {id}"), "category": "books"})));
        fs::write(path("products"), Value::from_iter(products).to_string())?;
        fs::write(path("none"), "")?;
        println!("operator                 CPU ns/record");
        for (name, operators, mut sink) in cases() {
            sink.as_object_mut().map(|keys| keys.entry("topic").or_insert("out".into()));
            let pipeline = json!({
                "name": "p",
                "source": {"topics": "in", "time": {"field": "ts"}},
                "tables": {"products": {"key": "{}"}},
                "operators": operators,
                "sinks": {"kafka": sink},
                "dead_letters": {"tolerate": "none"},
            });
            fs::write(path("pipeline.yaml"), pipeline.to_string())?;
            let cost = |input| {
                let mut command = Command::new("sh");
                command.current_dir(&folder).args(["-c", r#"exec "$@" > /dev/null"#, "sh"]).arg(&self.programs.weir);
                anyhow::Ok(
                    Cost::of(command.args(["try", "pipeline.yaml", input, "--threads=1", "--table=products=products"]))
                        .context(name)?
                        .cpu_seconds,
                )
            };
            // The first run compiles the plugin, and the second is what a start costs.
            let start = cost("none").and_then(|_| cost("none"))?;
            let mut costs = (0..repeat).map(|_| cost("in")).collect::<Result<Vec<_>>>()?;
            costs.sort_by(f64::total_cmp);
            println!("{name:24}{:>14.0}", (costs[costs.len() / 2] - start) / ORDERS as f64 * 1e9);
        }
        Ok(())
    }
}
