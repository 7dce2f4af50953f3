//! The generated orders in other formats than JSON, with the types that such topics have: a decimal for the amount, and a
//! timestamp for the time.

use serde_json::Value;

use crate::registry::Registry;

pub const AVRO_SCHEMA: &str = r#"{"type":"record","name":"shop.Order","fields":[
    {"name":"order_id","type":"string"},{"name":"customer_id","type":"int"},{"name":"product_id","type":"int"},
    {"name":"quantity","type":"int"},{"name":"amount","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
    {"name":"currency","type":"string"},{"name":"status","type":"string"},
    {"name":"shipping","type":{"type":"record","name":"Shipping","fields":[{"name":"country","type":"string"},{"name":"zip","type":"string"}]}},
    {"name":"ts","type":{"type":"long","logicalType":"timestamp-millis"}}]}"#;

pub const PROTOBUF_SCHEMA: &str = r#"syntax = "proto3";
    package shop;
    import "google/protobuf/timestamp.proto";
    import "confluent/type/decimal.proto";
    message Order {
      string order_id = 1; int32 customer_id = 2; int32 product_id = 3; int32 quantity = 4;
      confluent.type.Decimal amount = 5; string currency = 6; string status = 7; Shipping shipping = 8;
      google.protobuf.Timestamp ts = 9;
    }
    message Shipping { string country = 1; string zip = 2; }"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Avro,
    Protobuf,
    /// Inserts from Postgres, with no schema.
    Debezium,
}

/// Turns an order's JSON into a record's value. It also gets the record's number.
pub type Encoder = Box<dyn Fn(&str, u64) -> Vec<u8>>;

impl Encoding {
    /// As a pipeline file names it.
    pub fn format(self) -> &'static str {
        ["json", "avro", "protobuf", "debezium-json"][self as usize]
    }

    pub fn encoder(self, registry: &Registry) -> Encoder {
        let parse = |json: &str| serde_json::from_str::<Value>(json).expect("an order is JSON");
        match self {
            Self::Json => Box::new(|json, _| json.into()),
            Self::Debezium => Box::new(move |json, index| change(json, &parse(json), index).into()),
            Self::Avro => {
                let frame = registry.register("orders-avro", "AVRO", AVRO_SCHEMA);
                Box::new(move |json, _| [&frame[..], &avro(&parse(json))].concat())
            }
            Self::Protobuf => {
                let frame = registry.register("orders-protobuf", "PROTOBUF", PROTOBUF_SCHEMA);
                Box::new(move |json, _| [&frame[..], &protobuf(&parse(json))].concat())
            }
        }
    }
}

/// A repeated order has its first one's position.
fn change(json: &str, order: &Value, index: u64) -> String {
    let (lsn, time) = (30_000_000 + (index - u64::from(index % 20 == 19)) * 200, &order["ts"]);
    let source = format!(
        r#"{{"version":"3.6.1.Final","connector":"postgresql","name":"shop","ts_ms":{time},"snapshot":"false","db":"shop","sequence":"[\"{lsn}\",\"{lsn}\"]","ts_us":{time}000,"ts_ns":{time}000000,"schema":"public","table":"orders","txId":{},"lsn":{lsn},"xmin":null}}"#,
        lsn / 200
    );
    format!(
        r#"{{"before":null,"after":{json},"source":{source},"transaction":null,"op":"c","ts_ms":{time},"ts_us":{time}000,"ts_ns":{time}000000}}"#
    )
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn text(value: &Value) -> &[u8] {
    value.as_str().unwrap_or_default().as_bytes()
}

fn cents(order: &Value) -> [u8; 2] {
    ((order["amount"].as_f64().unwrap_or_default() * 100.0).round() as i16).to_be_bytes()
}

/// No number in an order is negative.
pub fn avro(order: &Value) -> Vec<u8> {
    let (long, bytes) = (
        |name: &str| varint(order[name].as_u64().unwrap_or_default() * 2),
        |bytes: &[u8]| [&varint(bytes.len() as u64 * 2), bytes].concat(),
    );
    let texts = [&order["currency"], &order["status"], &order["shipping"]["country"], &order["shipping"]["zip"]];
    let start = [
        bytes(text(&order["order_id"])),
        long("customer_id"),
        long("product_id"),
        long("quantity"),
        bytes(&cents(order)),
    ];
    [start.concat(), texts.map(|value| bytes(text(value))).concat(), long("ts")].concat()
}

pub fn protobuf(order: &Value) -> Vec<u8> {
    let integer = |field: u8, number: u64| [vec![field << 3], varint(number)].concat();
    let bytes = |field: u8, bytes: &[u8]| [&[field << 3 | 2], &varint(bytes.len() as u64)[..], bytes].concat();
    let number = |name: &str| order[name].as_u64().unwrap_or_default();
    [
        bytes(1, text(&order["order_id"])),
        integer(2, number("customer_id")),
        integer(3, number("product_id")),
        integer(4, number("quantity")),
        bytes(5, &[bytes(1, &cents(order)), integer(3, 2)].concat()),
        bytes(6, text(&order["currency"])),
        bytes(7, text(&order["status"])),
        bytes(8, &[bytes(1, text(&order["shipping"]["country"])), bytes(2, text(&order["shipping"]["zip"]))].concat()),
        bytes(9, &[integer(1, number("ts") / 1000), integer(2, number("ts") % 1000 * 1_000_000)].concat()),
    ]
    .concat()
}
