//! A schema in any language is refused, or reads any body as [`check_body`] says.

use std::sync::Arc;

use serde_json::value::RawValue;
use weir_core::{
    batch::{Batch, Span},
    format::{Format, Language, Part, SchemaText},
    pipeline::Topic,
    schema::Schema,
};
use weir_formats::{
    Decoder, frame,
    json::Json,
    schema::{self, Fit, Message},
};

use super::{
    avro,
    json_fields::{batch_of, cells, field, paths, select},
    protobuf,
};
use crate::input::{self, Input};

pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let language = input.one_of(&[Language::Avro, Language::Protobuf, Language::Connect]);
    if let Ok(schema) = parse(language, input.text()) {
        check_body(&schema, input.0);
    }
}

pub fn parse(language: Language, text: &str) -> Result<Arc<Schema>, String> {
    schema::parse(language, SchemaText { text: text.into(), ..Default::default() }, Message::At(&[0])).map(Arc::new)
}

/// A body is refused or becomes valid JSON, which it gives. The fields that are picked from it are those of that JSON.
pub fn check_body(schema: &Arc<Schema>, body: &[u8]) -> Option<String> {
    if let Some((id, Some(indexes))) = frame::parse(body) {
        assert_eq!(frame::parse(&frame::write(&id, &indexes)), Some((id, Some(indexes))));
    }
    let paths = paths("a,b,c.a,c.b,c.c.a,d,e");
    let picked = (schema.language != Language::Connect).then(|| pick(schema, body, &paths));
    let json = decode(schema, body).ok()?;
    let whole: &RawValue = serde_json::from_str(&json).unwrap();
    if let Some(picked) = picked {
        assert_eq!(cells(&picked.unwrap()), Vec::from_iter(paths.iter().map(|path| field(whole, path))), "{json}");
    }
    // Connect's is written with its envelope.
    if let (Ok(written), Language::Avro | Language::Protobuf) = (encode(schema, &json), schema.language) {
        decode(schema, &written).unwrap();
    }
    Some(json)
}

fn pick(schema: &Arc<Schema>, body: &[u8], paths: &[Vec<String>]) -> Result<Batch, String> {
    let mut batch = batch_of(body, paths.len());
    batch.schemas.push(schema.clone());
    batch.form_mut(0).parts[1] = Part { schema: Some(0), body: batch.records[0].value, json: Span::MISSING };
    let (name, schemas, time) = (String::new(), Default::default(), Default::default());
    let topic = Topic { name, format: Format::Avro, key_format: Format::Raw, schemas, time };
    Decoder::new(&select(paths)).decode(&mut batch, 0, &topic).map(|()| batch)
}

pub fn decode(schema: &Schema, body: &[u8]) -> Result<String, String> {
    let mut json = Vec::new();
    schema::decode(schema, body, &mut json).map(|()| String::from_utf8(json).unwrap())
}

pub fn encode(schema: &Schema, json: &str) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    schema::encode(schema, &Json::parse(json.as_bytes())?, Fit::Exact, &mut body).map_err(|why| why.to_string())?;
    Ok(body)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let connect = r#"{"type":"struct","fields":[{"field":"a","type":"int32","name":"org.apache.kafka.connect.data.Date"},
        {"field":"b","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}},
        {"field":"c","type":"map","optional":true,"keys":{"type":"string"},"values":{"type":"array","items":{"type":"double"}}}]}"#;
    let inputs = [
        (avro::SCHEMA, avro::seeds().remove(0)),
        (protobuf::SCHEMA, protobuf::seeds().remove(0)),
        (connect, br#"{"a":20000,"b":"AQI=","c":{"x":[1.5]}}"#.into()),
    ];
    let seed = |(language, (schema, body)): (u8, (&str, Vec<u8>))| {
        [vec![language], input::join([schema.as_bytes(), &body])].concat()
    };
    let older = b"\x01message M { optional int32 a = 1 [default = 7]; required bytes b = 2 [default = \"x\"]; }";
    (0..).zip(inputs).map(seed).chain([older.into()]).collect()
}
