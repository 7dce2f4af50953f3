//! One model for the schemas of Avro, Protobuf and Kafka Connect, so that a type carries over from any to any.

use serde_json::{Map, Value};

use crate::format::{Language, SchemaText};

/// An index into a schema's nodes.
pub type NodeId = usize;

#[derive(Clone, Debug)]
pub struct Schema {
    pub language: Language,
    pub text: SchemaText,
    /// Of Protobuf: the message's place in its file.
    pub indexes: Vec<i64>,
    /// They may form cycles.
    pub nodes: Vec<Node>,
    pub root: NodeId,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub shape: Shape,
    pub meaning: Meaning,
    /// In full, with its namespace.
    pub name: Option<String>,
    /// Kafka Connect's name and parameters for the type, and Avro's logical type, under Avro's keys for them.
    pub notes: Map<String, Value>,
}

#[derive(Clone, Debug, Default)]
pub enum Shape {
    #[default]
    Null,
    Bool,
    Integer(Integer),
    Float,
    Double,
    Text,
    Bytes,
    Fixed(usize),
    /// Each symbol's number, and its name.
    Enum(Vec<(i32, String)>),
    Array(NodeId),
    /// The keys and the values.
    Map(NodeId, NodeId),
    /// Never of another union. In Protobuf and Connect, only of null and one other.
    Union(Vec<NodeId>),
    Record(Vec<Member>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer {
    pub bits: u8,
    pub is_signed: bool,
    pub wire: Wire,
}

/// How Protobuf writes an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Varint,
    Zigzag,
    Fixed,
    /// A time, in the well-known message for its meaning.
    Message,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Meaning {
    #[default]
    Plain,
    /// Bytes of a two's complement integer.
    Decimal { scale: i64, precision: Option<u64> },
    /// A record of such bytes, `value`, and their `scale`.
    ScaledDecimal,
    /// Days since 1970.
    Date,
    /// Since midnight, in units of so many nanoseconds.
    Time { unit: u32 },
    /// Since 1970, in UTC or on the clock of some unknown place.
    Timestamp { unit: u32, is_utc: bool },
    /// 16 bytes.
    Uuid,
    /// Protobuf's message around one scalar.
    Wrapper,
    /// One of Protobuf's well-known messages that have a JSON form of their own.
    WellKnown,
}

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub name: String,
    pub node: NodeId,
    /// Of Protobuf; otherwise 0.
    pub number: u32,
    pub oneof: Option<String>,
    /// As its schema has it.
    pub default: Option<Value>,
}

impl Integer {
    pub const INT: Self = Self { bits: 32, is_signed: true, wire: Wire::Varint };
    pub const LONG: Self = Self { bits: 64, ..Self::INT };

    pub fn holds(self, number: i128) -> bool {
        let end = 1 << (self.bits - u8::from(self.is_signed));
        self.wire == Wire::Message || (if self.is_signed { -end } else { 0 }..end).contains(&number)
    }
}

impl From<Shape> for Node {
    fn from(shape: Shape) -> Self {
        Self { shape, ..Self::default() }
    }
}

impl Schema {
    pub fn new(language: Language, text: SchemaText) -> Self {
        Self { language, text, indexes: Vec::new(), nodes: Vec::new(), root: 0 }
    }

    pub fn add(&mut self, node: impl Into<Node>) -> NodeId {
        self.nodes.push(node.into());
        self.nodes.len() - 1
    }

    /// The branches of a union, or else the node itself.
    #[inline]
    pub fn branches<'a>(&'a self, node: &'a NodeId) -> &'a [NodeId] {
        match &self.nodes[*node].shape {
            Shape::Union(branches) => branches,
            _ => std::slice::from_ref(node),
        }
    }

    #[inline]
    pub fn is_null(&self, node: NodeId) -> bool {
        matches!(self.nodes[node].shape, Shape::Null)
    }

    #[inline]
    pub fn is_nullable(&self, node: NodeId) -> bool {
        self.branches(&node).iter().any(|&branch| self.is_null(branch))
    }

    /// Its first branch that is not null.
    #[inline]
    pub fn not_null(&self, node: NodeId) -> Option<NodeId> {
        self.branches(&node).iter().copied().find(|&branch| !self.is_null(branch))
    }

    /// The same type, with null first among its branches unless it has it already.
    pub fn nullable(&mut self, node: NodeId) -> NodeId {
        if self.is_nullable(node) {
            return node;
        }
        let null = self.add(Shape::Null);
        self.add(Shape::Union([&[null], self.branches(&node)].concat()))
    }

    /// Of a record, which may be nullable.
    pub fn member(&self, record: NodeId, name: &str) -> Option<&Member> {
        let Shape::Record(members) = &self.nodes[self.not_null(record)?].shape else { return None };
        members.iter().find(|member| member.name == name)
    }
}
