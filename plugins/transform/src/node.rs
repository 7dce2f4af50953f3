//! A value that is taken apart only as far as a step needs.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::{Serialize, Serializer, ser::Error as _};
use serde_json::value::RawValue;
use weir_sdk::prelude::*;

#[derive(Clone)]
pub enum Node<'a> {
    /// A column, as the host gave it.
    Given(Field, Value<'a>),
    /// Valid JSON, with no space around it.
    Json(Cow<'a, str>),
    Object(Members<'a>),
    Array(Vec<Self>),
}

pub type Members<'a> = IndexMap<Cow<'a, str>, Node<'a>>;

impl<'a> Node<'a> {
    pub fn text(text: &str) -> Self {
        Self::Json(serde_json::to_string(text).expect("text is JSON").into())
    }

    pub fn is_null(&self) -> bool {
        match self {
            Self::Given(_, value) => value.is_null(),
            Self::Json(json) => json == "null",
            Self::Object(_) | Self::Array(_) => false,
        }
    }

    /// A string without its quotes, or a number or a boolean as it is written. None for an object or an array.
    pub fn scalar(&self) -> Result<Option<Cow<'_, str>>> {
        Ok(match self {
            Self::Given(_, value) if value.kind() != Kind::Json => {
                Some(str::from_utf8(value.bytes()).map_err(|_| anyhow!("it is not text"))?.into())
            }
            Self::Json(json) if json.starts_with('"') => Some(serde_json::from_str::<String>(json)?.into()),
            Self::Json(json) if !json.starts_with(['{', '[']) => Some(Cow::Borrowed(json)),
            _ => None,
        })
    }

    /// Takes an object or an array apart, by one level.
    pub fn open(&mut self) -> Result<&mut Self> {
        let opened = match self {
            Self::Given(_, value) if value.kind() == Kind::Json => {
                parts(str::from_utf8(value.bytes())?, Cow::Borrowed)?
            }
            Self::Json(Cow::Borrowed(json)) => parts(json, Cow::Borrowed)?,
            Self::Json(Cow::Owned(json)) => parts(json, |part| part.to_owned().into())?,
            _ => None,
        };
        if let Some(opened) = opened {
            *self = opened;
        }
        Ok(self)
    }

    /// Shows each object that holds the path's last name, with that name. An array on the way stands for its items.
    pub fn holders(
        &mut self,
        path: &[String],
        visit: &mut dyn FnMut(&mut Members<'a>, &str) -> Result<()>,
    ) -> Result<()> {
        match (self.open()?, path) {
            (Self::Array(items), _) => items.iter_mut().try_for_each(|item| item.holders(path, visit)),
            (Self::Object(members), [name]) => visit(members, name),
            (Self::Object(members), [name, rest @ ..]) => {
                members.get_mut(&**name).map_or(Ok(()), |inner| inner.holders(rest, visit))
            }
            _ => Ok(()),
        }
    }

    /// The one part at a path.
    pub fn find(&mut self, path: &[String]) -> Result<Option<&mut Self>> {
        let Some((name, rest)) = path.split_first() else { return Ok(Some(self)) };
        match self.open()? {
            Self::Object(members) => members.get_mut(&**name).map_or(Ok(None), |inner| inner.find(rest)),
            Self::Array(_) => bail!("`{name}` would be in an array, which only drop, mask, cast and time go into"),
            _ => Ok(None),
        }
    }

    /// Makes the objects on the way.
    pub fn put(&mut self, path: &'a [String], value: Self) -> Result<()> {
        let Some((name, rest)) = path.split_first() else {
            *self = value;
            return Ok(());
        };
        if self.is_null() {
            *self = Self::Object(Members::new());
        }
        let Self::Object(members) = self.open()? else { bail!("what should hold `{name}` is not an object") };
        members.entry(name.into()).or_insert(Self::Json("null".into())).put(rest, value)
    }
}

/// `keep` makes a part of the text last as long as the node.
fn parts<'j, 'a>(json: &'j str, keep: impl Fn(&'j str) -> Cow<'a, str>) -> Result<Option<Node<'a>>> {
    let node = |part: &'j RawValue| Node::Json(keep(part.get()));
    Ok(match json.as_bytes().first() {
        Some(b'{') => {
            let members: IndexMap<String, &RawValue> = serde_json::from_str(json)?;
            Some(Node::Object(members.into_iter().map(|(name, part)| (name.into(), node(part))).collect()))
        }
        Some(b'[') => Some(Node::Array(serde_json::from_str::<Vec<_>>(json)?.into_iter().map(node).collect())),
        _ => None,
    })
}

impl Serialize for Node<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Given(_, value) => value.serialize(serializer),
            Self::Json(json) => {
                serde_json::from_str::<&RawValue>(json).map_err(S::Error::custom)?.serialize(serializer)
            }
            Self::Object(members) => members.serialize(serializer),
            Self::Array(items) => items.serialize(serializer),
        }
    }
}
