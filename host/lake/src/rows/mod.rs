//! JSON objects as Arrow's columns, in one pass over their text.

mod builder;
mod packed;
mod plain;
mod times;
mod usual;

use arrow_array::{RecordBatch, StructArray};
use arrow_schema::DataType;
use builder::Builder;
use hashbrown::HashMap;
use iceberg::{
    Error, ErrorKind,
    arrow::type_to_arrow_type,
    spec::{NestedField, NestedFieldRef, PrimitiveType, StructType, Type},
};
pub use packed::{Packed, Packer};
pub use plain::Plain;
use weir_core::pipeline::TimeRules;
use weir_formats::{
    json::{self, Scanner},
    schema::Misfit,
};

/// One of a table's fields, ready to be filled.
pub struct Column {
    name: String,
    /// Its name in quotes and a colon, as a record is likely to have it.
    opening: Vec<u8>,
    /// If they are few enough, a comma and those bytes as a number, with its mask.
    short_opening: Option<(u128, u128)>,
    is_required: bool,
    /// As JSON, for a record that leaves it out.
    default: Option<Vec<u8>>,
    data_type: DataType,
    form: Form,
    /// A struct's fields, a list's items, or a map's keys and values.
    children: Vec<Column>,
}

enum Form {
    Plain(Box<Plain>),
    /// Its fields by their names, and by those in lower case.
    Struct {
        by_name: HashMap<Vec<u8>, usize>,
        ignores_others: bool,
    },
    List,
    Map,
}

impl Column {
    pub fn of_row(fields: &[NestedFieldRef], time: &TimeRules) -> iceberg::Result<Self> {
        Self::new(&NestedField::required(0, "", StructType::new(fields.to_vec()).into()), "", time)
    }

    /// The same for some fields of rows that have more.
    pub fn of_key(fields: &[NestedFieldRef], time: &TimeRules) -> iceberg::Result<Self> {
        let mut column = Self::of_row(fields, time)?;
        if let Form::Struct { ignores_others, .. } = &mut column.form {
            *ignores_others = true;
        }
        Ok(column)
    }

    fn new(field: &NestedField, path: &str, time: &TimeRules) -> iceberg::Result<Self> {
        let unsupported = |what: &str| {
            Err(Error::new(
                ErrorKind::FeatureUnsupported,
                format!("the column `{path}` {what}, which Weir cannot write"),
            ))
        };
        let (form, children) = match &*field.field_type {
            Type::Primitive(kind) => (Form::Plain(Plain::new(kind, path, time).into()), Vec::new()),
            Type::Struct(own) => {
                let names = || own.fields().iter().map(|field| &field.name).zip(0..);
                let folded = names().map(|(name, index)| (name.to_lowercase().into(), index));
                let by_name = folded.chain(names().map(|(name, index)| (name.clone().into(), index))).collect();
                (Form::Struct { by_name, ignores_others: false }, own.fields().to_vec())
            }
            Type::List(list) => (Form::List, vec![list.element_field.clone()]),
            Type::Map(map) if !map.key_field.field_type.is_primitive() => {
                return unsupported("is a map with nested keys");
            }
            Type::Map(map) => (Form::Map, vec![map.key_field.clone(), map.value_field.clone()]),
            Type::Variant(_) => return unsupported("is a variant"),
        };
        let default = match (&field.write_default, &*field.field_type) {
            (None, _) => None,
            // Iceberg spells these otherwise in JSON.
            (_, Type::Primitive(PrimitiveType::Binary | PrimitiveType::Fixed(_))) => {
                return unsupported("has bytes as its default");
            }
            (Some(default), kind) => Some(default.clone().try_into_json(kind)?.to_string().into()),
        };
        let mut opening = Vec::new();
        json::write_text(&field.name, &mut opening);
        opening.push(b':');
        let short_opening = (opening.len() < 16).then(|| {
            let bytes = opening.iter().rfold(0, |bytes, &byte| bytes << 8 | u128::from(byte));
            (bytes << 8 | u128::from(b','), u128::MAX >> (8 * (15 - opening.len())))
        });
        let child =
            |child: &NestedFieldRef| Self::new(child, format!("{path}.{}", child.name).trim_start_matches('.'), time);
        Ok(Self {
            name: field.name.clone(),
            is_required: field.required,
            data_type: type_to_arrow_type(&field.field_type)?,
            children: children.iter().map(child).collect::<Result<_, _>>()?,
            opening,
            short_opening,
            default,
            form,
        })
    }

    /// Of a struct's field.
    pub fn position(&self, name: &[u8]) -> Option<usize> {
        let Form::Struct { by_name, .. } = &self.form else { return None };
        by_name.get(name).or_else(|| by_name.get(String::from_utf8_lossy(name).to_lowercase().as_bytes())).copied()
    }
}

pub struct Rows<'c>(Builder<'c>);

impl<'c> Rows<'c> {
    pub fn new(row: &'c Column, capacity: usize) -> Self {
        Self(Builder::new(row, capacity))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Checks a row and adds it, or after an error nothing. The fields `absent` get no value, whatever the row has.
    #[inline]
    pub fn push(&mut self, row: &[u8], absent: &[String]) -> Result<(), Misfit> {
        let (before, mut scanner) = (self.len(), Scanner::new(row)?);
        if scanner.peek() != b'{' {
            return Err(Misfit::new("is no object, as a table's row must be"));
        }
        let pushed = self.0.push_struct(&mut scanner, absent).and_then(|()| Ok(scanner.end()?));
        pushed.inspect_err(|_| self.0.truncate(before))
    }

    pub fn finish(self) -> RecordBatch {
        StructArray::from(self.0.finish()).into()
    }
}

#[cfg(test)]
mod tests {
    use iceberg::spec::{ListType, MapType};

    use super::*;

    #[test]
    fn a_damaged_row_is_taken_only_if_it_is_json_and_leaves_nothing_if_not() {
        let field = |id, name: &str, kind: Type| NestedFieldRef::new(NestedField::optional(id, name, kind));
        let [text, long, double] = [PrimitiveType::String, PrimitiveType::Long, PrimitiveType::Double].map(Type::from);
        let key = NestedField::map_key_element(8, text.clone()).into();
        let fields = [
            field(1, "n", long.clone()),
            field(2, "s", StructType::new(vec![field(3, "t", text.clone()), field(4, "d", double)]).into()),
            field(5, "l", Type::List(ListType::new(field(6, "element", long)))),
            field(7, "m", Type::Map(MapType::new(key, field(9, "value", text)))),
        ];
        let column = Column::of_row(&fields, &TimeRules::default()).unwrap();
        let sound = br#"{"n":-10,"s":{"t":"a\n","d":0.5},"l":[1,null,20],"m":{"k":"v","":[2]},"o":null}"#;
        let (mut rows, mut taken, mut random) = (Rows::new(&column, 0), 0, fastrand::Rng::with_seed(1));
        for _ in 0..50_000 {
            let mut row = sound.to_vec();
            for _ in 0..random.usize(1..3) {
                let (at, byte) = (random.usize(..row.len()), random.choice(b"{}[],:\"\\ 01-.en\xff"));
                row.splice(at..at + random.usize(..2), byte.copied().filter(|_| random.bool()));
            }
            if rows.push(&row, &[]).is_ok() {
                assert_eq!(json::validate(&row), Ok(()), "{}", row.escape_ascii());
                taken += 1;
            }
        }
        assert!(taken > 5000 && rows.finish().num_rows() == taken);
    }
}
