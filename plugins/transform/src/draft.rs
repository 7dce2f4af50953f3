//! The parts of a record that the steps reach, while they work on them.

use std::fmt;

use weir_sdk::{Kept, prelude::*, split_path};

use crate::{
    node::{Members, Node},
    steps::Step,
};

const VALUE: &str = "$value";

/// A part of a record.
pub struct Path {
    written: String,
    /// The names that lead to it in the value. For `$key` and its kin, only itself.
    pub names: Vec<String>,
    pub is_of_value: bool,
}

impl Path {
    pub fn to_read(written: &str) -> Result<Self> {
        let is_of_value = written == VALUE || !written.starts_with('$');
        let names = match written {
            VALUE => Vec::new(),
            _ if is_of_value => split_path(written)?,
            _ => vec![written.to_owned()],
        };
        Ok(Self { written: written.to_owned(), names, is_of_value })
    }

    pub fn to_change(written: &str) -> Result<Self> {
        let path = Self::to_read(written)?;
        let is_settable = path.is_of_value || written == "$key" || written.starts_with("$header.");
        ensure!(is_settable, "only fields, $value, $key and $header.NAME can be changed, not `{written}`");
        Ok(path)
    }

    pub fn of_value(written: &str) -> Result<Self> {
        ensure!(
            !written.starts_with('$'),
            "only fields of the value are selected, not `{written}`; the key and headers stay"
        );
        Self::to_read(written)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}`", self.written)
    }
}

/// What the steps need of each record.
pub struct Reach {
    /// Top-level fields, unless `is_whole`.
    fields: Vec<Column>,
    /// The key, headers and so on.
    envelope: Vec<Column>,
    /// If the steps may replace the value, read all of it, or go into it should it be an array.
    value: Option<Field>,
    is_whole: bool,
}

struct Column {
    name: String,
    /// As the host spells it.
    path: String,
    field: Field,
}

impl Reach {
    pub fn of(steps: &[Step], setup: &mut Setup) -> Self {
        let paths = || steps.iter().flat_map(Step::paths);
        let is_whole =
            steps.iter().any(|step| matches!(step, Step::Flatten(_))) || paths().any(|path| path.names.is_empty());
        let (mut fields, mut envelope) = (Vec::<Column>::new(), Vec::new());
        for path in paths().filter(|path| !(path.is_of_value && is_whole)) {
            let (columns, name) = (if path.is_of_value { &mut fields } else { &mut envelope }, path.names[0].clone());
            if columns.iter().all(|column| column.name != name) {
                let escaped = || name.replace('\\', r"\\").replace('.', r"\.").replace('$', r"\$");
                let path = if path.is_of_value { escaped() } else { name.clone() };
                columns.push(Column { field: setup.field(&path), name, path });
            }
        }
        let needs_value = |step: &Step| match step {
            Step::Drop(path) | Step::Convert(path, _) => path.is_of_value,
            step => matches!(step, Step::Select(_)),
        };
        let needs_value = is_whole || steps.iter().any(needs_value);
        Self { fields, envelope, value: needs_value.then(|| setup.field(VALUE)), is_whole }
    }
}

pub struct Draft<'a> {
    reach: &'a Reach,
    pub value: Node<'a>,
    envelope: Node<'a>,
    /// `value` is all of the value, and not some of its fields.
    pub is_whole: bool,
    /// The value as it came, if the steps may replace it.
    pub original: Option<Value<'a>>,
}

impl<'a> Draft<'a> {
    pub fn read<'batch: 'a>(reach: &'a Reach, cx: &Context<'batch>) -> Self {
        let object = |columns: &'a [Column]| {
            let given = columns.iter().map(|column| (column, cx.get(column.field)));
            let present = given.filter(|(_, value)| value.kind() != Kind::Missing);
            Node::Object(
                present.map(|(column, value)| ((&*column.name).into(), Node::Given(column.field, value))).collect(),
            )
        };
        let original = reach.value.map(|field| cx.get(field));
        // An array has no top-level fields, and a mask must not pass it by.
        let is_whole = reach.is_whole
            || original.is_some_and(|value| value.kind() == Kind::Json && value.bytes().starts_with(b"["));
        let whole = reach.value.zip(original).filter(|_| is_whole).map(|(field, value)| Node::Given(field, value));
        Self {
            value: whole.unwrap_or_else(|| object(&reach.fields)),
            envelope: object(&reach.envelope),
            is_whole,
            original,
            reach,
        }
    }

    /// What the path's names start from.
    pub fn root(&mut self, path: &Path) -> &mut Node<'a> {
        if path.is_of_value { &mut self.value } else { &mut self.envelope }
    }

    /// Keeps the record, with what has changed.
    pub fn write(self, cx: &mut Context) -> Result<()> {
        let record = write_members(cx.keep(), &self.reach.envelope, &self.envelope)?;
        match self.value {
            // A tombstone stays one.
            _ if self.original.is_some_and(|value| value.is_null()) => Ok(()),
            Node::Given(field, _) if Some(field) == self.reach.value => Ok(()),
            value if self.is_whole && value.is_null() => {
                record.remove(VALUE);
                Ok(())
            }
            value if self.is_whole => record.set(VALUE, value).map(drop),
            value => write_members(record, &self.reach.fields, &value).map(drop),
        }
    }
}

fn write_members<'c, 'b>(record: Kept<'c, 'b>, columns: &[Column], object: &Node) -> Result<Kept<'c, 'b>> {
    let none = Members::new();
    let members = if let Node::Object(members) = object { members } else { &none };
    let gone = columns.iter().filter(|column| !members.contains_key(&*column.name));
    let record = gone.fold(record, |record, column| record.remove(&column.path));
    members.iter().try_fold(record, |record, (name, node)| {
        let column = columns.iter().find(|column| column.name == *name).expect("each step's paths are columns");
        match node {
            Node::Given(field, _) if *field == column.field => Ok(record),
            Node::Given(field, _) => Ok(record.copy(&column.path, *field)),
            node => record.set(&column.path, node),
        }
    })
}
