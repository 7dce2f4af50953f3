//! Runs the targets of `tests/fuzz` under libFuzzer.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use xtask::{root, tools};

use crate::run;

/// The build, the corpus of each target, and the inputs that failed.
const FOLDER: &str = "target/fuzz";
/// What cargo-fuzz passes, less the sanitizers, which need a nightly compiler.
const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

pub fn fuzz(only: Option<String>, seconds: u32) -> Result<()> {
    let (fuzzer, folder) = (build()?, root().join(FOLDER));
    let names = tools::run(Command::new(&fuzzer).env("WEIR_FUZZ_SEEDS", folder.join("corpus")))?;
    let targets: Vec<&str> = names.lines().filter(|name| only.as_ref().is_none_or(|only| only == name)).collect();
    ensure!(!targets.is_empty(), "there is no such target: expected {}", Vec::from_iter(names.lines()).join(", "));
    for target in targets {
        println!("fuzzing {target}");
        let mut fuzzer = Command::new(&fuzzer);
        fuzzer.env("WEIR_FUZZ_TARGET", target).arg(folder.join("corpus").join(target));
        fuzzer.args(["-max_len=4096", "-timeout=10", "-verbosity=0", "-print_final_stats=1"]);
        run(fuzzer.args([format!("-max_total_time={seconds}"), format!("-artifact_prefix={FOLDER}/{target}-")]))?;
    }
    Ok(())
}

fn build() -> Result<PathBuf> {
    // With an explicit target the flags do not reach build scripts, which have no libFuzzer to link.
    let host = tools::run(Command::new("rustc").args(["--print", "host-tuple"])).context("rustc names no host")?;
    let mut cargo = Command::new("cargo");
    cargo.env("RUSTFLAGS", COVERAGE).env_remove("CARGO_ENCODED_RUSTFLAGS");
    cargo.args(["build", "--locked", "--package", "weir-fuzz", "--features", "libfuzzer"]);
    run(cargo.args(["--target", host.trim(), "--target-dir", FOLDER]))?;
    Ok(root().join(FOLDER).join(host.trim()).join("debug/fuzzer"))
}
