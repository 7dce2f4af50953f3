//! Reads a message's descriptor into the model. A field that can be absent is nullable.

use std::collections::HashMap;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, prost_types::field_descriptor_proto::Type};
use weir_core::{
    format::{Language, SchemaText},
    schema::{Integer, Meaning, Member, Node, NodeId, Schema, Shape, Wire},
    spelling,
};

use super::{SCALAR_MESSAGES, files};
use crate::schema::Message;

const WITH_OWN_JSON: [&str; 5] = ["Struct", "Value", "ListValue", "Duration", "FieldMask"];

pub const INTEGERS: [(Type, Integer); 10] = {
    const fn integer(bits: u8, is_signed: bool, wire: Wire) -> Integer {
        Integer { bits, is_signed, wire }
    }
    [
        (Type::Int32, Integer::INT),
        (Type::Int64, Integer::LONG),
        (Type::Uint32, integer(32, false, Wire::Varint)),
        (Type::Uint64, integer(64, false, Wire::Varint)),
        (Type::Sint32, integer(32, true, Wire::Zigzag)),
        (Type::Sint64, integer(64, true, Wire::Zigzag)),
        (Type::Fixed32, integer(32, false, Wire::Fixed)),
        (Type::Fixed64, integer(64, false, Wire::Fixed)),
        (Type::Sfixed32, integer(32, true, Wire::Fixed)),
        (Type::Sfixed64, integer(64, true, Wire::Fixed)),
    ]
};

pub fn parse(text: SchemaText, wanted: Message) -> Result<Schema, String> {
    let mut all = Vec::new();
    list(files::compile(&text)?.messages().collect(), &[], &mut all);
    let names = || all.iter().filter(|(_, message)| !message.is_map_entry()).map(|(_, message)| message.full_name());
    let (indexes, message) = match wanted {
        Message::At(indexes) => all
            .iter()
            .find(|(own, _)| own == indexes)
            .ok_or_else(|| format!("it has no message at the indexes {indexes:?}"))?,
        Message::Named(name) => {
            let named =
                |is_named: &dyn Fn(&MessageDescriptor) -> bool| all.iter().find(|(_, message)| is_named(message));
            let found =
                named(&|message| message.full_name() == name).or_else(|| named(&|message| message.name() == name));
            found.ok_or_else(|| spelling::unknown("message", name, names()))?
        }
        Message::Only => match all.iter().filter(|(indexes, _)| indexes.len() == 1).count() {
            0 => return Err("it has no message".into()),
            1 => &all[0],
            _ => {
                return Err(format!(
                    "it has several messages: set `message` to one of {}",
                    Vec::from_iter(names()).join(", ")
                ));
            }
        },
    };
    let mut reader =
        Reader { schema: Schema::new(Language::Protobuf, text), named: HashMap::new(), unread: Vec::new() };
    (reader.schema.root, reader.schema.indexes) = (reader.message(message.clone()), indexes.clone());
    while let Some((id, message)) = reader.unread.pop() {
        let mut members = message.fields().map(|field| reader.member(&field)).collect::<Result<Vec<_>, _>>()?;
        members.sort_by_key(|member| member.number);
        reader.schema.nodes[id].shape = Shape::Record(members);
    }
    Ok(reader.schema)
}

fn list(messages: Vec<MessageDescriptor>, outer: &[i64], all: &mut Vec<(Vec<i64>, MessageDescriptor)>) {
    for (index, message) in (0..).zip(messages) {
        let indexes = [outer, &[index]].concat();
        all.push((indexes.clone(), message.clone()));
        list(message.child_messages().collect(), &indexes, all);
    }
}

struct Reader {
    schema: Schema,
    named: HashMap<String, NodeId>,
    /// Messages whose fields are still to be read. A chain of them may be longer than the stack.
    unread: Vec<(NodeId, MessageDescriptor)>,
}

impl Reader {
    fn member(&mut self, field: &FieldDescriptor) -> Result<Member, String> {
        let node = match field.kind() {
            _ if field.is_group() => {
                return Err(format!("`{}` is a group, which Weir does not read", field.full_name()));
            }
            Kind::Message(entry) if field.is_map() => {
                let shape =
                    Shape::Map(self.one(&entry.map_entry_key_field()), self.one(&entry.map_entry_value_field()));
                self.schema.add(shape)
            }
            _ => match self.one(field) {
                one if field.is_list() => self.schema.add(Shape::Array(one)),
                one if field.supports_presence() => self.schema.nullable(one),
                one => one,
            },
        };
        let oneof = field.containing_oneof().filter(|oneof| !oneof.is_synthetic()).map(|oneof| oneof.name().to_owned());
        let default = field.field_descriptor_proto().default_value.clone().map(Into::into);
        Ok(Member { name: field.name().to_owned(), node, number: field.number(), oneof, default })
    }

    /// The type of one of the field's values.
    fn one(&mut self, field: &FieldDescriptor) -> NodeId {
        match field.kind() {
            Kind::Message(message) => self.message(message),
            Kind::Enum(symbols) => {
                let name = symbols.full_name().to_owned();
                let shape =
                    Shape::Enum(symbols.values().map(|symbol| (symbol.number(), symbol.name().to_owned())).collect());
                *self
                    .named
                    .entry(name.clone())
                    .or_insert_with(|| self.schema.add(Node { name: Some(name), ..shape.into() }))
            }
            _ => self.schema.add(scalar(field)),
        }
    }

    fn message(&mut self, message: MessageDescriptor) -> NodeId {
        let name = message.full_name().to_owned();
        if let Some(&known) = self.named.get(&name) {
            return known;
        }
        let (well_known, record) =
            (name.strip_prefix("google.protobuf.").unwrap_or_default(), Shape::Record(Vec::new()));
        let is_wrapper = message.parent_file().name() == "google/protobuf/wrappers.proto";
        let (shape, meaning) = match SCALAR_MESSAGES.iter().find(|(_, own, _)| *own == name) {
            Some(&(Meaning::ScaledDecimal, ..)) => (record, Meaning::ScaledDecimal),
            Some(&(time, ..)) => (Shape::Integer(Integer { wire: Wire::Message, ..Integer::LONG }), time),
            None if WITH_OWN_JSON.contains(&well_known) => (record, Meaning::WellKnown),
            None if is_wrapper && let Some(value) = message.get_field(1) => (scalar(&value), Meaning::Wrapper),
            None => (record, Meaning::Plain),
        };
        let id = self.schema.add(Node { shape, meaning, name: Some(name.clone()), ..Node::default() });
        self.named.insert(name, id);
        self.unread.extend((meaning == Meaning::Plain).then_some((id, message)));
        id
    }
}

fn scalar(field: &FieldDescriptor) -> Shape {
    match field.field_descriptor_proto().r#type() {
        Type::Bool => Shape::Bool,
        Type::Float => Shape::Float,
        Type::Double => Shape::Double,
        Type::String => Shape::Text,
        other => {
            INTEGERS.iter().find(|(own, _)| *own == other).map_or(Shape::Bytes, |&(_, integer)| Shape::Integer(integer))
        }
    }
}
