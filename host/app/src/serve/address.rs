//! The file by which a running `weir serve` is found, and keeps a second one on its machine from its state store.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    path::PathBuf,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use weir_core::checkpoint::sha256;

use super::registry::FOLDER;

pub struct Address(PathBuf);

impl Address {
    /// An object store has no locks, so for one the file is in the user's cache.
    pub fn of(state: &str) -> Result<Self> {
        Ok(Self(match weir_io::objects::remote(state) {
            None => weir_io::store::folder_of(state)?.join(FOLDER).join("address"),
            Some(_) => weir_engine::cache_folder()?.join("serve").join(sha256(state.trim_end_matches('/'))),
        }))
    }

    /// Makes this process the only host of these pipelines, for as long as the result is open.
    pub fn lock(&self, url: &str) -> Result<File> {
        let open = || {
            self.0.parent().into_iter().try_for_each(fs::create_dir_all)?;
            File::options().create(true).append(true).open(&self.0)
        };
        let mut file = open().with_context(|| self.0.display().to_string())?;
        // A client that is asking for the address holds the lock for a moment.
        if !(0..10).any(|_| file.try_lock().inspect_err(|_| thread::sleep(Duration::from_millis(10))).is_ok()) {
            bail!(
                "another `weir serve`, at {}, has the pipelines of this state store",
                self.live().unwrap_or_default()
            );
        }
        file.set_len(0)?;
        write!(file, "{url}")?;
        Ok(file)
    }

    /// None if no host is running.
    pub fn live(&self) -> Option<String> {
        let is_held = matches!(File::open(&self.0).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
        fs::read_to_string(&self.0).ok().filter(|_| is_held)
    }
}
