//! The types that Avro, Protobuf and Debezium give a record's fields, as Iceberg's.

use iceberg::spec::{PrimitiveType, StructType, Type};
use weir_core::{
    batch::Batch,
    format::Side,
    schema::{Integer, Meaning, Member, Node, NodeId, Schema, Shape, Wire},
};
use weir_formats::{debezium, schema::connect_name};

use super::{Ids, MAX_DEPTH, Types, position};

/// Types that refer to each other can be far larger written out.
const MOST_FIELDS: i32 = 2000;

/// A type in the schema that a record came in.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    schema: &'a Schema,
    node: NodeId,
}

impl<'a> Source<'a> {
    /// Of the record's row.
    pub fn of(batch: &'a Batch, record: u32) -> Option<Self> {
        let form = batch.form(record)?;
        let schema = &*batch.schemas[usize::from(form.part(Side::Value).schema?)];
        Some(Self { schema, node: if form.read_op.is_some() { debezium::row_type(schema)? } else { schema.root } })
    }

    /// None for a union of several types.
    fn only(self) -> Option<(NodeId, &'a Node)> {
        let mut branches = self.schema.branches(&self.node).iter().filter(|&&branch| !self.schema.is_null(branch));
        branches.next().filter(|_| branches.next().is_none()).map(|&id| (id, &self.schema.nodes[id]))
    }

    pub fn members(self) -> impl Iterator<Item = (&'a str, Self)> {
        let members: &[Member] = match self.only() {
            Some((_, Node { shape: Shape::Record(members), meaning: Meaning::Plain, .. })) => members,
            _ => &[],
        };
        members.iter().map(move |member| (&*member.name, Self { node: member.node, ..self }))
    }

    pub fn member(self, name: &str) -> Option<Self> {
        self.members().find(|(own, _)| *own == name).map(|(_, member)| member)
    }

    /// Of an array's items, or a map's values.
    pub fn inner(self) -> Option<Self> {
        let (Shape::Array(node) | Shape::Map(_, node)) = self.only()?.1.shape else { return None };
        Some(Self { node, ..self })
    }

    /// Text holds what the table has no type for. None if it has only null. `within` are the records around it.
    pub(super) fn kind(self, ids: &mut Ids, types: Types, within: &[NodeId]) -> Option<Type> {
        use PrimitiveType::*;
        self.schema.not_null(self.node)?;
        let is_unfolded =
            |(id, _): &(NodeId, _)| !within.contains(id) && within.len() < MAX_DEPTH / 2 && ids.0 < MOST_FIELDS;
        let Some((id, node)) = self.only().filter(is_unfolded) else { return Some(String.into()) };
        let within = &[within, &[id]].concat();
        let plain = match (node.meaning, &node.shape) {
            (Meaning::ScaledDecimal | Meaning::WellKnown, _) => String,
            (Meaning::Time { .. } | Meaning::Uuid, _) if types == Types::Hudi => String,
            (Meaning::Decimal { scale, precision }, _) => match (precision.unwrap_or(38), u64::try_from(scale)) {
                (digits @ 1..=38, Ok(scale)) if scale <= digits => {
                    Decimal { precision: digits as u32, scale: scale as u32 }
                }
                _ => String,
            },
            (Meaning::Date, _) => Date,
            (Meaning::Time { .. }, _) => Time,
            (Meaning::Timestamp { unit, is_utc }, _) => match (types == Types::IcebergWithNanos && unit < 1000, is_utc)
            {
                (false, false) => Timestamp,
                (false, true) => Timestamptz,
                (true, false) => TimestampNs,
                (true, true) => TimestamptzNs,
            },
            (Meaning::Uuid, _) => Uuid,
            (_, Shape::Text) if connect_name(node) == "io.debezium.time.ZonedTimestamp" => Timestamptz,
            (_, Shape::Bool) => Boolean,
            (_, Shape::Integer(Integer { wire: Wire::Message, .. })) => String,
            (_, Shape::Integer(Integer { bits: 64, is_signed: false, .. })) => Decimal { precision: 20, scale: 0 },
            (_, Shape::Integer(integer)) if integer.holds(i128::from(i32::MAX) + 1) => Long,
            (_, Shape::Integer(_)) => Int,
            (_, Shape::Float) => Float,
            (_, Shape::Double) => Double,
            (_, Shape::Fixed(size @ 1..=65_536)) if types != Types::Hudi => Fixed(*size as u64),
            (_, Shape::Bytes | Shape::Fixed(_)) => Binary,
            (_, Shape::Null | Shape::Text | Shape::Enum(_) | Shape::Union(_)) => String,
            (_, Shape::Array(_)) => return self.inner()?.kind(ids, types, within).map(|items| ids.list(items)),
            (_, Shape::Map(keys, _)) => {
                let keys = Self { node: *keys, ..self }
                    .kind(ids, types, within)
                    .filter(|keys| keys.is_primitive() && types != Types::Hudi);
                let values = self.inner()?.kind(ids, types, within)?;
                return Some(ids.map(keys.unwrap_or(String.into()), values));
            }
            (_, Shape::Record(_)) => {
                let mut fields = Vec::new();
                for (name, member) in self.members() {
                    if position(&fields, name).is_none() {
                        fields.extend(member.kind(ids, types, within).map(|kind| ids.field(name, kind)));
                    }
                }
                return (!fields.is_empty()).then(|| StructType::new(fields).into());
            }
        };
        Some(plain.into())
    }
}
