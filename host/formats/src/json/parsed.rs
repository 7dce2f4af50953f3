//! A JSON value taken apart, with every digit of its numbers, for work that follows a schema.

use std::borrow::Cow;

use weir_wit::Kind;

use super::{
    scanner::{self, MAX_DEPTH, Scanner},
    separate, without_bom, write_name, write_text,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    Text(Cow<'a, str>),
    Array(Vec<Self>),
    Object(Vec<(Cow<'a, str>, Self)>),
}

impl<'a> Json<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self, String> {
        let json = without_bom(json);
        let whole = Scanner::new(json).and_then(|mut scanner| {
            let text = simdutf8::basic::from_utf8(json).expect("the scanner has checked it");
            Self::next(&mut scanner, text, 0).and_then(|value| scanner.end().map(|()| value))
        });
        whole.map_err(|invalid| invalid.to_string())
    }

    fn next(scanner: &mut Scanner<'a>, text: &'a str, depth: usize) -> scanner::Result<Self> {
        let string = |start: usize, bytes: Cow<[u8]>| match bytes {
            Cow::Borrowed(plain) => Cow::Borrowed(&text[start + 1..][..plain.len()]),
            Cow::Owned(unescaped) => Cow::Owned(String::from_utf8(unescaped).expect("it was a `String`")),
        };
        let (first, start) = (scanner.peek(), scanner.at);
        Ok(match first {
            b'"' => Self::Text(string(start, scanner.string()?)),
            b'{' if depth < MAX_DEPTH => {
                let mut members = Vec::with_capacity(if depth == 0 { 16 } else { 4 });
                scanner.items(b'}', "expected `,` or `}`", |scanner| {
                    scanner.peek();
                    let name = string(scanner.at, scanner.name()?);
                    Self::next(scanner, text, depth + 1).map(|value| members.push((name, value)))
                })?;
                Self::Object(members)
            }
            b'[' if depth < MAX_DEPTH => {
                let mut items = Vec::new();
                let item = |scanner: &mut _| Self::next(scanner, text, depth + 1).map(|item| items.push(item));
                scanner.items(b']', "expected `,` or `]`", item)?;
                Self::Array(items)
            }
            _ => match scanner.value(depth)? {
                Kind::Null => Self::Null,
                Kind::Bool => Self::Bool(first == b't'),
                _ => Self::Number(&text[start..scanner.at]),
            },
        })
    }

    /// The last member of this name.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Self::Object(members) = self else { return None };
        members.iter().rfind(|(own, _)| own == name).map(|(_, value)| value)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(flag) => out.extend_from_slice(if *flag { b"true" } else { b"false" }),
            Self::Number(digits) => out.extend_from_slice(digits.as_bytes()),
            Self::Text(text) => write_text(text, out),
            Self::Array(items) => {
                out.push(b'[');
                for item in items {
                    separate(b'[', out);
                    item.write(out);
                }
                out.push(b']');
            }
            Self::Object(members) => {
                out.push(b'{');
                for (name, value) in members {
                    write_name(name, out);
                    value.write(out);
                }
                out.push(b'}');
            }
        }
    }
}

/// For messages.
impl std::fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Number(digits) => write!(f, "{digits:.60}"),
            Self::Text(text) => write!(f, "{:?}", format!("{text:.60}")),
            Self::Array(_) => f.write_str("an array"),
            Self::Object(_) => f.write_str("an object"),
        }
    }
}
