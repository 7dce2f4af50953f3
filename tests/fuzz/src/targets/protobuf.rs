//! Protobuf of every type means what it does to `prost-reflect`: a body is read as the same JSON once that has read it
//! and written it again.

use std::sync::{Arc, LazyLock};

use prost_reflect::{DynamicMessage, MessageDescriptor, prost::Message};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use serde_json::Value;
use weir_core::{format::Language, schema::Schema};

use super::schemas::{check_body, decode, encode, parse};

pub const SCHEMA: &str = r#"syntax = "proto3";
import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
import "google/protobuf/duration.proto";
message M {
  string a = 1; google.protobuf.Timestamp b = 2; M c = 3;
  oneof o { M d = 4; sint32 e = 5; }
  repeated int32 f = 6; map<string, M> g = 7; map<sint64, E> h = 8; optional double i = 9; repeated fixed32 j = 10;
  uint64 k = 11; bytes l = 12; bool m = 13; google.protobuf.UInt32Value n = 14; google.protobuf.Duration p = 15;
  optional float q = 16; sfixed64 r = 17; repeated M s = 18;
}
enum E { X = 0; Y = 1; }"#;

static PARSED: LazyLock<Arc<Schema>> = LazyLock::new(|| parse(Language::Protobuf, SCHEMA).unwrap());
static DESCRIPTOR: LazyLock<MessageDescriptor> = LazyLock::new(|| describe(SCHEMA.into()));
/// `prost-reflect` reads a map whatever its wire type, but checks that of a list of the same entries.
static WITHOUT_MAPS: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let lists = SCHEMA.replace("map<string, M>", "repeated G").replace("map<sint64, E>", "repeated H");
    describe(lists + "message G { string k = 1; M v = 2; } message H { sint64 k = 1; E v = 2; }")
});

fn describe(text: String) -> MessageDescriptor {
    let mut files = ChainFileResolver::new();
    files.add(GoogleFileResolver::new());
    files.add(OwnFile(text));
    let mut compiler = protox::Compiler::with_file_resolver(files);
    compiler.open_file("m.proto").unwrap().descriptor_pool().get_message_by_name("M").unwrap()
}

struct OwnFile(String);

impl FileResolver for OwnFile {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        File::from_source(name, &self.0)
    }
}

/// A `Timestamp` outside the years that Protobuf allows is read as its count, and is refused by a sink.
fn has_invalid_time(value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.iter().any(|(name, own)| name == "b" && own.is_number() || has_invalid_time(own))
        }
        Value::Array(items) => items.iter().any(has_invalid_time),
        _ => false,
    }
}

pub fn check(body: &[u8]) {
    let value = |json: &str| serde_json::from_str::<Value>(json).ok();
    let json = check_body(&PARSED, body);
    if let Some(json) = json.as_ref().filter(|json| !value(json).as_ref().is_some_and(has_invalid_time)) {
        assert_eq!(value(&decode(&PARSED, &encode(&PARSED, json).unwrap()).unwrap()), value(json));
    }
    // Weir does not look into a value that a later one replaces, so it may take what `prost-reflect` refuses.
    if let [Ok(message), Ok(_)] = [&*DESCRIPTOR, &*WITHOUT_MAPS].map(|own| DynamicMessage::decode(own.clone(), body)) {
        let plain = decode(&PARSED, &message.encode_to_vec());
        assert_eq!(json.as_deref().map(value), plain.as_deref().ok().map(value));
        assert!(
            plain.is_ok() || plain.as_ref().is_err_and(|why| why.contains("deep") || why.contains("JSON form")),
            "{plain:?}"
        );
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let values = [
        r#"{"a":"é\n","b":"2027-01-02T10:00:00.5Z","c":{"a":"x","c":{"e":-3}},"d":{"m":true},"f":[1,-2]}"#,
        r#"{"e":7,"g":{"x":{"k":1}},"h":{"-1":"Y"},"i":0.1,"j":[5],"l":"AQI=","n":3,"p":"1.5s","q":2,"r":-1,"s":[{}]}"#,
    ];
    let bodies = values.map(|json| encode(&PARSED, json).unwrap());
    [bodies.concat()].into_iter().chain(bodies).collect()
}
