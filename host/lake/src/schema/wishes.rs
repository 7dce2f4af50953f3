//! What a pipeline file asks of a table that is to be created.

use std::collections::HashMap;

use iceberg::{
    TableCreation,
    spec::{
        FormatVersion, NestedField, NestedFieldRef, PartitionSpec, PrimitiveType, Schema, StructType, Transform, Type,
    },
};
use weir_core::{pipeline::Mistake, spelling, table::TableSink};

use super::{Ids, MAX_DEPTH, position};

/// Without it, each commit would leave a copy of all the table's metadata behind.
pub const DELETES_METADATA: &str = "write.metadata.delete-after-commit.enabled";
/// The names of a key that cannot be the table's identifier fields, since those must not be null. As JSON.
pub const KEY_PROPERTY: &str = "weir.key";

const TYPES: [&str; 19] = [
    "boolean",
    "int",
    "long",
    "float",
    "double",
    "decimal(P, S)",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "timestamp_ns",
    "timestamptz_ns",
    "string",
    "uuid",
    "fixed[N]",
    "binary",
    "list<T>",
    "map<K, V>",
    "struct<NAME: T>",
];
const TRANSFORMS: [&str; 8] = ["identity", "year", "month", "day", "hour", "bucket", "truncate", "void"];

pub struct Wishes {
    pub columns: Vec<NestedFieldRef>,
    /// The highest id among those.
    pub last_id: i32,
    /// Each with its column's path.
    pub partitions: Vec<(Transform, String)>,
    pub version: FormatVersion,
    properties: HashMap<String, String>,
}

impl Wishes {
    pub fn read(sink: &TableSink) -> Result<Self, Mistake> {
        let (mut ids, mut columns) = (Ids(0), Vec::new());
        for (name, text) in &sink.columns {
            let field = field(&mut ids, &columns, name, text, 0).map_err(|why| Mistake::new(["schema", name], why))?;
            columns.push(field);
        }
        let partition = |(index, text): (usize, &String)| {
            partition(text).map_err(|why| Mistake::new(["partition_by", &index.to_string()], why))
        };
        let partitions = sink.partition_by.iter().enumerate().map(partition).collect::<Result<Vec<_>, _>>()?;
        let mut properties = HashMap::from([(DELETES_METADATA.to_owned(), "true".to_owned())]);
        properties.extend(sink.properties.clone());
        let version = match properties.remove("format-version").as_deref() {
            Some("1") => FormatVersion::V1,
            Some("2") | None => FormatVersion::V2,
            Some("3") => FormatVersion::V3,
            Some(_) => return Err(Mistake::new(["properties", "format-version"], "expected 1, 2 or 3")),
        };
        if sink.hudi.is_some() {
            crate::hudi::check_columns(&columns).map_err(|misfit| Mistake::new(["schema"], misfit.to_string()))?;
            // Under Hudi's own way to do this, Spark reads the time's column as text, or not at all.
            if partitions.iter().any(|(transform, _)| *transform != Transform::Identity) {
                let advice =
                    "For a day or an hour, copy the time into a field with `transform`, and give that a `time` step";
                return Err(Mistake::new(
                    ["partition_by"],
                    format!("a Hudi table is partitioned by whole columns. {advice}"),
                ));
            }
        }
        let wishes = Self { columns, last_id: ids.0, partitions, version, properties };
        let schema = Schema::builder().with_fields(wishes.columns.clone()).build();
        let schema = schema.and_then(|schema| schema.check_format_compatibility(version).map(|()| schema));
        let schema = schema.map_err(|error| Mistake::new(["schema"], error.message()))?;
        if wishes.lacks(&wishes.columns, &[]).is_none() {
            wishes.spec(schema).map_err(|why| Mistake::new(["partition_by"], why))?;
        }
        Ok(wishes)
    }

    /// A column of the key or the partitions that is not among these.
    pub fn lacks<'a>(&'a self, columns: &[NestedFieldRef], key: &'a [String]) -> Option<&'a String> {
        let schema = Schema::builder().with_fields(columns.iter().cloned()).build().ok()?;
        let mut needed = key.iter().chain(self.partitions.iter().map(|(_, path)| path));
        needed.find(|path| schema.field_by_name_case_insensitive(path).is_none())
    }

    /// With `is_primary`, no part of the key is ever null.
    pub fn creation(
        &self,
        name: &str,
        mut columns: Vec<NestedFieldRef>,
        (key, is_primary): (&[String], bool),
    ) -> Result<TableCreation, String> {
        let (mut properties, mut identifiers) = (self.properties.clone(), Vec::new());
        let key_column = |name: &String| {
            position(&columns, name).ok_or_else(|| format!("the key `{name}` is inside a column: copy it to the top"))
        };
        let indexes = key.iter().map(key_column).collect::<Result<Vec<_>, _>>()?;
        let can_identify =
            |field: &NestedField| field.field_type.is_primitive() && !field.field_type.is_floating_type();
        if let Some(&index) = indexes.iter().find(|&&index| !can_identify(&columns[index])) {
            let NestedField { name, field_type, .. } = &*columns[index];
            return Err(format!(
                "the key `{name}` would be a {field_type}. Give it an exact type in the sink's `schema`"
            ));
        }
        if is_primary || indexes.iter().all(|&index| columns[index].required) {
            for index in indexes {
                columns[index] = NestedField { required: true, ..NestedField::clone(&columns[index]) }.into();
                identifiers.push(columns[index].id);
            }
        } else {
            properties.insert(KEY_PROPERTY.into(), serde_json::Value::from(key).to_string());
        }
        let schema = Schema::builder().with_fields(columns).with_identifier_field_ids(identifiers).build();
        let schema = schema.map_err(|error| error.message().to_owned())?;
        let table = TableCreation::builder().name(name.to_owned()).partition_spec(self.spec(schema.clone())?);
        Ok(table.schema(schema).properties(properties).format_version(self.version).build())
    }

    fn spec(&self, schema: Schema) -> Result<PartitionSpec, String> {
        let mut spec = PartitionSpec::builder(schema.clone());
        for (transform, path) in &self.partitions {
            let column =
                schema.field_by_name_case_insensitive(path).and_then(|field| schema.name_by_field_id(field.id));
            let column = column.unwrap_or(path);
            let suffix = match transform {
                Transform::Identity => String::new(),
                Transform::Bucket(_) => "_bucket".into(),
                Transform::Truncate(_) => "_trunc".into(),
                other => format!("_{other}"),
            };
            // Manifests have it as a name in Avro.
            let name = column.replace(|own: char| !own.is_ascii_alphanumeric(), "_");
            let prefix = if name.starts_with(|first: char| first.is_ascii_digit()) { "_" } else { "" };
            let added = spec.add_partition_field(column, format!("{prefix}{name}{suffix}"), *transform);
            spec = added
                .map_err(|error| format!("it cannot be partitioned by {transform} of `{path}`: {}", error.message()))?;
        }
        let spec = spec.build().map_err(|error| error.message().to_owned())?;
        crate::layout::check_spec(&spec, &schema).map(|()| spec)
    }
}

/// Reads a type, and any `not null` after it. `earlier` are the field's siblings.
fn field(
    ids: &mut Ids,
    earlier: &[NestedFieldRef],
    name: &str,
    text: &str,
    depth: usize,
) -> Result<NestedFieldRef, String> {
    if name.is_empty() || position(earlier, name).is_some() {
        return Err(format!("the name `{name}` is empty, or there twice"));
    }
    let is_required = text.trim_end().to_ascii_lowercase().ends_with(" not null");
    let kind = kind(ids, &text[..text.trim_end().len() - if is_required { " not null".len() } else { 0 }], depth)?;
    Ok(NestedField { required: is_required, ..NestedField::clone(&ids.field(name, kind)) }.into())
}

fn kind(ids: &mut Ids, text: &str, depth: usize) -> Result<Type, String> {
    if depth > MAX_DEPTH {
        return Err(format!("it is nested more than {MAX_DEPTH} deep"));
    }
    let unknown = || spelling::unknown("type", text.trim(), TYPES);
    let (name, parts) = call(text).ok_or_else(unknown)?;
    let number = |text: &str| text.parse::<u32>().map_err(|_| unknown());
    Ok(match (&*name, &parts[..]) {
        ("list" | "array", [items]) => {
            let items = kind(ids, items, depth + 1)?;
            ids.list(items)
        }
        ("map", [keys, values]) => {
            let (keys, values) = (kind(ids, keys, depth + 1)?, kind(ids, values, depth + 1)?);
            keys.is_primitive()
                .then(|| ids.map(keys, values))
                .ok_or("a map's keys are names in JSON, so they cannot be nested")?
        }
        ("struct", [_, ..]) => {
            let mut fields = Vec::new();
            for part in parts {
                let (name, text) = part.split_once(':').ok_or_else(unknown)?;
                fields.push(field(ids, &fields, name.trim(), text, depth + 1)?);
            }
            StructType::new(fields).into()
        }
        ("decimal", [precision, scale]) => match (number(precision)?, number(scale)?) {
            (precision @ 1..=38, scale) if scale <= precision => PrimitiveType::Decimal { precision, scale }.into(),
            _ => return Err("a decimal has from 1 to 38 digits, and no more than those after its point".into()),
        },
        ("fixed", [size]) => match number(size)? {
            size @ 1..=65_536 => PrimitiveType::Fixed(size.into()).into(),
            _ => return Err("a fixed has from 1 to 65,536 bytes".into()),
        },
        ("bigint", []) => PrimitiveType::Long.into(),
        ("integer", []) => PrimitiveType::Int.into(),
        (_, []) if TYPES.contains(&&*name) => {
            serde_json::from_value::<PrimitiveType>(name.into()).map_err(|_| unknown())?.into()
        }
        _ => return Err(unknown()),
    })
}

fn partition(text: &str) -> Result<(Transform, String), String> {
    let unknown = || format!("expected a column, or a transform such as day(ts) or bucket(16, id), found `{text}`");
    let (name, parts) = call(text).filter(|_| !text.trim().is_empty()).ok_or_else(unknown)?;
    let width = |text: &str| text.parse().ok().filter(|width| (1..=i32::MAX as u32).contains(width));
    // Spark writes `days(ts)`, and Trino `bucket(id, 16)`.
    let (transform, column) = match (name.trim_end_matches('s'), &parts[..]) {
        (_, []) => (Transform::Identity, text.trim()),
        (name @ ("identity" | "year" | "month" | "day" | "hour" | "void"), [column]) => {
            (name.parse().map_err(|_| unknown())?, *column)
        }
        (name @ ("bucket" | "truncate"), [first, second]) => {
            let (width, column) =
                width(first).zip(Some(*second)).or(width(second).zip(Some(*first))).ok_or_else(unknown)?;
            (if name == "bucket" { Transform::Bucket(width) } else { Transform::Truncate(width) }, column)
        }
        (name, _) if TRANSFORMS.contains(&name) => return Err(unknown()),
        _ => return Err(spelling::unknown("transform", &name, TRANSFORMS)),
    };
    Ok((transform, column.to_owned()))
}

/// Takes `name(a, b)` apart, with brackets of any kind or none. The name comes in lower case.
fn call(text: &str) -> Option<(String, Vec<&str>)> {
    let Some((name, rest)) = text.split_once(['(', '<', '[']) else {
        return Some((text.trim().to_lowercase(), Vec::new()));
    };
    let mut depth = 0;
    let is_separator = |own: char| {
        depth += i32::from("(<[".contains(own)) - i32::from(")>]".contains(own));
        own == ',' && depth == 0
    };
    let parts = rest.trim_end().strip_suffix([')', '>', ']'])?.split(is_separator).map(str::trim).collect();
    Some((name.trim().to_lowercase(), parts))
}
