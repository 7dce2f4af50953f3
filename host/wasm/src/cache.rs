//! Compiled plugins on disk. They are run as native code, so a file counts only if it is whole and no other user could have
//! written it. Each is the code, and then a checksum.

use std::{
    cmp::Reverse,
    env,
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::PathBuf,
    time::SystemTime,
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

const MOST_BYTES: u64 = 1 << 30;
const WRITABLE_BY_OTHERS: u32 = 0o022;

pub struct Cache {
    folder: PathBuf,
}

/// Where Weir keeps what it can make again.
pub fn cache_folder() -> Result<PathBuf> {
    let folder = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(folder.context("neither HOME nor XDG_CACHE_HOME is set")?.join("weir"))
}

impl Cache {
    pub fn new() -> Result<Self> {
        let cache = Self { folder: cache_folder()?.join("compiled") };
        cache.make_folder().with_context(|| cache.folder.display().to_string())?;
        Ok(cache)
    }

    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        let mut file = File::open(self.folder.join(key)).ok()?;
        let is_own = |file: &fs::Metadata| {
            file.uid() == rustix::process::geteuid().as_raw() && file.mode() & WRITABLE_BY_OTHERS == 0
        };
        file.metadata().ok().filter(is_own)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let (code, _) = bytes.split_last_chunk().filter(|&(code, &sum)| sum == checksum(key, code))?;
        bytes.truncate(code.len());
        _ = file.set_modified(SystemTime::now());
        Some(bytes)
    }

    pub fn put(&self, key: &str, code: &[u8]) {
        if let Err(error) = self.write(key, code).and_then(|()| self.trim()) {
            tracing::warn!("a plugin will be compiled again at the next start: {}: {error}", self.folder.display());
        }
    }

    fn make_folder(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)
    }

    fn write(&self, key: &str, code: &[u8]) -> io::Result<()> {
        self.make_folder()?;
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(code)?;
        file.write_all(&checksum(key, code))?;
        file.persist(self.folder.join(key))?;
        Ok(())
    }

    /// Keeps those that were used last.
    fn trim(&self) -> io::Result<()> {
        let files = self.folder.read_dir()?.flatten().filter_map(|file| Some((file.metadata().ok()?, file.path())));
        let (mut files, mut bytes) = (Vec::from_iter(files), 0);
        files.sort_by_key(|(file, _)| Reverse(file.modified().ok()));
        for (file, path) in files {
            bytes += file.len();
            if bytes > MOST_BYTES {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// It covers the key, so that one plugin's file cannot stand for another's.
fn checksum(key: &str, code: &[u8]) -> [u8; 16] {
    xxh3_128_with_seed(code, xxh3_64(key.as_bytes())).to_le_bytes()
}
