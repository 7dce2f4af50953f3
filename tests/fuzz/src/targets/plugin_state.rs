//! A chunk of a standard plugin's state is refused, or comes back from the next snapshot.

use weir_sdk::{Operator, testing::Harness};

use super::{
    restarts::{CONFIGS, SCRIPT, Trial, play, with_config},
    snapshots::restored,
};
use crate::input::Input;

pub fn check(input: &[u8]) {
    let mut input = Input(input);
    with_config(input.byte(), Restore(input.0));
}

struct Restore<'a>(&'a [u8]);

impl Trial for Restore<'_> {
    type Outcome = ();

    fn run<O: Operator>(self, open: impl Fn() -> Harness<O>) {
        restored(open, [self.0]);
    }
}

struct Chunks;

impl Trial for Chunks {
    type Outcome = Vec<Vec<u8>>;

    fn run<O: Operator>(self, open: impl Fn() -> Harness<O>) -> Vec<Vec<u8>> {
        let mut harness = open();
        play(&mut harness, SCRIPT, false);
        harness.snapshot().unwrap()
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let of = |config| with_config(config, Chunks).into_iter().map(move |chunk| [vec![config], chunk].concat());
    (0..CONFIGS).flat_map(of).collect()
}
