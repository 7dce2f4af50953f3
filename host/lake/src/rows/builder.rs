//! A column's buffers, which can be taken back to any row.

use std::borrow::Cow;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, Buffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use hashbrown::HashSet;
use weir_formats::{
    json::{Json, Scanner},
    schema::Misfit,
};
use weir_wit::short;

use super::{Column, Form};

pub struct Builder<'c> {
    column: &'c Column,
    len: usize,
    /// The rows that are null, in order.
    nulls: Vec<u32>,
    /// Where each value of no fixed size starts, and the last one ends: in `bytes`, or among the children's values.
    offsets: Vec<i32>,
    bytes: Vec<u8>,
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
        Self { column, len: 0, nulls: Vec::new(), offsets, bytes: Vec::with_capacity(rows * width.min(16)), children }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds the value that comes next.
    #[inline(always)]
    fn push(&mut self, scanner: &mut Scanner) -> Result<(), Misfit> {
        match (&self.column.form, scanner.peek()) {
            (Form::Plain(plain), first) if first != b'n' => plain.push(first, scanner, &mut self.bytes)?,
            _ => return scanner.apart(|scanner| self.push_null_or_nested(scanner)),
        }
        self.end_value(true);
        Ok(())
    }

    #[inline(never)]
    fn push_null_or_nested(&mut self, scanner: &mut Scanner) -> Result<(), Misfit> {
        let column = self.column;
        match (&column.form, scanner.peek()) {
            (_, b'n') if column.is_required => return Err(Misfit::new("is null, but its column is required")),
            (_, b'n') => return Ok(scanner.value(0).map(|_| self.pad())?),
            (Form::Struct { .. }, b'{') => return self.push_struct(scanner, &[]),
            (Form::List, b'[') => {
                scanner.at += 1;
                each(scanner, b']', true, |scanner| self.children[0].push(scanner))?;
            }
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
        let (column, row) = (self.column, self.len());
        scanner.at += 1;
        let mut count = if absent.is_empty() { self.push_in_order(scanner)? } else { 0 };
        let mut next = count;
        each(scanner, b'}', count == 0, |scanner| {
            let index = match column.children.get(next) {
                Some(likely) if likely.pass_opening(scanner) => next,
                _ => {
                    let name = scanner.name()?;
                    let Some(index) = column.position(&name) else {
                        return column.pass_other(&name, scanner);
                    };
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

    /// Adds fields for as long as they come as the table has them, and counts them.
    #[inline(never)]
    fn push_in_order(&mut self, outer: &mut Scanner) -> Result<usize, Misfit> {
        // A copy of its own stays in registers.
        let (mut scanner, mut count) = (*outer, 0);
        for child in &mut self.children {
            let column = child.column;
            if count > 0 && column.opens_at_once(scanner.rest()) {
                scanner.at += 1 + column.opening.len();
            } else if !((count == 0 || pass_comma(&mut scanner)) && column.pass_opening(&mut scanner)) {
                break;
            }
            child.push(&mut scanner).map_err(|misfit| misfit.within(&column.name))?;
            (outer.at, count) = (scanner.at, count + 1);
        }
        Ok(count)
    }

    fn push_entries(&mut self, scanner: &mut Scanner) -> Result<(), Misfit> {
        let ([keys, values], mut seen) = (&mut self.children[..], HashSet::new()) else {
            unreachable!("a map has both")
        };
        scanner.at += 1;
        each(scanner, b'}', true, |scanner| {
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
            Form::Plain(plain) => self.bytes.resize(self.bytes.len() + plain.width.unwrap_or(0), 0),
            Form::Struct { .. } => self.children.iter_mut().for_each(Self::pad),
            Form::List | Form::Map => {}
        }
        self.end_value(self.column.is_required);
    }

    #[inline(always)]
    fn end_value(&mut self, is_valid: bool) {
        if !self.offsets.is_empty() {
            self.offsets.push(self.children.first().map_or(self.bytes.len(), Self::len) as i32);
        }
        self.nulls.extend((!is_valid).then_some(self.len as u32));
        self.len += 1;
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.nulls.truncate(self.nulls.partition_point(|&row| (row as usize) < len));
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
        let nulls = (!self.nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(len);
            valid.append_n(len, true);
            self.nulls.iter().for_each(|&row| valid.set_bit(row as usize, false));
            valid.finish().into()
        });
        ArrayData::builder(data_type)
            .len(len)
            .nulls(nulls)
            .align_buffers(true)
            .buffers(buffers)
            .child_data(children)
            .build()
            .expect(SOUND)
    }
}

impl Column {
    /// Whether the text starts with a comma and the opening, as far as one comparison can tell.
    #[inline(always)]
    fn opens_at_once(&self, text: &[u8]) -> bool {
        let both = self.short_opening.zip(text.first_chunk());
        both.is_some_and(|((opening, mask), &next)| u128::from_le_bytes(next) & mask == opening)
    }

    /// Passes its name and a colon, if they come next.
    #[inline(always)]
    fn pass_opening(&self, scanner: &mut Scanner) -> bool {
        scanner.peek();
        let is_next = scanner.rest().get(..self.opening.len()).is_some_and(|next| short::equal(next, &self.opening));
        if is_next {
            scanner.at += self.opening.len();
        }
        is_next
    }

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

#[inline(always)]
fn pass_comma(scanner: &mut Scanner) -> bool {
    let is_next = scanner.peek() == b',';
    if is_next {
        scanner.at += 1;
    }
    is_next
}

/// Calls `item` at each further item of an array or object.
#[inline(always)]
fn each<'a>(
    scanner: &mut Scanner<'a>,
    close: u8,
    mut is_first: bool,
    mut item: impl FnMut(&mut Scanner<'a>) -> Result<(), Misfit>,
) -> Result<(), Misfit> {
    while scanner.peek() != close {
        if !std::mem::take(&mut is_first) && !pass_comma(scanner) {
            return Err(Misfit::new("is not JSON"));
        }
        item(scanner)?;
    }
    scanner.at += 1;
    Ok(())
}
