//! Conditions, and their value for a record in SQL's logic, where None is "unknown".

mod parser;

use std::cmp::Ordering;

use crate::prelude::*;

/// A condition as in SQL, such as `amount >= 50 and status <> 'test'`, for a config to give. The standard `filter` is one.
pub struct Condition {
    logic: Logic,
    /// With their names.
    fields: Vec<(Field, String)>,
    is_on_changes: bool,
}

impl Condition {
    /// Reads it, and asks for its fields.
    pub fn parse(text: &str, setup: &mut Setup) -> Result<Self> {
        let (logic, fields) = parser::parse(text, setup)?;
        Ok(Self { logic, fields, is_on_changes: setup.changes.0 })
    }

    /// Whether it reads this field, such as `$op`.
    pub fn reads(&self, field: &str) -> bool {
        self.fields.iter().any(|(_, name)| name == field)
    }

    /// Whether it is true of the record, and neither false nor unknown. It is an error if a field is of the wrong type.
    #[inline]
    pub fn holds(&self, cx: &Context) -> Result<bool> {
        if self.is_on_changes
            && let Some((_, name)) = self.fields.iter().find(|(field, _)| cx.get(*field).is_unavailable())
        {
            bail!("`{name}` has no value: {}", weir_wit::change::PLACEHOLDER_ADVICE);
        }
        Ok(self.logic.evaluate(cx)? == Some(true))
    }
}

enum Logic {
    Compare(Operand, Comparison, Operand),
    IsNull(Operand),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

/// Whether an ordering meets it.
type Comparison = fn(Ordering) -> bool;

#[derive(Clone)]
enum Operand {
    Field { field: Field, name: String },
    Literal { kind: Kind, text: String, number: Option<Decimal> },
}

impl Logic {
    fn evaluate(&self, cx: &Context) -> Result<Option<bool>> {
        match self {
            Self::Compare(left, comparison, right) => Ok(compare(left, right, cx)?.map(comparison)),
            Self::IsNull(operand) => Ok(Some(operand.read(cx).0.is_null())),
            Self::Not(condition) => Ok(condition.evaluate(cx)?.map(|value| !value)),
            Self::All(conditions) => first_that_is(false, conditions, cx),
            Self::Any(conditions) => first_that_is(true, conditions, cx),
        }
    }
}

/// `and` and `or`. One condition can decide, and then neither an unknown nor an error in another matters.
fn first_that_is(deciding: bool, conditions: &[Logic], cx: &Context) -> Result<Option<bool>> {
    let mut otherwise = Ok(Some(!deciding));
    for condition in conditions {
        match condition.evaluate(cx) {
            Ok(Some(value)) if value == deciding => return Ok(Some(deciding)),
            Ok(Some(_)) => {}
            undecided if otherwise.is_ok() => otherwise = undecided,
            _ => {}
        }
    }
    otherwise
}

fn compare(left: &Operand, right: &Operand, cx: &Context) -> Result<Option<Ordering>> {
    let ((left_kind, left_text), (right_kind, right_text)) = (left.read(cx), right.read(cx));
    let either = |kind| left_kind == kind || right_kind == kind;
    if left_kind.is_null() || right_kind.is_null() {
        return Ok(None);
    }
    if either(Kind::Number) && !left.is_word() && !right.is_word() {
        return Ok(Some(left.number(cx)?.cmp(&right.number(cx)?)));
    }
    if either(Kind::Bool) && !left.is_word() && !right.is_word() {
        return Ok(Some(left.boolean(cx)?.cmp(&right.boolean(cx)?)));
    }
    Ok(Some(left_text.cmp(right_text)))
}

impl Operand {
    #[inline]
    fn read<'a>(&'a self, cx: &Context<'a>) -> (Kind, &'a [u8]) {
        match self {
            Self::Field { field, .. } => {
                let value = cx.get(*field);
                (value.kind(), value.bytes())
            }
            Self::Literal { kind, text, .. } => (*kind, text.as_bytes()),
        }
    }

    /// A quoted literal that is no number: anything compares with it as text.
    fn is_word(&self) -> bool {
        matches!(self, Self::Literal { kind: Kind::Text, number: None, .. })
    }

    #[inline]
    fn number(&self, cx: &Context) -> Result<Decimal> {
        match self {
            Self::Field { field, name } => cx.get(*field).decimal().map_err(|error| anyhow!("`{name}`: {error}")),
            Self::Literal { number: Some(number), .. } => Ok(number.clone()),
            Self::Literal { text, .. } => bail!("a number cannot be compared with {text}"),
        }
    }

    fn boolean(&self, cx: &Context) -> Result<bool> {
        match (self.read(cx).1, self) {
            (text, _) if text.eq_ignore_ascii_case(b"true") => Ok(true),
            (text, _) if text.eq_ignore_ascii_case(b"false") => Ok(false),
            (_, Self::Field { field, name }) => bail!("`{name}`: {} is not true or false", cx.get(*field)),
            (_, Self::Literal { text, .. }) => bail!("true or false cannot be compared with {text}"),
        }
    }
}
