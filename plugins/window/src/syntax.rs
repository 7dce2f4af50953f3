//! Reads an aggregate.
//!
//! ```text
//! aggregate = function ["(" ["distinct"] field ["," place] ")"] ["where" condition]
//! ```

use weir_sdk::{Condition, prelude::*};

use super::functions::{Call, Function, PARTS};

const FUNCTIONS: &str =
    "`count`, or count, sum, min, max, avg, first, last, median, percentile or approx_count_distinct of a field";

pub fn parse(name: &str, text: &str, setup: &mut Setup) -> Result<Call> {
    let not_one = || anyhow!("`{text}` is not an aggregate: expected {FUNCTIONS}");
    let start = text.trim();
    let (spelled, rest) =
        start.split_at(start.find(|next: char| !next.is_alphanumeric() && next != '_').unwrap_or(start.len()));
    let (arguments, rest) = match rest.trim_start().strip_prefix('(') {
        Some(inside) => split_unquoted(inside, ')').ok_or_else(not_one)?,
        None => ("*", rest),
    };
    let condition = match after_word(rest, "where") {
        None if !rest.trim().is_empty() => {
            bail!("expected `where` and a condition, or the end; found `{}`", rest.trim())
        }
        condition => condition,
    };

    let spelled = spelled.to_ascii_lowercase();
    let (mut argument, mut written) = (arguments.trim(), ("", String::new()));
    let function = match &*spelled {
        "count" if let Some(field) = after_word(argument, "distinct") => {
            (argument, written.0) = (field, "distinct ");
            Function::CountDistinct
        }
        "count" => Function::Count,
        "sum" => Function::Sum,
        "min" => Function::Min,
        "max" => Function::Max,
        "avg" => Function::Avg,
        "first" => Function::First,
        "last" => Function::Last,
        "approx_count_distinct" => Function::ApproxCountDistinct,
        "median" => Function::Percentile(PARTS / 2),
        "percentile" => {
            let place = split_unquoted(argument, ',').and_then(|(field, place)| Some((field.trim(), parts(place)?)));
            let (field, place) = place.ok_or_else(|| anyhow!("expected a field and a number from 0 to 1 with up to six decimals, as in `percentile(latency, 0.95)`"))?;
            (argument, written.1) = (field, format!(", {}", place as f64 / PARTS as f64));
            Function::Percentile(place)
        }
        _ => return Err(not_one()),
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
    let only = condition.map(|condition| format!(" where {condition}")).unwrap_or_default();
    Ok(Call {
        name: name.to_owned(),
        function,
        written: format!("{spelled}({}{}{}){only}", written.0, field.unwrap_or("*"), written.1),
        field: field.map(|field| setup.field(field)),
        condition: condition
            .map(|text| Condition::parse(text, setup).map_err(|why| anyhow!("in the condition, {why}")))
            .transpose()?,
    })
}

/// At the first such character outside backticks.
fn split_unquoted(text: &str, separator: char) -> Option<(&str, &str)> {
    let mut is_quoted = false;
    text.split_once(|character| {
        is_quoted ^= character == '`';
        character == separator && !is_quoted
    })
}

/// What follows the word, if the text starts with it and goes on.
fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (first, rest) = text.trim().split_once(char::is_whitespace)?;
    first.eq_ignore_ascii_case(word).then(|| rest.trim_start())
}

fn parts(place: &str) -> Option<u64> {
    let parts = &place.trim().parse::<Decimal>().ok()? * &(PARTS as i64).into();
    (parts == parts.round(0)).then(|| parts.round(0).to_string().parse().ok())?.filter(|&parts| parts <= PARTS)
}
