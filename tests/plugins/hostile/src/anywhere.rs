//! What it can do in any call.

use std::{arch::wasm32::unreachable, hint::black_box, ptr::without_provenance_mut};

use weir_wit::guest::weir::plugin::host::{Level, log};

pub const MIB: usize = 1 << 20;

pub fn commit(deed: &str) -> Result<(), String> {
    match deed {
        "trap" => unreachable(),
        "loop" => while black_box(true) {},
        "leak" => loop {
            black_box(vec![1u8; MIB].leak());
        },
        "recurse" => _ = recurse(0),
        "chatter" => (0..10_000).for_each(|_| log(Level::Warn, &"chatter\n".repeat(1000))),
        "error" => return Err("sorry\n".repeat(10 * MIB)),
        _ => {}
    }
    Ok(())
}

/// A list that lies outside its memory.
pub fn stray<T>() -> Vec<T> {
    // SAFETY: None. Only the host is to look at it.
    unsafe { Vec::from_raw_parts(without_provenance_mut(black_box(0xf000_0000)), 1, 1) }
}

/// The same mebibyte, many thousand times.
pub fn aliases() -> Vec<String> {
    let bytes = vec![b'k'; MIB].leak().as_mut_ptr();
    // SAFETY: None, once they are freed. The host is to refuse them first.
    (0..50_000).map(|_| unsafe { String::from_raw_parts(bytes, MIB, MIB) }).collect()
}

fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) } else { depth }
}
