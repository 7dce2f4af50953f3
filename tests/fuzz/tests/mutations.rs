//! Every target on its seeds, and on the same mutations of them in each run.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use fastrand::Rng;
use weir_fuzz::{TARGETS, Target};

const MUTATIONS: usize = 1000;
/// One input takes milliseconds.
const HUNG: Duration = Duration::from_secs(60);
const TOKENS: [&[u8]; 12] =
    [b"\"", b"\\", b"{", b"]", b",", b"-", b"e99", b"\\ud800", b"\0", b"\xff\xff\xff\xff", b"\xdd", b"9999999999"];

fn mutate(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = seeds[random.usize(..seeds.len())].clone();
    for _ in 0..random.usize(1..4) {
        let (other, start) = (&seeds[random.usize(..seeds.len())], random.usize(..=input.len()));
        let piece = match random.u8(..5) {
            0 => &[][..],
            1 => &[random.u8(..)],
            2 => &[random.digit(10) as u8],
            3 => TOKENS[random.usize(..TOKENS.len())],
            _ => other[random.usize(..=other.len())..].chunks(random.usize(1..24)).next().unwrap_or_default(),
        };
        let replaced = [0, 1, piece.len()][random.usize(..3)];
        input.splice(start..input.len().min(start + replaced), piece.iter().copied());
    }
    input
}

/// Names the input that panics or hangs.
fn run_all(target: &'static Target, inputs: Vec<Vec<u8>>) {
    let (done, progress) = mpsc::channel();
    let own = inputs.clone();
    thread::spawn(move || own.iter().inspect(|input| target.run(input)).try_for_each(|_| done.send(())));
    for input in inputs {
        if let Err(error) = progress.recv_timeout(HUNG) {
            let fault = if error == RecvTimeoutError::Timeout { "hangs" } else { "fails" };
            panic!("{} {fault} on b\"{}\"", target.name, input.escape_ascii());
        }
    }
}

#[test]
fn every_target_holds_on_mutations_of_its_seeds() {
    for target in TARGETS {
        let (seeds, mut random) = ((target.seeds)(), Rng::with_seed(1));
        let mutations: Vec<_> = (0..MUTATIONS).map(|_| mutate(&seeds, &mut random)).collect();
        run_all(target, [seeds, mutations].concat());
    }
}
