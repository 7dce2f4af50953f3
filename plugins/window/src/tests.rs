//! Compares the plugin with the rules written out naively, on random streams.

use std::collections::BTreeMap;

use jiff::{Timestamp, tz::TimeZone};
use proptest::{prelude::*, test_runner::RngSeed};
use weir_sdk::{
    Millis,
    testing::{Harness, Json, json},
};

use crate::{Window, calendar::Calendar};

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
    let mut harness = Harness::<Window>::open(config, &["key"]).unwrap();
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

    /// These zones shift by half an hour, at midnight, just after it, and by a whole day.
    #[test]
    fn windows_in_a_zone_tile_time(
        zone in prop::sample::select(&["America/New_York", "Australia/Lord_Howe", "America/Havana", "America/St_Johns", "Pacific/Apia"]),
        size in prop::sample::select(&["5m", "1h", "2h", "6h", "1d", "7d"]),
        transition in 0..12usize,
        offset in -100_000_000..100_000_000i64,
    ) {
        let zone = TimeZone::get(zone).unwrap();
        let near = zone.following("2009-01-01T00:00:00Z".parse().unwrap()).nth(transition).unwrap().timestamp();
        let (time, size) = (near.as_millisecond() + offset / (1 + offset.abs() % 20), size.parse().unwrap());
        let calendar = || Calendar::new(size, size, Some(zone.clone())).unwrap();
        let (start, _) = calendar().windows_of(time);
        let end = calendar().end(start);
        prop_assert!((start..end).contains(&time));
        prop_assert_eq!([start, end - 1, end].map(|time| calendar().windows_of(time).0), [start, start, end]);
    }
}

#[test]
fn a_repeated_hour_is_two_windows_and_a_skipped_one_is_none() {
    let lengths = |size: &str, from: &str| {
        let size = size.parse().unwrap();
        let mut calendar = Calendar::new(size, size, TimeZone::get("America/New_York").ok()).unwrap();
        let mut start = from.parse::<Timestamp>().unwrap().as_millisecond();
        [(); 3].map(|()| {
            let end = calendar.end(start);
            (end - std::mem::replace(&mut start, end)) / 3_600_000
        })
    };
    assert_eq!(lengths("1h", "2026-11-01T00:00:00-04:00"), [1, 1, 1]);
    assert_eq!(lengths("6h", "2026-11-01T00:00:00-04:00"), [7, 6, 6]);
    assert_eq!(lengths("2h", "2026-03-08T00:00:00-05:00"), [2, 1, 2]);
    assert_eq!(lengths("1d", "2026-03-07T00:00:00-05:00"), [24, 23, 24]);
}
