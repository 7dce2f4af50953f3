//! What the Weir host and its plugins share: the WIT world in `plugin.wit`, the byte layouts that cross it,
//! and the spelling of field paths, durations and times. All integers in the layouts are little-endian.

pub mod answer;
pub mod batch;
mod cell;
pub mod change;
pub mod duration;
pub mod key;
pub mod path;
pub mod short;
#[cfg(feature = "times")]
pub mod time;

pub use cell::{Cell, Kind};

/// Milliseconds since 1970, UTC.
pub type Millis = i64;

/// As a watermark, the end of time. As a wake-up or an expiry, never.
pub const END_OF_TIME: Millis = Millis::MAX;

/// The guest's side of the WIT world.
#[cfg(target_arch = "wasm32")]
#[allow(unsafe_code)]
pub mod guest {
    wit_bindgen::generate!({ path: "plugin.wit", pub_export_macro: true, export_macro_name: "export_plugin" });
}

/// Whether it can name a dead letter's reason, a side output or a counter.
pub fn is_word(name: &str) -> bool {
    (1..=32).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// What [`is_word`] asks, for messages.
pub const WORD: &str = "up to 32 letters, digits, `-` and `_`";
