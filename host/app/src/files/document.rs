//! A YAML file as a JSON tree, with the place of every part.

use std::{collections::HashMap, fmt, fs::File, io::Read, path::Path};

use anyhow::{Context, ensure};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{Location, Spanned, UserMessageFormatter};
use weir_core::pipeline::Mistake;

use super::{
    Result, Setting,
    secrets::{Access, MASK, Secrets, is_written_secret},
};

const MAX_BYTES: usize = 1 << 20;
/// These hold for the tree with each alias written out.
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 50_000;
const MAX_EXPANDED_BYTES: usize = 4 << 20;
/// Of all the keys that lead to a part, which is kept for each part.
const MAX_PATH_BYTES: usize = 1024;

pub struct Document {
    name: String,
    /// As written, but with any password in a URL and any catalog's secret masked.
    pub text: String,
    /// With references to secrets resolved.
    pub root: Value,
    /// By path. A member's place is its key's.
    places: HashMap<Vec<String>, Location>,
    pub secrets: Secrets,
    shows_source: bool,
}

/// The words that show a mistake at its line.
#[derive(Debug, thiserror::Error)]
#[error("{words}")]
pub struct Explained {
    /// None if it is in the YAML itself.
    pub mistake: Option<Mistake>,
    /// The line and the column, from 1.
    pub place: Option<(u64, u64)>,
    words: String,
}

impl Document {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::open(path, true)
    }

    /// For a file that may have a secret on any line, so that no message shows one.
    pub fn read_private(path: &Path) -> anyhow::Result<Self> {
        Self::open(path, false)
    }

    fn open(path: &Path, shows_source: bool) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        let text = read_text(path).context(name.clone())?;
        Self::of(name, &text, Access::Any(path.parent().unwrap_or(Path::new("")).to_owned()), shows_source)
    }

    /// `name` is for messages.
    pub fn new(name: String, text: &str, access: Access) -> anyhow::Result<Self> {
        Self::of(name, text, access, true)
    }

    fn of(name: String, text: &str, access: Access, shows_source: bool) -> anyhow::Result<Self> {
        ensure!(text.len() <= MAX_BYTES, "{name} is larger than the limit of 1 MiB");
        let text = text.trim_start_matches('\u{feff}');
        let (secrets, masked) = Secrets::new(access, text);
        let mut document =
            Self { name, text: masked, root: Value::Null, places: HashMap::new(), secrets, shows_source };

        let mut options = serde_saphyr::Options::default();
        (options.strict_booleans, options.leading_zero_numbers_as_strings, options.with_snippet) = (true, true, false);
        let budget = options.budget.get_or_insert_default();
        (budget.max_depth, budget.max_nodes, budget.max_total_scalar_bytes) =
            (MAX_DEPTH, MAX_NODES, MAX_EXPANDED_BYTES);
        let tree: Spanned<Node> = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            let message = error.render_with_formatter(&UserMessageFormatter);
            let words = document.report(error.location(), &format!("not valid YAML: {message}"));
            Explained { mistake: None, place: error.location().and_then(numbers), words }
        })?;
        document.root =
            document.take_in(tree.value, tree.referenced, Vec::new()).map_err(|mistake| document.explain(&mistake))?;
        Ok(document)
    }

    pub fn parse<T>(&self, read: impl FnOnce(Setting) -> Result<T>) -> anyhow::Result<T> {
        read(Setting::root(&self.root)).map_err(|mistake| self.explain(&mistake))
    }

    /// The mistake at its line, or at the nearest enclosing part that the file has.
    pub fn explain(&self, Mistake { path, message }: &Mistake) -> anyhow::Error {
        let place = (0..=path.len()).rev().find_map(|len| self.places.get(&path[..len]));
        let step = |key: &String| {
            if key.bytes().all(|byte| byte.is_ascii_digit()) { format!("[{key}]") } else { format!(".{key}") }
        };
        let words = match path.iter().map(step).collect::<String>().trim_start_matches('.') {
            "" => self.report(place.copied(), message),
            path => self.report(place.copied(), &format!("{path}: {message}")),
        };
        let mistake = Some(Mistake::new(path, self.secrets.hide(message)));
        Explained { mistake, place: place.copied().and_then(numbers), words }.into()
    }

    fn report(&self, place: Option<Location>, message: &str) -> String {
        const SHOWN: usize = 200;
        let (name, message) = (&self.name, self.secrets.hide(message));
        let Some((line, column)) = place.and_then(numbers).map(|(line, column)| (line as usize, column as usize))
        else {
            return format!("{name}: {message}");
        };
        match self
            .text
            .lines()
            .nth(line - 1)
            .filter(|text| self.shows_source && text.len() <= SHOWN && !text.trim().is_empty())
        {
            Some(text) => {
                let (text, margin) = (text.replace(char::is_control, " "), " ".repeat(line.to_string().len()));
                format!("{name}:{line}:{column}: {message}\n {line} | {text}\n {margin} | {:>column$}", "^")
            }
            None => format!("{name}:{line}:{column}: {message}"),
        }
    }

    /// Masks the value of the key at this place. One that is not written as it reads takes the rest of its line along.
    fn mask(&mut self, place: Location, key: &str, secret: &str) {
        self.secrets.add_written(secret);
        let lines = self.text.split_inclusive('\n').take((place.line() as usize).saturating_sub(1));
        let line: usize = lines.map(str::len).sum();
        let mut after_keys = self.text[line..].match_indices(key).map(|(at, _)| line + at + key.len());
        let value_at = |after: usize| {
            let value = self.text[after..].trim_start_matches(['"', '\'', ' ']).strip_prefix(':')?.trim_start();
            let value = value.trim_start_matches(['"', '\'']);
            (!value.starts_with(MASK)).then_some(self.text.len() - value.len())
        };
        let Some(start) = after_keys.find_map(value_at) else { return };
        let rest = &self.text[start..];
        let len = if rest.starts_with(secret) { secret.len() } else { rest.find('\n').unwrap_or(rest.len()) };
        self.text.replace_range(start..start + len, MASK);
        // As a block, or behind an anchor.
        if secret.len() > len {
            self.text = self.text.replace(secret.trim(), MASK);
        }
    }

    fn take_in(&mut self, node: Node, place: Location, path: Vec<String>) -> Result<Value> {
        if path.iter().map(String::len).sum::<usize>() > MAX_PATH_BYTES {
            let why = format!("the keys that lead to a part of it are longer than the limit of {MAX_PATH_BYTES} bytes");
            return Err(Mistake::new(&path[..path.len() - 1], why));
        }
        self.places.insert(path.clone(), place);
        let below = |key: &str| [&path[..], &[key.to_owned()]].concat();
        if let Node::Scalar(value) = &node {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            if !value.is_null() && !text.is_empty() && is_written_secret(&path, &text) {
                self.mask(place, path.last().map_or("", |key| key), &text);
            }
        }
        match node {
            Node::Scalar(Value::String(text)) => self.secrets.resolve(&text, &path).map(Value::String),
            Node::Scalar(value) => Ok(value),
            Node::List(items) => {
                let item = |(index, item): (usize, Spanned<Node>)| {
                    self.take_in(item.value, item.referenced, below(&index.to_string()))
                };
                items.into_iter().enumerate().map(item).collect()
            }
            Node::Map(members) => {
                let member = |(key, value): (Spanned<String>, Node)| {
                    Ok((key.value.clone(), self.take_in(value, key.referenced, below(&key.value))?))
                };
                members.into_iter().map(member).collect::<Result<serde_json::Map<_, _>>>().map(Value::Object)
            }
        }
    }
}

fn numbers(place: Location) -> Option<(u64, u64)> {
    (place.line() > 0).then(|| (place.line(), place.column()))
}

/// A small text file, without its byte order mark.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_string(&mut text)?;
    ensure!(text.len() <= MAX_BYTES, "it is larger than the limit of 1 MiB");
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($visit:ident($type:ty))*) => {$(
        fn $visit<E: de::Error>(self, value: $type) -> std::result::Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    scalars!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));

    fn visit_unit<E: de::Error>(self) -> std::result::Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<std::result::Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> std::result::Result<Node, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<std::result::Result<_, _>>().map(Node::Map)
    }
}
