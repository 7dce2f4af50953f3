//! Aggregates each key's records in windows of event time. The SDK has the windows.

mod functions;
mod sketch;
mod syntax;

use functions::{Call, Total};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;
use weir_sdk::{
    prelude::*,
    window::{Aggregate, BOUNDS, FINAL, Window, Windowed},
};

pub(crate) struct Aggregates {
    calls: Vec<Call>,
    /// The totals of the current record alone.
    record: Totals,
}

/// One for each call, or none before the first record.
type Totals = SmallVec<Total, 2>;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {
    /// The results, by name: `count`; `count`, `sum`, `min`, `max`, `avg`, `first`, `last`, `median` or
    /// `approx_count_distinct` of a field, such as `sum(amount)`; `count(distinct user)`; or `percentile(latency, 0.95)`.
    /// Each may end with `where` and a condition.
    aggregates: IndexMap<String, String>,
}

impl Aggregate for Aggregates {
    type Config = Config;
    type Input<'a> = ();
    type State = Totals;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        if config.aggregates.is_empty() {
            return Err(invalid(&["aggregates"], "expected at least one, such as `orders: count`"));
        }
        let parse = |(name, text): (&String, &String)| {
            let call =
                match BOUNDS.contains(&&**name) || name == FINAL && setup.gives_changes() || setup.key().contains(name)
                {
                    true => Err(anyhow!("the result already has a field of this name")),
                    false => syntax::parse(name, text, setup),
                };
            call.map_err(|error| invalid(&["aggregates", name], error))
        };
        let calls = config.aggregates.iter().map(parse).collect::<Result<Vec<_>>>()?;
        setup.state_depends_on(calls.iter().map(|call| &*call.written).collect::<Vec<_>>().join(", "));
        Ok(Self { record: calls.iter().map(|_| Total::default()).collect(), calls })
    }

    #[inline]
    fn check(&mut self, (): &(), cx: &Context) -> Result<()> {
        self.calls.iter().zip(&mut self.record).try_for_each(|(call, total)| call.read(cx, total))
    }

    #[inline]
    fn add(&self, totals: &mut Totals, (): (), cx: &Context) {
        if totals.is_empty() {
            totals.resize_with(self.calls.len(), Total::default);
        }
        self.calls.iter().zip(totals).zip(&self.record).for_each(|((call, total), record)| call.add(total, record, cx));
    }

    #[inline]
    fn merge(&self, totals: &mut Totals, others: &Totals) {
        if totals.is_empty() {
            return *totals = others.clone();
        }
        self.calls.iter().zip(totals).zip(others).for_each(|((call, total), other)| call.merge(total, other));
    }

    fn finish(&mut self, totals: &Totals, window: &mut Window) -> Result<()> {
        window.emit(Results(&self.calls, totals)).map(drop)
    }
}

struct Results<'a>(&'a [Call], &'a [Total]);

impl Serialize for Results<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(self.1).map(|(call, total)| (&call.name, call.result(total))))
    }
}

weir_sdk::export!(Windowed<Aggregates>);

#[cfg(test)]
mod tests;
