//! Compares the plugin with the rules written out naively, on random streams.

use std::collections::BTreeMap;

use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};
use weir_sdk::{
    Millis,
    testing::{Harness, Json, json},
    window::Windowed,
};

use crate::Aggregates;

#[derive(Clone, Debug)]
struct Event {
    key: u8,
    time: Millis,
    amount: i64,
    /// How far the watermark is behind the highest time so far.
    delay: Millis,
    restart: bool,
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = (0..3u8, -25..25i64, -9..100i64, 0..30i64, prop::bool::weighted(0.1));
    prop::collection::vec(event, 0..80).prop_map(|events| {
        let at = |(index, (key, jitter, amount, delay, restart))| Event {
            key,
            time: index as i64 * 3 - 100 + jitter,
            amount,
            delay,
            restart,
        };
        events.into_iter().enumerate().map(at).collect()
    })
}

/// The count and sum of each (key, start, end), and the number of late records.
type Outcome = (BTreeMap<(u8, Millis, Millis), (i64, i64)>, usize);

/// Each event with the watermark that it meets.
fn marked(events: &[Event]) -> impl Iterator<Item = (&Event, Millis)> {
    events.iter().scan(Millis::MIN, |watermark, event| {
        let before = *watermark;
        *watermark = before.max(event.time - event.delay);
        Some((event, before))
    })
}

fn run(mut config: Json, events: &[Event]) -> Outcome {
    config["aggregates"] = json!({"n": "count", "total": "sum(amount)"});
    let mut harness = Harness::<Windowed<Aggregates>>::open(config, &["key"]).unwrap();
    for (event, watermark) in marked(events) {
        harness.watermark(watermark).unwrap();
        harness.push(event.time, json!({"key": event.key, "amount": event.amount})).unwrap();
        if event.restart { harness.restart().unwrap() } else { _ = harness.checkpoint().unwrap() }
    }
    harness.drain().unwrap();
    let mut results = BTreeMap::new();
    for row in harness.take_output() {
        let time = |name: &str| row[name].as_str().unwrap().parse::<Timestamp>().unwrap().as_millisecond();
        let window = (row["key"].as_u64().unwrap() as u8, time("window_start"), time("window_end"));
        assert!(results.keys().all(|&(key, _, end)| key != window.0 || end < window.2), "out of order");
        results.insert(window, (row["n"].as_i64().unwrap(), row["total"].as_i64().unwrap()));
    }
    (results, harness.take_dead_letters().len())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn hopping_windows_follow_the_rules(events in events(), every in 1..12i64, extra in 0..25i64) {
        let size = every + extra;
        let mut expected = Outcome::default();
        for (event, watermark) in marked(&events) {
            let starts = (event.time - size + 1..=event.time).filter(|start| start % every == 0);
            let (closed, open): (Vec<_>, Vec<_>) = starts.partition(|start| start + size <= watermark);
            expected.1 += usize::from(!closed.is_empty());
            for start in open {
                let totals = expected.0.entry((event.key, start, start + size)).or_default();
                *totals = (totals.0 + 1, totals.1 + event.amount);
            }
        }
        let config = json!({"hopping": {"size": format!("{size}ms"), "every": format!("{every}ms")}});
        prop_assert_eq!(run(config, &events), expected);
    }

    #[test]
    fn sessions_follow_the_rules(events in events(), gap in 1..20i64) {
        let mut expected = Outcome::default();
        for (event, watermark) in marked(&events) {
            let (time, mut merged, mut totals) = (event.time, (event.time, event.time + gap), (1, event.amount));
            let own = || expected.0.keys().copied().filter(|session| session.0 == event.key);
            if own().find(|session| (session.1..session.2).contains(&time)).map_or(time + gap, |session| session.2) <= watermark {
                expected.1 += 1;
                continue;
            }
            for session in own().filter(|session| session.1 < time + gap && time < session.2).collect::<Vec<_>>() {
                let joined = expected.0.remove(&session).unwrap();
                merged = (merged.0.min(session.1), merged.1.max(session.2));
                totals = (totals.0 + joined.0, totals.1 + joined.1);
            }
            expected.0.insert((event.key, merged.0, merged.1), totals);
        }
        prop_assert_eq!(run(json!({"session": format!("{gap}ms")}), &events), expected);
    }
}

#[test]
fn a_mistake_in_an_aggregate_is_explained() {
    for (aggregate, message) in [
        ("percentile(x, 95)", "a number from 0 to 1"),
        ("percentile(x)", "a number from 0 to 1"),
        ("percentile(x, 0.1234567)", "up to six decimals"),
        ("sum(distinct x)", "is not one field"),
        ("first", "needs a field"),
        ("sum(x", "is not an aggregate"),
        ("count if x", "expected `where`"),
        ("count where x >", "in the condition, expected a field or a value"),
    ] {
        let config = json!({"tumbling": "1m", "aggregates": {"a": aggregate}});
        let error = Harness::<Windowed<Aggregates>>::open(config, &[]).err().unwrap().to_string();
        assert!(error.starts_with("aggregates: a: ") && error.contains(message), "{aggregate}: {error}");
    }
}

#[test]
fn of_records_with_one_time_first_and_last_go_by_the_order_of_reading() -> weir_sdk::Result<()> {
    let aggregates =
        json!({"first": "first(v)", "last": "LAST( `v` )", "none": "last(w)", "zero": "count(distinct w)"});
    let mut harness = Harness::<Windowed<Aggregates>>::open(json!({"tumbling": "1s", "aggregates": aggregates}), &[])?;
    for value in [json!({"a": [1]}), json!(2), json!("three"), json!(null)] {
        harness.push(5, json!({"v": value}))?;
        harness.restart()?;
    }
    harness.drain()?;
    let result = &harness.take_output()[0];
    assert_eq!(
        json!(["first", "last", "none", "zero"].map(|name| &result[name])),
        json!([{"a": [1]}, "three", null, 0])
    );
    Ok(())
}
