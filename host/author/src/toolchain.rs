//! Checks that the Rust compiler can build for Wasm.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};

pub const WASM_TARGET: &str = "wasm32-unknown-unknown";

/// A `cargo` to run in a crate's folder, which may choose its own toolchain.
pub fn cargo(folder: &Path) -> Result<Command> {
    let asked =
        Command::new("rustc").current_dir(folder).args(["--print", "target-libdir", "--target", WASM_TARGET]).output();
    ensure!(
        asked.is_ok_and(|said| Path::new(String::from_utf8_lossy(&said.stdout).trim()).exists()),
        "no Rust compiler here has the Wasm target. Install Rust from https://rustup.rs if you lack it, then run\n  \
         rustup target add {WASM_TARGET}"
    );
    let mut cargo = Command::new("cargo");
    cargo.current_dir(folder);
    Ok(cargo)
}
