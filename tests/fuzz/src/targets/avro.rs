//! Avro of every type is refused, or becomes JSON that is written and read again as the same.

use std::sync::{Arc, LazyLock};

use weir_core::{format::Language, schema::Schema};

use super::schemas::{check_body, decode, encode, parse};

pub const SCHEMA: &str = r#"{"type":"record","name":"R","fields":[
{"name":"a","type":["null","string"]},
{"name":"b","type":{"type":"long","logicalType":"timestamp-micros"}},
{"name":"c","type":["null","R"]},
{"name":"d","type":{"type":"map","values":["null","boolean","double"]}},
{"name":"e","type":{"type":"bytes","logicalType":"decimal","precision":40,"scale":2}},
{"name":"f","type":{"type":"array","items":{"type":"record","name":"S","fields":[
{"name":"a","type":"int"},{"name":"b","type":"float"},{"name":"c","type":"bytes"},
{"name":"d","type":{"type":"enum","name":"E","symbols":["X","Y"]}},
{"name":"e","type":{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}},
{"name":"f","type":{"type":"int","logicalType":"date"}},
{"name":"g","type":{"type":"int","logicalType":"time-millis"}},
{"name":"h","type":{"type":"array","items":"null"}}]}}}]}"#;

static PARSED: LazyLock<Arc<Schema>> = LazyLock::new(|| parse(Language::Avro, SCHEMA).unwrap());

pub fn check(body: &[u8]) {
    let Some(json) = check_body(&PARSED, body) else { return };
    match encode(&PARSED, &json) {
        Ok(written) => assert_eq!(decode(&PARSED, &written), Ok(json)),
        // The reader takes an `int` or a decimal that is too large for its type, and the writer does not.
        Err(why) => {
            assert!(["32 bits", "a date", "a time of day", "a decimal"].iter().any(|own| why.contains(own)), "{why}")
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let inner = r#"{"a":null,"b":"1969-12-31T23:59:59.000001Z","c":null,"d":{},"e":-0.01,"f":[]}"#;
    let item = r#"{"a":-7,"b":1.5,"c":"AQI=","d":"Y","e":"abababab-abab-abab-abab-abababababab","f":"2027-01-02",
        "g":"10:00:00.250","h":[null]}"#;
    let outer = format!(
        r#"{{"a":"é\n","b":"2027-01-02T10:00:00Z","c":{inner},"d":{{"x":true,"y":0.1}},"e":12.50,"f":[{item}]}}"#
    );
    [&outer, inner].map(|json| encode(&PARSED, json).unwrap()).into()
}
