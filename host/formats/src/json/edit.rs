//! Applies operators' edits to a JSON value. Bytes that no edit touches stay as they were.

use std::ops::Range;

use memchr::memmem::Finder;
use weir_core::batch::{Batch, Edit, MAX_RECORD_BYTES};
use weir_wit::{Cell, Kind};

use super::scanner::{Invalid, Scanner};
use crate::json;

/// Edits the records of one batch.
#[derive(Default)]
pub struct Editor {
    /// For each of the batch's.
    paths: Vec<Vec<Name>>,
    edits: Vec<Edit>,
    done: Vec<u8>,
    next: Vec<u8>,
}

/// One name of a path, ready to be looked for and written.
pub struct Name {
    text: String,
    /// Finds it as a JSON string.
    quoted: Finder<'static>,
}

impl Name {
    pub fn path(names: &[String]) -> Vec<Self> {
        let quoted = |name| Finder::new(&serde_json::to_vec(name).expect("text is JSON")).into_owned();
        names.iter().map(|name| Self { text: name.clone(), quoted: quoted(name) }).collect()
    }
}

impl Editor {
    /// Makes the record's `value` include its pending edits.
    #[inline]
    pub fn apply(&mut self, batch: &mut Batch, record: u32) -> Result<(), String> {
        let Some(last) = batch.records[record as usize].last_edit.take() else { return Ok(()) };
        crate::unpack(batch, record)?;
        let record = &mut batch.records[record as usize];
        let edit = |index: u32| batch.edits[index as usize];
        self.paths.extend(batch.paths[self.paths.len()..].iter().map(|path| Name::path(path)));
        self.edits.clear();
        self.edits.extend(std::iter::successors(Some(edit(last)), |later| later.previous.map(edit)));
        for (index, edit) in self.edits.iter().rev().enumerate() {
            let (path, value) = (&batch.paths[edit.path as usize], batch.arena.get(edit.value));
            let json = if index == 0 { json::without_bom(batch.arena.get(record.value).bytes) } else { &self.done };
            self.next.clear();
            set(json, &self.paths[edit.path as usize], value, &mut self.next)
                .map_err(|why| format!("`{}` cannot be set: {why}", path.join(".")))?;
            std::mem::swap(&mut self.done, &mut self.next);
            if self.done.len() > MAX_RECORD_BYTES {
                return Err(format!("setting `{}` makes it larger than 64 MiB", path.join(".")));
            }
        }
        record.value = batch.arena.push(Cell::new(Kind::Json, &self.done));
        Ok(())
    }
}

/// Appends valid `json` with the field at `path` set to `value`, or removed if that is missing. Of a name on the path
/// that is repeated only the last stays, since the others could show what the edit hides.
pub fn set(json: &[u8], path: &[Name], value: Cell, out: &mut Vec<u8>) -> Result<(), String> {
    let Some((name, rest)) = path.split_first() else { return json::write(value, out) };
    let removing = value.kind == Kind::Missing;
    let object = match json.trim_ascii() {
        object @ [b'{', ..] => object,
        _ if removing => {
            out.extend_from_slice(json);
            return Ok(());
        }
        b"null" => b"{}",
        _ => return Err("what should hold it is not an object".into()),
    };
    match find(object, name).map_err(|error| error.to_string())? {
        None if removing => out.extend_from_slice(object),
        None => {
            let members = object[..object.len() - 1].trim_ascii_end();
            out.extend_from_slice(members);
            out.extend((members != b"{").then_some(b','));
            out.extend_from_slice(name.quoted.needle());
            out.push(b':');
            set(b"null", rest, value, out)?;
            out.push(b'}');
        }
        Some(_) if removing && rest.is_empty() => {
            remove_before(object, &name.text, object.len(), out).map_err(|error| error.to_string())?
        }
        Some((last, true)) => {
            let mut single = Vec::with_capacity(object.len());
            remove_before(object, &name.text, last.start, &mut single).map_err(|error| error.to_string())?;
            set(&single, path, value, out)?;
        }
        Some((old, false)) => {
            out.extend_from_slice(&object[..old.start]);
            set(&object[old.clone()], rest, value, out)?;
            out.extend_from_slice(&object[old.end..]);
        }
    }
    Ok(())
}

/// The value of the object's last member of this name, and whether it has others.
#[inline]
fn find(object: &[u8], name: &Name) -> Result<Option<(Range<usize>, bool)>, Invalid> {
    // Most edits add a field, and its absence shows without parsing: no `"name"`, and no escape that could spell it.
    if name.quoted.find(object).is_none() && memchr::memchr(b'\\', object).is_none() {
        return Ok(None);
    }
    let mut found = None;
    each_member(object, &name.text, |is_named, _, value| {
        if is_named {
            found = Some((value, found.is_some()));
        }
    })?;
    Ok(found)
}

/// Appends the object without the members of this name whose values start before `end`.
fn remove_before(object: &[u8], name: &str, end: usize, out: &mut Vec<u8>) -> Result<(), Invalid> {
    let mut separator = b'{';
    each_member(object, name, |is_named, start, value| {
        if !is_named || value.start >= end {
            out.push(std::mem::replace(&mut separator, b','));
            out.extend_from_slice(&object[start..value.end]);
        }
    })?;
    out.extend_from_slice(if separator == b'{' { b"{}" } else { b"}" });
    Ok(())
}

/// Shows whether each member has the name, where the member starts, and where its value is.
fn each_member(object: &[u8], name: &str, mut visit: impl FnMut(bool, usize, Range<usize>)) -> Result<(), Invalid> {
    let mut scanner = Scanner::new(object)?;
    scanner.object(|scanner, start, member| {
        scanner.peek();
        let value = scanner.at;
        scanner.value(0)?;
        visit(member == name.as_bytes(), start, value..scanner.at);
        Ok(())
    })
}
