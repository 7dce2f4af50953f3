//! Reads chosen fields from Avro or Protobuf, and passes over the rest.

use weir_core::{
    Millis,
    batch::{Arena, Span},
    schema::{Meaning, Node, NodeId, Schema, Shape},
    time::EVENT_TIMES,
};
use weir_wit::{Kind, short};

use crate::json::{Habits, Tree};

/// What is wanted of one part of a schema.
pub enum Pick<'t> {
    Nothing,
    /// It is turned into JSON, and the tree is read from that.
    Whole(&'t Tree),
    /// The same for what is a string unless it is null, and needs no quotes and escapes on the way.
    Text(&'t Tree),
    /// The same for a timestamp in units of so many nanoseconds, of which only the instant is wanted.
    EventTime(&'t Tree, u32),
    /// Something of each member of a record, which may be nullable.
    Members(Vec<Self>),
}

impl<'t> Pick<'t> {
    /// `time` is a column that is read only as the event time.
    pub fn new(schema: &Schema, node: NodeId, tree: &'t Tree, time: Option<usize>) -> Self {
        let mut branches = schema.branches(&node).iter().filter(|&&branch| !schema.is_null(branch));
        let (Some(&only), None) = (branches.next(), branches.next()) else { return Self::Whole(tree) };
        match (&schema.nodes[only], tree.column) {
            (Node { meaning: Meaning::Plain, shape: Shape::Record(members), .. }, None) => {
                let pick = |name: &str, node| {
                    tree.child(name.as_bytes()).map_or(Self::Nothing, |tree| Self::new(schema, node, tree, time))
                };
                Self::Members(members.iter().map(|member| pick(&member.name, member.node)).collect())
            }
            (Node { meaning: Meaning::Plain, shape: Shape::Text, .. }, Some(_)) => Self::Text(tree),
            (&Node { meaning: Meaning::Timestamp { unit, is_utc: true }, .. }, Some(_)) if tree.column == time => {
                Self::EventTime(tree, unit)
            }
            _ => Self::Whole(tree),
        }
    }
}

/// The parts that were picked from one record.
#[derive(Default)]
pub struct Picked<'t> {
    /// Their text, which is JSON unless the part is plain text.
    pub json: Vec<u8>,
    /// Each with the end of its text, and whether that is plain.
    parts: Vec<(&'t Tree, usize, bool)>,
    pub event_time: Option<Millis>,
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
        self.parts.push((tree, self.json.len(), false));
    }

    #[inline]
    pub fn text(&mut self, tree: &'t Tree, text: &[u8]) -> Result<(), &'static str> {
        if !text.is_ascii() && simdutf8::basic::from_utf8(text).is_err() {
            return Err("a string is not UTF-8");
        }
        short::append(&mut self.json, text);
        self.parts.push((tree, self.json.len(), true));
        Ok(())
    }

    /// False if no event can have this time. It is then to be picked whole, for the message.
    #[inline]
    pub fn set_event_time(&mut self, time: Option<Millis>) -> bool {
        self.event_time = time.filter(|time| EVENT_TIMES.contains(time));
        self.event_time.is_some()
    }

    #[inline]
    pub fn fill(&self, arena: &mut Arena, row: &mut [Span], habits: &mut Habits<'t>) -> Result<(), String> {
        let (base, mut start) = (arena.0.len(), 0);
        short::append(&mut arena.0, &self.json);
        for &(tree, end, is_plain) in &self.parts {
            let (text, at) = (&self.json[start..end], base + std::mem::replace(&mut start, end));
            match (text.first(), tree.column) {
                (_, Some(column)) if is_plain => row[column] = Span::new(Kind::Text, at, text.len()),
                (Some(b'0'..=b'9' | b'-'), Some(column)) => row[column] = Span::new(Kind::Number, at, text.len()),
                _ => tree.read(arena, Span::new(Kind::Json, at, text.len()), row, habits)?,
            }
        }
        Ok(())
    }
}
