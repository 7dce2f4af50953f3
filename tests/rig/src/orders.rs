//! Generated orders, the workloads on them, and what each must output.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use serde_json::{Value, json, value::RawValue};

use crate::{
    kafka::{Kafka, Record},
    redis::Redis,
    shapes::{Shape, Windows},
};

pub const PARTITIONS: i32 = Shape::USUAL.partitions;
const CATEGORIES: u32 = 50;
const MINUTE: i64 = 60_000;
const START_MS: i64 = 1_767_225_600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    Filter,
    Lookup,
    Dedup,
    Window,
    Chain,
    /// The plugin that `weir plugin new` writes.
    Total,
}

/// Of an output topic. Only window results have orders and cents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub records: u64,
    pub orders: u64,
    pub cents: u64,
}

/// A topic of orders, counted as they were made.
pub struct Orders {
    pub topic: String,
    pub count: u64,
    pub shape: Shape,
    /// Of the values.
    pub bytes: u64,
    large: u64,
    first_seen: u64,
    all: Totals,
    unique: Totals,
}

impl Workload {
    pub const ALL: [Self; 6] = [Self::Filter, Self::Lookup, Self::Dedup, Self::Window, Self::Chain, Self::Total];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn is_windowed(self) -> bool {
        matches!(self, Self::Window | Self::Chain)
    }

    /// The pipeline file, named after its sink.
    pub fn pipeline(self, source: &str, sink: &str) -> Value {
        self.pipeline_with(Windows::Tumbling, source, sink)
    }

    pub fn pipeline_with(self, windows: Windows, source: &str, sink: &str) -> Value {
        let dedup = json!({"id": "unique", "plugin": "dedup", "key": "order_id", "config": {"ttl": "2h"}});
        let lookup = json!({"id": "product", "plugin": "lookup", "config": {"table": "products", "by": "product_id", "into": "product"}});
        let mut totals = match windows {
            Windows::Tumbling => json!({"tumbling": "5m"}),
            Windows::Hopping => json!({"hopping": {"size": "1h", "every": "1m"}}),
            Windows::Session => json!({"session": "1m 1ms"}),
        };
        totals["aggregates"] = json!({"orders": "count", "revenue": "sum(amount)"});
        let window = |key| json!({"id": "totals", "plugin": "window", "key": key, "config": totals});
        let operators = match self {
            Self::Filter => json!([{"id": "large", "plugin": "filter", "config": {"where": "amount >= 50"}}]),
            Self::Lookup => json!([lookup]),
            Self::Dedup => json!([dedup]),
            Self::Window => json!([window("customer_id")]),
            Self::Chain => json!([dedup, lookup, window("product.category")]),
            Self::Total => {
                json!([{"id": "total", "plugin": "template", "key": "customer_id", "config": {"ttl": "2h"}}])
            }
        };
        let mut pipeline = json!({"name": sink, "source": {"topics": [source]}, "operators": operators, "sinks": [{"kafka": {"topic": sink}}]});
        if self.is_windowed() {
            pipeline["source"]["time"] = json!({"field": "ts", "delay": "30s"});
        }
        if matches!(self, Self::Lookup | Self::Chain) {
            pipeline["tables"] = json!({"products": {"key": "product:{}"}});
        }
        pipeline
    }

    /// Adds up the committed records of its sink.
    pub fn totals(self, kafka: &Kafka, sink: &str) -> Result<Totals> {
        let mut totals = Totals::default();
        kafka.visit(sink, |message| {
            let value = message.payload().context("a record has no value")?;
            totals.records += 1;
            if self == Self::Lookup && totals.records % 1000 == 0 {
                let order: Value = serde_json::from_slice(value)?;
                ensure!(
                    order["product"]["name"] == format!("Product {}", order["product_id"]),
                    "a wrong product in {order}"
                );
            }
            if self.is_windowed() {
                let result: std::collections::HashMap<&str, &RawValue> = serde_json::from_slice(value)?;
                totals.orders += result["orders"].get().parse::<u64>()?;
                let (units, cents) = result["revenue"].get().split_once('.').context("a revenue has no cents")?;
                ensure!(cents.len() == 2, "the revenue {units}.{cents} is not exact");
                totals.cents += format!("{units}{cents}").parse::<u64>()?;
            }
            Ok(())
        })?;
        Ok(totals)
    }
}

pub fn load_products(redis: &Redis) -> Result<()> {
    load_more_products(redis, 0..Shape::USUAL.products)
}

pub fn load_more_products(redis: &Redis, products: std::ops::Range<u32>) -> Result<()> {
    let mut connection = redis.connect()?;
    for products in Vec::from_iter(products).chunks(10_000) {
        let mut pipe = redis::pipe();
        for product in products {
            let row =
                [("name", format!("Product {product}")), ("category", format!("category-{}", product % CATEGORIES))];
            pipe.hset_multiple(format!("product:{product}"), &row).ignore();
        }
        pipe.exec(&mut connection)?;
    }
    Ok(())
}

/// Writes so many orders as JSON Lines, and counts those that `filter` keeps.
pub fn write_lines(mut file: impl Write, count: u64, seed: u64) -> Result<u64> {
    let (mut random, mut large, shape) = (fastrand::Rng::with_seed(seed), 0, Shape::USUAL);
    for index in 0..count {
        let (ids, cents) = ([random.u32(..shape.customers), random.u32(..shape.products)], random.u64(..10_000));
        large += u64::from(cents >= 5000);
        writeln!(file, "{}", order(&mut random, &shape, ids, cents, START_MS + index as i64 / 4))?;
    }
    file.flush()?;
    Ok(large)
}

/// Of the results, from each order's key and time and the sums over all orders.
fn windowed(windows: Windows, mut orders: Vec<(u32, i64)>, sums: Totals) -> Totals {
    orders.sort_unstable();
    let overlap = if windows == Windows::Hopping { 60 } else { 1 };
    let opened = |pair: &[(u32, i64)]| match (windows, pair[0].1, pair[1].1) {
        _ if pair[0].0 != pair[1].0 => overlap,
        (Windows::Tumbling, earlier, later) => u64::from(earlier / (5 * MINUTE) != later / (5 * MINUTE)),
        (Windows::Hopping, earlier, later) => overlap.min((later / MINUTE - earlier / MINUTE) as u64),
        (Windows::Session, earlier, later) => u64::from(later - earlier > MINUTE),
    };
    let records = overlap + orders.windows(2).map(opened).sum::<u64>();
    Totals { records, orders: sums.orders * overlap, cents: sums.cents * overlap }
}

impl Orders {
    /// Creates the topic, and writes JSON orders of about 200 bytes, `per_second` of them in event time. One in
    /// twenty repeats the one before, in another partition. Times lag by up to 8 s.
    pub fn load(kafka: &Kafka, topic: &str, count: u64, per_second: u64, seed: u64) -> Result<Self> {
        Self::load_shaped(kafka, topic, (count, per_second), seed, Shape::USUAL, &|json, _| json.into())
    }

    pub fn load_shaped(
        kafka: &Kafka,
        topic: &str,
        (count, per_second): (u64, u64),
        seed: u64,
        shape: Shape,
        encode: &dyn Fn(&str, u64) -> Vec<u8>,
    ) -> Result<Self> {
        kafka.create_topic(topic, shape.partitions, &[])?;
        let mut orders = Self {
            topic: topic.to_owned(),
            count,
            shape,
            bytes: 0,
            large: 0,
            first_seen: 0,
            all: Totals::default(),
            unique: Totals::default(),
        };
        let (mut random, mut value, mut cents) = (fastrand::Rng::with_seed(seed), String::new(), 0);
        let (mut by_customer, mut by_category) = (Vec::new(), Vec::new());
        let time_mask = if shape.windows == Windows::Session { !1 } else { !0 };
        let records = (0..count).map(|index| {
            let now = START_MS + (index * 1000 / per_second) as i64;
            if index % 20 != 19 {
                let (customer, product, time) = (
                    random.u32(..shape.customers),
                    random.u32(..shape.products),
                    (now - random.i64(0..8192)) & time_mask,
                );
                cents = random.u64(..10_000);
                value = order(&mut random, &shape, [customer, product], cents, time);
                (orders.unique.orders, orders.unique.cents) = (orders.unique.orders + 1, orders.unique.cents + cents);
                by_customer.push((customer, time));
                by_category.push((product % CATEGORIES, time));
            }
            orders.large += u64::from(cents >= 5000);
            (orders.all.orders, orders.all.cents) = (orders.all.orders + 1, orders.all.cents + cents);
            let (partition, encoded) = ((index % shape.partitions as u64) as i32, encode(&value, index));
            orders.bytes += encoded.len() as u64;
            let mut record = Record { partition, timestamp: Some(now), value: Some(encoded), ..Record::default() };
            if shape.has_envelope {
                record.key = Some(value[13..37].into());
                record.headers = vec![
                    ("source".into(), Some(b"shop".into())),
                    ("trace".into(), Some(format!("{index:032x}").into())),
                ];
            }
            record
        });
        kafka.write_compressed(topic, shape.codec, records)?;
        orders.first_seen = orders.unique.orders;
        orders.all = windowed(shape.windows, by_customer, orders.all);
        orders.unique = windowed(shape.windows, by_category, orders.unique);
        Ok(orders)
    }

    /// What a workload must write.
    pub fn expected(&self, workload: Workload) -> Totals {
        let passed = |records| Totals { records, ..Totals::default() };
        match workload {
            Workload::Filter => passed(self.large),
            Workload::Lookup | Workload::Total => passed(self.count),
            Workload::Dedup => passed(self.first_seen),
            Workload::Window => self.all,
            Workload::Chain => self.unique,
        }
    }
}

fn order(random: &mut fastrand::Rng, shape: &Shape, [customer, product]: [u32; 2], cents: u64, time: i64) -> String {
    let (units, cents) = (cents / 100, cents % 100);
    if shape.is_bare {
        return format!(r#"{{"customer_id":{customer},"amount":{units}.{cents:02},"ts":{time}}}"#);
    }
    let as_text = || format!(r#""{:.3}""#, jiff::Timestamp::from_millisecond(time).expect("it is in 2026"));
    format!(
        r#"{{"order_id":"{:024x}","customer_id":{customer},"product_id":{product},"quantity":{},"amount":{units}.{cents:02},"currency":"EUR","status":"placed","shipping":{{"country":"DE","zip":"{:05}"}},{}"ts":{}}}"#,
        random.u128(..1 << 96),
        random.u8(1..=8),
        random.u16(..),
        (shape.padding)(random),
        if shape.has_text_times { as_text() } else { time.to_string() },
    )
}
