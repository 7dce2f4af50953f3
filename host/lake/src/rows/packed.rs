//! A key or a partition as bytes, which stay the same when an integer or a decimal is widened.
//!
//! Each value is its length plus one, or zero for null, and then Iceberg's own binary form of it. But integers always take
//! 8 bytes and decimals 16.

use arrow_array::{Array, ArrayRef, cast::AsArray};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use iceberg::spec::{Datum, Literal, PrimitiveLiteral, PrimitiveType, Struct, StructType};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weir_wit::key::{read_varint, write_varint};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Packed(pub SmallVec<u8, 16>);

/// Packs the rows of some columns, none of them nested.
pub struct Packer {
    columns: Vec<(ArrayRef, ArrayData)>,
    scratch: Vec<u8>,
}

impl Packer {
    pub fn new(columns: impl IntoIterator<Item = ArrayRef>) -> Self {
        Self {
            columns: columns.into_iter().map(|column| (column.clone(), column.to_data())).collect(),
            scratch: Vec::new(),
        }
    }

    pub fn pack(&mut self, row: usize) -> Packed {
        self.scratch.clear();
        for (column, data) in &self.columns {
            let mut put = |bytes: &[u8]| put(Some(bytes), &mut self.scratch);
            match data.data_type() {
                _ if data.is_null(row) => self.scratch.push(0),
                DataType::Boolean => put(&[column.as_boolean().value(row).into()]),
                DataType::Int32 | DataType::Date32 => put(&i64::from(data.buffer::<i32>(0)[row]).to_le_bytes()),
                DataType::Float32 => put(&data.buffer::<f32>(0)[row].to_le_bytes()),
                DataType::Decimal128(..) => put(&data.buffer::<i128>(0)[row].to_be_bytes()),
                DataType::Utf8 => put(column.as_string::<i32>().value(row).as_bytes()),
                DataType::Binary => put(column.as_binary::<i32>().value(row)),
                DataType::LargeBinary => put(column.as_binary::<i64>().value(row)),
                DataType::FixedSizeBinary(_) => put(column.as_fixed_size_binary().value(row)),
                // Longs, doubles, times and timestamps.
                _ => put(&data.buffer::<i64>(0)[row].to_le_bytes()),
            }
        }
        Packed(SmallVec::from(&self.scratch[..]))
    }
}

fn put(value: Option<&[u8]>, out: &mut Vec<u8>) {
    write_varint(out, value.map_or(0, |bytes| bytes.len() + 1));
    out.extend_from_slice(value.unwrap_or_default());
}

impl Packed {
    pub fn of_partition(partition: &Struct) -> Self {
        let mut out = Vec::new();
        for value in partition.iter() {
            let bytes = value.and_then(Literal::as_primitive_literal).map(|value| match value {
                PrimitiveLiteral::Boolean(flag) => vec![flag.into()],
                PrimitiveLiteral::Int(number) => i64::from(number).to_le_bytes().into(),
                PrimitiveLiteral::Long(number) => number.to_le_bytes().into(),
                PrimitiveLiteral::Float(number) => number.to_le_bytes().into(),
                PrimitiveLiteral::Double(number) => number.to_le_bytes().into(),
                PrimitiveLiteral::Int128(number) => number.to_be_bytes().into(),
                PrimitiveLiteral::UInt128(number) => number.to_be_bytes().into(),
                PrimitiveLiteral::String(text) => text.into(),
                PrimitiveLiteral::Binary(bytes) => bytes,
                PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => Vec::new(),
            });
            put(bytes.as_deref(), &mut out);
        }
        Self(out.into())
    }

    pub fn values(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || read_varint(&mut rest).map(|len| rest.split_off(..len.checked_sub(1)?)))
    }

    pub fn to_partition(&self, kind: &StructType) -> iceberg::Result<Struct> {
        let value = |(field, bytes): (&iceberg::spec::NestedFieldRef, Option<&[u8]>)| {
            let Some((bytes, kind)) = bytes.zip(field.field_type.as_primitive_type()) else { return Ok(None) };
            let bytes = if matches!(kind, PrimitiveType::Int | PrimitiveType::Date) { &bytes[..4] } else { bytes };
            Datum::try_from_bytes(bytes, kind.clone()).map(|datum| Some(datum.into()))
        };
        kind.fields().iter().zip(self.values()).map(value).collect()
    }
}

impl Serialize for Packed {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.into()))
    }
}
