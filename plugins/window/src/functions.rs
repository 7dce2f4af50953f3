//! The aggregate functions. All skip nulls, and can be merged.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use serde_json::value::RawValue;
use weir_sdk::{Condition, prelude::*};

use super::sketch::Sketch;

/// A percentile's place is a whole number of these.
pub const PARTS: u64 = 1_000_000;

/// How many values were seen; their sum, minimum or maximum; and what the other functions need.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Total(i64, Decimal, #[serde(default, skip_serializing_if = "Option::is_none")] Option<Box<Detail>>);

#[derive(Clone, Serialize, Deserialize)]
enum Detail {
    Distinct(BTreeSet<ByteBuf>),
    Sketch(Sketch),
    /// An event time, and a value as JSON.
    Chosen(Millis, String),
    /// How often each number was seen.
    Numbers(BTreeMap<Decimal, u64>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    Avg,
    CountDistinct,
    ApproxCountDistinct,
    First,
    Last,
    /// From 0 to [`PARTS`].
    Percentile(u64),
}

/// One of the config's `aggregates`.
pub struct Call {
    pub name: String,
    pub function: Function,
    /// None for `count` of records.
    pub field: Option<Field>,
    pub condition: Option<Condition>,
    /// In one spelling, such as `sum(amount)`.
    pub written: String,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome<'a> {
    Number(Decimal),
    Json(&'a RawValue),
}

impl Call {
    /// Sets the total to that of the current record alone, with no detail.
    #[inline]
    pub fn read(&self, cx: &Context, total: &mut Total) -> Result<()> {
        let named = |error| anyhow!("{}: {error}", self.written);
        let value = self.field.map(|field| cx.get(field));
        let is_wanted = self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(cx)).map_err(named)?;
        total.0 = i64::from(is_wanted && !value.is_some_and(|value| value.is_null()));
        match (value.filter(|_| total.0 == 1), self.function) {
            (None, _) | (_, Function::Count | Function::CountDistinct | Function::ApproxCountDistinct) => {}
            (Some(value), Function::First | Function::Last) => {
                str::from_utf8(value.bytes()).map_err(|_| named(anyhow!("{value} is not text")))?;
            }
            (Some(value), _) => total.1 = value.decimal().map_err(named)?,
        }
        Ok(())
    }

    /// Counts the current record, which has been [read](Self::read).
    #[inline]
    pub fn add(&self, total: &mut Total, record: &Total, cx: &Context) {
        self.merge(total, record);
        let is_plain =
            matches!(self.function, Function::Count | Function::Sum | Function::Min | Function::Max | Function::Avg);
        if let Some(field) = self.field.filter(|_| !is_plain && record.0 == 1) {
            self.add_detail(&mut total.2, cx.get(field), &record.1, cx.time());
        }
    }

    fn add_detail(&self, detail: &mut Option<Box<Detail>>, value: Value, number: &Decimal, time: Millis) {
        let json = || serde_json::to_string(&value).expect("it was read as text");
        let detail = detail.get_or_insert_with(|| {
            Box::new(match self.function {
                Function::CountDistinct => Detail::Distinct(BTreeSet::new()),
                Function::ApproxCountDistinct => Detail::Sketch(Sketch::default()),
                Function::Percentile(_) => Detail::Numbers(BTreeMap::new()),
                _ => Detail::Chosen(time, json()),
            })
        });
        match &mut **detail {
            Detail::Distinct(seen) if seen.contains(Bytes::new(value.bytes())) => {}
            Detail::Distinct(seen) => _ = seen.insert(ByteBuf::from(value.bytes())),
            Detail::Sketch(sketch) => sketch.add(value.bytes()),
            Detail::Numbers(counts) => *counts.entry(number.clone()).or_default() += 1,
            Detail::Chosen(own, chosen) if self.prefers(time, *own) => (*own, *chosen) = (time, json()),
            Detail::Chosen(..) => {}
        }
    }

    /// Whether `first` or `last` takes a value in place of one that was read before it.
    fn prefers(&self, time: Millis, earlier_read: Millis) -> bool {
        (self.function == Function::First) == (time < earlier_read)
    }

    #[inline]
    pub fn merge(&self, total: &mut Total, other: &Total) {
        match self.function {
            _ if other.0 == 0 => return,
            Function::Sum | Function::Avg | Function::Min | Function::Max if total.0 == 0 => {
                total.1.clone_from(&other.1)
            }
            Function::Sum | Function::Avg => total.1 += &other.1,
            Function::Min if other.1 < total.1 => total.1.clone_from(&other.1),
            Function::Max if other.1 > total.1 => total.1.clone_from(&other.1),
            _ if let Some(others) = &other.2 => self.merge_detail(&mut total.2, others),
            _ => {}
        }
        total.0 += other.0;
    }

    fn merge_detail(&self, detail: &mut Option<Box<Detail>>, other: &Detail) {
        match (detail.as_deref_mut(), other) {
            (Some(Detail::Distinct(seen)), Detail::Distinct(others)) => seen.extend(others.iter().cloned()),
            (Some(Detail::Sketch(sketch)), Detail::Sketch(other)) => sketch.merge(other),
            (Some(Detail::Numbers(counts)), Detail::Numbers(others)) => {
                others.iter().for_each(|(number, count)| *counts.entry(number.clone()).or_default() += count);
            }
            (Some(Detail::Chosen(own, _)), Detail::Chosen(time, _)) if !self.prefers(*time, *own) => {}
            _ => *detail = Some(Box::new(other.clone())),
        }
    }

    /// None if it saw no values, and is no count.
    pub fn result<'a>(&self, Total(count, value, detail): &'a Total) -> Option<Outcome<'a>> {
        let number = match (self.function, detail.as_deref()) {
            (_, Some(Detail::Chosen(_, json))) => return serde_json::from_str(json).ok().map(Outcome::Json),
            (_, Some(Detail::Distinct(seen))) => Some((seen.len() as i64).into()),
            (_, Some(Detail::Sketch(sketch))) => Some(sketch.estimate().into()),
            (Function::Percentile(place), Some(Detail::Numbers(counts))) => percentile(counts, *count as u64, place),
            (Function::Count | Function::CountDistinct | Function::ApproxCountDistinct, _) => Some((*count).into()),
            (Function::Avg, _) => value.checked_div(&(*count).into()),
            _ => (*count > 0).then(|| value.clone()),
        };
        number.map(Outcome::Number)
    }
}

/// Between the two nearest values, as SQL's `percentile_cont`.
fn percentile(counts: &BTreeMap<Decimal, u64>, all: u64, place: u64) -> Option<Decimal> {
    let position = u128::from(all - 1) * u128::from(place);
    let (rank, beyond) = ((position / u128::from(PARTS)) as u64, (position % u128::from(PARTS)) as i64);
    let at = |rank: u64| {
        let mut seen = 0;
        counts.iter().find_map(|(number, count)| {
            seen += count;
            (seen > rank).then_some(number)
        })
    };
    let mut weighted = at(rank)? * &(PARTS as i64 - beyond).into();
    weighted += &(at(rank + u64::from(beyond > 0))? * &beyond.into());
    weighted.checked_div(&(PARTS as i64).into())
}
