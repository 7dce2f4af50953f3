//! Works out a schema for values that no schema at hand fits.
//!
//! A schema only ever grows, in ways that let it read all that the one before wrote: fields are added as nullable, and
//! types are promoted or gain a branch. A field takes its type from the value's source where that fits, or else from the
//! value.

use std::collections::HashMap;

use weir_core::{
    format::{Language, SchemaText},
    schema::{Integer, Meaning, Member, Node, NodeId, Schema, Shape},
};

use crate::{
    avro, connect,
    json::Json,
    protobuf,
    scalar::{self, Fit},
    schema::{self, Message, Misfit, is_name},
};

/// In all of a derived schema. An object that is used as a map would have no end of them.
const MAX_FIELDS: usize = 1000;
/// A schema's text nests three times as deep, and JSON parsers have their limits.
const MAX_DEPTH: usize = 20;

pub struct Deriving<'h> {
    /// Its language is the one to write.
    schema: Schema,
    root: Option<NodeId>,
    /// The schema that the value at hand came in.
    source: Option<&'h Schema>,
    /// Which of the source's nodes have become which.
    taken: HashMap<NodeId, NodeId>,
    fields: usize,
    /// So many nodes are the earlier schema's.
    published: usize,
}

type Result<T> = std::result::Result<T, Misfit>;

impl<'h> Deriving<'h> {
    pub fn new(language: Language, earlier: Option<&Schema>) -> Self {
        let schema = earlier.cloned().unwrap_or_else(|| Schema::new(language, SchemaText::default()));
        let count = |node: &Node| if let Shape::Record(members) = &node.shape { members.len() } else { 0 };
        let fields = schema.nodes.iter().map(count).sum();
        let (root, published) = (earlier.map(|earlier| earlier.root), schema.nodes.len());
        Self { root, published, schema, source: None, taken: HashMap::new(), fields }
    }

    /// Makes room for a value, which had this type in its source. After an error there may be room for part of it.
    pub fn add(&mut self, json: &Json, source: Option<(&'h Schema, NodeId)>) -> Result<()> {
        if self.source.map(std::ptr::from_ref) != source.map(|(schema, _)| std::ptr::from_ref(schema)) {
            self.taken.clear();
        }
        self.source = source.map(|(schema, _)| schema);
        let root = self.widen(self.root, source.map(|(_, node)| node), json, 0)?;
        self.root = Some(if self.root.is_none() { self.schema.not_null(root).unwrap_or(root) } else { root });
        Ok(())
    }

    /// The schema as its readers will have it. Values that its language cannot express do not fit it.
    pub fn finish(mut self) -> std::result::Result<Schema, String> {
        self.schema.root = self.root.ok_or("no value has a type")?;
        let (text, message) = match self.schema.language {
            Language::Avro => (avro::print(&self.schema), String::new()),
            Language::Protobuf => protobuf::print(&self.schema)?,
            Language::Connect => (connect::print(&self.schema)?, String::new()),
        };
        schema::parse(self.schema.language, SchemaText { text, ..Default::default() }, Message::Named(&message))
    }

    /// The type, grown to hold the value.
    fn widen(&mut self, own: Option<NodeId>, hint: Option<NodeId>, json: &Json, depth: usize) -> Result<NodeId> {
        if depth > MAX_DEPTH {
            return Err(Misfit::new(format_args!("is nested more than {MAX_DEPTH} deep")));
        }
        let mut branches = own.as_ref().map_or(&[][..], |own| self.schema.branches(own)).to_vec();
        let hints = self.source.zip(hint.as_ref()).map_or(&[][..], |(source, hint)| source.branches(hint)).to_vec();
        let is_new = branches.iter().all(|&branch| self.schema.is_null(branch));
        match json {
            _ if branches.iter().any(|&branch| self.schema.nodes[branch].meaning == Meaning::WellKnown) => {}
            _ if is_new && let Some(&known) = hints.iter().find(|&&hint| self.is_well_known(hint)) => {
                branches.push(self.copy(known, depth));
            }
            Json::Null if is_new => {
                let types: Vec<_> = hints.iter().copied().filter(|&hint| self.suits(hint)).collect();
                branches.extend(types.into_iter().map(|hint| self.copy(hint, depth)));
            }
            Json::Null => {}
            Json::Array(items) => self.array(&mut branches, &hints, items, depth + 1)?,
            Json::Object(members) => self.object(&mut branches, &hints, members, depth + 1)?,
            _ => self.scalar(&mut branches, &hints, json),
        }
        let is_required = self.source.zip(hint).is_some_and(|(source, hint)| !source.is_nullable(hint));
        let node = match (&branches[..], own) {
            ([], _) => self.schema.add(Shape::Null),
            (_, Some(own)) if self.schema.branches(&own) == branches => own,
            (&[only], _) => only,
            _ => self.schema.add(Shape::Union(branches)),
        };
        Ok(if *json == Json::Null || own.is_none() && !is_required { self.schema.nullable(node) } else { node })
    }

    fn hint(&self, id: NodeId) -> &'h Node {
        &self.source.expect("a hint is of the source").nodes[id]
    }

    fn is_well_known(&self, hint: NodeId) -> bool {
        self.hint(hint).meaning == Meaning::WellKnown && self.schema.language == Language::Protobuf
    }

    /// Whether the language has a type for it, other than null.
    fn suits(&self, hint: NodeId) -> bool {
        let node = self.hint(hint);
        !matches!(node.shape, Shape::Null) && (node.meaning != Meaning::WellKnown || self.is_well_known(hint))
    }

    /// Takes a type of the source whole.
    fn copy(&mut self, hint: NodeId, depth: usize) -> NodeId {
        if let Some(&taken) = self.taken.get(&hint) {
            return taken;
        }
        if !self.suits(hint) || depth > MAX_DEPTH {
            return self.schema.add(Shape::Null);
        }
        let (mut node, id) = (self.hint(hint).clone(), self.schema.add(Shape::Record(Vec::new())));
        self.taken.insert(hint, id);
        let is_foreign = self.source.is_some_and(|source| source.language != self.schema.language);
        match &mut node.shape {
            Shape::Array(items) => *items = self.copy(*items, depth + 1),
            Shape::Map(keys, values) => (*keys, *values) = (self.copy(*keys, depth), self.copy(*values, depth + 1)),
            Shape::Union(branches) => {
                branches.retain(|&branch| self.suits(branch) || matches!(self.hint(branch).shape, Shape::Null));
                branches.iter_mut().for_each(|branch| *branch = self.copy(*branch, depth));
            }
            Shape::Record(members) => {
                members.retain(|member| self.allows(&member.name));
                self.fields += members.len();
                for member in members {
                    (member.node, member.default) =
                        (self.copy(member.node, depth + 1), member.default.take().filter(|_| !is_foreign));
                }
            }
            _ => {}
        }
        self.schema.nodes[id] = node;
        id
    }

    fn allows(&self, name: &str) -> bool {
        self.schema.language == Language::Connect || is_name(name)
    }

    fn scalar(&mut self, branches: &mut Vec<NodeId>, hints: &[NodeId], json: &Json) {
        let fits = |node: &Node| scalar::convert(node, json, Fit::Exact).is_some();
        if branches.iter().any(|&branch| fits(&self.schema.nodes[branch])) {
            return;
        }
        let hint = hints.iter().copied().find(|&hint| fits(self.hint(hint)));
        let any_decimal = Node { meaning: Meaning::ScaledDecimal, ..Shape::Record(Vec::new()).into() };
        let inferred =
            [Shape::Bool, Shape::Integer(Integer::LONG), Shape::Text, Shape::Double].map(Node::from).into_iter();
        let inferred = inferred.chain((self.schema.language != Language::Avro).then_some(any_decimal)).find(fits);
        let wanted = hint.map(|hint| self.hint(hint).clone()).or(inferred).unwrap_or(Shape::Text.into());

        for branch in branches.iter_mut() {
            let may_promote = self.schema.language != Language::Protobuf || *branch >= self.published;
            let own = &mut self.schema.nodes[*branch];
            let is_plain = own.meaning == Meaning::Plain && wanted.meaning == Meaning::Plain;
            match (&mut own.shape, &wanted.shape) {
                (Shape::Enum(symbols), Shape::Enum(newer)) => return add_symbols(symbols, newer),
                (Shape::Integer(Integer { bits: ..64, .. }), Shape::Integer(Integer { is_signed: true, .. }))
                | (Shape::Integer(_) | Shape::Float, Shape::Double)
                    if is_plain && may_promote =>
                {
                    *branch = self.schema.add(wanted);
                    return;
                }
                _ => {}
            }
        }
        // A union cannot have two of one type, whatever they mean. Text holds any digits.
        let is_taken = |shape: &Shape| {
            let is_same = |&branch: &NodeId| {
                std::mem::discriminant(&self.schema.nodes[branch].shape) == std::mem::discriminant(shape)
            };
            !matches!(shape, Shape::Record(_)) && branches.iter().any(is_same)
        };
        match hint {
            _ if is_taken(&wanted.shape) && is_taken(&Shape::Text) => {}
            _ if is_taken(&wanted.shape) => branches.push(self.schema.add(Shape::Text)),
            Some(hint) => branches.push(self.copy(hint, 0)),
            // It is beside a number, or the union would not take it for one.
            None if matches!((json, &wanted.shape), (Json::Number(_), Shape::Text)) && !is_taken(&Shape::Double) => {
                branches.extend([Shape::Double, Shape::Text].map(|shape| self.schema.add(shape)));
            }
            None => branches.push(self.schema.add(wanted)),
        }
    }

    fn array(&mut self, branches: &mut Vec<NodeId>, hints: &[NodeId], items: &[Json], depth: usize) -> Result<()> {
        let items_of = |node: &Node| if let Shape::Array(items) = node.shape { Some(items) } else { None };
        let own = branches.iter().find_map(|&branch| Some((branch, items_of(&self.schema.nodes[branch])?)));
        let hint = hints.iter().find_map(|&hint| items_of(self.hint(hint)));
        let shape = Shape::Array(self.widen_for_all(own.map(|(_, items)| items), hint, items.iter(), depth)?);
        self.put(branches, own.map(|(array, _)| array), shape);
        Ok(())
    }

    fn widen_for_all<'j>(
        &mut self,
        own: Option<NodeId>,
        hint: Option<NodeId>,
        mut values: impl Iterator<Item = &'j Json<'j>>,
        depth: usize,
    ) -> Result<NodeId> {
        let widened = values.try_fold(own, |own, value| self.widen(own, hint, value, depth).map(Some))?;
        Ok(widened.or_else(|| hint.map(|hint| self.copy(hint, depth))).unwrap_or_else(|| self.schema.add(Shape::Null)))
    }

    fn put(&mut self, branches: &mut Vec<NodeId>, own: Option<NodeId>, shape: Shape) {
        match own {
            Some(own) => self.schema.nodes[own].shape = shape,
            None => branches.push(self.schema.add(shape)),
        }
    }

    fn object(
        &mut self,
        branches: &mut Vec<NodeId>,
        hints: &[NodeId],
        given: &[(std::borrow::Cow<str>, Json)],
        depth: usize,
    ) -> Result<()> {
        // Of several records, the one that has most of the object's names.
        let likeness = |node: &Node| match &node.shape {
            Shape::Record(members) if node.meaning == Meaning::Plain => {
                Some(members.iter().filter(|member| given.iter().any(|(name, _)| *name == member.name)).count())
            }
            Shape::Map(..) => Some(0),
            _ => None,
        };
        let hint =
            hints.iter().filter_map(|&hint| Some((likeness(self.hint(hint))?, hint))).max().map(|(_, hint)| hint);
        let own = branches.iter().filter_map(|&branch| Some((likeness(&self.schema.nodes[branch])?, branch))).max();
        let own = own
            .map(|(_, own)| own)
            .or_else(|| hint.and_then(|hint| self.taken.get(&hint).copied()).inspect(|&taken| branches.push(taken)));

        let parts = |node: &Node| if let Shape::Map(keys, values) = node.shape { Some((keys, values)) } else { None };
        let has_odd_names = depth > 1 && given.iter().any(|(name, _)| !self.allows(name));
        let own = if has_odd_names { self.map_among(branches, own) } else { own };
        let (own_map, hinted_map) =
            (own.and_then(|own| parts(&self.schema.nodes[own])), hint.and_then(|hint| parts(self.hint(hint))));
        if own_map.is_some() || own.is_none() && (hinted_map.is_some() || has_odd_names) {
            let keys = own_map.map(|(keys, _)| keys).or_else(|| hinted_map.map(|(keys, _)| self.copy(keys, depth)));
            let keys = keys.unwrap_or_else(|| self.schema.add(Shape::Text));
            let values = given.iter().map(|(_, value)| value);
            let values = self.widen_for_all(
                own_map.map(|(_, values)| values),
                hinted_map.map(|(_, values)| values),
                values,
                depth,
            )?;
            self.put(branches, own, Shape::Map(keys, values));
            return Ok(());
        }
        let hint = hint.filter(|_| hinted_map.is_none());
        let record = own.unwrap_or_else(|| {
            let like = hint.map(|hint| self.hint(hint)).map(|like| Node {
                name: like.name.clone(),
                notes: like.notes.clone(),
                ..Node::default()
            });
            let record = self.schema.add(Node { shape: Shape::Record(Vec::new()), ..like.unwrap_or_default() });
            branches.push(record);
            record
        });
        self.taken.extend(hint.map(|hint| (hint, record)));
        self.record(record, own.is_none(), hint, given, depth)
    }

    /// The branch for an object that only a map can hold, or None if there is room for one. Protobuf has no unions, so there
    /// a record stays unless it is new and has only been empty.
    fn map_among(&self, branches: &mut Vec<NodeId>, likeliest: Option<NodeId>) -> Option<NodeId> {
        let shape = |branch: NodeId| &self.schema.nodes[branch].shape;
        branches.retain(|&branch| {
            branch < self.published || !matches!(shape(branch), Shape::Record(members) if members.is_empty())
        });
        let map = branches.iter().copied().find(|&branch| matches!(shape(branch), Shape::Map(..)));
        map.or(likeliest.filter(|record| self.schema.language == Language::Protobuf && branches.contains(record)))
    }

    fn members(&mut self, record: NodeId) -> &mut Vec<Member> {
        let Shape::Record(members) = &mut self.schema.nodes[record].shape else {
            unreachable!("it was chosen as a record")
        };
        members
    }

    fn record(
        &mut self,
        record: NodeId,
        is_new: bool,
        hint: Option<NodeId>,
        given: &[(std::borrow::Cow<str>, Json)],
        depth: usize,
    ) -> Result<()> {
        let hinted: &[Member] =
            if let Some(Shape::Record(members)) = hint.map(|hint| &self.hint(hint).shape) { members } else { &[] };
        let is_foreign = self.source.is_some_and(|source| source.language != self.schema.language);
        let mut work = Vec::new();
        for (name, value) in given {
            let hint = hinted.iter().find(|member| member.name == *name);
            let known = self.members(record).iter().position(|member| member.name == *name);
            if known.is_none() {
                if !self.allows(name) || self.fields >= MAX_FIELDS {
                    let (odd, many) = ("is no name for a field: rename it", "would be past the limit of 1,000 fields");
                    return Err(Misfit::new(if self.allows(name) { many } else { odd }).within(name));
                }
                self.fields += 1;
                let (node, members) = (self.schema.add(Shape::Null), self.members(record));
                let free = members.iter().chain(hinted).map(|member| member.number).max().unwrap_or(0) + 1;
                let number = hint
                    .map(|hint| hint.number)
                    .filter(|&number| number > 0 && members.iter().all(|member| member.number != number));
                let (oneof, default) = hint
                    .filter(|_| !is_foreign)
                    .map(|hint| (hint.oneof.clone(), hint.default.clone()))
                    .unwrap_or_default();
                let oneof =
                    oneof.filter(|oneof| is_new || members.iter().any(|member| member.oneof.as_ref() == Some(oneof)));
                members.push(Member { name: name.to_string(), node, number: number.unwrap_or(free), oneof, default });
            }
            work.push((known.unwrap_or(self.members(record).len() - 1), known.is_none(), hint, value));
        }
        // Nulls last: a change's `before` then gets the type that its `after` has come to.
        work.sort_by_key(|&(.., value)| *value == Json::Null);
        for (place, is_added, hint, value) in work {
            // A field that the earlier schema lacks starts as null, and so stays nullable.
            let Member { name, node, .. } = self.members(record)[place].clone();
            let own = (!(is_new && is_added)).then_some(node);
            let node = self.widen(own, hint.map(|hint| hint.node), value, depth).map_err(|why| why.within(&name))?;
            let is_as_hinted =
                hint.is_some_and(|hint| self.schema.not_null(node).is_some_and(|node| self.was_taken(hint.node, node)));
            let member = &mut self.members(record)[place];
            (member.node, member.default) = (node, member.default.take().filter(|_| !is_added || is_as_hinted));
        }
        // Protobuf can do without any field as it is.
        for place in
            (0..self.members(record).len()).filter(|_| self.schema.language != Language::Protobuf).collect::<Vec<_>>()
        {
            let Member { name, node, .. } = self.members(record)[place].clone();
            if given.iter().all(|(own, _)| *own != name) {
                self.members(record)[place].node = self.schema.nullable(node);
            }
        }
        Ok(())
    }

    fn was_taken(&self, hint: NodeId, node: NodeId) -> bool {
        self.source
            .is_some_and(|source| source.branches(&hint).first().and_then(|first| self.taken.get(first)) == Some(&node))
    }
}

fn add_symbols(symbols: &mut Vec<(i32, String)>, newer: &[(i32, String)]) {
    for (number, name) in newer {
        if symbols.iter().all(|(_, own)| own != name) {
            let next = symbols.iter().map(|(own, _)| own.saturating_add(1)).max().unwrap_or(0);
            symbols.push((if symbols.iter().any(|(own, _)| own == number) { next } else { *number }, name.clone()));
        }
    }
}
