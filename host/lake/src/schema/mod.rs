//! What columns a table is created with, and how they grow.

mod growth;
mod source;
mod wishes;

pub use growth::Growth;
use iceberg::spec::{FormatVersion, ListType, MapType, NestedField, NestedFieldRef, Type};
pub use source::Source;
use weir_core::table::TableSink;
pub use wishes::{DELETES_METADATA, KEY_PROPERTY, Wishes};

/// How deep a new column may be. A schema's JSON nests three times as deep, and parsers have their limits.
const MAX_DEPTH: usize = 20;

/// Which types, names and changes of type a table allows.
#[derive(Clone, Copy, PartialEq)]
pub enum Types {
    Iceberg,
    IcebergWithNanos,
    Hudi,
}

impl Types {
    pub fn of(sink: &TableSink, version: FormatVersion) -> Self {
        match version {
            _ if sink.hudi.is_some() => Self::Hudi,
            FormatVersion::V3 => Self::IcebergWithNanos,
            _ => Self::Iceberg,
        }
    }
}

/// Gives out the ids of new fields. It holds the last.
#[derive(Clone, Copy)]
struct Ids(i32);

impl Ids {
    fn field(&mut self, name: &str, kind: Type) -> NestedFieldRef {
        self.0 += 1;
        NestedField::optional(self.0, name, kind).into()
    }

    fn list(&mut self, items: Type) -> Type {
        ListType::new(self.field("element", items)).into()
    }

    fn map(&mut self, keys: Type, values: Type) -> Type {
        self.0 += 2;
        MapType::optional(self.0 - 1, keys, self.0, values).into()
    }
}

/// The field of this name, or else one that differs only in letter case.
pub fn position(fields: &[NestedFieldRef], name: &str) -> Option<usize> {
    fields.iter().position(|field| field.name == name).or_else(|| {
        let name = name.to_lowercase();
        fields.iter().position(|field| field.name.to_lowercase() == name)
    })
}
