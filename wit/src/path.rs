//! Field paths: names joined by dots. A backslash makes the next character part of the name.

/// The most names that a path may have.
pub const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a field: expected up to {MAX_DEPTH} names joined by dots, such as `customer.id`")]
pub struct BadPath(String);

pub fn split(path: &str) -> Result<Vec<String>, BadPath> {
    let bad = || BadPath(path.to_owned());
    let (mut names, mut name) = (Vec::new(), String::new());
    let mut characters = path.chars();
    while let Some(character) = characters.next() {
        match character {
            '.' => names.push(std::mem::take(&mut name)),
            '\\' => name.push(characters.next().ok_or_else(bad)?),
            _ => name.push(character),
        }
    }
    names.push(name);
    if names.len() > MAX_DEPTH || names.iter().any(String::is_empty) { Err(bad()) } else { Ok(names) }
}
