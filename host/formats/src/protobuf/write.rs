use jiff::{SignedDuration, civil};
use prost_reflect::{DynamicMessage, prost::Message};
use weir_core::schema::{Integer, Meaning, Member, Node, NodeId, Schema, Shape, Wire};

use super::{DELIMITED, VARINT, bare_wire_type, well_known, wire_type};
use crate::{
    MAX_DEPTH,
    json::Json,
    scalar::{self, DAY, Fit, SECOND, Scalar},
    schema::{Misfit, match_members},
    varint,
};

pub fn encode(schema: &Schema, json: &Json, fit: Fit, out: &mut Vec<u8>) -> Result<(), Misfit> {
    Writer { schema, fit, out }.bare(schema.root, json, 0)
}

struct Writer<'a> {
    schema: &'a Schema,
    fit: Fit,
    out: &'a mut Vec<u8>,
}

impl Writer<'_> {
    fn message(
        &mut self,
        members: &[Member],
        json: &[(std::borrow::Cow<str>, Json)],
        depth: usize,
    ) -> Result<(), Misfit> {
        // Protobuf writes these as nothing, with a field or without.
        let is_nothing =
            |json: &Json| matches!(json, Json::Null) || matches!(json, Json::Array(items) if items.is_empty());
        let mut oneofs = Vec::new();
        for (member, value) in members.iter().zip(match_members(members, json, is_nothing)?) {
            let node = self.schema.not_null(member.node).unwrap_or(member.node);
            let takes_null = self.schema.nodes[node].name.as_deref() == Some("google.protobuf.Value");
            let Some(value) = value.filter(|&value| *value != Json::Null || takes_null && member.oneof.is_some())
            else {
                continue;
            };
            // An earlier schema took it as nothing, so one that has since given the name a type must too.
            if self.fit == Fit::Exact && is_nothing(value) && self.schema.nodes[node].meaning != Meaning::WellKnown {
                continue;
            }
            if let Some(oneof) = &member.oneof {
                if oneofs.contains(&oneof) {
                    return Err(Misfit::new(format_args!("is the second of the oneof `{oneof}`")).within(&member.name));
                }
                oneofs.push(oneof);
            }
            self.field(member.number, node, value, depth).map_err(|why| why.within(&member.name))?;
        }
        Ok(())
    }

    fn field(&mut self, number: u32, id: NodeId, json: &Json, depth: usize) -> Result<(), Misfit> {
        match (&self.schema.nodes[id].shape, json) {
            (Shape::Array(node), Json::Array(items))
                if wire_type(&self.schema.nodes[*node]) == DELIMITED || items.is_empty() =>
            {
                items.iter().try_for_each(|item| self.field(number, *node, item, depth))
            }
            (Shape::Array(node), Json::Array(items)) => {
                self.delimited(number, |writer| items.iter().try_for_each(|item| writer.bare(*node, item, depth)))
            }
            (Shape::Map(keys, values), Json::Object(entries)) => entries.iter().try_for_each(|(name, value)| {
                let entry = |writer: &mut Self| {
                    Writer { fit: Fit::Lenient, schema: writer.schema, out: writer.out }.field(
                        1,
                        *keys,
                        &Json::Text(name.clone()),
                        depth,
                    )?;
                    writer.field(2, *values, value, depth)
                };
                self.delimited(number, entry).map_err(|why| why.within(name))
            }),
            _ => match wire_type(&self.schema.nodes[id]) {
                DELIMITED => self.delimited(number, |writer| writer.bare(id, json, depth)),
                wire_type => {
                    self.tag(number, wire_type);
                    self.bare(id, json, depth)
                }
            },
        }
    }

    /// With no tag and no length.
    fn bare(&mut self, id: NodeId, json: &Json, depth: usize) -> Result<(), Misfit> {
        let (node, misfit) = (&self.schema.nodes[id], || Misfit::of(self.schema, id, json));
        match (node.meaning, &node.shape, json) {
            _ if depth > MAX_DEPTH => return Err(Misfit::new("is nested more than 100 deep")),
            (Meaning::Plain, Shape::Record(members), Json::Object(given)) => self.message(members, given, depth + 1)?,
            (Meaning::WellKnown, ..) => {
                let mut text = Vec::new();
                json.write(&mut text);
                let message =
                    DynamicMessage::deserialize(well_known(node), &mut serde_json::Deserializer::from_slice(&text));
                self.out.extend(
                    message.map_err(|error| Misfit::new(format_args!("is not of its type: {error}")))?.encode_to_vec(),
                );
            }
            (Meaning::Date, _, Json::Object(_)) => {
                let part =
                    |name| if let Some(Json::Number(digits)) = json.get(name) { digits.parse().ok() } else { None };
                self.integers(
                    &["year", "month", "day"].into_iter().map(part).collect::<Option<Vec<_>>>().ok_or_else(misfit)?,
                );
            }
            // A symbol that the schema does not know yet.
            (_, Shape::Enum(_), Json::Number(digits)) => {
                varint::write(digits.parse::<i32>().map_err(|_| misfit())? as u64, self.out)
            }
            _ => {
                let scalar = scalar::convert(node, json, self.fit).ok_or_else(misfit)?;
                self.scalar_or_message(node, scalar).ok_or_else(|| Misfit::of(self.schema, id, json))?;
            }
        }
        Ok(())
    }

    /// None for a time that the message cannot hold.
    fn scalar_or_message(&mut self, node: &Node, scalar: Scalar) -> Option<()> {
        match (node.meaning, scalar) {
            (Meaning::Timestamp { .. }, Scalar::Integer(nanos)) => {
                self.integers(&[nanos.div_euclid(SECOND), nanos.rem_euclid(SECOND)])
            }
            (Meaning::Time { .. }, Scalar::Integer(nanos)) => {
                let seconds = (0..=DAY).contains(&nanos).then_some(nanos / SECOND)?;
                self.integers(&[seconds / 3600, seconds / 60 % 60, seconds % 60, nanos % SECOND]);
            }
            (Meaning::Date, Scalar::Integer(days)) => {
                let date = civil::date(1970, 1, 1)
                    .checked_add(SignedDuration::from_hours(i64::from(i32::try_from(days).ok()?) * 24))
                    .ok()?;
                self.integers(&[date.year().into(), date.month().into(), date.day().into()]);
            }
            (_, Scalar::Decimal(bytes, scale)) => {
                self.wrapped(&Shape::Bytes, Scalar::Bytes(bytes));
                self.integers(&[0, 0, scale.into()]);
            }
            (Meaning::Wrapper, scalar) => self.wrapped(&node.shape, scalar),
            (_, scalar) => self.scalar(&node.shape, scalar),
        }
        Some(())
    }

    /// As the field 1.
    fn wrapped(&mut self, shape: &Shape, scalar: Scalar) {
        self.tag(1, bare_wire_type(shape));
        match &scalar {
            Scalar::Text(text) => varint::write(text.len() as u64, self.out),
            Scalar::Bytes(bytes) => varint::write(bytes.len() as u64, self.out),
            _ => {}
        }
        self.scalar(shape, scalar);
    }

    fn scalar(&mut self, shape: &Shape, scalar: Scalar) {
        match (scalar, shape) {
            (Scalar::Bool(flag), _) => self.out.push(flag.into()),
            (Scalar::Integer(number), Shape::Integer(Integer { wire: Wire::Zigzag, .. })) => {
                varint::write_signed(number as i64, self.out)
            }
            (Scalar::Integer(number), Shape::Integer(Integer { wire: Wire::Fixed, bits, .. })) => {
                self.out.extend_from_slice(&number.to_le_bytes()[..usize::from(bits / 8)]);
            }
            (Scalar::Integer(number), _) => varint::write(number as u64, self.out),
            (Scalar::Float(number), Shape::Float) => self.out.extend((number as f32).to_le_bytes()),
            (Scalar::Float(number), _) => self.out.extend(number.to_le_bytes()),
            (Scalar::Text(text), _) => self.out.extend_from_slice(text.as_bytes()),
            (Scalar::Bytes(bytes) | Scalar::Decimal(bytes, _), _) => self.out.extend(bytes),
            (Scalar::Null, _) => {}
        }
    }

    /// As the fields from 1 on.
    fn integers(&mut self, integers: &[i128]) {
        for (number, &integer) in (1..).zip(integers).filter(|(_, integer)| **integer != 0) {
            self.tag(number, VARINT);
            varint::write(integer as u64, self.out);
        }
    }

    fn tag(&mut self, number: u32, wire_type: u64) {
        varint::write(u64::from(number) << 3 | wire_type, self.out);
    }

    fn delimited(&mut self, number: u32, write: impl FnOnce(&mut Self) -> Result<(), Misfit>) -> Result<(), Misfit> {
        self.tag(number, DELIMITED);
        // Most lengths take one byte.
        self.out.push(0);
        let start = self.out.len();
        write(self)?;
        match self.out.len() - start {
            length @ ..0x80 => self.out[start - 1] = length as u8,
            length => {
                let mut prefix = Vec::new();
                varint::write(length as u64, &mut prefix);
                self.out.splice(start - 1..start, prefix);
            }
        }
        Ok(())
    }
}
