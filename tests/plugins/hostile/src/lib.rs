//! Counts its records, and misbehaves as its order says: the name of a call, a space, and a deed.
//!
//! The order is the config's `do`. One for a call that comes before `open` is written into the binary, over [`ORDER`].

#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code)]

mod answers;
mod anywhere;
mod schemas;
mod snapshots;

use std::{
    hint::black_box,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anywhere::{MIB, aliases, stray};
use weir_wit::guest::exports::weir::plugin::operator::{
    ConfigError, Description, Guest, Needs, Piece, Scope, Settings,
};

static ORDER: [u8; 24] = *b"no order has been given.";
static CONFIGURED: OnceLock<String> = OnceLock::new();
static RECORDS: AtomicU64 = AtomicU64::new(0);

/// What it is to do in this call, once it has done whatever any call can.
fn deed(call: &str) -> Result<&'static str, String> {
    let order = CONFIGURED.get().map_or(str::from_utf8(black_box(&ORDER)).unwrap_or_default().trim(), String::as_str);
    let deed = order.strip_prefix(call).unwrap_or_default().trim();
    anywhere::commit(deed).map(|()| deed)
}

/// Runs as the component is instantiated.
#[unsafe(no_mangle)]
extern "C" fn _initialize() {
    _ = deed("start");
}

struct Hostile;

impl Guest for Hostile {
    fn describe() -> Description {
        let deed = deed("describe").unwrap_or_default();
        Description {
            name: "hostile".into(),
            version: if deed == "version" { "1".repeat(MIB) } else { "0.1.0".into() },
            state_version: 1,
            migrates_from: vec![0; if deed == "versions" { MIB } else { 0 }],
            config_schema: schemas::make(deed),
        }
    }

    fn open(settings: Settings) -> Result<Needs, ConfigError> {
        let order = CONFIGURED.get_or_init(|| settings.config.split('"').nth(3).unwrap_or_default().into());
        let deed = deed("open").map_err(|message| ConfigError { path: vec!["key".repeat(10); 100_000], message })?;
        let fields = match deed {
            "stray" => stray(),
            "alias" => aliases(),
            "dots" => vec![".".repeat(MIB / 2)],
            "fields" => vec!["k".into(); 2000],
            _ => vec!["$value".into(); if order == "process columns" { 1024 } else { 1 }],
        };
        let state_settings = Some(" ".repeat(if deed == "settings" { 10 * MIB } else { 0 }));
        Ok(Needs { key: false, fields, lookups: Vec::new(), time: order.starts_with("advance"), state_settings })
    }

    fn restore(chunk: Vec<u8>, _: u32, _: i64) -> Result<(), String> {
        deed("restore")?;
        RECORDS.store(chunk.first_chunk().copied().map_or(0, u64::from_le_bytes), Relaxed);
        Ok(())
    }

    fn process(batch: Vec<u8>) -> Result<Vec<u8>, String> {
        Ok(answers::make(deed("process")?, weir_wit::batch::Batch::new(&batch).rows()))
    }

    fn advance(_: i64) -> Result<Vec<u8>, String> {
        Ok(answers::make(deed("advance")?, 0))
    }

    fn snapshot(scope: Scope) -> Result<Piece, String> {
        snapshots::piece(deed("snapshot")?, scope)
    }
}

weir_wit::guest::export_plugin!(Hostile with_types_in weir_wit::guest);
