//! Finds a Rust compiler that can build for Wasm.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

pub const WASM_TARGET: &str = "wasm32-unknown-unknown";

/// Where `./x` keeps what it fetches. Its compiler, if it needed one, is in `rust`.
pub fn cache() -> PathBuf {
    user_cache().join("weir-dev")
}

pub fn user_cache() -> PathBuf {
    let home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from)
}

/// A `cargo` to run in a crate's folder: the usual one if it has the target, or else the one that `./x` fetched.
pub fn cargo(folder: &Path) -> Result<Command> {
    let has_target = |rustc: &Path| {
        let asked = Command::new(rustc)
            .current_dir(folder)
            .args(["--print", "target-libdir", "--target", WASM_TARGET])
            .output();
        asked.is_ok_and(|said| Path::new(String::from_utf8_lossy(&said.stdout).trim()).exists())
    };
    let mut cargo = Command::new("cargo");
    if !has_target(Path::new("rustc")) {
        let bin = cache().join("rust/bin");
        ensure!(
            has_target(&bin.join("rustc")),
            "no Rust compiler here has the Wasm target. Install Rust from https://rustup.rs if you lack it, then run\n  \
             rustup target add {WASM_TARGET}"
        );
        let others = env::var_os("PATH").unwrap_or_default();
        cargo = Command::new(bin.join("cargo"));
        cargo
            .env("RUSTC", bin.join("rustc"))
            .env("PATH", env::join_paths([bin].into_iter().chain(env::split_paths(&others)))?);
    }
    cargo.current_dir(folder);
    Ok(cargo)
}
