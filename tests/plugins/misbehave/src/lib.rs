//! Passes records on, except that it does what their field `do` says.

use std::hint::black_box;

use serde::Deserialize;
use weir_sdk::prelude::*;

struct Misbehave;

#[derive(Deserialize)]
struct Record {
    #[serde(rename = "do")]
    action: Option<Action>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Panic,
    Loop,
    Leak,
    Recurse,
    /// Asks WASI for the time.
    Clock,
    /// Takes about this many million steps.
    Dawdle(u64),
}

impl Operator for Misbehave {
    type Config = ();
    type Input<'a> = Record;

    fn open((): (), _: &mut Setup) -> Result<Self> {
        Ok(Self)
    }

    fn process(&mut self, record: Record, cx: &mut Context) -> Result<()> {
        match record.action {
            Some(Action::Panic) => panic!("asked to panic"),
            Some(Action::Loop) => while black_box(true) {},
            Some(Action::Leak) => loop {
                black_box(vec![1u8; 1 << 20].leak());
            },
            Some(Action::Recurse) => _ = recurse(0),
            Some(Action::Dawdle(millions)) => (0..millions * 1_000_000).for_each(|step| _ = black_box(step)),
            Some(Action::Clock) => clock(),
            None => {}
        }
        cx.keep();
        Ok(())
    }
}

fn clock() {
    #[cfg(target_arch = "wasm32")]
    {
        #[allow(unsafe_code)]
        mod wasi {
            wit_bindgen::generate!({
                inline: "package wasi:clocks@0.2.0; interface monotonic-clock { now: func() -> u64; } world uses { import monotonic-clock; }",
            });
        }
        black_box(wasi::wasi::clocks::monotonic_clock::now());
    }
}

fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) } else { depth }
}

weir_sdk::export!(Misbehave);
