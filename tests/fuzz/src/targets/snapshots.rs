//! Chunks of each kind of the SDK's state are refused, or come back from the next snapshot and can be worked with.

use serde_json::json;
use weir_sdk::{prelude::*, testing::Harness};

use crate::input::{self, Input};

pub fn check(input: &[u8]) {
    let Some([mut first, mut second]) = restored(open, Input(input).parts()) else { return };
    let outputs = [&mut first, &mut second].map(|harness| {
        work(harness);
        harness.restart().unwrap();
        harness.drain().unwrap();
        harness.take_output()
    });
    assert_eq!(outputs[0], outputs[1]);
}

/// An operator that has taken the chunks, and one that has taken its snapshot. None if a chunk is refused.
pub fn restored<'a, O: Operator>(
    open: impl Fn() -> Harness<O>,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Option<[Harness<O>; 2]> {
    let (mut first, mut second) = (open(), open());
    chunks.into_iter().try_for_each(|chunk| first.restore(chunk)).ok()?;
    let snapshot = first.snapshot().unwrap();
    snapshot.iter().for_each(|chunk| second.restore(chunk).unwrap());
    assert_eq!(second.snapshot().unwrap(), snapshot);
    Some([first, second])
}

fn open() -> Harness<EveryState> {
    Harness::open(json!({}), &["k"]).unwrap()
}

fn work(harness: &mut Harness<EveryState>) {
    for (time, key) in [(1, "a"), (2, "b"), (3, "a")] {
        harness.push(time, json!({"k": key})).unwrap();
    }
    harness.watermark(6).unwrap();
}

struct EveryState {
    value: KeyedState<String>,
    list: ListState<Millis>,
    map: MapState<String, bool>,
    whole: OperatorState<Bytes>,
    timers: Timers,
}

struct Bytes(Vec<u8>);

impl Snapshot for Bytes {
    fn snapshot(&self) -> Result<Vec<u8>> {
        Ok(self.0.clone())
    }

    fn restore(&mut self, bytes: &[u8], _: u32) -> Result<()> {
        bytes.clone_into(&mut self.0);
        Ok(())
    }
}

impl Operator for EveryState {
    type Config = ();
    type Input<'a> = ();

    fn open((): (), setup: &mut Setup) -> Result<Self> {
        let ttl = serde_json::from_value(json!("1s"))?;
        Ok(Self {
            value: setup.keyed("v", ttl),
            list: setup.list("l", Ttl::Forever),
            map: setup.map("m", ttl),
            whole: setup.operator_state("w", Bytes(Vec::new())),
            timers: setup.timers(),
        })
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        self.value.get_or_default(cx).push('x');
        self.list.push(cx, cx.time());
        self.map.insert(cx, cx.time().to_string(), true);
        self.whole.get_mut().0.push(1);
        self.timers.set(cx, cx.time() + 5);
        Ok(())
    }

    fn on_timer(&mut self, time: Millis, cx: &mut Context) -> Result<()> {
        let (value, first, map) = (self.value.remove(cx), self.list.pop_first(cx), self.map.take(cx));
        cx.emit(json!([time, value, first, map, self.list.len(cx), self.whole.get().0.len()]))
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut harness, mut chunks) = (open(), Vec::new());
    for _ in 0..2 {
        work(&mut harness);
        chunks.extend(harness.snapshot().unwrap());
    }
    let all = input::join(chunks.iter().map(|chunk| &chunk[..]));
    chunks.into_iter().chain([all]).collect()
}
