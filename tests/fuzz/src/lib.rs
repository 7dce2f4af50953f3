//! One function for each thing that Weir parses itself. Each takes any bytes, and panics if Weir gets them wrong.
//!
//! `./x fuzz` runs them under libFuzzer, and this crate's tests run them on mutations of their seeds.

mod input;
mod memory;
mod targets;

// A plugin is only a `cdylib`, since Cargo does not optimize across crates for one that is a library too.
#[path = "../../../plugins/dedup/src/lib.rs"]
mod dedup;
#[path = "../../../plugins/filter/src/lib.rs"]
mod filter;
#[path = "../../../plugins/window/src/lib.rs"]
mod window;

pub use targets::TARGETS;

/// What any input may cost. Serde reserves up to 1 MiB for each level of lists on their own word.
const FIXED_BYTES: usize = 8 << 20;
const BYTES_PER_BYTE: usize = 2048;

pub struct Target {
    pub name: &'static str,
    check: fn(&[u8]),
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    pub fn named(name: &str) -> &'static Self {
        TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("there is no target {name}"))
    }

    /// Also panics if the input takes memory out of proportion to its length.
    pub fn run(&self, input: &[u8]) {
        let peak = memory::peak_of(|| (self.check)(input));
        assert!(peak <= FIXED_BYTES + BYTES_PER_BYTE * input.len(), "{} bytes of input took {peak}", input.len());
    }
}
