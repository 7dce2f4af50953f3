//! Passes records on, except that it does what their field `do` says.

use std::hint::black_box;

use serde::Deserialize;
use weir_sdk::prelude::*;

/// Counts its records outside the SDK.
struct Misbehave(u64);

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
    /// Sets what WASI says the time is.
    Clock,
    /// Asks WASI for what is not granted.
    Sleep,
    /// Sets the count of its records.
    Remember,
    /// Sets a random UUID.
    Gamble,
    /// Takes about this many million steps.
    Dawdle(u64),
}

impl Operator for Misbehave {
    type Config = ();
    type Input<'a> = Record;

    fn open((): (), _: &mut Setup) -> Result<Self> {
        Ok(Self(0))
    }

    fn process(&mut self, record: Record, cx: &mut Context) -> Result<()> {
        self.0 += 1;
        match record.action {
            Some(Action::Panic) => panic!("asked to panic"),
            Some(Action::Loop) => while black_box(true) {},
            Some(Action::Leak) => loop {
                black_box(vec![1u8; 1 << 20].leak());
            },
            Some(Action::Recurse) => _ = recurse(0),
            Some(Action::Dawdle(millions)) => (0..millions * 1_000_000).for_each(|step| _ = black_box(step)),
            Some(Action::Clock) => _ = cx.keep().set("now", clock(false))?,
            Some(Action::Sleep) => _ = clock(true),
            Some(Action::Remember) => _ = cx.keep().set("count", self.0)?,
            Some(Action::Gamble) => _ = cx.keep().set("id", uuid::Uuid::new_v4().to_string())?,
            None => {}
        }
        cx.keep();
        Ok(())
    }
}

#[cfg(target_arch = "wasm32")]
fn clock(sleeps: bool) -> u64 {
    #[allow(unsafe_code)]
    mod wasi {
        wit_bindgen::generate!({
            inline: "package wasi:clocks@0.2.0;
                interface monotonic-clock { now: func() -> u64; subscribe-duration: func(when: u64) -> u32; }
                world uses { import monotonic-clock; }",
        });
    }
    use wasi::wasi::clocks::monotonic_clock::{now, subscribe_duration};
    if sleeps { subscribe_duration(1).into() } else { now() }
}

#[cfg(not(target_arch = "wasm32"))]
fn clock(_: bool) -> u64 {
    unreachable!("only Wasm has WASI")
}

fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) } else { depth }
}

weir_sdk::export!(Misbehave);
