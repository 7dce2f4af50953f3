//! The aggregate functions. All skip nulls, and can be merged.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weir_sdk::prelude::*;

/// One running value for each aggregate.
pub type Totals = SmallVec<[Total; 2]>;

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

struct Aggregate {
    name: String,
    function: Function,
    /// None for `count` of records.
    field: Option<Field>,
    /// In one spelling, such as `sum(amount)`.
    written: String,
}

pub struct Aggregates {
    list: Vec<Aggregate>,
    /// The totals of the current record alone.
    record: Totals,
}

impl Aggregates {
    pub fn new(config: &IndexMap<String, String>, setup: &mut Setup) -> Result<Self> {
        if config.is_empty() {
            return Err(invalid(&["aggregates"], "expected at least one, such as `orders: count`"));
        }
        let parse = |(name, text): (&String, &String)| {
            Aggregate::parse(name, text, setup).map_err(|error| invalid(&["aggregates", name], error))
        };
        let list = config.iter().map(parse).collect::<Result<Vec<_>>>()?;
        Ok(Self { record: list.iter().map(|_| Total::default()).collect(), list })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.list.iter().map(|aggregate| &*aggregate.name)
    }

    /// Reads the current record, all of it before any is counted.
    #[inline]
    pub fn read(&mut self, cx: &Context) -> Result<()> {
        for (aggregate, total) in self.list.iter().zip(&mut self.record) {
            let value = aggregate.field.map(|field| cx.get(field));
            total.0 = i64::from(!value.is_some_and(|value| value.is_null()));
            if let Some(value) = value.filter(|_| total.0 == 1 && aggregate.function != Function::Count) {
                total.1 = value.decimal().map_err(|error| anyhow!("{}: {error}", aggregate.written))?;
            }
        }
        Ok(())
    }

    /// The totals of the record last read.
    #[inline]
    pub fn record(&self) -> &Totals {
        &self.record
    }

    #[inline]
    pub fn merge(&self, totals: &mut [Total], others: &[Total]) {
        for ((aggregate, total), other) in self.list.iter().zip(totals).zip(others) {
            match aggregate.function {
                _ if other.0 == 0 => continue,
                Function::Count => {}
                _ if total.0 == 0 => total.1.clone_from(&other.1),
                Function::Sum | Function::Avg => total.1 += &other.1,
                Function::Min if other.1 < total.1 => total.1.clone_from(&other.1),
                Function::Max if other.1 > total.1 => total.1.clone_from(&other.1),
                Function::Min | Function::Max => {}
            }
            total.0 += other.0;
        }
    }

    /// Each aggregate's name and result, which is null if it saw no values.
    pub fn results<'a>(&'a self, totals: &'a [Total]) -> impl Iterator<Item = (&'a str, Option<Decimal>)> {
        self.list.iter().zip(totals).map(|(aggregate, Total(count, value))| {
            let result = match aggregate.function {
                Function::Count => Some((*count).into()),
                Function::Avg => value.checked_div(&(*count).into()),
                Function::Sum | Function::Min | Function::Max => (*count > 0).then(|| value.clone()),
            };
            (&*aggregate.name, result)
        })
    }
}

impl fmt::Display for Aggregates {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.list.iter().map(|aggregate| &*aggregate.written).collect::<Vec<_>>().join(", "))
    }
}

impl Aggregate {
    fn parse(name: &str, text: &str, setup: &mut Setup) -> Result<Self> {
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
