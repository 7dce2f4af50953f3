//! Keyed state and timers against a plain model, through snapshots and restores.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{prelude::*, test_runner::RngSeed};
use serde::{Deserialize, Serialize};
use weir_sdk::{
    prelude::*,
    testing::{Harness, json},
};

const TTL: Millis = 40;

/// Does to its state what each record says, and reports what was there before.
struct Puppet {
    values: KeyedState<u32>,
    timers: Timers,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Action {
    Read,
    Set(u32),
    SetIfAbsent(u32),
    Remove,
    SetTimer(Millis),
    CancelTimer(Millis),
}

#[derive(Deserialize)]
struct Record {
    action: Action,
}

impl Operator for Puppet {
    type Config = ();
    type Input<'a> = Record;

    fn open((): (), setup: &mut Setup) -> Result<Self> {
        let ttl = Ttl::After(Duration::from_millis(TTL as u32));
        Ok(Self { values: setup.keyed("values", ttl), timers: setup.timers() })
    }

    fn process(&mut self, record: Record, cx: &mut Context) -> Result<()> {
        cx.emit(self.values.get(cx).map(|value| *value))?;
        match record.action {
            Action::Read => {}
            Action::Set(value) => self.values.set(cx, value),
            Action::SetIfAbsent(value) => _ = self.values.set_if_absent(cx, value),
            Action::Remove => _ = self.values.remove(cx),
            Action::SetTimer(time) => self.timers.set(cx, time),
            Action::CancelTimer(time) => self.timers.cancel(cx, time),
        }
        Ok(())
    }

    fn on_timer(&mut self, time: Millis, cx: &mut Context) -> Result<()> {
        cx.emit((time, cx.key().values().next()))
    }
}

fn action() -> impl Strategy<Value = Action> {
    let timer = || (0..20i64).prop_map(|time| time * 20);
    prop_oneof![
        Just(Action::Read),
        Just(Action::Remove),
        any::<u32>().prop_map(Action::Set),
        any::<u32>().prop_map(Action::SetIfAbsent),
        timer().prop_map(Action::SetTimer),
        timer().prop_map(Action::CancelTimer),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn state_and_timers_match_the_model(steps in prop::collection::vec((0..6usize, -30..60i64, action(), 0..12u8), 0..300)) {
        let mut harness = Harness::<Puppet>::open(json!({}), &["key"]).unwrap();
        let (mut values, mut timers) = (BTreeMap::<String, (u32, Millis)>::new(), BTreeSet::new());
        let mut watermark = Millis::MIN;
        for (now, (key, jitter, action, then)) in (0..).zip(steps) {
            // Some keys are too long to be stored inline.
            let (key, stream) = ("k".repeat(key * 9), watermark.max(now + jitter));
            harness.push(now + jitter, json!({"key": key, "action": action})).unwrap();
            let before = values.get(&key).copied().filter(|&(_, expiry)| expiry > stream);
            let mut expected = vec![json!(before.map(|(value, _)| value))];
            let expiry = before.map_or(stream + TTL, |(_, expiry)| expiry.max(stream + TTL));
            match action {
                Action::Set(value) => _ = values.insert(key, (value, expiry)),
                Action::SetIfAbsent(value) if before.is_none() => _ = values.insert(key, (value, expiry)),
                Action::Remove if before.is_some() => _ = values.remove(&key),
                Action::SetTimer(time) => _ = timers.insert((time, key)),
                Action::CancelTimer(time) => _ = timers.remove(&(time, key)),
                _ => {}
            }
            match then {
                0 => harness.restart().unwrap(),
                1..4 => _ = harness.checkpoint().unwrap(),
                4..7 => {
                    watermark = now;
                    harness.watermark(watermark).unwrap();
                    expected.extend(timers.extract_if(.., |timer| timer.0 <= now).map(|timer| json!(timer)));
                }
                _ => {}
            }
            prop_assert_eq!(harness.take_output(), expected);
        }
    }
}

#[test]
fn a_large_state_survives_rounds_of_slices_and_its_deltas_stay_small() {
    const KEYS: u32 = 90_000;
    let mut harness = Harness::<Puppet>::open(json!({}), &["key"]).unwrap();
    let push = |harness: &mut Harness<Puppet>, key: u32, action| {
        harness.push(0, json!({"key": key, "action": action})).unwrap();
        harness.take_output().remove(0)
    };
    (0..KEYS).for_each(|key| _ = push(&mut harness, key, Action::Set(key)));
    let full = harness.checkpoint().unwrap();
    assert!(full > 1 << 20, "the state is to take several chunks");
    for round in 0..7 {
        push(&mut harness, round * 1000, Action::Remove);
        push(&mut harness, round * 1000 + 1, Action::Set(0));
        assert!(harness.checkpoint().unwrap() < full * 4 / 10);
    }
    harness.restart().unwrap();
    for key in 0..KEYS {
        let expected = match (key / 1000, key % 1000) {
            (..7, 0) => None,
            (..7, 1) => Some(0),
            _ => Some(key),
        };
        assert_eq!(push(&mut harness, key, Action::Read), json!(expected));
    }
}

#[test]
fn a_chunk_of_a_newer_format_is_refused_by_its_number() {
    let refusal = Harness::<Puppet>::open(json!({}), &["k"]).unwrap().restore(b"\x02\x06values").unwrap_err();
    assert_eq!(refusal.to_string(), "the state has format 2, a newer format than this SDK's 1");
}

#[test]
fn expired_entries_leave_the_snapshots() {
    let mut harness = Harness::<Puppet>::open(json!({}), &["key"]).unwrap();
    for key in 0..1000 {
        harness.push(key, json!({"key": key, "action": Action::Set(1)})).unwrap();
        harness.watermark(key).unwrap();
    }
    assert!(harness.checkpoint().unwrap() < 20 * TTL as usize);
}
