//! The aggregate functions. All skip nulls, and can be merged.

use serde::{Deserialize, Serialize};
use weir_sdk::prelude::*;

/// How many values were seen, and their sum, minimum or maximum.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Total(i64, Decimal);

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Count,
    Sum,
    Min,
    Max,
    Avg,
}

/// One of the config's `aggregates`.
pub struct Call {
    pub name: String,
    function: Function,
    /// None for `count` of records.
    field: Option<Field>,
    /// In one spelling, such as `sum(amount)`.
    pub written: String,
}

impl Call {
    /// Sets the total to that of the current record alone.
    #[inline]
    pub fn read(&self, cx: &Context, total: &mut Total) -> Result<()> {
        let value = self.field.map(|field| cx.get(field));
        total.0 = i64::from(!value.is_some_and(|value| value.is_null()));
        if let Some(value) = value.filter(|_| total.0 == 1 && self.function != Function::Count) {
            total.1 = value.decimal().map_err(|error| anyhow!("{}: {error}", self.written))?;
        }
        Ok(())
    }

    #[inline]
    pub fn merge(&self, total: &mut Total, other: &Total) {
        match self.function {
            _ if other.0 == 0 => return,
            Function::Count => {}
            _ if total.0 == 0 => total.1.clone_from(&other.1),
            Function::Sum | Function::Avg => total.1 += &other.1,
            Function::Min if other.1 < total.1 => total.1.clone_from(&other.1),
            Function::Max if other.1 > total.1 => total.1.clone_from(&other.1),
            Function::Min | Function::Max => {}
        }
        total.0 += other.0;
    }

    /// None if it saw no values.
    pub fn result(&self, Total(count, value): &Total) -> Option<Decimal> {
        match self.function {
            Function::Count => Some((*count).into()),
            Function::Avg => value.checked_div(&(*count).into()),
            Function::Sum | Function::Min | Function::Max => (*count > 0).then(|| value.clone()),
        }
    }

    pub fn parse(name: &str, text: &str, setup: &mut Setup) -> Result<Self> {
        let call = text.trim().strip_suffix(')').and_then(|call| call.split_once('('));
        let (function, argument) = call.map_or((text, "*"), |(function, argument)| (function, argument.trim()));
        let spelled = function.trim().to_ascii_lowercase();
        let function = match &*spelled {
            "count" => Function::Count,
            "sum" => Function::Sum,
            "min" => Function::Min,
            "max" => Function::Max,
            "avg" => Function::Avg,
            _ => bail!("`{text}` is not an aggregate: expected `count`, or count, sum, min, max or avg of a field"),
        };
        let field = match argument {
            "*" | "1" | "" if function == Function::Count => None,
            "*" | "" => bail!("`{spelled}` needs a field, as in `{spelled}(amount)`"),
            _ if let Some(quoted) = argument.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')) => Some(quoted),
            _ if argument.contains(|character: char| character.is_whitespace() || "*+/,()'\"".contains(character)) => {
                bail!("`{argument}` is not one field. If it is a field's name, put it in backticks")
            }
            _ => Some(argument),
        };
        let written = format!("{spelled}({})", field.unwrap_or("*"));
        Ok(Self { name: name.to_owned(), function, field: field.map(|field| setup.field(field)), written })
    }
}
