//! What can be done with a schema in any language.

use weir_core::{
    format::{GivenSchema, Language, SchemaText},
    schema::{Member, NodeId, Schema},
};

use crate::{
    avro, connect,
    json::{Invalid, Json},
    protobuf, scalar,
};
pub use crate::{
    connect::name as connect_name,
    derive::Deriving,
    protobuf::{imports, unknown_field},
    scalar::Fit,
};

/// Which of a Protobuf file's messages is meant.
#[derive(Clone, Copy)]
pub enum Message<'a> {
    At(&'a [i64]),
    Named(&'a str),
    Only,
}

pub fn parse(language: Language, text: SchemaText, message: Message) -> Result<Schema, String> {
    match language {
        Language::Avro => avro::parse(text),
        Language::Protobuf => protobuf::parse(text, message),
        Language::Connect => connect::parse(text),
    }
}

pub fn parse_given(language: Language, given: &GivenSchema) -> Result<Schema, String> {
    parse(language, given.text.clone(), given.message.as_deref().map_or(Message::Only, Message::Named))
}

/// Appends a body as JSON.
pub fn decode(schema: &Schema, body: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    match schema.language {
        Language::Avro => avro::to_json(schema, body, out),
        Language::Protobuf => protobuf::to_json(schema, body, out),
        Language::Connect => connect::to_json(schema, body, out),
    }
}

/// Appends a value in the schema's format, with no frame. After an error, part of it may have been appended.
pub fn encode(schema: &Schema, json: &Json, fit: Fit, out: &mut Vec<u8>) -> Result<(), Misfit> {
    match schema.language {
        Language::Avro => avro::encode(schema, json, fit, out),
        Language::Protobuf => protobuf::encode(schema, json, fit, out),
        Language::Connect => connect::encode(schema, json, out),
    }
}

/// Why a value cannot be written in a schema.
#[derive(Debug)]
pub struct Misfit {
    /// Innermost first.
    path: Vec<String>,
    problem: String,
}

impl Misfit {
    #[cold]
    pub fn new(problem: impl ToString) -> Self {
        Self { path: Vec::new(), problem: problem.to_string() }
    }

    #[cold]
    pub(crate) fn of(schema: &Schema, node: NodeId, json: &Json) -> Self {
        let types: Vec<_> =
            schema.branches(&node).iter().map(|&branch| scalar::describe(&schema.nodes[branch])).collect();
        Self::new(format_args!("is {json}, but the schema has {}", types.join(" or ")))
    }

    #[cold]
    pub fn within(mut self, name: &str) -> Self {
        self.path.push(format!("{name:.100}"));
        self
    }
}

impl From<Invalid> for Misfit {
    #[cold]
    fn from(invalid: Invalid) -> Self {
        Self::new(format_args!("is not JSON: {invalid}"))
    }
}

impl std::fmt::Display for Misfit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let path: Vec<&str> = self.path.iter().rev().map(|name| &**name).collect();
        if path.is_empty() {
            write!(f, "it {}", self.problem)
        } else {
            write!(f, "`{}` {}", path.join("."), self.problem)
        }
    }
}

/// The object's value for each member. Those that the schema lacks must be `ignorable`.
pub(crate) fn match_members<'j, 'a>(
    members: &[Member],
    given: &'j [(std::borrow::Cow<'a, str>, Json<'a>)],
    ignorable: impl Fn(&Json) -> bool,
) -> Result<Vec<Option<&'j Json<'a>>>, Misfit> {
    let (mut values, mut next) = (vec![None; members.len()], 0);
    for (name, value) in given {
        // They usually come in the schema's order.
        match (next..members.len()).chain(0..next).find(|&index| members[index].name == *name) {
            Some(index) => (values[index], next) = (Some(value), index + 1),
            None if ignorable(value) => {}
            None => return Err(Misfit::new("is not in the schema").within(name)),
        }
    }
    Ok(values)
}

/// Whether Avro and Protobuf allow it for a field.
pub fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Gives the types of a schema that is being written names that are allowed, and that differ.
#[derive(Default)]
pub(crate) struct Names(pub std::collections::HashMap<NodeId, String>);

impl Names {
    pub fn give(&mut self, node: NodeId, wanted: &str) -> String {
        let part = |part: &str| {
            let part = part.replace(|next: char| !next.is_ascii_alphanumeric(), "_");
            if is_name(&part) { part } else { format!("_{part}") }
        };
        let wanted = wanted.split('.').map(part).collect::<Vec<_>>().join(".");
        let mut candidates = std::iter::once(wanted.clone()).chain((2..).map(|number| format!("{wanted}{number}")));
        let free = candidates.find(|name| self.0.values().all(|taken| taken != name)).expect("there is no end of them");
        self.0.insert(node, free.clone());
        free
    }
}
