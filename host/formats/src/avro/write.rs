use weir_core::schema::{Meaning, Member, Node, NodeId, Schema, Shape};

use crate::{
    MAX_DEPTH,
    json::Json,
    scalar::{self, Fit, Scalar},
    schema::{Misfit, match_members},
    varint,
};

/// How many branches of unions may be tried in vain. Nested unions of records could take exponential time.
const MOST_RETREATS: usize = 100_000;

pub fn encode(schema: &Schema, json: &Json, fit: Fit, out: &mut Vec<u8>) -> Result<(), Misfit> {
    Writer { schema, fit, out, retreats: 0, is_in_default: false }.value(schema.root, json, 0)
}

struct Writer<'a> {
    schema: &'a Schema,
    fit: Fit,
    out: &'a mut Vec<u8>,
    retreats: usize,
    /// The value is a field's default, in which bytes are characters and not base64.
    is_in_default: bool,
}

impl Writer<'_> {
    fn value(&mut self, id: NodeId, json: &Json, depth: usize) -> Result<(), Misfit> {
        let node = &self.schema.nodes[id];
        match (&node.shape, json) {
            _ if depth > MAX_DEPTH => Err(Misfit::new("is nested more than 100 deep")),
            (Shape::Union(branches), _) => self.union(id, branches, json, depth),
            (Shape::Record(members), Json::Object(given)) if node.meaning == Meaning::Plain => {
                let mut values = members.iter().zip(match_members(members, given, |_| false)?);
                values.try_for_each(|(member, value)| {
                    self.member(member, value, depth + 1).map_err(|why| why.within(&member.name))
                })
            }
            (Shape::Array(node), Json::Array(items)) => {
                self.block(items, |writer, item| writer.value(*node, item, depth + 1))
            }
            (Shape::Map(_, node), Json::Object(members)) => self.block(members, |writer, (name, value)| {
                writer.bytes(name.as_bytes());
                writer.value(*node, value, depth + 1).map_err(|why| why.within(name))
            }),
            _ => {
                let scalar = self.convert(node, json, self.fit).ok_or_else(|| Misfit::of(self.schema, id, json))?;
                self.scalar(node, scalar);
                Ok(())
            }
        }
    }

    fn member(&mut self, member: &Member, value: Option<&Json>, depth: usize) -> Result<(), Misfit> {
        match (value, member.default.as_ref().filter(|default| self.fit == Fit::Lenient && !default.is_null())) {
            (Some(value), _) => self.value(member.node, value, depth),
            (None, Some(default)) => {
                let (text, was) = (default.to_string(), std::mem::replace(&mut self.is_in_default, true));
                let written = Json::parse(text.as_bytes())
                    .map_err(Misfit::new)
                    .and_then(|default| self.value(member.node, &default, depth));
                self.is_in_default = was;
                written
            }
            (None, None) if self.schema.is_nullable(member.node) => self.value(member.node, &Json::Null, depth),
            (None, None) => Err(Misfit::new("is missing, and the schema has no default for it")),
        }
    }

    /// Takes the first branch that fits exactly, or else the first that fits at all.
    fn union(&mut self, id: NodeId, branches: &[NodeId], json: &Json, depth: usize) -> Result<(), Misfit> {
        let (nodes, start, mut failure) = (&self.schema.nodes, self.out.len(), None);
        let numbered = || (0..).zip(branches.iter().map(|&branch| (branch, &nodes[branch])));
        if matches!(json, Json::Object(_) | Json::Array(_)) {
            let holds_others = |node: &Node| matches!(node.shape, Shape::Record(_) | Shape::Map(..) | Shape::Array(_));
            for (number, (branch, _)) in numbered().filter(|(_, (_, node))| holds_others(node)) {
                varint::write_signed(number, self.out);
                let Err(misfit) = self.value(branch, json, depth) else { return Ok(()) };
                self.out.truncate(start);
                self.retreats += 1;
                if self.retreats > MOST_RETREATS {
                    return Err(misfit);
                }
                failure.get_or_insert(misfit);
            }
        }
        // A derived union has text for the numbers that its numeric type would round.
        let is_numeric = |node: &Node| {
            !matches!(node.shape, Shape::Null | Shape::Bool | Shape::Text | Shape::Enum(_))
                && scalar::convert(node, &Json::Number("0"), Fit::Exact).is_some()
        };
        let may_be_lenient = |node: &Node| {
            self.fit == Fit::Lenient
                || matches!((&node.shape, json), (Shape::Text, Json::Number(_)))
                    && numbered().any(|(_, (_, node))| is_numeric(node))
        };
        let choose = |fit| {
            let mut candidates = numbered().filter(|(_, (_, node))| fit == Fit::Exact || may_be_lenient(node));
            candidates.find_map(|(number, (_, node))| Some((number, node, self.convert(node, json, fit)?)))
        };
        let chosen = choose(Fit::Exact).or_else(|| choose(Fit::Lenient));
        let (number, node, scalar) =
            chosen.ok_or_else(|| failure.unwrap_or_else(|| Misfit::of(self.schema, id, json)))?;
        varint::write_signed(number, self.out);
        self.scalar(node, scalar);
        Ok(())
    }

    fn convert<'j>(&self, node: &Node, json: &'j Json, fit: Fit) -> Option<Scalar<'j>> {
        match (&node.shape, json) {
            (Shape::Bytes | Shape::Fixed(_), Json::Text(text)) if self.is_in_default => {
                let bytes: Vec<u8> =
                    text.chars().map(|character| u8::try_from(character).ok()).collect::<Option<_>>()?;
                (!matches!(node.shape, Shape::Fixed(size) if size != bytes.len())).then_some(Scalar::Bytes(bytes))
            }
            _ => scalar::convert(node, json, fit),
        }
    }

    fn scalar(&mut self, node: &Node, scalar: Scalar) {
        match (scalar, &node.shape) {
            (Scalar::Null, _) => {}
            (Scalar::Bool(flag), _) => self.out.push(flag.into()),
            (Scalar::Integer(number), _) => varint::write_signed(number as i64, self.out),
            (Scalar::Float(number), Shape::Float) => self.out.extend((number as f32).to_le_bytes()),
            (Scalar::Float(number), _) => self.out.extend(number.to_le_bytes()),
            (Scalar::Text(text), _) => self.bytes(text.as_bytes()),
            (Scalar::Bytes(bytes), Shape::Fixed(_)) => self.out.extend(bytes),
            (Scalar::Bytes(bytes), _) => self.bytes(&bytes),
            (Scalar::Decimal(bytes, scale), _) => {
                varint::write_signed(scale, self.out);
                self.bytes(&bytes);
            }
        }
    }

    fn bytes(&mut self, bytes: &[u8]) {
        varint::write_signed(bytes.len() as i64, self.out);
        self.out.extend_from_slice(bytes);
    }

    fn block<T>(
        &mut self,
        items: &[T],
        mut write: impl FnMut(&mut Self, &T) -> Result<(), Misfit>,
    ) -> Result<(), Misfit> {
        if !items.is_empty() {
            varint::write_signed(items.len() as i64, self.out);
        }
        items.iter().try_for_each(|item| write(self, item))?;
        self.out.push(0);
        Ok(())
    }
}
