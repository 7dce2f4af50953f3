//! Writes the model as a Protobuf file, in the registry's form for a descriptor.
//!
//! A field that Protobuf cannot express is left out, so the values that need it do not fit.

use std::collections::{BTreeSet, HashSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{
    prost::Message,
    prost_types::{
        DescriptorProto, EnumDescriptorProto, EnumValueDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
        MessageOptions, OneofDescriptorProto,
        field_descriptor_proto::{Label, Type},
    },
};
use weir_core::schema::{Integer, Meaning, Member, NodeId, Schema, Shape};

use super::{SCALAR_MESSAGES, schema::INTEGERS, well_known};
use crate::schema::Names;

/// The file's text, and the full name of the message.
pub fn print(schema: &Schema) -> Result<(String, String), String> {
    let root = schema.not_null(schema.root).map(|root| (root, &schema.nodes[root]));
    let (id, root) = root
        .filter(|(_, root)| matches!(root.shape, Shape::Record(_)) && root.meaning == Meaning::Plain)
        .ok_or("it is not an object, as a Protobuf message must be")?;
    let wanted = Names::default().give(id, root.name.as_deref().unwrap_or("weir.Record"));
    let package = wanted.rsplit_once('.').map(|(package, _)| package.to_owned());
    let mut printer =
        Printer { schema, package, names: Names::default(), imports: BTreeSet::new(), top: Default::default() };
    let name = printer.named(id, &wanted);
    let file = FileDescriptorProto {
        name: Some("default".into()),
        package: printer.package,
        dependency: printer.imports.into_iter().collect(),
        message_type: printer.top.nested_type,
        enum_type: printer.top.enum_type,
        syntax: Some("proto3".into()),
        ..Default::default()
    };
    Ok((BASE64_STANDARD.encode(file.encode_to_vec()), name))
}

struct Printer<'a> {
    schema: &'a Schema,
    package: Option<String>,
    names: Names,
    imports: BTreeSet<String>,
    /// Holds the file's types as a message holds its nested ones.
    top: DescriptorProto,
}

impl Printer<'_> {
    /// Defines a message or an enum, and gives its full name. A type of the package keeps its name and its place.
    fn named(&mut self, id: NodeId, place: &str) -> String {
        if let Some(name) = self.names.0.get(&id) {
            return name.clone();
        }
        let (node, prefix) =
            (&self.schema.nodes[id], self.package.as_ref().map(|package| format!("{package}.")).unwrap_or_default());
        let own = node.name.as_deref().unwrap_or(place);
        let mut within = own.strip_prefix(&prefix).map_or_else(|| own.replace('.', "_"), str::to_owned);
        if matches!(node.shape, Shape::Enum(_)) && !within.contains('.') && self.has_symbol_of(&node.shape) {
            // Symbols belong to the scope around their enum.
            within = format!("{within}_scope.{within}");
        }
        let name = self.names.give(id, &format!("{prefix}{within}"));
        let path: Vec<&str> = name[prefix.len()..].split('.').collect();
        match &node.shape {
            Shape::Record(members) => {
                // So that the first message is the root.
                self.scope(&path);
                let (field, oneof_decl, entries) = self.fields(members, &name);
                let message = self.scope(&path);
                (message.field, message.oneof_decl) = (field, oneof_decl);
                message.nested_type.extend(entries);
            }
            Shape::Enum(symbols) => {
                let value = |(number, name): &(i32, String)| EnumValueDescriptorProto {
                    name: Some(name.clone()),
                    number: Some(*number),
                    options: None,
                };
                let mut numbers = HashSet::new();
                let mut value: Vec<_> =
                    symbols.iter().filter(|(number, _)| numbers.insert(*number)).map(value).collect();
                let (last, outer) = path.split_last().expect("a name has a part");
                if !numbers.contains(&0) {
                    value.push(EnumValueDescriptorProto {
                        name: Some(format!("{last}_UNSPECIFIED")),
                        number: Some(0),
                        options: None,
                    });
                }
                value.sort_by_key(|value| value.number != Some(0));
                self.scope(outer).enum_type.push(EnumDescriptorProto {
                    name: Some((*last).into()),
                    value,
                    ..Default::default()
                });
            }
            _ => {}
        }
        name
    }

    fn has_symbol_of(&self, shape: &Shape) -> bool {
        let mut taken = self.top.enum_type.iter().flat_map(|own| &own.value);
        matches!(shape, Shape::Enum(symbols) if taken.any(|taken| symbols.iter().any(|(_, name)| name == taken.name())))
    }

    fn scope(&mut self, path: &[&str]) -> &mut DescriptorProto {
        path.iter().fold(&mut self.top, |outer, &name| {
            let place = outer.nested_type.iter().position(|own| own.name() == name).unwrap_or_else(|| {
                outer.nested_type.push(DescriptorProto { name: Some(name.into()), ..Default::default() });
                outer.nested_type.len() - 1
            });
            &mut outer.nested_type[place]
        })
    }

    /// Also gives the oneofs, and the messages of the maps' entries.
    fn fields(
        &mut self,
        members: &[Member],
        message: &str,
    ) -> (Vec<FieldDescriptorProto>, Vec<OneofDescriptorProto>, Vec<DescriptorProto>) {
        let (mut fields, mut oneofs, mut entries) = (Vec::new(), Vec::<OneofDescriptorProto>::new(), Vec::new());
        let mut last = members.iter().map(|member| member.number).max().unwrap_or(0);
        for Member { name, node, number, oneof, .. } in members {
            let Some(id) = self.schema.not_null(*node) else { continue };
            let place = format!("{message}.{}Type", camel_case(name));
            let (field, label) = match &self.schema.nodes[id].shape {
                Shape::Array(items) => (self.one(*items, &place), Label::Repeated),
                Shape::Map(keys, values) => {
                    let mut part = |node, name: &str, number| {
                        Some(FieldDescriptorProto {
                            name: Some(name.into()),
                            number: Some(number),
                            ..self.one(node, &place)?
                        })
                    };
                    let Some((key, value)) = part(*keys, "key", 1).zip(part(*values, "value", 2)) else { continue };
                    let (entry, options) =
                        (camel_case(name) + "Entry", MessageOptions { map_entry: Some(true), ..Default::default() });
                    let field = of_type(Type::Message, Some(format!("{message}.{entry}")));
                    entries.push(DescriptorProto {
                        name: Some(entry),
                        field: vec![key, value],
                        options: Some(options),
                        ..Default::default()
                    });
                    (Some(field), Label::Repeated)
                }
                _ => (self.one(id, &place), Label::Optional),
            };
            let Some(mut field) = field else { continue };
            last += u32::from(*number == 0);
            (field.name, field.number) = (Some(name.clone()), Some(if *number == 0 { last } else { *number } as i32));
            field.set_label(label);
            let is_optional =
                label == Label::Optional && field.r#type() != Type::Message && self.schema.is_nullable(*node);
            match oneof.as_ref().filter(|_| label == Label::Optional) {
                Some(oneof) => field.oneof_index = Some(index_of(&mut oneofs, oneof)),
                None => field.proto3_optional = is_optional.then_some(true),
            }
            fields.push(field);
        }
        // An `optional` is a oneof of its own, after the real ones.
        for field in fields.iter_mut().filter(|field| field.proto3_optional()) {
            field.oneof_index = Some(index_of(&mut oneofs, &format!("_{}", field.name())));
        }
        (fields, oneofs, entries)
    }

    /// A field for one value of the type. None for a type that only null has, an array or a map.
    fn one(&mut self, id: NodeId, place: &str) -> Option<FieldDescriptorProto> {
        let id = self.schema.not_null(id)?;
        let node = &self.schema.nodes[id];
        let meaning = match node.meaning {
            Meaning::Decimal { .. } => Meaning::ScaledDecimal,
            Meaning::Time { .. } => Meaning::Time { unit: 1 },
            Meaning::Timestamp { is_utc, .. } => Meaning::Timestamp { unit: 1, is_utc },
            other => other,
        };
        let mut imported = |name: &str, file: &str| {
            self.imports.insert(file.to_owned());
            of_type(Type::Message, Some(name.to_owned()))
        };
        let scalar = match (meaning, &node.shape) {
            _ if let Some((_, name, file)) = SCALAR_MESSAGES.iter().find(|(own, ..)| *own == meaning) => {
                return Some(imported(name, file));
            }
            (Meaning::WellKnown | Meaning::Wrapper, _) => {
                let message = well_known(node);
                return Some(imported(message.full_name(), message.parent_file().name()));
            }
            (Meaning::Timestamp { .. } | Meaning::Uuid, _) | (_, Shape::Text) => Type::String,
            (_, Shape::Record(_)) => return Some(of_type(Type::Message, Some(self.named(id, place)))),
            (_, Shape::Enum(_)) => return Some(of_type(Type::Enum, Some(self.named(id, place)))),
            (_, Shape::Integer(integer)) => {
                INTEGERS.iter().find(|(_, own)| *own == Integer { bits: integer.bits.max(32), ..*integer })?.0
            }
            (_, Shape::Bool) => Type::Bool,
            (_, Shape::Float) => Type::Float,
            (_, Shape::Double) => Type::Double,
            (_, Shape::Bytes | Shape::Fixed(_)) => Type::Bytes,
            (_, Shape::Null | Shape::Array(_) | Shape::Map(..) | Shape::Union(_)) => return None,
        };
        Some(of_type(scalar, None))
    }
}

fn of_type(kind: Type, name: Option<String>) -> FieldDescriptorProto {
    let (label, type_name) = (Some(Label::Optional.into()), name.map(|name| format!(".{name}")));
    FieldDescriptorProto { r#type: Some(kind.into()), label, type_name, ..Default::default() }
}

fn index_of(oneofs: &mut Vec<OneofDescriptorProto>, name: &str) -> i32 {
    let place = oneofs.iter().position(|own| own.name() == name).unwrap_or_else(|| {
        oneofs.push(OneofDescriptorProto { name: Some(name.to_owned()), options: None });
        oneofs.len() - 1
    });
    place as i32
}

/// As `protoc` names a map's entry.
fn camel_case(name: &str) -> String {
    name.split('_').filter(|word| !word.is_empty()).map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}
