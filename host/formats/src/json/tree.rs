//! Reads chosen fields from JSON in one pass.

use std::borrow::Cow;

use weir_core::batch::{Arena, Span};
use weir_wit::{Kind, short};

use super::{
    Habits,
    habits::Place,
    scanner::{Result, Scanner},
    without_bom,
};

/// The fields wanted from a value, as a tree of names.
#[derive(Debug, Default)]
pub struct Tree {
    /// Where this part of the value goes.
    pub column: Option<usize>,
    pub children: Vec<(String, Tree)>,
    /// The union of the children's `mark`s, which rules out most other names at once.
    marks: u64,
}

#[inline]
fn mark(name: &[u8]) -> u64 {
    1 << ((name.len() * 5 + usize::from(name.first().copied().unwrap_or(0))) % 64)
}

impl Tree {
    pub fn insert(&mut self, path: &[String], column: usize) {
        let Some((name, rest)) = path.split_first() else { return self.column = Some(column) };
        let place = self.children.iter().position(|(child, _)| child == name).unwrap_or_else(|| {
            self.children.push((name.clone(), Self::default()));
            self.children.len() - 1
        });
        self.marks |= mark(name.as_bytes());
        self.children[place].1.insert(rest, column);
    }

    #[inline(always)]
    pub fn child(&self, name: &[u8]) -> Option<&Self> {
        if self.marks & mark(name) == 0 {
            return None;
        }
        self.children.iter().find(|(child, _)| short::equal(child.as_bytes(), name)).map(|(_, tree)| tree)
    }

    /// Makes the fields below this one missing.
    #[inline]
    pub fn clear_below(&self, row: &mut [Span]) {
        for (_, child) in &self.children {
            child.column.inspect(|&column| row[column] = Span::MISSING);
            if !child.children.is_empty() {
                child.clear_below(row);
            }
        }
    }

    /// Checks the JSON text at `json`, and fills the row from it. Fields that it lacks are left as they are.
    #[inline]
    pub fn read<'t>(
        &'t self,
        arena: &mut Arena,
        json: Span,
        row: &mut [Span],
        habits: &mut Habits<'t>,
    ) -> std::result::Result<(), String> {
        let text = without_bom(&arena.0[json.range()]);
        let mut reader =
            Reader { row, start: json.range().end - text.len(), unescaped: Vec::new(), end: arena.0.len() };
        reader.text(text, self, habits).map_err(|invalid| invalid.to_string())?;
        if !reader.unescaped.is_empty() {
            arena.0.extend_from_slice(&reader.unescaped);
        }
        Ok(())
    }
}

struct Reader<'a> {
    row: &'a mut [Span],
    /// Where the text starts in the arena.
    start: usize,
    /// Strings that had escapes. They will be put at the arena's `end`.
    unescaped: Vec<u8>,
    end: usize,
}

impl Reader<'_> {
    #[inline(always)]
    fn text<'t>(&mut self, text: &[u8], tree: &'t Tree, habits: &mut Habits<'t>) -> Result<()> {
        let mut scanner = Scanner::new(text)?;
        let is_known = habits.follow(tree, &mut scanner, |scanner, Place { tree, depth }| match tree {
            Some(tree) => self.value(scanner, tree, depth),
            None => scanner.value(depth).map(drop),
        })?;
        if is_known {
            return scanner.end();
        }
        scanner.at = 0;
        self.parse(scanner, tree)?;
        habits.learn(tree, text);
        Ok(())
    }

    #[inline(never)]
    fn parse(&mut self, mut scanner: Scanner, tree: &Tree) -> Result<()> {
        self.unescaped.clear();
        self.value(&mut scanner, tree, 0)?;
        scanner.end()
    }

    #[inline(always)]
    fn value(&mut self, scanner: &mut Scanner, tree: &Tree, depth: usize) -> Result<()> {
        let first = scanner.peek();
        let from = scanner.at;
        let span = match first {
            b'"' if tree.column.is_some() => match scanner.string()? {
                Cow::Borrowed(text) => Span::new(Kind::Text, self.start + from + 1, text.len()),
                Cow::Owned(text) => {
                    self.unescaped.extend_from_slice(&text);
                    Span::new(Kind::Text, self.end + self.unescaped.len() - text.len(), text.len())
                }
            },
            b'{' if !tree.children.is_empty() => {
                scanner.apart(|scanner| self.members(scanner, tree, depth + 1))?;
                Span::new(Kind::Json, self.start + from, scanner.at - from)
            }
            _ => match scanner.value(depth)? {
                Kind::Null => Span::NULL,
                kind => Span::new(kind, self.start + from, scanner.at - from),
            },
        };
        tree.column.inspect(|&column| self.row[column] = span);
        Ok(())
    }

    fn members(&mut self, scanner: &mut Scanner, tree: &Tree, depth: usize) -> Result<()> {
        scanner.object(|scanner, _, name| match tree.child(name) {
            Some(child) => {
                // Of a repeated name, the last counts.
                if !child.children.is_empty() {
                    child.clear_below(self.row);
                }
                self.value(scanner, child, depth)
            }
            None => scanner.value(depth).map(drop),
        })
    }
}
