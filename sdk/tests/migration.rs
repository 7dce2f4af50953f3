//! A later version of an operator takes over the state of an earlier one.

use serde::{Deserialize, Serialize};
use weir_sdk::{
    prelude::*,
    testing::{Harness, json},
};

/// Counts each key's records.
struct Count(KeyedState<u32>);

/// The same, and knows how many of them it has inherited.
struct Split(KeyedState<Counts>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Counts {
    inherited: u32,
    own: u32,
}

impl Operator for Count {
    type Config = ();
    type Input<'a> = ();

    fn open((): (), setup: &mut Setup) -> Result<Self> {
        Ok(Self(setup.keyed("counts", Ttl::Forever)))
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        self.0.update(cx, |count| *count += 1);
        Ok(())
    }
}

impl Operator for Split {
    type Config = ();
    type Input<'a> = ();
    const STATE_VERSION: u32 = 2;
    const MIGRATES_FROM: &[u32] = &[1];

    fn open((): (), setup: &mut Setup) -> Result<Self> {
        Ok(Self(
            setup.keyed("counts", Ttl::Forever).with_migration(1, |inherited: u32| Ok(Counts { inherited, own: 0 })),
        ))
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        let counts = self.0.update(cx, |counts| counts.own += 1);
        cx.emit((counts.inherited, counts.own))
    }
}

#[test]
fn entries_of_full_snapshots_and_of_deltas_are_migrated_once() -> Result<()> {
    let mut old = Harness::<Count>::open(json!({}), &["k"])?;
    for keys in [0..100, 0..2, 0..1] {
        keys.into_iter().try_for_each(|k| old.push(0, json!({"k": k})))?;
        old.checkpoint()?;
    }
    let mut new = old.upgrade::<Split>(json!({}))?;
    for own in 1..=2 {
        [0, 1, 99].into_iter().try_for_each(|k| new.push(0, json!({"k": k})))?;
        assert_eq!(new.take_output(), [3, 2, 1].map(|inherited| json!([inherited, own])));
        new.restart()?;
    }
    assert!(new.upgrade::<Count>(json!({})).is_err());
    Ok(())
}
