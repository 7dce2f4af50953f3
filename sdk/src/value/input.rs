//! Finds which fields an operator's `Input` type reads, and builds it from a row.

use serde::{
    Deserialize, Deserializer,
    de::{
        DeserializeSeed, Error as _, MapAccess, Visitor,
        value::{BorrowedStrDeserializer, Error},
    },
    forward_to_deserialize_any,
};
use weir_wit::{Kind, batch::Batch};

use super::Value;

#[derive(Clone, Copy)]
pub(crate) enum InputShape {
    Struct(&'static [&'static str]),
    WholeValue,
}

impl InputShape {
    pub fn of<'a, T: Deserialize<'a>>() -> Self {
        let mut shape = Self::WholeValue;
        // The probe always fails, once it has seen what the type asks for.
        let _ = T::deserialize(Probe(&mut shape));
        shape
    }

    pub fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Struct(fields) => fields,
            Self::WholeValue => &["$value"],
        }
    }

    /// A row of a batch in which the fields start at `column`.
    #[inline]
    pub fn row<'a, 'b>(self, batch: &'b Batch<'a>, column: usize, row: usize) -> Row<'a, 'b> {
        Row { batch, fields: self.fields(), column, row }
    }
}

struct Probe<'s>(&'s mut InputShape);

impl<'a> Deserializer<'a> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("probed"))
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = InputShape::Struct(fields);
        self.deserialize_any(visitor)
    }

    fn deserialize_unit<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", &[], visitor)
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>> bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

pub(crate) struct Row<'a, 'b> {
    batch: &'b Batch<'a>,
    /// The fields not yet read; the first is in `column`.
    fields: &'static [&'static str],
    column: usize,
    row: usize,
}

impl<'a> Row<'a, '_> {
    #[inline]
    fn current(&self) -> Value<'a> {
        Value(self.batch.cell(self.column, self.row))
    }

    #[inline]
    fn step(&mut self) {
        self.fields = &self.fields[1..];
        self.column += 1;
    }
}

macro_rules! from_whole_value {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'a>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            self.current().deserializer().$method($($argument,)* visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for Row<'a, '_> {
    type Error = Error;

    #[inline]
    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self)
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    from_whole_value! {
        deserialize_any() deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>> bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char unit_struct seq tuple tuple_struct
        map identifier ignored_any
    }
}

impl<'a> MapAccess<'a> for Row<'a, '_> {
    type Error = Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        while let Some(field) = self.fields.first() {
            if self.current().kind() != Kind::Missing {
                return seed.deserialize(BorrowedStrDeserializer::new(field)).map(Some);
            }
            self.step();
        }
        Ok(None)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (field, value) = (self.fields[0], self.current());
        self.step();
        seed.deserialize(value.deserializer()).map_err(|error| Error::custom(format_args!("`{field}`: {error}")))
    }
}
