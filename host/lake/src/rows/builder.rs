//! A column's buffers, which can be taken back to any row.

use std::borrow::Cow;

use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use hashbrown::HashSet;
use weir_formats::{
    json::{Json, Scanner},
    schema::Misfit,
};

use super::{Column, Form};

pub struct Builder<'c> {
    column: &'c Column,
    nulls: NullBufferBuilder,
    /// Where each value of no fixed size starts, and the last one ends: in `bytes`, or among the children's values.
    offsets: Vec<i32>,
    bytes: MutableBuffer,
    children: Vec<Self>,
}

impl<'c> Builder<'c> {
    pub fn new(column: &'c Column, rows: usize) -> Self {
        let (width, has_offsets) = match &column.form {
            Form::Plain(plain) => (plain.width.unwrap_or(8), plain.width.is_none()),
            other => (0, !matches!(other, Form::Struct { .. })),
        };
        let mut offsets = Vec::with_capacity(if has_offsets { rows + 1 } else { 0 });
        offsets.extend(has_offsets.then_some(0));
        let children = column.children.iter().map(|child| Self::new(child, rows)).collect();
        Self {
            column,
            nulls: NullBufferBuilder::new(rows),
            offsets,
            bytes: MutableBuffer::new(rows * width.min(16)),
            children,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.nulls.len()
    }

    /// Adds the value that comes next.
    #[inline]
    fn push(&mut self, scanner: &mut Scanner) -> Result<(), Misfit> {
        let column = self.column;
        match (&column.form, scanner.peek()) {
            (_, b'n') if column.is_required => return Err(Misfit::new("is null, but its column is required")),
            (_, b'n') => return Ok(scanner.value(0).map(|_| self.pad())?),
            (Form::Plain(plain), _) => plain.push(scanner, &mut self.bytes)?,
            (Form::Struct { .. }, b'{') => return self.push_struct(scanner, &[]),
            (Form::List, b'[') => each(scanner, b']', |scanner| self.children[0].push(scanner))?,
            (Form::Map, b'{') => self.push_entries(scanner)?,
            (form, _) => {
                let kind = if matches!(form, Form::List) { "an array" } else { "an object" };
                let value = Json::parse(passed(scanner)?).map_err(Misfit::new)?;
                return Err(Misfit::new(format_args!("is {value}, but its column takes {kind}")));
            }
        }
        self.end_value(true);
        Ok(())
    }

    pub fn push_struct(&mut self, scanner: &mut Scanner, absent: &[String]) -> Result<(), Misfit> {
        let (column, row, mut next, mut count) = (self.column, self.len(), 0, 0);
        each(scanner, b'}', |scanner| {
            let index = match column.children.get(next) {
                Some(likely) if scanner.rest().starts_with(&likely.opening) => {
                    scanner.at += likely.opening.len();
                    next
                }
                _ => {
                    let name = scanner.name()?;
                    let Some(index) = column.position(&name) else { return column.pass_other(&name, scanner) };
                    index
                }
            };
            let (child, name) = (&mut self.children[index], &column.children[index].name);
            (next, count) = (index + 1, count + 1);
            if child.len() > row {
                return Err(Misfit::new("is there twice, perhaps in another letter case").within(name));
            }
            if absent.iter().any(|own| column.position(own.as_bytes()) == Some(index)) {
                return passed(scanner).map(|_| child.pad());
            }
            child.push(scanner).map_err(|misfit| misfit.within(name))
        })?;
        if count < self.children.len() {
            self.children.iter_mut().filter(|child| child.len() == row).try_for_each(Self::push_default)?;
        }
        self.end_value(true);
        Ok(())
    }

    fn push_entries(&mut self, scanner: &mut Scanner) -> Result<(), Misfit> {
        let ([keys, values], mut seen) = (&mut self.children[..], HashSet::new()) else {
            unreachable!("a map has both")
        };
        each(scanner, b'}', |scanner| {
            let (mut at_key, name) = (*scanner, scanner.name()?);
            let pushed = keys.push(&mut at_key).and_then(|()| values.push(scanner));
            let once = if seen.insert(name.clone()) { Ok(()) } else { Err(Misfit::new("is there twice")) };
            pushed.and(once).map_err(|misfit| misfit.within(&String::from_utf8_lossy(&name)))
        })
    }

    fn push_default(&mut self) -> Result<(), Misfit> {
        let pushed = match &self.column.default {
            Some(default) => self.push(&mut Scanner::new(default)?),
            None if self.column.is_required => Err(Misfit::new("is missing, but its column is required")),
            None => {
                self.pad();
                Ok(())
            }
        };
        pushed.map_err(|misfit| misfit.within(&self.column.name))
    }

    /// Adds a null. A required column gets zeros, for a place that is never read.
    fn pad(&mut self) {
        match &self.column.form {
            Form::Plain(plain) => self.bytes.extend_zeros(plain.width.unwrap_or(0)),
            Form::Struct { .. } => self.children.iter_mut().for_each(Self::pad),
            Form::List | Form::Map => {}
        }
        self.end_value(self.column.is_required);
    }

    #[inline]
    fn end_value(&mut self, is_valid: bool) {
        if !self.offsets.is_empty() {
            self.offsets.push(self.children.first().map_or(self.bytes.len(), Self::len) as i32);
        }
        self.nulls.append(is_valid);
    }

    pub fn truncate(&mut self, len: usize) {
        self.nulls.truncate(len);
        self.offsets.truncate(len + 1);
        let end = self.offsets.last().map_or(len, |&end| end as usize);
        if let Form::Plain(plain) = &self.column.form {
            self.bytes.truncate(end * plain.width.unwrap_or(1));
        }
        self.children.iter_mut().for_each(|child| child.truncate(end));
    }

    pub fn finish(self) -> ArrayData {
        const SOUND: &str = "the buffers are as the column's type has them";
        let (data_type, len) = (self.column.data_type.clone(), self.len());
        let mut children: Vec<_> = self.children.into_iter().map(Self::finish).collect();
        let buffers = match &data_type {
            DataType::Boolean => vec![BooleanBuffer::collect_bool(len, |row| self.bytes[row] != 0).into_inner()],
            DataType::Utf8 => vec![Buffer::from_vec(self.offsets), self.bytes.into()],
            DataType::LargeBinary => vec![self.offsets.into_iter().map(i64::from).collect(), self.bytes.into()],
            DataType::Struct(_) => Vec::new(),
            DataType::List(_) => vec![Buffer::from_vec(self.offsets)],
            DataType::Map(entries, _) => {
                let entries = ArrayData::builder(entries.data_type().clone()).len(children[0].len());
                children = vec![entries.child_data(children).build().expect(SOUND)];
                vec![Buffer::from_vec(self.offsets)]
            }
            _ => vec![self.bytes.into()],
        };
        ArrayData::builder(data_type)
            .len(len)
            .nulls(self.nulls.build())
            .buffers(buffers)
            .child_data(children)
            .build()
            .expect(SOUND)
    }
}

impl Column {
    /// Passes the value of a field that is no column. One that holds nothing but nulls is not missed.
    #[cold]
    fn pass_other(&self, name: &[u8], scanner: &mut Scanner) -> Result<(), Misfit> {
        fn is_blank(value: &Json) -> bool {
            match value {
                Json::Array(items) => items.iter().all(is_blank),
                Json::Object(members) => members.iter().all(|(_, value)| is_blank(value)),
                other => *other == Json::Null,
            }
        }
        let value = passed(scanner)?;
        if matches!(self.form, Form::Struct { ignores_others: true, .. })
            || Json::parse(value).is_ok_and(|value| is_blank(&value))
        {
            return Ok(());
        }
        let name: Cow<str> = String::from_utf8_lossy(name);
        Err(Misfit::new("is not among the table's columns").within(&name))
    }
}

/// Passes the value that comes next, and gives its text.
#[inline]
pub fn passed<'a>(scanner: &mut Scanner<'a>) -> Result<&'a [u8], Misfit> {
    scanner.peek();
    let rest = scanner.rest();
    scanner.value(0)?;
    Ok(&rest[..rest.len() - scanner.rest().len()])
}

/// Calls `item` at each item of the array or object that comes next, which is known to be valid.
#[inline]
fn each<'a>(
    scanner: &mut Scanner<'a>,
    close: u8,
    mut item: impl FnMut(&mut Scanner<'a>) -> Result<(), Misfit>,
) -> Result<(), Misfit> {
    scanner.at += 1;
    while scanner.peek() != close {
        item(scanner)?;
        scanner.at += usize::from(scanner.peek() == b',');
    }
    scanner.at += 1;
    Ok(())
}
