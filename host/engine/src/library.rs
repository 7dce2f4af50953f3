use std::{
    collections::{BTreeSet, HashMap},
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

use anyhow::{Context, Result, bail, ensure};
use weir_core::{checkpoint::sha256, pipeline::is_plain_name, spelling};
use weir_wasm::{Memory, Plugin, Runtime};

use crate::lock;

/// The plugins that a host offers: the files in its folder, and the built-in ones that no file replaces.
pub struct Library {
    runtime: Runtime,
    folder: PathBuf,
    /// By name and hash, while in use.
    compiled: Mutex<HashMap<(String, String), Weak<Plugin>>>,
    /// By name, what `find` last gave, and for which file.
    offered: Mutex<HashMap<String, (Option<Stamp>, Offer)>>,
}

/// A file's inode, size and time of change.
type Stamp = (u64, u64, i64, i64);
/// A plugin, or why its file cannot be used.
pub type Offer = Result<Arc<Plugin>, String>;

impl Library {
    /// `memory` is what all plugins together may use.
    pub fn new(folder: PathBuf, memory: u64) -> Result<Self> {
        Ok(Self { runtime: Runtime::new(memory)?, folder, compiled: Mutex::default(), offered: Mutex::default() })
    }

    /// The plugin as it is in the folder now, or built in.
    pub fn find(&self, name: &str) -> Result<Arc<Plugin>> {
        ensure!(is_plain_name(name), "a plugin's name has only letters, digits, `.`, `_` and `-`");
        let file = self.file(name);
        let built_in = weir_plugins::ALL.iter().find(|(built_in, _)| *built_in == name);
        match (fs::read(&file), built_in) {
            (Ok(binary), _) => self.compile(name, binary).with_context(|| file.display().to_string()),
            (Err(error), _) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).context(file.display().to_string())
            }
            (Err(_), Some((_, binary))) => self.compile(name, binary.to_vec()),
            (Err(_), None) => {
                let unknown = spelling::unknown("plugin", name, self.names().iter().map(|name| &**name));
                bail!("{unknown}. There is no file {}", file.display())
            }
        }
    }

    /// The same for a listing: a file is read again only once it has changed.
    pub fn offer(&self, name: &str) -> Offer {
        let stamp =
            fs::metadata(self.file(name)).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        if let Some((_, offer)) = lock(&self.offered).get(name).filter(|(known, _)| *known == stamp) {
            return offer.clone();
        }
        let offer = self.find(name).map_err(|error| format!("{error:#}"));
        if stamp.is_some() || offer.is_ok() {
            lock(&self.offered).insert(name.to_owned(), (stamp, offer.clone()));
        }
        offer
    }

    /// Puts a plugin in the folder, if it is one. No pipeline takes it until it is upgraded.
    pub fn install(&self, name: &str, binary: Vec<u8>) -> Result<Arc<Plugin>> {
        ensure!(is_plain_name(name), "a plugin's name has only letters, digits, `.`, `_` and `-`");
        let plugin = self.compile(name, binary)?;
        let write = || {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&plugin.binary)?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(self.file(name))?)
        };
        write().with_context(|| self.file(name).display().to_string())?;
        Ok(plugin)
    }

    pub fn memory(&self, pipeline: &str) -> Memory {
        self.runtime.memory(pipeline)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.wasm"))
    }

    pub(crate) fn compile(&self, name: &str, binary: Vec<u8>) -> Result<Arc<Plugin>> {
        let key = (name.to_owned(), sha256(&binary));
        if let Some(plugin) = lock(&self.compiled).get(&key).and_then(Weak::upgrade) {
            return Ok(plugin);
        }
        let plugin = Arc::new(self.runtime.load(name, binary)?);
        let mut compiled = lock(&self.compiled);
        compiled.retain(|_, plugin| plugin.strong_count() > 0);
        compiled.insert(key, Arc::downgrade(&plugin));
        Ok(plugin)
    }

    pub fn names(&self) -> BTreeSet<String> {
        let files = self.folder.read_dir().into_iter().flatten().flatten();
        let files = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".wasm")?.to_owned()));
        files.chain(weir_plugins::ALL.iter().map(|(name, _)| (*name).to_owned())).collect()
    }
}
