//! The folder `@serve` in the state store, which has a file for each pipeline.

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use weir_core::pipeline::is_plain_name;
use weir_io::{OrFault, store::StateStore};

use super::entry::Entry;
use crate::api::Refusal;

/// No pipeline can have this name.
pub const FOLDER: &str = "@serve";

pub struct Registry {
    files: StateStore,
    io: Handle,
    /// That of the host which has the entries. None for one that only looks.
    generation: Option<u64>,
}

impl Registry {
    pub fn of(state: &str, io: &Handle) -> Result<Self> {
        let _io = io.enter();
        Ok(Self { files: StateStore::open(state, FOLDER)?, io: io.clone(), generation: None })
    }

    /// An object store has no locks, so a host on another machine may have the entries. From now on it can change none.
    pub fn take_over(self) -> Result<Self> {
        if self.files.local_folder().is_some() {
            return Ok(self);
        }
        Ok(Self { generation: self.io.block_on(self.files.claim_generation(None, 0))?, ..self })
    }

    pub fn check_own(&self) -> Result<()> {
        if self.generation.map_or(Ok(false), |own| self.io.block_on(self.files.has_successor(own)))? {
            let why = "another `weir serve` has taken this state store's pipelines over, so this one changes nothing";
            return Err(Refusal::Conflict(why.into()).into());
        }
        Ok(())
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.io.block_on(self.files.read(&file(name)))?.is_some())
    }

    /// Each pipeline's name, and its entry if that can be read.
    pub fn read_all(&self) -> Result<Vec<(String, Result<Entry>)>> {
        let with_entry = |name: &str| {
            let bytes = self.io.block_on(self.files.read(&file(name)))?.unwrap_or_default();
            Ok((
                name.to_owned(),
                Entry::decode(&bytes).with_context(|| format!("{}/{}", self.files.location(), file(name))),
            ))
        };
        let files = self.io.block_on(self.files.names())?;
        let names = files.iter().filter_map(|file| file.strip_suffix(".json"));
        names.filter(|name| is_plain_name(name)).map(with_entry).collect()
    }

    /// In a folder only the host's user can read the file, since a definition may have a password written out.
    pub fn write(&self, name: &str, entry: &Entry) -> Result<()> {
        self.check_own()?;
        let bytes = serde_json::to_vec_pretty(entry)?;
        Ok(match self.files.local_folder().map(|folder| folder.join(file(name))) {
            Some(path) => weir_engine::write_durably(&path, &bytes, 0o600).or_passing(path.display()),
            None => self.io.block_on(self.files.write(&file(name), bytes)),
        }?)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.io.block_on(self.files.remove(&file(name)))?;
        self.files.local_folder().into_iter().try_for_each(|folder| Ok(std::fs::File::open(folder)?.sync_all()?))
    }
}

fn file(name: &str) -> String {
    format!("{name}.json")
}
