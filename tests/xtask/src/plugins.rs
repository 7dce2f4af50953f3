//! Builds the workspace's plugins into components.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::{root, tools};

pub const STANDARD: [&str; 5] = ["dedup", "filter", "lookup", "transform", "window"];
pub const EXAMPLES: [&str; 4] = ["mask", "top-n", "totals", "unpaid"];
const FOR_TESTS: [&str; 8] = [
    "basket",
    "hostile",
    "misbehave",
    "rewrite",
    "running-total",
    "running-total-two-way",
    "running-total-v2",
    "template",
];
/// In `plugins/built`: the hash of the sources that the components there were built from.
pub const HASH_FILE: &str = "sources.sha256";

/// Writes `NAME.wasm` into the folder for each package.
pub fn build(packages: &[&str], into: &Path) -> Result<()> {
    let target = root().join("target/plugins");
    let registries = tools::cargo_home().join("registry/src").read_dir().into_iter().flatten().flatten();
    // Panic messages carry paths, which must not be this machine's.
    let remaps = registries.map(|registry| format!("--remap-path-prefix={}=crates", registry.path().display()));
    let flags: Vec<String> = remaps.chain([format!("--remap-path-prefix={}=weir", root().display())]).collect();

    let mut cargo = tools::wasm_cargo()?;
    cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS").arg("build");
    tools::outside_cargo(&mut cargo).arg("--config").arg(format!("target.{}.rustflags={flags:?}", tools::WASM_TARGET));
    cargo.args(["--quiet", "--locked", "--profile", "wasm", "--target-dir"]).arg(&target);
    fs::create_dir_all(into)?;
    for built in weir_author::build(cargo.args(packages.iter().flat_map(|package| ["--package", package])))? {
        fs::write(into.join(format!("{}.wasm", built.name)), built.component)?;
    }
    Ok(())
}

/// A plugin folder with the plugins of `tests/plugins` and `examples/plugins`, built once for the process.
pub fn for_tests() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = root().join("target/plugins/for-tests");
        build(&[&FOR_TESTS[..], &EXAMPLES].concat(), &folder).expect("the test plugins build");
        folder
    })
}

/// One of those, claiming another version of as many characters as its own.
pub fn with_version(name: &str, version: &str) -> Result<Vec<u8>> {
    let (mut binary, own) = (fs::read(for_tests().join(format!("{name}.wasm")))?, env!("CARGO_PKG_VERSION"));
    for at in 0..binary.len() {
        if binary[at..].starts_with(own.as_bytes()) {
            binary[at..at + own.len()].copy_from_slice(version.as_bytes());
        }
    }
    Ok(binary)
}

/// Of every file that goes into the standard plugins.
pub fn sources_hash() -> Result<String> {
    fn add(hash: &mut Sha256, path: &Path) -> Result<()> {
        let file = root().join(path);
        if file.is_dir() {
            let mut names: Vec<_> = file.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<Result<_>>()?;
            names.sort();
            names
                .iter()
                .filter(|&name| name != "tests" && name != "tests.rs")
                .try_for_each(|name| add(hash, &path.join(name)))?;
        } else if path
            .extension()
            .is_some_and(|extension| ["rs", "toml", "wit"].iter().any(|&source| extension == source))
        {
            hash.update(format!("{}\0{}\0", path.display(), fs::read_to_string(file)?.replace("\r\n", "\n")));
        }
        Ok(())
    }
    let mut hash = Sha256::new();
    let plugins = STANDARD.map(|name| Path::new("plugins").join(name));
    [Path::new("wit"), Path::new("sdk")]
        .into_iter()
        .chain(plugins.iter().map(|path| &**path))
        .try_for_each(|path| add(&mut hash, path))?;
    Ok(hex::encode(hash.finalize()) + "\n")
}
