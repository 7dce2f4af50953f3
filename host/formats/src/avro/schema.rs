//! Avro's schemas, read into the model and written from it.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use weir_core::{
    format::{Language, SchemaText},
    schema::{Integer, Meaning, Member, Node, NodeId, Schema, Shape, Wire},
};

use crate::{connect, schema::Names};

const MILLI: u32 = 1_000_000;
const MICRO: u32 = 1000;
/// Each with its meaning, and the bits of its integer.
const LOGICAL_TIMES: [(&str, Meaning, u8); 9] = [
    ("date", Meaning::Date, 32),
    ("time-millis", Meaning::Time { unit: MILLI }, 32),
    ("time-micros", Meaning::Time { unit: MICRO }, 64),
    ("timestamp-millis", Meaning::Timestamp { unit: MILLI, is_utc: true }, 64),
    ("timestamp-micros", Meaning::Timestamp { unit: MICRO, is_utc: true }, 64),
    ("timestamp-nanos", Meaning::Timestamp { unit: 1, is_utc: true }, 64),
    ("local-timestamp-millis", Meaning::Timestamp { unit: MILLI, is_utc: false }, 64),
    ("local-timestamp-micros", Meaning::Timestamp { unit: MICRO, is_utc: false }, 64),
    ("local-timestamp-nanos", Meaning::Timestamp { unit: 1, is_utc: false }, 64),
];
/// What Kafka Connect's Avro converter gives a decimal that has none.
const USUAL_PRECISION: u64 = 64;

pub fn parse(text: SchemaText) -> Result<Schema, String> {
    let mut parser = Parser { schema: Schema::new(Language::Avro, text.clone()), named: HashMap::new() };
    parser.schema.root = parser.file(&text)?;
    Ok(parser.schema)
}

struct Parser {
    schema: Schema,
    named: HashMap<String, NodeId>,
}

impl Parser {
    fn file(&mut self, file: &SchemaText) -> Result<NodeId, String> {
        file.imports.iter().try_for_each(|import| self.file(import).map(drop))?;
        self.node(&serde_json::from_str(&file.text).map_err(|error| format!("it is not JSON: {error}"))?, "")
    }

    fn node(&mut self, written: &Value, namespace: &str) -> Result<NodeId, String> {
        let kind = match written {
            Value::Array(branches) => {
                let branches =
                    branches.iter().map(|branch| self.node(branch, namespace)).collect::<Result<Vec<_>, _>>()?;
                if branches.iter().any(|&branch| matches!(self.schema.nodes[branch].shape, Shape::Union(_))) {
                    return Err("a union is directly inside another".into());
                }
                return Ok(self.schema.add(Shape::Union(branches)));
            }
            Value::String(kind) => kind,
            Value::Object(keys) => match keys.get("type").ok_or("a type has no `type`")? {
                Value::String(kind) => kind,
                inner => return self.node(inner, namespace),
            },
            other => return Err(format!("expected a type, found {other}")),
        };
        let shape = match &**kind {
            "null" => Shape::Null,
            "boolean" => Shape::Bool,
            "int" => Shape::Integer(Integer::INT),
            "long" => Shape::Integer(Integer::LONG),
            "float" => Shape::Float,
            "double" => Shape::Double,
            "string" => Shape::Text,
            "bytes" => Shape::Bytes,
            "array" => Shape::Array(self.node(written.get("items").ok_or("an array has no `items`")?, namespace)?),
            "map" => {
                let values = self.node(written.get("values").ok_or("a map has no `values`")?, namespace)?;
                Shape::Map(self.schema.add(Shape::Text), values)
            }
            "record" | "error" | "enum" | "fixed" => return self.named(kind, written, namespace),
            name => {
                let known = self.named.get(&qualify(name, namespace)).or(self.named.get(name));
                return known.copied().ok_or_else(|| format!("the type `{name}` is not defined"));
            }
        };
        let node = self.annotate(shape, None, written);
        Ok(self.schema.add(node))
    }

    fn named(&mut self, kind: &str, written: &Value, outer: &str) -> Result<NodeId, String> {
        let name = written["name"].as_str().ok_or_else(|| format!("a {kind} has no `name`"))?;
        let (name, id) =
            (qualify(name, written["namespace"].as_str().unwrap_or(outer)), self.schema.add(Shape::Record(Vec::new())));
        self.named.insert(name.clone(), id);
        let lacks = |key: &str| format!("the {kind} `{name}` has no valid `{key}`");
        let shape = match kind {
            "fixed" => Shape::Fixed(
                written["size"].as_u64().filter(|&size| size < 1 << 26).ok_or_else(|| lacks("size"))? as usize,
            ),
            "enum" => {
                let symbols: Vec<String> =
                    serde_json::from_value(written["symbols"].clone()).map_err(|_| lacks("symbols"))?;
                Shape::Enum((0..).zip(symbols).collect())
            }
            _ => {
                let (namespace, _) = name.rsplit_once('.').unwrap_or_default();
                let member = |field: &Value| {
                    let name = field["name"].as_str().ok_or("a field has no `name`")?.to_owned();
                    let node = self.node(&field["type"], namespace).map_err(|why| format!("in `{name}`, {why}"))?;
                    Ok(Member { name, node, default: field.get("default").cloned(), ..Member::default() })
                };
                let fields = written["fields"].as_array().ok_or_else(|| lacks("fields"))?;
                Shape::Record(fields.iter().map(member).collect::<Result<_, String>>()?)
            }
        };
        self.schema.nodes[id] = self.annotate(shape, Some(name), written);
        Ok(id)
    }

    /// A logical type that is unknown or does not suit its type is ignored, as the specification says.
    fn annotate(&self, shape: Shape, name: Option<String>, written: &Value) -> Node {
        let is_note = |(key, _): &(&String, &Value)| key.starts_with("connect.") || *key == "logicalType";
        let notes =
            written.as_object().into_iter().flatten().filter(is_note).map(|(key, value)| (key.clone(), value.clone()));
        let mut node = Node { shape, meaning: Meaning::Plain, name, notes: notes.collect() };
        let logical = written["logicalType"].as_str().unwrap_or_default();
        let time = LOGICAL_TIMES.iter().find(|(own, ..)| *own == logical);
        let scale = written.get("scale").map_or(Some(0), connect::count);
        node.meaning = match (logical, &node.shape) {
            ("decimal", Shape::Bytes | Shape::Fixed(_)) if let Some(scale) = scale => {
                Meaning::Decimal { scale, precision: connect::count(&written["precision"]).map(i64::unsigned_abs) }
            }
            ("uuid", Shape::Fixed(16)) => Meaning::Uuid,
            (_, Shape::Integer(_)) if let Some(&(_, meaning, _)) = time => meaning,
            _ => connect::meaning(&self.schema, &node),
        };
        node
    }
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

/// With every type in it, so that it refers to no other schema.
pub fn print(schema: &Schema) -> String {
    Printer { schema, names: Names::default() }.node(schema.root, "weir.Record").to_string()
}

struct Printer<'a> {
    schema: &'a Schema,
    names: Names,
}

impl Printer<'_> {
    /// `place` names a type that has no name of its own.
    fn node(&mut self, id: NodeId, place: &str) -> Value {
        if let Some(name) = self.names.0.get(&id) {
            return name.as_str().into();
        }
        let node = &self.schema.nodes[id];
        let mut name = || self.names.give(id, node.name.as_deref().unwrap_or(place));
        let decimal = |scale, precision| json!({"logicalType": "decimal", "precision": precision, "scale": scale});
        let mut written = match (&node.shape, node.meaning) {
            (Shape::Union(branches), _) => return branches.iter().map(|&branch| self.node(branch, place)).collect(),
            (_, Meaning::ScaledDecimal) => json!({
                "type": "record",
                "name": self.names.give(id, connect::SCALED_DECIMAL),
                "fields": [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}],
                "connect.name": connect::SCALED_DECIMAL,
            }),
            (Shape::Null, _) => json!({"type": "null"}),
            (Shape::Bool, _) => json!({"type": "boolean"}),
            (Shape::Integer(Integer { bits: 64, is_signed: false, .. }), _) => {
                merge(json!({"type": "bytes"}), decimal(0, 20))
            }
            // Debezium's names have no logical type beside them, and its times may be beyond one's range.
            (Shape::Integer(integer), _) if connect::name(node).starts_with("io.debezium.") => {
                self::integer(*integer, Meaning::Plain)
            }
            (Shape::Integer(integer), meaning) => self::integer(*integer, meaning),
            (Shape::Float, _) => json!({"type": "float"}),
            (Shape::Double, _) => json!({"type": "double"}),
            (Shape::Text, _) => json!({"type": "string"}),
            (Shape::Bytes, _) => json!({"type": "bytes"}),
            (Shape::Fixed(size), _) => json!({"type": "fixed", "name": name(), "size": size}),
            (Shape::Enum(symbols), _) => {
                json!({"type": "enum", "name": name(), "symbols": Value::from_iter(symbols.iter().map(|(_, name)| &**name))})
            }
            (Shape::Array(items), _) => json!({"type": "array", "items": self.node(*items, place)}),
            (Shape::Map(_, values), _) => json!({"type": "map", "values": self.node(*values, place)}),
            (Shape::Record(members), _) => {
                let name = name();
                json!({"type": "record", "name": name, "fields": Value::from_iter(members.iter().map(|member| self.field(member, &name)))})
            }
        };
        if let Meaning::Decimal { scale, precision } = node.meaning {
            written = merge(written, decimal(scale, precision.unwrap_or(USUAL_PRECISION)));
        }
        match merge(written, Value::Object(node.notes.clone())) {
            Value::Object(keys) if keys.len() == 1 => keys["type"].clone(),
            annotated => annotated,
        }
    }

    fn field(&mut self, member: &Member, record: &str) -> Value {
        let mut field =
            json!({"name": member.name, "type": self.node(member.node, &format!("{record}_{}", member.name))});
        let starts_with_null =
            self.schema.branches(&member.node).first().is_some_and(|&first| self.schema.is_null(first));
        if let Some(default) = starts_with_null.then_some(Value::Null).or(member.default.clone()) {
            field["default"] = default;
        }
        field
    }
}

fn integer(integer: Integer, meaning: Meaning) -> Value {
    // Few readers know nanoseconds, and Protobuf's times seldom have them.
    let meaning = match meaning {
        Meaning::Time { .. } if integer.wire == Wire::Message => Meaning::Time { unit: MICRO },
        Meaning::Timestamp { is_utc, .. } if integer.wire == Wire::Message => {
            Meaning::Timestamp { unit: MICRO, is_utc }
        }
        other => other,
    };
    let time = LOGICAL_TIMES.iter().find(|(_, own, _)| *own == meaning);
    let bits = time.map_or(integer.bits + u8::from(!integer.is_signed), |&(.., bits)| bits);
    let logical = time.map(|(name, ..)| ("logicalType".to_owned(), Value::from(*name)));
    merge(json!({"type": if bits <= 32 { "int" } else { "long" }}), Map::from_iter(logical).into())
}

/// Two objects as one. The first wins.
fn merge(mut object: Value, more: Value) -> Value {
    if let (Some(keys), Value::Object(more)) = (object.as_object_mut(), more) {
        more.into_iter().for_each(|(key, value)| _ = keys.entry(key).or_insert(value));
    }
    object
}
