//! A table's schema as Hudi keeps it, in Avro's JSON.

use iceberg::spec::{ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type};
use serde_json::{Value, json};
use weir_formats::schema::{Misfit, is_name};

use super::keys::META_COLUMNS;

/// Avro has these under one word.
const PLAIN: [(PrimitiveType, &str); 7] = [
    (PrimitiveType::Boolean, "boolean"),
    (PrimitiveType::Int, "int"),
    (PrimitiveType::Long, "long"),
    (PrimitiveType::Float, "float"),
    (PrimitiveType::Double, "double"),
    (PrimitiveType::String, "string"),
    (PrimitiveType::Binary, "bytes"),
];
const LOGICAL: [(PrimitiveType, &str, &str); 3] = [
    (PrimitiveType::Date, "int", "date"),
    (PrimitiveType::Timestamptz, "long", "timestamp-micros"),
    (PrimitiveType::Timestamp, "long", "local-timestamp-micros"),
];

pub fn decimal_bytes(precision: u32) -> usize {
    Type::decimal_required_bytes(precision).map_or(0, |bytes| bytes as usize)
}

/// Refuses a name or a type that Hudi or its readers do not have.
pub fn check_columns(columns: &[NestedFieldRef]) -> Result<(), Misfit> {
    let is_reserved = |name: &str| META_COLUMNS.contains(&name) || name == "_hoodie_operation";
    match columns.iter().find(|column| is_reserved(&column.name.to_lowercase())) {
        Some(column) => Err(Misfit::new("is one of Hudi's own columns").within(&column.name)),
        None => record(columns, "").map(drop),
    }
}

/// For columns that have been checked.
pub fn avro_schema(schema: &Schema) -> Value {
    record(schema.as_struct().fields(), "hoodie.weir").unwrap_or_default()
}

/// A type's name is its path, so that no two have the same.
fn record(fields: &[NestedFieldRef], name: &str) -> Result<Value, Misfit> {
    let field = |field: &NestedFieldRef| {
        let kind = match is_name(&field.name) {
            true => avro_type(field, &format!("{name}.{}", field.name)),
            false => {
                Err(Misfit::new("has a name of other than ASCII letters, digits and `_`, which Hudi does not allow"))
            }
        };
        let mut described = json!({"name": field.name, "type": kind.map_err(|misfit| misfit.within(&field.name))?});
        if !field.required {
            described["default"] = Value::Null;
        }
        Ok(described)
    };
    Ok(named("record", name, json!({"fields": fields.iter().map(field).collect::<Result<Vec<_>, Misfit>>()?})))
}

fn named(kind: &str, path: &str, mut rest: Value) -> Value {
    // Avro keeps the names of its own types, such as `int`, for itself.
    (rest["type"], rest["namespace"], rest["name"]) = (kind.into(), path.into(), kind.into());
    rest
}

fn avro_type(field: &NestedField, path: &str) -> Result<Value, Misfit> {
    let kind = match &*field.field_type {
        Type::Struct(own) => record(own.fields(), path)?,
        Type::List(list) => json!({"type": "array", "items": avro_type(&list.element_field, path)?}),
        Type::Map(map) if *map.key_field.field_type == PrimitiveType::String.into() => {
            json!({"type": "map", "values": avro_type(&map.value_field, path)?})
        }
        &Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            let size = decimal_bytes(precision);
            named(
                "fixed",
                path,
                json!({"size": size, "logicalType": "decimal", "precision": precision, "scale": scale}),
            )
        }
        Type::Primitive(kind) if let Some((_, name)) = PLAIN.iter().find(|(own, _)| own == kind) => json!(name),
        Type::Primitive(kind) if let Some((_, name, logical)) = LOGICAL.iter().find(|(own, ..)| own == kind) => {
            json!({"type": name, "logicalType": logical})
        }
        Type::Map(_) => return Err(Misfit::new("is a map whose keys are not strings, which Hudi does not have")),
        other => {
            return Err(Misfit::new(format_args!(
                "is a {other}, which Hudi in Spark does not have: use string or binary"
            )));
        }
    };
    Ok(if field.required { kind } else { json!(["null", kind]) })
}

/// Without Hudi's own columns, which some writers leave in.
pub fn parse(text: &str) -> Result<Value, String> {
    let mut schema: Value = serde_json::from_str(text).map_err(|why| format!("its schema is not JSON: {why}"))?;
    let fields = schema.get_mut("fields").and_then(Value::as_array_mut).ok_or("its schema is no record")?;
    fields.retain(|field| !META_COLUMNS.iter().any(|name| field["name"] == *name));
    Ok(schema)
}

pub fn columns(avro: &Value) -> Result<Schema, String> {
    let columns = fields_of(avro, &mut 0).and_then(|columns| check_columns(&columns).map(|()| columns));
    let columns = columns.map_err(|misfit| format!("its column {misfit}"))?;
    Schema::builder().with_fields(columns).build().map_err(|error| error.message().to_owned())
}

fn fields_of(record: &Value, last_id: &mut i32) -> Result<Vec<NestedFieldRef>, Misfit> {
    let field = |own: &Value| {
        let name = own["name"].as_str().unwrap_or_default();
        field_of(name, &own["type"], last_id).map_err(|misfit| misfit.within(name))
    };
    record["fields"].as_array().into_iter().flatten().map(field).collect()
}

/// The place of the one type beside null, if it is a union of those.
fn beside_null(avro: &Value) -> Option<usize> {
    avro.as_array()
        .filter(|branches| branches.len() == 2)?
        .iter()
        .position(|branch| branch == "null")
        .map(|null| 1 - null)
}

fn field_of(name: &str, avro: &Value, last_id: &mut i32) -> Result<NestedFieldRef, Misfit> {
    *last_id += 1;
    let (id, required, avro) = (*last_id, beside_null(avro).is_none(), beside_null(avro).map_or(avro, |at| &avro[at]));
    let (word, logical) = (avro.as_str().or(avro["type"].as_str()).unwrap_or_default(), avro["logicalType"].as_str());
    let number = |key: &str| avro[key].as_u64().unwrap_or(0);
    let (precision, scale) = (number("precision") as u32, number("scale") as u32);
    let is_decimal =
        (1..=38).contains(&precision) && (word == "bytes" || number("size") == decimal_bytes(precision) as u64);
    let kind: Type = match (word, logical) {
        ("record", None) => StructType::new(fields_of(avro, last_id)?).into(),
        ("array", None) => ListType::new(field_of("element", &avro["items"], last_id)?).into(),
        ("map", None) => {
            MapType::new(field_of("key", &json!("string"), last_id)?, field_of("value", &avro["values"], last_id)?)
                .into()
        }
        (_, Some("decimal")) if is_decimal && scale <= precision => PrimitiveType::Decimal { precision, scale }.into(),
        (_, None) if let Some((kind, _)) = PLAIN.iter().find(|(_, own)| *own == word) => kind.clone().into(),
        _ if let Some((kind, ..)) = LOGICAL.iter().find(|own| (own.1, Some(own.2)) == (word, logical)) => {
            kind.clone().into()
        }
        _ => return Err(Misfit::new(format_args!("has the type {:.200}, which Weir cannot write", avro.to_string()))),
    };
    Ok(NestedField::new(id, name, kind, required).into())
}

/// Adds the fields of `more` that `own` lacks, and takes its wider numbers. All else stays, such as names and comments.
pub fn merge(own: &mut Value, more: &Value) {
    let own = match beside_null(own) {
        Some(at) => &mut own[at],
        None => own,
    };
    let more = beside_null(more).map_or(more, |at| &more[at]);
    if [("int", "long"), ("float", "double")].iter().any(|&(narrow, wide)| {
        (*own == narrow || own["type"] == narrow && own["logicalType"].is_null()) && *more == wide
    }) {
        *own = more.clone();
    }
    for inner in ["items", "values"] {
        own.get_mut(inner).zip(more.get(inner)).into_iter().for_each(|(own, more)| merge(own, more));
    }
    let Some((own, more)) = own.get_mut("fields").and_then(Value::as_array_mut).zip(more["fields"].as_array()) else {
        return;
    };
    let name = |field: &Value| field["name"].as_str().map(str::to_lowercase);
    for (index, field) in more.iter().enumerate() {
        let mut places = (index..own.len()).chain(0..index.min(own.len()));
        match places.find(|&at| name(&own[at]) == name(field)) {
            Some(at) => merge(&mut own[at]["type"], &field["type"]),
            None => own.push(field.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Those with other seeds have some of the same fields.
    fn schema(random: &mut Rng, name: &str, depth: u32) -> Value {
        let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 3});
        let mut fields = Vec::new();
        for field in ["number", "real", "amount", "day", "int", "list", "map"] {
            let mut inner = || schema(random, &format!("{name}.{field}"), depth + 1);
            let kind = match field {
                "int" | "list" | "map" if depth == 2 => continue,
                "int" => inner(),
                "list" => json!({"type": "array", "items": inner()}),
                "map" => json!({"type": "map", "values": [inner(), "null"]}),
                "number" => json!(["int", "long"][random.usize(..2)]),
                "real" => json!(["float", "double"][random.usize(..2)]),
                "amount" => decimal.clone(),
                _ => json!({"type": "int", "logicalType": "date"}),
            };
            fields.extend((field == "day" || random.bool()).then(|| json!({"name": field, "type": ["null", kind]})));
        }
        json!({"type": "record", "name": format!("{name}.r"), "fields": fields})
    }

    fn leaves(avro: &Value) -> std::collections::BTreeMap<String, String> {
        let schema = columns(avro).unwrap();
        let leaves = schema.field_id_to_fields().values().filter(|field| field.field_type.is_primitive());
        leaves.map(|field| (schema.name_by_field_id(field.id).unwrap().into(), field.field_type.to_string())).collect()
    }

    #[test]
    fn a_merged_schema_is_avro_and_has_the_widest_of_both() {
        for seed in 0..200 {
            let random = &mut Rng::with_seed(seed);
            let (theirs, other) = (schema(random, "theirs", 0), schema(random, "other", 0));
            let (more, mut merged) = (avro_schema(&columns(&other).unwrap()), theirs.clone());
            merge(&mut merged, &more);
            apache_avro::Schema::parse(&merged).unwrap();
            let mut expected = leaves(&theirs);
            for (path, kind) in leaves(&other) {
                let own = expected.entry(path).or_insert(kind.clone());
                if ["int", "float"].contains(&&**own) {
                    *own = kind;
                }
            }
            assert_eq!(leaves(&merged), expected, "seed {seed}");
            let once = merged.clone();
            merge(&mut merged, &more);
            assert_eq!(merged, once);
        }
    }
}
