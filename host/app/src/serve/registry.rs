//! The folder `@serve` in the state store: a file for each pipeline, and the address of the host that has them.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    net::SocketAddr,
    path::PathBuf,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use weir_core::{checkpoint::decode, pipeline::is_plain_name};

use super::entry::{ENTRY_FORMAT, Entry};

/// No pipeline can have this name.
const FOLDER: &str = "@serve";
const ADDRESS: &str = "address";

pub struct Registry(PathBuf);

impl Registry {
    pub fn of(state: &str) -> Result<Self> {
        Ok(Self(weir_io::store::folder_of(state)?.join(FOLDER)))
    }

    /// Makes this process the only host of these pipelines, for as long as the result is open.
    pub fn lock(&self, address: SocketAddr) -> Result<File> {
        let open = || {
            fs::create_dir_all(&self.0)?;
            File::options().create(true).append(true).open(self.0.join(ADDRESS))
        };
        let mut file = open().with_context(|| self.0.display().to_string())?;
        // A client that is asking for the address holds the lock for a moment.
        if !(0..10).any(|_| file.try_lock().inspect_err(|_| thread::sleep(Duration::from_millis(10))).is_ok()) {
            bail!(
                "another `weir serve`, at {}, has the pipelines of this state store",
                self.live_address().unwrap_or_default()
            );
        }
        file.set_len(0)?;
        write!(file, "{address}")?;
        Ok(file)
    }

    /// None if no host is running.
    pub fn live_address(&self) -> Option<String> {
        let is_held = matches!(File::open(self.0.join(ADDRESS)).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
        fs::read_to_string(self.0.join(ADDRESS)).ok().filter(|_| is_held)
    }

    pub fn has(&self, name: &str) -> bool {
        self.file(name).exists()
    }

    /// Each pipeline's name, and its entry if that can be read.
    pub fn read_all(&self) -> Result<Vec<(String, Result<Entry>)>> {
        let read = |name: &str| {
            let entry: Entry = decode(&fs::read(self.file(name))?, ENTRY_FORMAT)?;
            anyhow::ensure!(entry.current.is_some() || !entry.pending.is_empty(), "it has no version");
            Ok(entry)
        };
        let files = self.0.read_dir()?.collect::<Result<Vec<_>, _>>()?;
        let names = files.iter().filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned()));
        let with_entry =
            |name: String| (name.clone(), read(&name).with_context(|| self.file(&name).display().to_string()));
        Ok(names.filter(|name| is_plain_name(name)).map(with_entry).collect())
    }

    /// Only the host's user can read the file, since a definition may have a password written out.
    pub fn write(&self, name: &str, entry: &Entry) -> Result<()> {
        let written = weir_engine::write_durably(&self.file(name), &serde_json::to_vec_pretty(entry)?, 0o600);
        written.map_err(|error| weir_io::Fault::passing(format_args!("{}: {error}", self.file(name).display())).into())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        fs::remove_file(self.file(name)).with_context(|| self.file(name).display().to_string())?;
        Ok(File::open(&self.0)?.sync_all()?)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.json"))
    }
}
