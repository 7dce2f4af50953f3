use weir_core::{
    batch::MAX_RECORD_BYTES,
    schema::{Meaning, Member, Node, NodeId, Schema, Shape},
};
use weir_wit::{Cell, Kind};

use crate::{
    MAX_DEPTH, json,
    pick::{Pick, Picked},
    scalar,
    varint::{self, Result},
};

pub fn to_json(schema: &Schema, body: &[u8], out: &mut Vec<u8>) -> std::result::Result<(), String> {
    let end = out.len() + MAX_RECORD_BYTES;
    Reader::whole(schema, body, |reader| reader.json(schema.root, 0, out, end))
}

#[inline]
pub fn pick<'t>(
    schema: &Schema,
    body: &[u8],
    pick: &Pick<'t>,
    picked: &mut Picked<'t>,
) -> std::result::Result<(), String> {
    Reader::whole(schema, body, |reader| reader.pick(schema.root, pick, 0, picked))
}

struct Reader<'a> {
    schema: &'a Schema,
    rest: &'a [u8],
    /// How many more records and items there may be. Some take no bytes, so the length alone is no bound.
    budget: usize,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    fn whole(
        schema: &'a Schema,
        body: &'a [u8],
        read: impl FnOnce(&mut Self) -> Result<()>,
    ) -> std::result::Result<(), String> {
        let mut reader = Self { schema, rest: body, budget: body.len() * 8 + 10_000 };
        let read =
            read(&mut reader).and_then(|()| reader.rest.is_empty().then_some(()).ok_or("more follows its last field"));
        read.map_err(|problem| format!("{problem}, at byte {} of its body", body.len() - reader.rest.len()))
    }

    #[inline(always)]
    fn long(&mut self) -> Result<i64> {
        varint::read_signed(&mut self.rest)
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.long()?.try_into().map_err(|_| "a length is negative")?;
        varint::take(&mut self.rest, length)
    }

    /// The type of what comes next, which is no union.
    #[inline(always)]
    fn resolve(&mut self, node: NodeId) -> Result<&'a Node> {
        let node = &self.schema.nodes[node];
        let Shape::Union(branches) = &node.shape else { return Ok(node) };
        Ok(&self.schema.nodes[*branches.get(self.long()? as usize).ok_or("a union has no such branch")?])
    }

    #[inline]
    fn enter(&mut self, depth: usize) -> Result<usize> {
        self.budget = self.budget.checked_sub(1).ok_or("it has too many values for its length")?;
        if depth < MAX_DEPTH { Ok(depth + 1) } else { Err("it is nested more than 100 deep") }
    }

    /// Of an array or a map.
    fn items(&mut self, depth: usize, mut item: impl FnMut(&mut Self, usize) -> Result<()>) -> Result<()> {
        loop {
            let count = match self.long()? {
                0 => return Ok(()),
                // The block's size follows.
                count @ ..0 => self.long().map(|_| count.unsigned_abs())?,
                count => count.unsigned_abs(),
            };
            (0..count).try_for_each(|_| self.enter(depth).and_then(|depth| item(self, depth)))?;
        }
    }

    #[inline(always)]
    fn skip(&mut self, node: NodeId, depth: usize) -> Result<()> {
        match &self.resolve(node)?.shape {
            Shape::Integer(_) | Shape::Enum(_) => self.long().map(drop),
            Shape::Text | Shape::Bytes => self.bytes().map(drop),
            other => self.skip_other(other, depth),
        }
    }

    fn skip_other(&mut self, shape: &Shape, depth: usize) -> Result<()> {
        let size = match shape {
            Shape::Record(members) => {
                let depth = self.enter(depth)?;
                return members.iter().try_for_each(|member| self.skip(member.node, depth));
            }
            Shape::Array(items) => return self.items(depth, |reader, depth| reader.skip(*items, depth)),
            Shape::Map(_, values) => {
                return self.items(depth, |reader, depth| reader.bytes().and_then(|_| reader.skip(*values, depth)));
            }
            Shape::Bool => 1,
            Shape::Float => 4,
            Shape::Double => 8,
            Shape::Fixed(size) => *size as u64,
            _ => 0,
        };
        varint::take(&mut self.rest, size).map(drop)
    }

    #[inline(always)]
    fn pick<'t>(&mut self, node: NodeId, pick: &Pick<'t>, depth: usize, picked: &mut Picked<'t>) -> Result<()> {
        let start = self.rest;
        let tree = match *pick {
            Pick::Nothing => return self.skip(node, depth),
            Pick::Members(ref picks) => return self.pick_members(node, picks, depth, picked),
            Pick::Whole(tree) => tree,
            Pick::Text(tree) | Pick::EventTime(tree, _) if matches!(self.resolve(node)?.shape, Shape::Null) => tree,
            Pick::Text(tree) => return picked.text(tree, self.bytes()?),
            Pick::EventTime(tree, unit) => {
                let (count, unit) = (self.long()?, i64::from(unit));
                let millis = match unit {
                    ..1_000_000 => Some(count.div_euclid(1_000_000 / unit)),
                    _ => count.checked_mul(unit / 1_000_000),
                };
                if picked.set_event_time(millis) {
                    return Ok(());
                }
                tree
            }
        };
        self.rest = start;
        self.json(node, depth, &mut picked.json, MAX_RECORD_BYTES).map(|()| picked.end(tree))
    }

    fn pick_members<'t>(
        &mut self,
        node: NodeId,
        picks: &[Pick<'t>],
        depth: usize,
        picked: &mut Picked<'t>,
    ) -> Result<()> {
        let Shape::Record(members) = &self.resolve(node)?.shape else { return Ok(()) };
        members.iter().zip(picks).try_for_each(|(member, pick)| self.pick(member.node, pick, depth + 1, picked))
    }

    /// `out` may grow to `end`.
    fn json(&mut self, node: NodeId, depth: usize, out: &mut Vec<u8>, end: usize) -> Result<()> {
        if out.len() > end {
            return Err("it is larger than 64 MiB as JSON");
        }
        let node = self.resolve(node)?;
        match &node.shape {
            Shape::Null | Shape::Union(_) => out.extend_from_slice(b"null"),
            Shape::Bool => out.extend_from_slice(match varint::take_array(&mut self.rest)? {
                [0] => b"false",
                [1] => b"true",
                _ => return Err("a boolean is neither 0 nor 1"),
            }),
            Shape::Integer(_) => scalar::write_integer(node.meaning, self.long()?, out),
            Shape::Float => scalar::write_float(f32::from_le_bytes(varint::take_array(&mut self.rest)?), out),
            Shape::Double => scalar::write_float(f64::from_le_bytes(varint::take_array(&mut self.rest)?), out),
            Shape::Text => self.text(out)?,
            Shape::Bytes => scalar::write_bytes(node.meaning, self.bytes()?, out)?,
            Shape::Fixed(size) => scalar::write_bytes(node.meaning, varint::take(&mut self.rest, *size as u64)?, out)?,
            Shape::Enum(symbols) => {
                json::write_text(&symbols.get(self.long()? as usize).ok_or("an enum has no such symbol")?.1, out);
            }
            Shape::Array(items) => {
                out.push(b'[');
                self.items(depth, |reader, depth| {
                    json::separate(b'[', out);
                    reader.json(*items, depth, out, end)
                })?;
                out.push(b']');
            }
            Shape::Map(_, values) => {
                out.push(b'{');
                self.items(depth, |reader, depth| {
                    json::separate(b'{', out);
                    reader.text(out)?;
                    out.push(b':');
                    reader.json(*values, depth, out, end)
                })?;
                out.push(b'}');
            }
            Shape::Record(_) if node.meaning == Meaning::ScaledDecimal => {
                let scale = self.long()?;
                scalar::write_decimal(self.bytes()?, scale, out)?;
            }
            Shape::Record(members) => {
                let depth = self.enter(depth)?;
                out.push(b'{');
                for Member { name, node, .. } in members {
                    json::write_name(name, out);
                    self.json(*node, depth, out, end)?;
                }
                out.push(b'}');
            }
        }
        Ok(())
    }

    #[inline]
    fn text(&mut self, out: &mut Vec<u8>) -> Result<()> {
        json::write(Cell::new(Kind::Text, self.bytes()?), out).map_err(|_| "a string is not UTF-8")
    }
}
