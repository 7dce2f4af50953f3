//! Connect's schemas, and the names by which it and Debezium give a type its meaning.

use std::collections::HashMap;

use serde_json::{Value, json};
use weir_core::{
    format::{Language, SchemaText},
    schema::{Integer, Meaning, Member, Node, NodeId, Schema, Shape},
};

pub const SCALED_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";
const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const PRECISION: &str = "connect.decimal.precision";
/// Each with its meaning, and the bits of its integer.
const TIMES: [(&str, Meaning, u8); 10] = [
    ("org.apache.kafka.connect.data.Date", Meaning::Date, 32),
    ("org.apache.kafka.connect.data.Time", Meaning::Time { unit: 1_000_000 }, 32),
    ("org.apache.kafka.connect.data.Timestamp", Meaning::Timestamp { unit: 1_000_000, is_utc: true }, 64),
    ("io.debezium.time.Date", Meaning::Date, 32),
    ("io.debezium.time.Time", Meaning::Time { unit: 1_000_000 }, 32),
    ("io.debezium.time.MicroTime", Meaning::Time { unit: 1000 }, 64),
    ("io.debezium.time.NanoTime", Meaning::Time { unit: 1 }, 64),
    ("io.debezium.time.Timestamp", Meaning::Timestamp { unit: 1_000_000, is_utc: false }, 64),
    ("io.debezium.time.MicroTimestamp", Meaning::Timestamp { unit: 1000, is_utc: false }, 64),
    ("io.debezium.time.NanoTimestamp", Meaning::Timestamp { unit: 1, is_utc: false }, 64),
];
/// Connect's keys of a type, and those under which its Avro converter and the model keep them.
const NOTES: [(&str, &str); 3] =
    [("name", "connect.name"), ("version", "connect.version"), ("parameters", "connect.parameters")];

/// A decimal's scale or precision, which Connect writes as text and Avro as a number. People write either for both.
pub fn count(written: &Value) -> Option<i64> {
    let number = written.as_f64().or_else(|| written.as_str()?.trim().parse().ok())?;
    (number.fract() == 0.0).then_some(number as i64)
}

pub fn name(node: &Node) -> &str {
    node.notes.get("connect.name").and_then(Value::as_str).or(node.name.as_deref()).unwrap_or_default()
}

/// What Connect's name for a type says of it.
pub fn meaning(schema: &Schema, node: &Node) -> Meaning {
    let name = name(node);
    let parameter = |key: &str| count(node.notes.get("connect.parameters")?.get(key)?);
    let shapes = |members: &[Member]| Vec::from_iter(members.iter().map(|member| &schema.nodes[member.node].shape));
    match &node.shape {
        Shape::Integer(_) => {
            TIMES.iter().find(|(own, ..)| *own == name).map_or(Meaning::Plain, |&(_, meaning, _)| meaning)
        }
        Shape::Bytes
            if name == DECIMAL
                && let Some(scale) = parameter("scale") =>
        {
            Meaning::Decimal { scale, precision: parameter(PRECISION).map(i64::unsigned_abs) }
        }
        Shape::Record(members)
            if name == SCALED_DECIMAL && matches!(shapes(members)[..], [Shape::Integer(_), Shape::Bytes]) =>
        {
            Meaning::ScaledDecimal
        }
        _ => Meaning::Plain,
    }
}

pub fn parse(text: SchemaText) -> Result<Schema, String> {
    let written = serde_json::from_str(&text.text).map_err(|error| error.to_string())?;
    let mut schema = Schema::new(Language::Connect, text);
    schema.root = node(&mut schema, &mut HashMap::new(), &written)?;
    Ok(schema)
}

/// Connect writes a struct out wherever it is used. `structs` makes one node of those that are alike.
fn node<'w>(
    schema: &mut Schema,
    structs: &mut HashMap<(&'w Value, &'w Value), NodeId>,
    written: &'w Value,
) -> Result<NodeId, String> {
    let mut inner = |written| node(schema, structs, written);
    let integer = |bits| Shape::Integer(Integer { bits, ..Integer::INT });
    let shape = match written["type"].as_str().ok_or("a schema has no `type`")? {
        "boolean" => Shape::Bool,
        "int8" => integer(8),
        "int16" => integer(16),
        "int32" => integer(32),
        "int64" => integer(64),
        "float" => Shape::Float,
        "double" => Shape::Double,
        "string" => Shape::Text,
        "bytes" => Shape::Bytes,
        "array" => Shape::Array(inner(&written["items"])?),
        "map" => Shape::Map(inner(&written["keys"])?, inner(&written["values"])?),
        "struct" => {
            let member = |field: &'w Value| {
                let name = field["field"].as_str().ok_or("a field has no name")?.to_owned();
                Ok(Member { name, node: inner(field)?, ..Member::default() })
            };
            let fields = written["fields"].as_array().ok_or("a struct has no `fields`")?;
            Shape::Record(fields.iter().map(member).collect::<Result<_, String>>()?)
        }
        other => return Err(format!("`{other:.40}` is not one of Connect's types")),
    };
    let is_struct = matches!(shape, Shape::Record(_));
    let notes = NOTES.iter().filter_map(|&(key, note)| Some((note.to_owned(), written.get(key)?.clone()))).collect();
    let mut node = Node {
        name: written["name"].as_str().filter(|_| is_struct).map(str::to_owned),
        shape,
        notes,
        ..Node::default()
    };
    node.meaning = meaning(schema, &node);
    let id = match node.name {
        Some(_) => *structs.entry((&written["name"], &written["fields"])).or_insert_with(|| schema.add(node)),
        None => schema.add(node),
    };
    Ok(if written["optional"] == true { schema.nullable(id) } else { id })
}

/// Of a union only the first type is kept, since Connect has none.
pub fn print(schema: &Schema) -> Result<String, String> {
    written(schema, schema.root, 0, &mut 0).map(|written| written.to_string())
}

fn written(schema: &Schema, id: NodeId, depth: usize, count: &mut usize) -> Result<Value, String> {
    *count += 1;
    if depth > crate::MAX_DEPTH / 3 || *count > 100_000 {
        return Err("its type holds itself, or is nested too deep for Connect's JSON".into());
    }
    let (text, mut inner) = (Node::from(Shape::Text), |id| written(schema, id, depth + 1, count));
    let node = schema.not_null(id).map_or(&text, |id| &schema.nodes[id]);
    let decimal = |scale: i64| json!({"type": "bytes", "name": DECIMAL, "version": 1, "parameters": {"scale": scale.to_string()}});
    let mut written = match (&node.shape, node.meaning) {
        (_, Meaning::Decimal { scale, .. }) => decimal(scale),
        (_, Meaning::ScaledDecimal) => {
            let field = |name, kind| json!({"type": kind, "optional": false, "field": name});
            json!({"type": "struct", "fields": [field("scale", "int32"), field("value", "bytes")], "name": SCALED_DECIMAL})
        }
        (_, Meaning::Date | Meaning::Time { .. } | Meaning::Timestamp { .. }) => {
            let time = TIMES.iter().find(|(_, own, _)| *own == node.meaning);
            time.map_or(
                json!({"type": "string"}),
                |(name, _, bits)| json!({"type": format!("int{bits}"), "name": name, "version": 1}),
            )
        }
        (Shape::Integer(Integer { bits: 64, is_signed: false, .. }), _) => decimal(0),
        (Shape::Integer(integer), _) => {
            json!({"type": format!("int{}", if integer.is_signed { integer.bits } else { 64 })})
        }
        (Shape::Bool, _) => json!({"type": "boolean"}),
        (Shape::Float, _) => json!({"type": "float"}),
        (Shape::Double, _) => json!({"type": "double"}),
        (Shape::Bytes | Shape::Fixed(_), Meaning::Plain | Meaning::Wrapper) => json!({"type": "bytes"}),
        (Shape::Array(items), _) => json!({"type": "array", "items": inner(*items)?}),
        (Shape::Map(keys, values), _) => json!({"type": "map", "keys": inner(*keys)?, "values": inner(*values)?}),
        (Shape::Record(members), _) => {
            let field = |member: &Member| {
                let mut field = inner(member.node)?;
                field["field"] = member.name.as_str().into();
                Ok(field)
            };
            json!({"type": "struct", "fields": members.iter().map(field).collect::<Result<Value, String>>()?})
        }
        _ => json!({"type": "string"}),
    };
    written["optional"] = schema.is_nullable(id).into();
    if let (Some(name), Shape::Record(_), Meaning::Plain) = (&node.name, &node.shape, node.meaning) {
        written["name"] = name.as_str().into();
    }
    for (key, note) in NOTES {
        node.notes.get(note).inspect(|&value| written[key] = value.clone());
    }
    Ok(written)
}
