//! Reads chosen fields from Avro or Protobuf, and passes over the rest.

use weir_core::{
    batch::{Arena, Span},
    schema::{Meaning, NodeId, Schema, Shape},
};
use weir_wit::Kind;

use crate::json::{Habits, Tree};

/// What is wanted of one part of a schema.
pub enum Pick<'t> {
    Nothing,
    /// It is turned into JSON, and the tree is read from that.
    Whole(&'t Tree),
    /// Something of each member of a record, which may be nullable.
    Members(Vec<Self>),
}

impl<'t> Pick<'t> {
    pub fn new(schema: &Schema, node: NodeId, tree: &'t Tree) -> Self {
        let mut branches = schema.branches(&node).iter().filter(|&&branch| !schema.is_null(branch));
        match (branches.next().map(|&only| &schema.nodes[only]), branches.next()) {
            (Some(only), None)
                if tree.column.is_none()
                    && only.meaning == Meaning::Plain
                    && let Shape::Record(members) = &only.shape =>
            {
                let pick = |name: &str, node| {
                    tree.child(name.as_bytes()).map_or(Self::Nothing, |tree| Self::new(schema, node, tree))
                };
                Self::Members(members.iter().map(|member| pick(&member.name, member.node)).collect())
            }
            _ => Self::Whole(tree),
        }
    }
}

/// The JSON of the parts that were picked from one record.
#[derive(Default)]
pub struct Picked<'t> {
    pub json: Vec<u8>,
    /// Each with the end of its text.
    parts: Vec<(&'t Tree, usize)>,
}

impl<'t> Picked<'t> {
    #[inline]
    pub fn clear(&mut self) {
        self.json.clear();
        self.parts.clear();
    }

    /// Ends the part that has been written to `json`.
    #[inline]
    pub fn end(&mut self, tree: &'t Tree) {
        self.parts.push((tree, self.json.len()));
    }

    #[inline]
    pub fn fill(&self, arena: &mut Arena, row: &mut [Span], habits: &mut Habits<'t>) -> Result<(), String> {
        let (base, mut start) = (arena.0.len(), 0);
        arena.0.extend_from_slice(&self.json);
        for &(tree, end) in &self.parts {
            let (text, at) = (&self.json[start..end], base + std::mem::replace(&mut start, end));
            match (text[0], tree.column) {
                (b'0'..=b'9' | b'-', Some(column)) => row[column] = Span::new(Kind::Number, at, text.len()),
                (b'"', Some(column)) if !text.contains(&b'\\') => {
                    row[column] = Span::new(Kind::Text, at + 1, text.len() - 2)
                }
                _ => tree.read(arena, Span::new(Kind::Json, at, text.len()), row, habits)?,
            }
        }
        Ok(())
    }
}
