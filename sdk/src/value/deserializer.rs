//! A serde deserializer for one value. Unlike serde_json's it keeps every digit for a `Decimal` or a
//! `String`, and reads numbers from text.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{
        Error as _, IntoDeserializer, MapAccess, Visitor,
        value::{Error, MapAccessDeserializer, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use serde_json::value::RawValue;
use weir_wit::{Cell, Kind};

use super::Value;

pub(crate) struct ValueDeserializer<'a> {
    kind: Kind,
    /// Owned only for a nested string that had escapes.
    bytes: Cow<'a, [u8]>,
}

impl<'a> Value<'a> {
    #[inline]
    pub(crate) fn deserializer(self) -> ValueDeserializer<'a> {
        ValueDeserializer { kind: self.0.kind, bytes: Cow::Borrowed(self.0.bytes) }
    }
}

impl<'a> ValueDeserializer<'a> {
    fn nested(json: &'a RawValue) -> Result<Self, Error> {
        let json = json.get();
        let (kind, text) = match json.as_bytes()[0] {
            b'"' if json.contains('\\') => {
                let text: String = serde_json::from_str(json).map_err(Error::custom)?;
                return Ok(Self { kind: Kind::Text, bytes: Cow::Owned(text.into_bytes()) });
            }
            b'"' => (Kind::Text, &json[1..json.len() - 1]),
            b'{' | b'[' => (Kind::Json, json),
            b't' | b'f' => (Kind::Bool, json),
            b'n' => (Kind::Null, ""),
            _ => (Kind::Number, json),
        };
        Ok(Self { kind, bytes: Cow::Borrowed(text.as_bytes()) })
    }

    fn mismatch(&self, expected: &dyn fmt::Display) -> Error {
        Error::custom(format_args!("expected {expected}, found {}", Value(Cell::new(self.kind, &self.bytes))))
    }

    #[inline]
    fn parse<T: std::str::FromStr>(&self) -> Option<T> {
        str::from_utf8(&self.bytes).ok()?.parse().ok()
    }

    fn container(&self, opening: u8) -> Option<&'a [u8]> {
        match self.bytes {
            Cow::Borrowed(json) if self.kind == Kind::Json && json.first() == Some(&opening) => Some(json),
            _ => None,
        }
    }

    fn members(json: &'a [u8]) -> Result<impl MapAccess<'a, Error = Error>, Error> {
        let Members(members) = serde_json::from_slice(json).map_err(Error::custom)?;
        let nested = |(name, value)| Ok((Self::nested(name)?, Self::nested(value)?));
        Ok(MapDeserializer::new(members.into_iter().map(nested).collect::<Result<Vec<_>, Error>>()?.into_iter()))
    }

    fn visit_text<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.bytes {
            Cow::Borrowed(bytes) => {
                visitor.visit_borrowed_str(str::from_utf8(bytes).map_err(|_| self.mismatch(&"text"))?)
            }
            Cow::Owned(bytes) => visitor.visit_string(String::from_utf8(bytes).map_err(Error::custom)?),
        }
    }
}

macro_rules! from_text {
    ($($method:ident $visit:ident $expected:literal)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.parse().ok_or_else(|| self.mismatch(&$expected))?)
        }
    )*};
}

impl<'a> Deserializer<'a> for ValueDeserializer<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Some(json) = self.container(b'{') {
            return visitor.visit_map(Self::members(json)?);
        }
        if let Some(json) = self.container(b'[') {
            let items: Vec<&RawValue> = serde_json::from_slice(json).map_err(Error::custom)?;
            let items = items.into_iter().map(Self::nested).collect::<Result<Vec<_>, _>>()?;
            return SeqDeserializer::new(items.into_iter()).deserialize_any(visitor);
        }
        match self.kind {
            Kind::Missing | Kind::Null => visitor.visit_unit(),
            Kind::Bool => self.deserialize_bool(visitor),
            Kind::Number if self.parse::<u64>().is_some() => self.deserialize_u64(visitor),
            Kind::Number if self.parse::<i64>().is_some() => self.deserialize_i64(visitor),
            Kind::Number => self.deserialize_f64(visitor),
            Kind::Bytes if str::from_utf8(&self.bytes).is_err() => self.deserialize_bytes(visitor),
            Kind::Text | Kind::Json | Kind::Bytes => self.visit_text(visitor),
        }
    }

    from_text! {
        deserialize_bool visit_bool "true or false"
        deserialize_i8 visit_i64 "a whole number"
        deserialize_i16 visit_i64 "a whole number"
        deserialize_i32 visit_i64 "a whole number"
        deserialize_i64 visit_i64 "a whole number of 64 bits"
        deserialize_i128 visit_i128 "a whole number of 128 bits"
        deserialize_u8 visit_u64 "a whole number, not negative"
        deserialize_u16 visit_u64 "a whole number, not negative"
        deserialize_u32 visit_u64 "a whole number, not negative"
        deserialize_u64 visit_u64 "a whole number of 64 bits, not negative"
        deserialize_u128 visit_u128 "a whole number of 128 bits, not negative"
        deserialize_f32 visit_f64 "a number"
        deserialize_f64 visit_f64 "a number"
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.kind {
            Kind::Missing | Kind::Null | Kind::Json => Err(self.mismatch(&(&visitor as &dyn serde::de::Expected))),
            _ => self.visit_text(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_bytes<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.bytes {
            _ if self.kind.is_null() => Err(self.mismatch(&(&visitor as &dyn serde::de::Expected))),
            Cow::Borrowed(bytes) => visitor.visit_borrowed_bytes(bytes),
            Cow::Owned(bytes) => visitor.visit_byte_buf(bytes),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.kind.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        match self.container(b'{') {
            Some(json) => visitor.visit_enum(MapAccessDeserializer::new(Self::members(json)?)),
            None if self.kind.is_null() => Err(self.mismatch(&(&visitor as &dyn serde::de::Expected))),
            None => visitor.visit_enum(String::from_utf8_lossy(&self.bytes).into_deserializer()),
        }
    }

    fn deserialize_unit<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! { <W: Visitor<'a>> char unit_struct seq tuple tuple_struct map struct identifier }
}

impl<'a> IntoDeserializer<'a> for ValueDeserializer<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// An object's names and values, in order.
struct Members<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
