//! Avro, Protobuf and Connect's JSON: round trips, the corners of their specifications, and damaged input.

use std::sync::Arc;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use weir_core::{
    batch::{Batch, Origin, Span},
    checkpoint::Offset,
    field::Field,
    format::{Format, Language, Part, SchemaText},
    pipeline::Topic,
    schema::Schema,
};
use weir_formats::{
    Decoder, Selection,
    json::{self, Json},
    schema::{self, Deriving, Fit, Message},
};

const LANGUAGES: [Language; 3] = [Language::Avro, Language::Protobuf, Language::Connect];

fn parse(language: Language, text: &str) -> Result<Schema, String> {
    schema::parse(language, SchemaText { text: text.into(), ..Default::default() }, Message::At(&[0]))
}

fn avro(kind: Value) -> Schema {
    parse(Language::Avro, &kind.to_string()).unwrap()
}

fn protobuf(text: &str) -> Schema {
    parse(Language::Protobuf, text).unwrap()
}

fn encode(schema: &Schema, json: &str, fit: Fit) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    schema::encode(schema, &Json::parse(json.as_bytes())?, fit, &mut body).map_err(|misfit| misfit.to_string())?;
    Ok(if schema.language == Language::Connect { json::members(&body).unwrap()[1].1.to_vec() } else { body })
}

fn decode(schema: &Schema, body: &[u8]) -> Result<String, String> {
    let mut json = Vec::new();
    schema::decode(schema, body, &mut json)?;
    json::validate(&json).unwrap();
    Ok(String::from_utf8(json).unwrap())
}

/// Reads the value of a source record. With no schema the body is JSON.
fn read(decoder: &mut Decoder, schema: Option<&Schema>, body: &[u8]) -> Result<Batch, String> {
    let mut batch = Batch { width: 4, cells: vec![Span::MISSING; 4], ..Batch::default() };
    let body = batch.arena.push_bytes(Some(body));
    batch.push_read(Origin { partition: 0, offset: Offset(0) }, 0, Span::NULL, body, Span::NULL);
    batch.schemas.extend(schema.cloned().map(Arc::new));
    batch.form_mut(0).parts[1] = Part { schema: schema.map(|_| 0), body, json: Span::MISSING };
    let topic = Topic {
        name: "t".into(),
        format: Format::Avro,
        key_format: Format::Raw,
        schemas: Default::default(),
        time: Default::default(),
    };
    decoder.decode(&mut batch, 0, &topic)?;
    Ok(batch)
}

fn some_fields(only_time: Option<usize>) -> Selection {
    Selection::new(["a", "b.a", "b.b", "c.a.a"].map(|path| path.parse::<Field>().unwrap()).iter().zip(0..), only_time)
}

fn cells(schema: Option<&Schema>, body: &[u8]) -> Result<Vec<String>, String> {
    let batch = read(&mut Decoder::new(&some_fields(None)), schema, body)?;
    Ok((0..4).map(|column| format!("{:?}", batch.cell(0, column))).collect())
}

/// The time in `a`, and whether it was read without becoming text.
fn event_time(schema: &Schema, body: &[u8], only_time: Option<usize>) -> (Result<i64, String>, bool) {
    let selection = some_fields(only_time);
    let mut decoder = Decoder::new(&selection);
    let time = read(&mut decoder, Some(schema), body).and_then(|batch| {
        decoder.event_time().map_or_else(|| weir_wit::time::parse(batch.cell(0, 0), &Default::default()), Ok)
    });
    (time, decoder.event_time().is_some())
}

/// Without what reads the same as an absent field, and with small numbers by their value.
fn normal(value: &Value) -> Value {
    match value {
        Value::Object(members) => members
            .iter()
            .map(|(name, value)| (name, normal(value)))
            .filter(|(_, value)| !value.is_null() && *value != json!([]))
            .collect(),
        Value::Array(items) => items.iter().map(normal).collect(),
        Value::Number(number) if number.as_f64().unwrap().abs() < 1e15 => json!(number.as_f64()),
        other => other.clone(),
    }
}

fn any_object() -> impl Strategy<Value = Value> {
    let object = |values| proptest::collection::btree_map("[a-c]", values, 0..4).prop_map(Value::from_iter);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        any::<i32>().prop_map(|cents| json!(f64::from(cents) / 100.0)),
        "[a\"\\\\é\n]{0,3}".prop_map(Value::from),
    ];
    object(
        leaf.prop_recursive(3, 16, 3, move |inner| {
            prop_oneof![vec(inner.clone(), 0..3).prop_map(Value::from), object(inner)]
        })
        .boxed(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 400, ..Default::default() })]

    /// Avro has a schema for any values. The other two may refuse one, but never change it.
    #[test]
    fn values_come_back_from_a_schema_that_grew_with_them(values in vec(any_object(), 1..5)) {
        for language in LANGUAGES {
            let (mut schema, mut fitted) = (None, Vec::new());
            for value in &values {
                let (text, mut deriving) = (value.to_string(), Deriving::new(language, schema.as_ref()));
                deriving.add(&Json::parse(text.as_bytes()).unwrap(), None).unwrap();
                let wider = deriving.finish().unwrap();
                match encode(&wider, &text, Fit::Exact) {
                    Ok(_) => fitted.push(value),
                    Err(why) => prop_assert!(language != Language::Avro, "{why} in {}", wider.text.text),
                }
                for value in &fitted {
                    let body = encode(&wider, &value.to_string(), Fit::Exact).unwrap();
                    let back = decode(&wider, &body).unwrap();
                    prop_assert_eq!(normal(&serde_json::from_str(&back)?), normal(value), "{:?}", language);
                    prop_assert!(language == Language::Connect || cells(Some(&wider), &body) == cells(None, back.as_bytes()));
                }
                schema = Some(wider);
            }
        }
    }

    #[test]
    fn damaged_bytes_are_an_error_or_valid_json(value in any_object(), damage in vec(any::<(u8, u8)>(), 1..4), cut in any::<u8>()) {
        for language in [Language::Avro, Language::Protobuf] {
            let (text, mut deriving) = (value.to_string(), Deriving::new(language, None));
            deriving.add(&Json::parse(text.as_bytes()).unwrap(), None).unwrap();
            let schema = deriving.finish().unwrap();
            let mut body = [encode(&schema, &text, Fit::Exact).unwrap_or_default(), vec![0]].concat();
            for &(at, byte) in &damage {
                let at = usize::from(at) % body.len();
                body[at] = byte;
            }
            body.truncate(usize::from(cut).max(body.len() - 1));
            if let Ok(json) = decode(&schema, &body) {
                prop_assert_eq!(cells(Some(&schema), &body), cells(None, json.as_bytes()));
            } else {
                _ = cells(Some(&schema), &body);
            }
        }
    }

    #[test]
    fn a_decimal_keeps_every_digit(digits in "-?[1-9][0-9]{0,40}", scale in 0..12_usize) {
        let text = if scale == 0 { digits } else { format!("{digits}.{}", &"070000000001"[..scale]) };
        for mut kind in [json!({"type": "bytes"}), json!({"type": "fixed", "name": "F", "size": 24})] {
            (kind["logicalType"], kind["precision"], kind["scale"]) = ("decimal".into(), 55.into(), scale.into());
            let schema = avro(kind);
            prop_assert_eq!(&decode(&schema, &encode(&schema, &text, Fit::Exact).unwrap()).unwrap(), &text);
            prop_assert!(encode(&schema, &format!("{text}{}1", if scale == 0 { "." } else { "" }), Fit::Lenient).is_err(), "it was rounded");
        }
    }

    #[test]
    fn any_count_of_time_comes_back(count in any::<i64>(), shift in 0..64_u32) {
        for logical in ["date", "time-micros", "timestamp-millis", "timestamp-nanos", "local-timestamp-micros"] {
            let body = encode(&avro(json!("long")), &(count >> shift).to_string(), Fit::Exact).unwrap();
            let schema = avro(json!({"type": "long", "logicalType": logical}));
            prop_assert_eq!(encode(&schema, &decode(&schema, &body).unwrap(), Fit::Exact), Ok(body));
        }
    }

    #[test]
    fn a_typed_timestamp_gives_the_event_time_of_its_text(count in any::<i64>(), shift in 0..64_u32, nanos in 0..1_000_000_000) {
        let record = |kind: Value| avro(json!({"type": "record", "name": "R", "fields": [{"name": "a", "type": ["null", kind]}]}));
        let count = count >> shift;
        let body = encode(&record(json!("long")), &json!({"a": count}).to_string(), Fit::Exact).unwrap();
        let mut cases = ["timestamp-millis", "timestamp-micros", "timestamp-nanos"]
            .map(|logical| (record(json!({"type": "long", "logicalType": logical})), body.clone()))
            .to_vec();
        let plain = protobuf("syntax = 'proto3'; message M { T a = 1; } message T { int64 seconds = 1; int32 nanos = 2; }");
        cases.push((
            protobuf("syntax = 'proto3'; import 'google/protobuf/timestamp.proto'; message M { google.protobuf.Timestamp a = 1; }"),
            encode(&plain, &json!({"a": {"seconds": count, "nanos": nanos}}).to_string(), Fit::Exact).unwrap(),
        ));
        for (schema, body) in &cases {
            let (from_text, _) = event_time(schema, body, None);
            let (time, is_direct) = event_time(schema, body, Some(0));
            prop_assert_eq!(time, from_text);
            prop_assert!(is_direct || count.unsigned_abs() > 10_000_000_000);
        }
    }
}

#[test]
fn a_float_that_lies_between_two_shortest_spellings_fits_exactly_as_it_is_read() {
    let (schema, body) = (avro(json!("float")), (33.0_f32 / 1024.0).to_le_bytes());
    assert_eq!(encode(&schema, &decode(&schema, &body).unwrap(), Fit::Exact), Ok(body.into()));
}

#[test]
fn an_object_becomes_a_map_though_an_earlier_one_looked_like_a_record() {
    let grow = |language, earlier: Option<&Schema>, texts: &[&str]| {
        let mut deriving = Deriving::new(language, earlier);
        for text in texts {
            deriving.add(&Json::parse(text.as_bytes())?, None).map_err(|misfit| misfit.to_string())?;
        }
        deriving.finish()
    };
    let back = |schema: &Schema, text| decode(schema, &encode(schema, text, Fit::Exact).unwrap()).unwrap();
    let (empty, plain, odd) = (r#"{"a":{}}"#, r#"{"a":{"en":1}}"#, r#"{"a":{"en":1,"en-US":2}}"#);
    for language in [Language::Avro, Language::Protobuf] {
        let schema = grow(language, None, &[empty, odd]).unwrap();
        [empty, plain, odd].into_iter().for_each(|text| assert_eq!(back(&schema, text), text));
    }
    let [of_avro, of_protobuf] = [Language::Avro, Language::Protobuf]
        .map(|language| grow(language, Some(&grow(language, None, &[plain]).unwrap()), &[odd]));
    let of_avro = of_avro.unwrap();
    [plain, odd].into_iter().for_each(|text| assert_eq!(back(&of_avro, text), text));
    assert!(of_protobuf.is_err_and(|why| why.contains("`a.en-US` is no name for a field")));
}

#[test]
fn avro_is_read_as_its_specification_says() {
    let cases: [(Value, &[u8], &str); 8] = [
        (json!({"type": "bytes", "logicalType": "decimal", "precision": 9.0, "scale": "2"}), &[2, 7], "0.07"),
        (json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": "two"}), &[2, 7], r#""Bw==""#),
        // A block with its size, and then another.
        (json!({"type": "array", "items": "int"}), &[3, 4, 2, 3, 2, 6, 0], "[1,-2,3]"),
        (json!({"type": "int", "logicalType": "date"}), &[1], r#""1969-12-31""#),
        (json!({"type": "string", "logicalType": "date"}), b"\x02x", r#""x""#),
        (
            json!({"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"}),
            &[0xab; 16],
            r#""abababab-abab-abab-abab-abababababab""#,
        ),
        (json!("float"), &f32::NEG_INFINITY.to_le_bytes(), r#""-Infinity""#),
        (
            json!({"type": "record", "name": "L", "namespace": "n", "fields": [{"name": "next", "type": ["null", "L"]}]}),
            &[2, 0],
            r#"{"next":{"next":null}}"#,
        ),
    ];
    for (kind, body, json) in cases {
        assert_eq!(decode(&avro(kind), body).as_deref(), Ok(json));
    }
    let fields = json!([{"name": "n", "type": "int"}, {"name": "b", "type": "bytes", "default": "\u{ff}"}, {"name": "t", "type": ["null", "string"]}]);
    let record = avro(json!({"type": "record", "name": "R", "fields": fields}));
    assert_eq!(encode(&record, r#"{"n":"7","t":1.50}"#, Fit::Lenient), Ok(b"\x0e\x02\xff\x02\x081.50".into()));
    assert_eq!(
        encode(&record, r#"{"n":2147483648}"#, Fit::Lenient),
        Err("`n` is 2147483648, but the schema has an integer of 32 bits".into())
    );
}

#[test]
fn protobuf_is_read_as_its_specification_says() {
    let schema = protobuf(
        r#"syntax = "proto3"; enum E { A = 0; }
        message M { repeated int32 list = 1; M inner = 2; oneof o { int32 x = 3; string y = 4; } map<int32, E> m = 5; uint64 u = 6; }"#,
    );
    // Packed and not, with an unknown field between; a message in two parts; both of a oneof; a key twice; an unknown symbol.
    let body = b"\x0a\x02\x01\x02\x78\x09\x08\x03\x12\x02\x08\x01\x22\x01y\x12\x02\x30\x05\x18\x00\x2a\x02\x08\x01\x2a\x04\x08\x01\x10\x09\
        \x30\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
    let json =
        r#"{"list":[1,2,3],"inner":{"list":[1],"inner":null,"m":{},"u":5},"x":0,"m":{"1":9},"u":18446744073709551615}"#;
    assert_eq!(decode(&schema, body).as_deref(), Ok(json));
    assert_eq!(decode(&schema, &encode(&schema, json, Fit::Exact).unwrap()).as_deref(), Ok(json));
    assert!(encode(&schema, r#"{"x":1,"y":""}"#, Fit::Lenient).unwrap_err().contains("oneof"));

    let older = protobuf("message M { optional int32 a = 1 [default = 7]; optional string b = 2; }");
    assert_eq!(decode(&older, b"").as_deref(), Ok(r#"{"a":7,"b":null}"#));
    assert!(
        parse(Language::Protobuf, "syntax = \"proto3\";\nmessage M { Nope a = 1; }").unwrap_err().starts_with("line 2")
    );
}

#[test]
fn protobuf_that_is_written_in_an_unusual_way_means_what_it_does_to_other_readers() {
    let schema = protobuf(
        r#"syntax = "proto3"; import "google/protobuf/timestamp.proto";
        message M { oneof o { P a = 1; sint32 b = 2; google.protobuf.Timestamp c = 3; } map<string, P> m = 4; }
        message P { int32 x = 1; int32 y = 2; }"#,
    );
    let cases: [(&[u8], &str); 5] = [
        // Another member of the oneof between two parts of a message.
        (b"\x0a\x02\x08\x01\x10\x02\x0a\x02\x10\x02", r#"{"a":{"x":0,"y":2},"m":{}}"#),
        // A map's value in two parts.
        (b"\x22\x08\x12\x02\x08\x01\x12\x02\x10\x02", r#"{"m":{"":{"x":1,"y":2}}}"#),
        // Bits past the 32 of their type.
        (b"\x10\x82\x80\x80\x80\x10", r#"{"b":1,"m":{}}"#),
        (b"\x1a\x06\x10\x80\x80\x80\x80\x10", r#"{"c":"1970-01-01T00:00:00Z","m":{}}"#),
        // A group that the schema lacks, with another in it.
        (b"\x4b\x10\x08\x53\x54\x4c\x10\x02", r#"{"b":1,"m":{}}"#),
    ];
    for (body, json) in cases {
        assert_eq!(decode(&schema, body).as_deref(), Ok(json));
    }
    assert!(decode(&schema, b"\x4b\x54").is_err() && decode(&schema, &[0x4b; 100_000]).is_err());
}

#[test]
fn input_past_a_limit_is_refused() {
    let list = avro(json!({"type": "record", "name": "L", "fields": [{"name": "next", "type": ["null", "L"]}]}));
    assert!(decode(&list, &[2; 100_000]).unwrap_err().contains("100 deep"));
    let nulls = avro(json!({"type": "array", "items": "null"}));
    assert!(decode(&nulls, b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f").unwrap_err().contains("too many values"));
    let nested = (0..120).fold(Vec::<u8>::new(), |inner, _| {
        [&[0x0a, inner.len() as u8 | 0x80, (inner.len() >> 7) as u8], &inner[..]].concat()
    });
    assert!(
        decode(&protobuf(r#"syntax = "proto3"; message M { M m = 1; }"#), &nested).unwrap_err().contains("100 deep")
    );
    assert!(parse(Language::Protobuf, &"message M {".repeat(100_000)).unwrap_err().contains("100 deep"));
    let wide = Value::from_iter((0..1001).map(|index| (format!("f{index}"), 1))).to_string();
    assert!(
        Deriving::new(Language::Avro, None)
            .add(&Json::parse(wide.as_bytes()).unwrap(), None)
            .unwrap_err()
            .to_string()
            .contains("1,000 fields")
    );
}
