//! `./x torture` in brief, on the binary that the other tests use.

use std::path::Path;

use weir_torture::{Kind, Options, run};

#[test]
fn every_promise_holds_through_each_kind_of_fault() -> anyhow::Result<()> {
    let report = run(&Options {
        faults: 1,
        records: 100_000,
        rate: 4000,
        seed: 1,
        only: Vec::new(),
        weir: Some(env!("CARGO_BIN_EXE_weir").into()),
        folder: Path::new(env!("CARGO_TARGET_TMPDIR")).join("torture"),
    })?;
    assert_eq!(Vec::from_iter(report.recoveries.into_keys()), Kind::all());
    Ok(())
}
