//! A folder's files in memory, and on disk in the form that fixtures have.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use weir_rig::root;

/// By their paths within the folder.
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn stored() -> PathBuf {
    root().join("tests/stored")
}

pub fn read(folder: &Path) -> Result<Files> {
    let mut files = Files::new();
    for entry in folder.read_dir()? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name().display().to_string()))?;
        if path.is_dir() {
            files.extend(read(&path)?.into_iter().map(|(inner, bytes)| (format!("{name}/{inner}"), bytes)));
        } else {
            files.insert(name, fs::read(path)?);
        }
    }
    Ok(files)
}

pub fn write(files: &Files, folder: &Path) -> Result<()> {
    files.iter().try_for_each(|(path, bytes)| write_one(&folder.join(path), bytes))
}

fn write_one(path: &Path, bytes: &[u8]) -> Result<()> {
    path.parent().into_iter().try_for_each(fs::create_dir_all)?;
    Ok(fs::write(path, bytes)?)
}

/// Where a plugin's binary is kept for all the fixtures below `base`. In a fixture its file is empty.
fn shared(base: &Path, path: &str) -> Option<PathBuf> {
    Some(base.join(format!("plugins/{}.wasm.zst", path.strip_suffix(".wasm")?.rsplit('/').next()?)))
}

pub fn unpack(base: &Path, fixture: &str) -> Result<Files> {
    let whole = |(path, bytes): (String, Vec<u8>)| match shared(base, &path) {
        Some(plugin) => Ok((path, zstd::decode_all(fs::File::open(plugin)?)?)),
        None => Ok((path, bytes)),
    };
    read(&base.join(fixture))?.into_iter().map(whole).collect()
}

pub fn pack(mut files: Files, base: &Path, fixture: &str) -> Result<()> {
    for (path, bytes) in &mut files {
        if let Some(plugin) = shared(base, path) {
            write_one(&plugin, &zstd::encode_all(&*std::mem::take(bytes), 19)?)?;
        }
    }
    _ = fs::remove_dir_all(base.join(fixture));
    write(&files, &base.join(fixture))
}
