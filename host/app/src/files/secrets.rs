//! Resolves `${env:NAME}` and `${file:PATH}`, and keeps what they give out of messages.

use std::path::PathBuf;

use weir_core::pipeline::Mistake;

use super::{Result, document::read_text};

const MASK: &str = "***";
/// Hiding a shorter value would garble a message, and show the value by where it did.
const SHORTEST_HIDDEN: usize = 4;

/// Which secrets a file may refer to.
#[derive(Clone)]
pub enum Access {
    /// Any, for the user's own file. A relative path starts at this folder.
    Any(PathBuf),
    /// Only these variables, for a pipeline that came through the API.
    Variables(Vec<String>),
    /// References stay as they are.
    Unresolved,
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
        let (mut values, mut parts) = (Vec::new(), Vec::new());
        for (index, part) in text.split("://").enumerate() {
            let url = part
                .split(|character: char| character.is_whitespace() || character == '/')
                .next()
                .filter(|_| index > 0);
            let login = url.and_then(|url| url.rsplit_once('@')).and_then(|(login, _)| login.split_once(':'));
            parts.push(
                match login
                    .filter(|(user, password)| !user.contains("${") && !password.contains("${") && !password.is_empty())
                {
                    Some((user, password)) => {
                        values.push((password.to_owned(), MASK.to_owned()));
                        format!("{user}:{MASK}{}", &part[user.len() + 1 + password.len()..])
                    }
                    None => part.to_owned(),
                },
            );
        }
        (Self { access, values, holders: Vec::new() }, parts.join("://"))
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
                (("env", name), Access::Variables(allowed)) if !allowed.iter().any(|allowed| allowed == name) => {
                    Err(format!("the host does not offer the variable {name}: start it with --allow-env {name}"))
                }
                (("env", name), _) => std::env::var(name).map_err(|_| format!("the variable {name} is not set")),
                (("file", _), Access::Variables(_)) => {
                    Err("a pipeline sent to a host cannot read its files: use ${env:NAME}, and --allow-env".into())
                }
                (("file", file), Access::Any(folder)) => read_text(&folder.join(file))
                    .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                    .map_err(|error| format!("the file {file} cannot be read: {error}")),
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

    /// Where a relative path starts. None if the pipeline may not read files.
    pub fn folder(&self) -> Option<&std::path::Path> {
        if let Access::Any(folder) = &self.access { Some(folder) } else { None }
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

/// The text with the passwords that are written out in URLs masked.
pub fn mask(text: &str) -> String {
    Secrets::new(Access::Unresolved, text).1
}
