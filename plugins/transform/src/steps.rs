//! What each step does to a draft. A part that is missing is left alone.

use weir_sdk::prelude::*;

use crate::{
    convert::Conversion,
    draft::{Draft, Path},
    node::{Members, Node},
};

pub enum Step {
    Select(Vec<Path>),
    Drop(Path),
    /// Renames or copies. All are read before any is written, so two fields can trade names.
    Transfer {
        pairs: Vec<(Path, Path)>,
        moves: bool,
    },
    /// To this JSON.
    Set(Path, String),
    Convert(Path, Conversion),
    /// With this between names.
    Flatten(String),
}

impl Step {
    pub fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Select(paths) => paths.iter().collect(),
            Self::Transfer { pairs, .. } => pairs.iter().flat_map(|(from, to)| [from, to]).collect(),
            Self::Drop(path) | Self::Set(path, _) | Self::Convert(path, _) => vec![path],
            Self::Flatten(_) => Vec::new(),
        }
    }

    pub fn apply<'a>(&'a self, draft: &mut Draft<'a>) -> Result<()> {
        match self {
            Self::Select(paths) => select(paths, draft),
            Self::Drop(path) => remove(path, draft),
            Self::Transfer { pairs, moves } => {
                let values = pairs.iter().map(|(from, _)| read(from, draft)).collect::<Result<Vec<_>>>()?;
                pairs.iter().filter(|_| *moves).try_for_each(|(from, _)| remove(from, draft))?;
                pairs
                    .iter()
                    .zip(values)
                    .try_for_each(|((_, to), value)| value.map_or(Ok(()), |value| put(to, value, draft)))
            }
            Self::Set(path, json) => put(path, Node::Json(json.into()), draft),
            Self::Convert(path, conversion) if path.names.is_empty() => {
                conversion.apply(&mut draft.value).map_err(at(path))
            }
            Self::Convert(path, conversion) => {
                let mut convert = |members: &mut Members<'a>, name: &str| {
                    members.get_mut(name).map_or(Ok(()), |node| conversion.apply(node))
                };
                draft.root(path).holders(&path.names, &mut convert).map_err(at(path))
            }
            Self::Flatten(separator) => {
                let Node::Object(members) = draft.value.open()? else { return Ok(()) };
                let mut flat = Members::new();
                flatten(std::mem::take(members), "", separator, &mut flat).map(|()| *members = flat)
            }
        }
    }
}

fn at(path: &Path) -> impl Fn(weir_sdk::Error) -> weir_sdk::Error {
    move |why| anyhow!("{path}: {why}")
}

fn read<'a>(path: &Path, draft: &mut Draft<'a>) -> Result<Option<Node<'a>>> {
    Ok(draft.root(path).find(&path.names).map_err(at(path))?.cloned())
}

fn put<'a>(path: &'a Path, value: Node<'a>, draft: &mut Draft<'a>) -> Result<()> {
    draft.root(path).put(&path.names, value).map_err(at(path))
}

fn remove<'a>(path: &'a Path, draft: &mut Draft<'a>) -> Result<()> {
    if path.names.is_empty() {
        return put(path, Node::Json("null".into()), draft);
    }
    draft.root(path).holders(&path.names, &mut |members, name| {
        members.shift_remove(name);
        Ok(())
    })
}

fn select<'a>(paths: &'a [Path], draft: &mut Draft<'a>) -> Result<()> {
    let is_object = match draft.original.filter(|_| !draft.is_whole) {
        Some(value) => value.is_null() || value.kind() == Kind::Json && value.bytes().starts_with(b"{"),
        None => draft.value.is_null() || matches!(draft.value.open()?, Node::Object(_)),
    };
    ensure!(is_object, "the value is not an object, so it has no fields to select");
    let values = paths.iter().map(|path| read(path, draft)).collect::<Result<Vec<_>>>()?;
    (draft.value, draft.is_whole) = (Node::Object(Members::new()), true);
    paths.iter().zip(values).try_for_each(|(path, value)| value.map_or(Ok(()), |value| put(path, value, draft)))
}

fn flatten<'a>(members: Members<'a>, prefix: &str, separator: &str, flat: &mut Members<'a>) -> Result<()> {
    for (name, mut node) in members {
        let name = if prefix.is_empty() { name } else { format!("{prefix}{name}").into() };
        match node.open()? {
            Node::Object(inner) if !inner.is_empty() => {
                flatten(std::mem::take(inner), &format!("{name}{separator}"), separator, flat)?
            }
            _ if flat.contains_key(&name) => {
                bail!("two fields would both be named `{name}`: flatten with another separator")
            }
            _ => _ = flat.insert(name, node),
        }
    }
    Ok(())
}
