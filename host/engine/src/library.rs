use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

use anyhow::{Context, Result, bail};
use weir_core::{checkpoint::sha256, spelling};
use weir_wasm::{Plugin, Runtime};

use crate::lock;

/// The plugins that a host offers: the files in its folder, and the built-in ones that no file replaces.
pub struct Library {
    runtime: Runtime,
    folder: PathBuf,
    /// By name and hash, while in use.
    compiled: Mutex<HashMap<(String, String), Weak<Plugin>>>,
}

impl Library {
    /// `memory` is what all plugins together may use.
    pub fn new(folder: PathBuf, memory: u64) -> Result<Self> {
        Ok(Self { runtime: Runtime::new(memory)?, folder, compiled: Mutex::default() })
    }

    /// The plugin as it is in the folder now, or built in.
    pub fn find(&self, name: &str) -> Result<Arc<Plugin>> {
        let file = self.folder.join(format!("{name}.wasm"));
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

    pub fn compile(&self, name: &str, binary: Vec<u8>) -> Result<Arc<Plugin>> {
        let key = (name.to_owned(), sha256(&binary));
        if let Some(plugin) = lock(&self.compiled).get(&key).and_then(Weak::upgrade) {
            return Ok(plugin);
        }
        let plugin = Arc::new(self.runtime.load(name, binary)?);
        lock(&self.compiled).insert(key, Arc::downgrade(&plugin));
        Ok(plugin)
    }

    fn names(&self) -> BTreeSet<String> {
        let files = self.folder.read_dir().into_iter().flatten().flatten();
        let files = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".wasm")?.to_owned()));
        files.chain(weir_plugins::ALL.iter().map(|(name, _)| (*name).to_owned())).collect()
    }
}
