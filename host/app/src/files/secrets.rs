//! Resolves `${env:NAME}` and `${file:PATH}`, and keeps what they give out of messages.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;
use weir_core::{pipeline::Mistake, table::is_secret};
use weir_io::bounds::Bounds;

use super::{Result, document::read_text};

pub const MASK: &str = "***";
/// Hiding a shorter value would garble a message, and show the value by where it did.
const SHORTEST_HIDDEN: usize = 4;
const SENTINEL_PASSWORD: &str = "sentinel_password=";

/// Which secrets a file may refer to.
#[derive(Clone)]
pub enum Access {
    /// Any, for the user's own file. A relative path starts at this folder.
    Any(PathBuf),
    /// For a pipeline that came through the API.
    Granted(Arc<Grants>),
    /// References stay as they are.
    Unresolved,
}

/// What a host lets the users of its API reach.
pub struct Grants {
    pub variables: Vec<String>,
    /// To read.
    pub files: Bounds,
    /// To write tables and savepoints in.
    pub locations: Bounds,
    /// To start from.
    pub savepoints: Bounds,
}

pub struct Secrets {
    access: Access,
    /// Each value, and what to show in its place.
    values: Vec<(String, String)>,
    /// The paths of the settings that hold one.
    holders: Vec<Vec<String>>,
}

impl Secrets {
    /// Also gives the file's text with the passwords that are written out in URLs masked.
    pub fn new(access: Access, text: &str) -> (Self, String) {
        let (mut values, mut parts, mut before) = (Vec::new(), Vec::new(), None);
        for part in text.split("://") {
            let logins = before.replace(part).map(|before| logins(before, part)).unwrap_or_default();
            values.extend(logins.iter().map(|&(_, password)| (password.to_owned(), MASK.to_owned())));
            parts.push(match logins.first() {
                Some((user, password)) => format!("{user}:{MASK}{}", &part[user.len() + 1 + password.len()..]),
                None => part.to_owned(),
            });
        }
        let text = parts.join("://");
        let mut parts = text.split(SENTINEL_PASSWORD);
        let masked = parts.next().unwrap_or_default().to_owned();
        let masked = parts.fold(masked, |masked, part| {
            let end = part.find(|own: char| own.is_whitespace() || "&\"',}".contains(own)).unwrap_or(part.len());
            let (password, rest) = part.split_at(if part.starts_with("${") { 0 } else { end });
            values.push((password.to_owned(), MASK.to_owned()));
            format!("{masked}{SENTINEL_PASSWORD}{}{rest}", if password.is_empty() { "" } else { MASK })
        });
        (Self { access, values, holders: Vec::new() }, masked)
    }

    /// The text with each reference replaced. `$${` stands for `${`.
    pub fn resolve(&mut self, mut text: &str, path: &[String]) -> Result<String> {
        if matches!(self.access, Access::Unresolved) {
            return Ok(text.to_owned());
        }
        let mut resolved = String::new();
        self.holders.extend(text.contains("://").then(|| path.to_vec()));
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                resolved.extend([before, "${"]);
                text = after;
                continue;
            }
            let bad =
                || Mistake::new(path, "expected ${env:NAME} or ${file:PATH}; for the characters themselves, write $${");
            let (reference, rest) = after.split_once('}').ok_or_else(bad)?;
            let value = match (reference.split_once(':').ok_or_else(bad)?, &self.access) {
                (("env", name), Access::Granted(grants)) if !grants.variables.iter().any(|allowed| allowed == name) => {
                    Err(format!("the host does not offer the variable {name}: start it with --allow-env {name}"))
                }
                (("env", name), _) => std::env::var(name).map_err(|_| format!("the variable {name} is not set")),
                (("file", file), _) => {
                    self.read_file(Path::new(file)).map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                }
                _ => return Err(bad()),
            };
            let value = value.map_err(|why| Mistake::new(path, why))?;
            resolved.extend([before, &value]);
            self.values.push((value, format!("${{{reference}}}")));
            self.holders.push(path.to_vec());
            text = rest;
        }
        Ok(resolved + text)
    }

    pub fn add_written(&mut self, secret: &str) {
        self.values.push((secret.to_owned(), MASK.to_owned()));
    }

    /// One that the file refers to.
    pub fn read_file(&self, path: &Path) -> std::result::Result<String, String> {
        let path = match &self.access {
            Access::Any(folder) => folder.join(path),
            Access::Granted(grants) => {
                grants.files.check(&path.to_string_lossy()).map(|()| path.to_owned()).map_err(|why| why.to_string())?
            }
            Access::Unresolved => return Err("no file can be read here".into()),
        };
        read_text(&path).map_err(|error| format!("the file {} cannot be read: {error}", path.display()))
    }

    /// Where its tables may be.
    pub fn locations(&self) -> Bounds {
        if let Access::Granted(grants) = &self.access { grants.locations.clone() } else { Bounds::default() }
    }

    /// Whether a setting at or below this path may hold a secret.
    pub fn are_within(&self, path: &[String]) -> bool {
        self.holders.iter().any(|holder| holder.starts_with(path))
    }

    pub fn hide(&self, message: &str) -> String {
        let hidden = self.values.iter().filter(|(value, _)| value.len() >= SHORTEST_HIDDEN);
        hidden.fold(message.to_owned(), |message, (value, shown)| message.replace(value, shown))
    }
}

/// Each user and password that a URL may be meant to have, the longest first, from the text around its `://`. A password
/// may have characters that should have been escaped, and so make the URL a mistake, which is then shown.
fn logins<'a>(before: &str, after: &'a str) -> Vec<(&'a str, &'a str)> {
    let outside = before.trim_end_matches(|own: char| own.is_ascii_alphanumeric() || own == '+');
    let (scheme, quote) = (&before[outside.len()..], outside.chars().last().filter(|own| "\"'".contains(*own)));
    let until = |is_end: &dyn Fn(char) -> bool| after.split(is_end).next().unwrap_or_default();
    let authority = until(&|own| own.is_whitespace() || own == '/');
    let whole = until(&|own| quote.map_or(own.is_whitespace(), |quote| own == quote || own == '\n'));
    // In any but Redis's, an `@` after a host and a port is the path's.
    let has_port =
        authority.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    let whole =
        whole.split(SENTINEL_PASSWORD).next().filter(|_| !has_port || scheme.to_lowercase().starts_with("redis"));
    let login = |url: &'a str| url.rsplit_once('@')?.0.split_once(':');
    let mut logins: Vec<_> = whole.into_iter().chain([authority]).filter_map(login).collect();
    logins.retain(|(user, password)| {
        !user.contains('/') && !user.contains("${") && !password.contains("${") && !password.is_empty()
    });
    logins.sort_by_key(|(_, password)| std::cmp::Reverse(password.len()));
    logins
}

/// Whether the setting at this path is a secret of a table's catalog or store, and its text is no reference to one.
pub fn is_written_secret(path: &[String], text: &str) -> bool {
    let key = path.iter().position(|name| name == "catalog" || name == "store").map(|at| path[at + 1..].join("."));
    let is_secret = |key: &str| is_secret(key) || key == "uri" && text.contains("password=");
    path.first().is_some_and(|first| first == "sinks") && key.is_some_and(|key| is_secret(&key)) && !text.contains("${")
}

/// The value of a connector's key, with the secrets that are written out in it masked.
pub fn mask(key: &str, text: &str) -> String {
    fn mask_below(path: &[String], value: &mut Value) -> bool {
        let any = |masked, (name, value): (String, &mut Value)| mask_below(&[path, &[name]].concat(), value) || masked;
        match value {
            Value::Array(items) => items.iter_mut().map(|item| (String::new(), item)).fold(false, any),
            Value::Object(members) => members.iter_mut().map(|(name, value)| (name.clone(), value)).fold(false, any),
            _ => is_written_secret(path, &value.to_string()).then(|| *value = MASK.into()).is_some(),
        }
    }
    let mut value = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    let text = match mask_below(&weir_wit::path::split(key).unwrap_or_default(), &mut value) {
        true => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
        false => text.to_owned(),
    };
    Secrets::new(Access::Unresolved, &text).1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str) -> String {
        Secrets::new(Access::Unresolved, text).1
    }

    #[test]
    fn a_password_is_masked_whatever_characters_it_has() {
        for password in ["hun/ter2", "12/34", "p@ss/w@rd", "a?b#c", "it's", "a\\\"b", "two words"] {
            assert_eq!(
                masked(&format!(r#"{{"url":"redis://me:{password}@a:1/0","to":"b@c"}}"#)),
                r#"{"url":"redis://me:***@a:1/0","to":"b@c"}"#
            );
        }
        assert_eq!(masked("uri: postgres://me:hun/ter2@a/b # c@d"), "uri: postgres://me:***@a/b # c@d");
        assert_eq!(
            masked("redis+sentinel://a:1/main?sentinel_password=b@c"),
            "redis+sentinel://a:1/main?sentinel_password=***"
        );
    }

    #[test]
    fn a_url_with_no_password_stays_as_it_is() {
        for text in ["http://a:80/b@c", "s3://a/b:c@d", "{url: 'redis://a:1/0',to: b@c}", "redis://:${env:A}@b/0"] {
            assert_eq!(masked(text), text);
        }
    }
}
