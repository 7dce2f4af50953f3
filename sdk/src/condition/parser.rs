//! Reads a condition.
//!
//! ```text
//! or        = and {"or" and}
//! and       = not {"and" not}
//! not       = "not" not | "(" or ")" | predicate
//! predicate = operand [comparison operand | "is" ["not"] "null" | ["not"] "in" "(" operand {"," operand} ")"
//!                      | ["not"] "between" operand "and" operand]
//! operand   = field | `field` | number | 'text' | "true" | "false" | "null"
//! ```

use std::cmp::Ordering;

use super::{Comparison, Logic, Operand};
use crate::{Error, prelude::*};

const MAX_DEPTH: usize = 64;
const KEYWORDS: [&str; 6] = ["and", "or", "not", "in", "is", "between"];
/// Longer spellings come before their prefixes.
const COMPARISONS: [(&str, Comparison); 8] = [
    ("<=", Ordering::is_le),
    (">=", Ordering::is_ge),
    ("<>", Ordering::is_ne),
    ("!=", Ordering::is_ne),
    ("==", Ordering::is_eq),
    ("=", Ordering::is_eq),
    ("<", Ordering::is_lt),
    (">", Ordering::is_gt),
];

/// Also gives the fields that it reads.
pub(super) fn parse(text: &str, setup: &mut Setup) -> Result<(Logic, Vec<(Field, String)>)> {
    let mut parser = Parser { text, rest: text.trim_start(), depth: 0, setup, fields: Vec::new() };
    let condition = parser.or()?;
    if parser.rest.is_empty() { Ok((condition, parser.fields)) } else { Err(parser.expected("`and`, `or` or the end")) }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
    setup: &'a mut Setup,
    fields: Vec<(Field, String)>,
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Result<Logic> {
        self.joined("or", Self::and, Logic::Any)
    }

    fn and(&mut self) -> Result<Logic> {
        self.joined("and", Self::not, Logic::All)
    }

    fn joined(
        &mut self,
        keyword: &str,
        part: fn(&mut Self) -> Result<Logic>,
        join: fn(Vec<Logic>) -> Logic,
    ) -> Result<Logic> {
        let mut parts = vec![part(self)?];
        while self.keyword(keyword) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn not(&mut self) -> Result<Logic> {
        self.depth += 1;
        ensure!(self.depth <= MAX_DEPTH, "the condition is nested more than {MAX_DEPTH} deep");
        let condition = if self.keyword("not") {
            Logic::Not(Box::new(self.not()?))
        } else if self.symbol("(") {
            let inner = self.or()?;
            self.require(Self::symbol, ")")?;
            inner
        } else {
            self.predicate()?
        };
        self.depth -= 1;
        Ok(condition)
    }

    fn predicate(&mut self) -> Result<Logic> {
        let left = self.operand()?;
        let against = |comparison, right| Logic::Compare(left.clone(), comparison, right);
        if let Some(&(_, comparison)) = COMPARISONS.iter().find(|(symbol, _)| self.symbol(symbol)) {
            if self.word().eq_ignore_ascii_case("null") {
                return Err(self.at("a comparison with null is never true: write `is null` or `is not null`"));
            }
            return Ok(against(comparison, self.operand()?));
        }
        let is = self.keyword("is");
        let negated = self.keyword("not");
        let condition = if is {
            self.require(Self::keyword, "null")?;
            Logic::IsNull(left)
        } else if self.keyword("in") {
            self.require(Self::symbol, "(")?;
            let mut options = vec![against(Ordering::is_eq, self.operand()?)];
            while self.symbol(",") {
                options.push(against(Ordering::is_eq, self.operand()?));
            }
            self.require(Self::symbol, ")")?;
            Logic::Any(options)
        } else if self.keyword("between") {
            let low = against(Ordering::is_ge, self.operand()?);
            self.require(Self::keyword, "and")?;
            Logic::All(vec![low, against(Ordering::is_le, self.operand()?)])
        } else if negated {
            return Err(self.expected("`in` or `between`"));
        } else {
            against(Ordering::is_eq, literal(Kind::Bool, "true"))
        };
        Ok(if negated { Logic::Not(Box::new(condition)) } else { condition })
    }

    fn operand(&mut self) -> Result<Operand> {
        let (word, lowercase) = (self.word(), self.word().to_ascii_lowercase());
        let name = match self.rest.chars().next() {
            Some('\'') => return Ok(literal(Kind::Text, &self.quoted('\'')?)),
            Some('`') => self.quoted('`')?,
            Some('"') => return Err(self.at("double quotes are ambiguous: write 'text' or `field`")),
            Some('0'..='9' | '-' | '+' | '.') => return self.number(),
            _ if word.is_empty() || KEYWORDS.contains(&&*lowercase) => return Err(self.expected("a field or a value")),
            _ if self.keyword("null") => return Ok(literal(Kind::Null, "null")),
            _ if self.keyword("true") || self.keyword("false") => return Ok(literal(Kind::Bool, &lowercase)),
            _ => self.take(word.len()).to_owned(),
        };
        let field = self.setup.field(&name);
        self.fields.push((field, name.clone()));
        Ok(Operand::Field { field, name })
    }

    fn number(&mut self) -> Result<Operand> {
        let end = self.rest.find(|character: char| !character.is_alphanumeric() && !"+-._".contains(character));
        let text = &self.rest[..end.unwrap_or(self.rest.len())];
        text.parse::<Decimal>().map_err(|error| self.at(error))?;
        Ok(literal(Kind::Number, self.take(text.len())))
    }

    /// Text between quotes, in which a doubled quote is a quote.
    fn quoted(&mut self, quote: char) -> Result<String> {
        let (mut text, mut rest) = (String::new(), &self.rest[1..]);
        loop {
            let (part, after) = rest.split_once(quote).ok_or_else(|| self.at("this quote is not closed"))?;
            text.push_str(part);
            let Some(after) = after.strip_prefix(quote) else {
                self.rest = after.trim_start();
                return Ok(text);
            };
            text.push(quote);
            rest = after;
        }
    }

    /// The name that comes next, not yet taken.
    fn word(&self) -> &'a str {
        let end = self.rest.find(|character: char| !character.is_alphanumeric() && !"_.$@\\".contains(character));
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    fn take(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest.trim_start();
        taken
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.word().eq_ignore_ascii_case(keyword) && !self.take(keyword.len()).is_empty()
    }

    fn symbol(&mut self, symbol: &str) -> bool {
        self.rest.starts_with(symbol) && !self.take(symbol.len()).is_empty()
    }

    fn require(&mut self, take: fn(&mut Self, &str) -> bool, token: &str) -> Result<()> {
        if take(self, token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&self, what: &str) -> Error {
        match self.rest {
            "" => anyhow!("expected {what} at the end of the condition"),
            rest => self.at(format_args!("expected {what}, found `{rest:.20}`")),
        }
    }

    fn at(&self, problem: impl std::fmt::Display) -> Error {
        anyhow!("at character {}: {problem}", self.text.chars().count() - self.rest.chars().count() + 1)
    }
}

fn literal(kind: Kind, text: &str) -> Operand {
    Operand::Literal { kind, text: text.to_owned(), number: text.parse().ok() }
}
