//! One part of a file, which knows its path and so can name its own mistakes.

use std::{str::FromStr, time::Duration};

use serde_json::Value;
use weir_core::{Millis, pipeline::Mistake, spelling};

use super::Result;

#[derive(Clone)]
pub struct Setting<'a> {
    pub value: &'a Value,
    pub path: Vec<String>,
}

/// A map whose keys have been checked.
pub struct Keys<'a>(Setting<'a>);

impl<'a> Setting<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: Vec::new() }
    }

    pub fn mistake(&self, message: impl ToString) -> Mistake {
        Mistake::new(&self.path, message)
    }

    pub fn expected(&self, what: &str) -> Mistake {
        let found = match self.value {
            Value::Null => "nothing".to_owned(),
            Value::Array(items) if items.is_empty() => "an empty list".to_owned(),
            Value::Array(_) => "a list".to_owned(),
            Value::Object(_) => "a map".to_owned(),
            Value::String(text) => format!("`{text}`"),
            scalar => format!("`{scalar}`"),
        };
        self.mistake(format!("expected {what}, found {found}"))
    }

    fn child(&self, key: impl ToString, value: &'a Value) -> Self {
        Self { value, path: [&self.path[..], &[key.to_string()]].concat() }
    }

    /// A map that may have these keys and no others.
    pub fn keys(self, allowed: &[&str]) -> Result<Keys<'a>> {
        let mut entries =
            self.entries().map_err(|_| self.expected(&format!("a map with the keys {}", allowed.join(", "))))?;
        match entries.find(|(key, _)| !allowed.contains(key)) {
            Some((key, setting)) => Err(setting.mistake(spelling::unknown("key", key, allowed.iter().copied()))),
            None => Ok(Keys(self.clone())),
        }
    }

    pub fn entries(&self) -> Result<impl Iterator<Item = (&'a str, Self)> + use<'a>> {
        let (map, parent) = (self.value.as_object().ok_or_else(|| self.expected("a map"))?, self.clone());
        Ok(map.iter().map(move |(key, value)| (&**key, parent.child(key, value))))
    }

    pub fn list<T>(&self, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.value.as_array().ok_or_else(|| self.expected("a list, each item starting with `- `"))?;
        items.iter().enumerate().map(|(index, item)| self.child(index, item)).map(read).collect()
    }

    /// A list that is not empty, or its only item on its own.
    pub fn one_or_more<T>(&self, mut read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        match self.value {
            Value::Array(items) if items.is_empty() => Err(self.expected("at least one")),
            Value::Array(_) => self.list(read),
            _ => Ok(vec![read(self.clone())?]),
        }
    }

    pub fn text(&self) -> Result<String> {
        match self.value {
            Value::String(text) => Ok(text.clone()),
            // YAML has already made `1.10` into 1.1.
            Value::Number(number) if number.is_f64() => Err(self.expected("text, in quotes")),
            Value::Number(_) | Value::Bool(_) => Ok(self.value.to_string()),
            _ => Err(self.expected("text")),
        }
    }

    pub fn parse<T: FromStr>(&self, what: &str) -> Result<T> {
        self.text().ok().and_then(|text| text.trim().parse().ok()).ok_or_else(|| self.expected(what))
    }

    /// One of some words, in any letter case.
    pub fn choice<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(word, _)| spelling::same_word(word, &text));
        chosen
            .map(|&(_, value)| value)
            .ok_or_else(|| self.mistake(spelling::unknown(what, &text, choices.iter().map(|(word, _)| *word))))
    }

    pub fn flag(&self) -> Result<bool> {
        self.choice(
            "value",
            &[("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)],
        )
    }

    pub fn millis(&self) -> Result<Millis> {
        let text = self.text().map_err(|_| self.expected("a duration, such as 10m"))?;
        weir_wit::duration::parse(&text).map_err(|error| self.mistake(error))
    }

    pub fn duration(&self) -> Result<Duration> {
        self.millis().map(|millis| Duration::from_millis(millis as u64))
    }

    pub fn duration_above_zero(&self) -> Result<Duration> {
        Some(self.duration()?)
            .filter(|duration| !duration.is_zero())
            .ok_or_else(|| self.expected("a duration above zero"))
    }

    pub fn size(&self) -> Result<u64> {
        self.parse::<bytesize::ByteSize>("a size, such as 64MiB").map(|size| size.0)
    }
}

impl<'a> Keys<'a> {
    /// A key without a value counts as left out.
    pub fn optional<T>(&self, key: &str, read: impl FnOnce(Setting<'a>) -> Result<T>) -> Result<Option<T>> {
        self.0.value.get(key).filter(|value| !value.is_null()).map(|value| read(self.0.child(key, value))).transpose()
    }

    pub fn or<T>(&self, key: &str, default: T, read: impl FnOnce(Setting<'a>) -> Result<T>) -> Result<T> {
        Ok(self.optional(key, read)?.unwrap_or(default))
    }

    pub fn required<T>(&self, key: &str, read: impl FnOnce(Setting<'a>) -> Result<T>) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| self.0.mistake(format!("the key `{key}` is missing")))
    }
}
