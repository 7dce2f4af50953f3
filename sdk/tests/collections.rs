//! Map, list and operator state against plain models, through expiry, snapshots and restores.

use std::collections::BTreeMap;

use proptest::{prelude::*, test_runner::RngSeed};
use serde::{Deserialize, Serialize};
use weir_sdk::{
    prelude::*,
    testing::{Harness, json},
};

const TTL: Millis = 40;

/// Does what each record says, and reports all that it then has for the key.
struct Puppet {
    map: MapState<String, u32>,
    list: ListState<u32>,
    records: OperatorState<Strokes>,
}

/// A count whose snapshot of zero has no bytes.
struct Strokes(usize);

impl Snapshot for Strokes {
    fn snapshot(&self) -> Result<Vec<u8>> {
        Ok(vec![b'|'; self.0])
    }

    fn restore(&mut self, bytes: &[u8], _: u32) -> Result<()> {
        self.0 = bytes.len();
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Action {
    Insert(String, u32),
    Increment(String),
    Remove(String),
    TakeMap,
    Push(u32),
    Pop,
    TakeList,
    Stroke,
    Wipe,
}

#[derive(Deserialize)]
struct Record {
    action: Action,
}

impl Operator for Puppet {
    type Config = ();
    type Input<'a> = Record;

    fn open((): (), setup: &mut Setup) -> Result<Self> {
        let (ttl, records) =
            (Ttl::After(Duration::from_millis(TTL as u32)), setup.operator_state("records", Strokes(1)));
        Ok(Self { map: setup.map("map", ttl), list: setup.list("list", ttl), records })
    }

    fn process(&mut self, record: Record, cx: &mut Context) -> Result<()> {
        let Self { map, list, records } = self;
        let mut taken = Vec::new();
        match record.action {
            Action::Insert(name, value) => map.insert(cx, name, value),
            Action::Increment(name) => *map.get_or_default(cx, name) += 1,
            Action::Remove(name) => taken.extend(map.remove(cx, &*name)),
            Action::TakeMap => taken.extend(map.take(cx).into_iter().map(|(_, value)| value)),
            Action::Push(item) => list.push(cx, item),
            Action::Pop => taken.extend(list.pop_first(cx)),
            Action::TakeList => taken = list.take(cx),
            Action::Stroke => records.get_mut().0 += 1,
            Action::Wipe => records.get_mut().0 = 0,
        }
        let entries: Vec<_> = map.iter(cx).map(|(name, value)| (name, *value)).collect();
        let items: Vec<_> = list.iter(cx).map(|item| *item).collect();
        assert_eq!((map.len(cx), list.len(cx), list.is_empty(cx)), (entries.len(), items.len(), items.is_empty()));
        assert!(entries.iter().all(|(name, value)| map.get(cx, &**name).as_deref() == Some(value)));
        let middle = entries.iter().filter(|(name, _)| ("b"..="c").contains(&&**name)).count();
        assert_eq!(map.range(cx, "b".to_owned()..="c".to_owned()).count(), middle);
        cx.emit((taken, entries, items, records.get().0))
    }
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        4 => ("[a-e]", 0..9u32).prop_map(|(name, value)| Action::Insert(name, value)),
        3 => "[a-e]".prop_map(Action::Increment),
        2 => "[a-e]".prop_map(Action::Remove),
        6 => (0..99u32).prop_map(Action::Push),
        2 => Just(Action::Pop),
        2 => prop::sample::select(vec![Action::TakeMap, Action::TakeList, Action::Stroke, Action::Wipe]),
    ]
}

/// A value and its expiry.
type Entry = (u32, Millis);

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn collections_match_the_model(steps in prop::collection::vec((0..3usize, -30..60i64, action(), 0..40u8), 0..200)) {
        let mut harness = Harness::<Puppet>::open(json!({}), &["key"]).unwrap();
        let mut keys: [(BTreeMap<String, Entry>, Vec<Entry>); 3] = Default::default();
        let (mut now, mut watermark, mut strokes) = (0, Millis::MIN, 1);
        for (key, jitter, action, then) in steps {
            harness.push(now + jitter, json!({"key": key, "action": action})).unwrap();
            let ((map, list), stream) = (&mut keys[key], watermark.max(now + jitter));
            let live = |entry: &Entry| (entry.1 > stream).then_some(entry.0);
            let (mut taken, expiry) = (Vec::new(), stream + TTL);
            match action {
                Action::Insert(ref name, _) | Action::Increment(ref name) => {
                    let before = map.get(name);
                    let value = if let Action::Insert(_, value) = action { value } else { before.and_then(live).unwrap_or(0) + 1 };
                    map.insert(name.clone(), (value, before.map_or(expiry, |before| expiry.max(before.1))));
                }
                Action::Remove(name) => taken.extend(map.get(&name).and_then(live).inspect(|_| _ = map.remove(&name))),
                Action::TakeMap => taken.extend(std::mem::take(map).values().filter_map(live)),
                Action::Push(item) => list.push((item, expiry)),
                Action::Pop => taken.extend(list.iter().position(|item| live(item).is_some()).map(|at| list.remove(at).0)),
                Action::TakeList => taken.extend(std::mem::take(list).iter().filter_map(live)),
                Action::Stroke => strokes += 1,
                Action::Wipe => strokes = 0,
            }
            let entries: Vec<_> = map.iter().filter_map(|(name, entry)| Some((name, live(entry)?))).collect();
            let items: Vec<_> = list.iter().filter_map(live).collect();
            prop_assert_eq!(harness.take_output(), [json!([taken, entries, items, strokes])]);
            // A long pause lets everything expire at once.
            now += if then == 39 { 200 } else { 1 };
            match then {
                0..4 => harness.restart().unwrap(),
                4..14 => _ = harness.checkpoint().unwrap(),
                14..24 | 39 => {
                    watermark = now;
                    harness.watermark(watermark).unwrap();
                }
                _ => {}
            }
        }
    }
}

/// Only pushes.
struct Log(ListState<u32>);

impl Operator for Log {
    type Config = ();
    type Input<'a> = ();

    fn open((): (), setup: &mut Setup) -> Result<Self> {
        Ok(Self(setup.list("log", Ttl::Forever)))
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        self.0.push(cx, 7);
        cx.emit(self.0.len(cx))
    }
}

#[test]
fn a_checkpoint_does_not_write_all_of_a_long_list() -> Result<()> {
    let mut harness = Harness::<Log>::open(json!({}), &["key"])?;
    (0..20_000).try_for_each(|_| harness.push(0, json!({"key": 1})))?;
    let full = harness.checkpoint()?;
    harness.push(0, json!({"key": 1}))?;
    assert!(harness.checkpoint()? < full * 4 / 10);
    harness.restart()?;
    harness.push(0, json!({"key": 1}))?;
    assert_eq!(harness.take_output().pop(), Some(json!(20_002)));
    Ok(())
}
