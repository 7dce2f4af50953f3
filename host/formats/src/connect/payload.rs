//! A payload differs from what operators see in its decimals, its times, and its maps whose keys are not text.

use weir_core::schema::{Meaning, Node, NodeId, Schema, Shape};

use crate::{
    json::{self, Json},
    scalar::{self, Fit, Scalar},
    schema::{Misfit, match_members},
};

/// The text of the schema and of the payload. None unless those are the object's only members.
pub fn split(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let members = json::members(text).filter(|members| members.len() == 2)?;
    let find = |name: &str| members.iter().find(|(own, _)| own == name).map(|&(_, json)| json);
    Some((find("schema").filter(|schema| matches!(schema, [b'{' | b'n', ..]))?, find("payload")?))
}

pub fn to_json(schema: &Schema, payload: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    read(schema, schema.root, &Json::parse(payload)?, out).map_err(|misfit| misfit.to_string())
}

/// What the schema does not cover is kept as it is.
fn read(schema: &Schema, id: NodeId, json: &Json, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let node = &schema.nodes[schema.not_null(id).unwrap_or(id)];
    let decimal = |value: Option<&Json>, scale: Option<i64>, out: &mut Vec<u8>| {
        let bytes = if let Some(Json::Text(text)) = value { scalar::from_base64(text) } else { None };
        let (bytes, scale) = bytes.zip(scale).ok_or_else(|| Misfit::new("is no decimal in base64"))?;
        scalar::write_decimal(&bytes, scale, out).map_err(|_| Misfit::new("is too large a decimal"))
    };
    match (node.meaning, &node.shape, json) {
        (Meaning::Decimal { scale, .. }, _, Json::Text(_)) => decimal(Some(json), Some(scale), out)?,
        (Meaning::ScaledDecimal, _, Json::Object(_)) => {
            let scale = if let Some(Json::Number(scale)) = json.get("scale") { scale.parse().ok() } else { None };
            decimal(json.get("value"), scale, out)?;
        }
        (Meaning::Date | Meaning::Time { .. } | Meaning::Timestamp { .. }, _, Json::Number(count)) => {
            scalar::write_integer(node.meaning, count.parse().map_err(|_| Misfit::of(schema, id, json))?, out);
        }
        (_, Shape::Record(members), Json::Object(given)) => {
            out.push(b'{');
            for (place, (name, value)) in given.iter().enumerate() {
                json::write_name(name, out);
                match members.get(place).filter(|member| member.name == *name).or_else(|| schema.member(id, name)) {
                    Some(member) => read(schema, member.node, value, out).map_err(|why| why.within(name))?,
                    None => value.write(out),
                }
            }
            out.push(b'}');
        }
        (_, Shape::Map(_, values), Json::Object(given)) => {
            out.push(b'{');
            for (name, value) in given {
                json::write_name(name, out);
                read(schema, *values, value, out)?;
            }
            out.push(b'}');
        }
        (_, Shape::Map(keys, values), Json::Array(pairs)) => {
            out.push(b'{');
            for pair in pairs {
                let (Json::Array(pair), mut key) = (pair, Vec::new()) else { return Err(Misfit::of(schema, id, json)) };
                let [own_key, value] = &pair[..] else { return Err(Misfit::of(schema, id, json)) };
                read(schema, *keys, own_key, &mut key)?;
                json::write_name(&String::from_utf8_lossy(&json::unquoted(&key).unwrap_or(b"null".into())), out);
                read(schema, *values, value, out)?;
            }
            out.push(b'}');
        }
        (_, Shape::Array(node), Json::Array(items)) => list(items, out, |item, out| read(schema, *node, item, out))?,
        _ => json.write(out),
    }
    Ok(())
}

/// Appends the whole envelope.
pub fn encode(schema: &Schema, json: &Json, out: &mut Vec<u8>) -> Result<(), Misfit> {
    [r#"{"schema":"#, &schema.text.text, r#","payload":"#]
        .iter()
        .for_each(|text| out.extend_from_slice(text.as_bytes()));
    write(schema, schema.root, json, Fit::Exact, out)?;
    out.push(b'}');
    Ok(())
}

fn write(schema: &Schema, id: NodeId, json: &Json, fit: Fit, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let node = &schema.nodes[schema.not_null(id).unwrap_or(id)];
    match (&node.shape, json) {
        (_, Json::Null) if schema.is_nullable(id) => json.write(out),
        (Shape::Record(members), Json::Object(given)) if node.meaning == Meaning::Plain => {
            out.push(b'{');
            for (member, value) in members.iter().zip(match_members(members, given, |_| false)?) {
                json::write_name(&member.name, out);
                write(schema, member.node, value.unwrap_or(&Json::Null), fit, out)
                    .map_err(|why| why.within(&member.name))?;
            }
            out.push(b'}');
        }
        (Shape::Array(node), Json::Array(items)) => list(items, out, |item, out| write(schema, *node, item, fit, out))?,
        (Shape::Map(keys, values), Json::Object(given))
            if matches!(schema.nodes[schema.not_null(*keys).unwrap_or(*keys)].shape, Shape::Text) =>
        {
            out.push(b'{');
            for (name, value) in given {
                json::write_name(name, out);
                write(schema, *values, value, fit, out)?;
            }
            out.push(b'}');
        }
        (Shape::Map(keys, values), Json::Object(given)) => list(given, out, |(name, value), out| {
            let key = Json::Text(name.clone());
            list(&[(*keys, &key, Fit::Lenient), (*values, value, fit)], out, |&(node, json, fit), out| {
                write(schema, node, json, fit, out)
            })
        })?,
        _ => write_scalar(node, scalar::convert(node, json, fit).ok_or_else(|| Misfit::of(schema, id, json))?, out),
    }
    Ok(())
}

fn write_scalar(node: &Node, scalar: Scalar, out: &mut Vec<u8>) {
    match scalar {
        Scalar::Null => Json::Null.write(out),
        Scalar::Bool(flag) => Json::Bool(flag).write(out),
        Scalar::Integer(number) => scalar::write_integer(Meaning::Plain, number as i64, out),
        Scalar::Float(number) if matches!(node.shape, Shape::Float) => scalar::write_float(number as f32, out),
        Scalar::Float(number) => scalar::write_float(number, out),
        Scalar::Text(text) => json::write_text(&text, out),
        Scalar::Bytes(bytes) => scalar::write_bytes(Meaning::Plain, &bytes, out).expect("plain bytes have no limit"),
        Scalar::Decimal(bytes, scale) => {
            out.extend_from_slice(format!(r#"{{"scale":{scale},"value":"#).as_bytes());
            write_scalar(node, Scalar::Bytes(bytes), out);
            out.push(b'}');
        }
    }
}

fn list<T>(
    items: &[T],
    out: &mut Vec<u8>,
    mut write: impl FnMut(&T, &mut Vec<u8>) -> Result<(), Misfit>,
) -> Result<(), Misfit> {
    out.push(b'[');
    for item in items {
        json::separate(b'[', out);
        write(item, out)?;
    }
    out.push(b']');
    Ok(())
}
