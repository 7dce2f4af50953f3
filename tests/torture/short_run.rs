//! `./x torture` in brief, on the binary that the other tests use.

use std::{path::Path, sync::Mutex};

use weir_torture::{Kind, Options, run};

#[test]
fn every_promise_holds_through_each_kind_of_fault() -> anyhow::Result<()> {
    briefly(false)
}

#[test]
#[ignore = "slow: ./x test --all"]
fn and_with_tasks_on_a_cluster() -> anyhow::Result<()> {
    briefly(true)
}

fn briefly(cluster: bool) -> anyhow::Result<()> {
    // Two at once would have six brokers.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let report = run(&Options {
        faults: 1,
        records: 100_000,
        rate: 4000,
        seed: 1,
        only: Vec::new(),
        cluster,
        weir: Some(env!("CARGO_BIN_EXE_weir").into()),
        folder: Path::new(env!("CARGO_TARGET_TMPDIR")).join("torture"),
    })?;
    assert_eq!(Vec::from_iter(report.recoveries.into_keys()), Kind::all());
    Ok(())
}
