use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, Weak},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use weir_core::{
    pipeline::is_plain_name,
    plugin::{is_within, split_reference},
    spelling,
};
use weir_wasm::{Memory, Plugin, Runtime};

use crate::{lock, write_durably};

/// The plugins that a host offers: the files in its folder, and the built-in ones that no file replaces.
///
/// `NAME.wasm` is what a bare name means. `NAME@VERSION.wasm` are for pipelines that ask for a version.
pub struct Library {
    runtime: Runtime,
    folder: PathBuf,
    /// While in use.
    compiled: Mutex<Vec<Weak<Plugin>>>,
    /// By name, what `find` last gave, and for which file.
    offered: Mutex<HashMap<String, Arc<Slot>>>,
}

/// How long after a file has changed a status waits for it.
const PATIENCE: Duration = Duration::from_secs(3);
const BAD_NAME: &str = "a plugin's name has only letters, digits, `.`, `_` and `-`";

/// A file's inode, size and time of change.
type Stamp = (u64, u64, i64, i64);
/// A plugin, or why its file cannot be used.
pub type Offer = Result<Arc<Plugin>, String>;

/// Filled by whoever asks first.
struct Slot {
    offer: OnceLock<Offer>,
    /// None for a built-in plugin.
    stamp: Option<Stamp>,
    since: Instant,
}

impl Library {
    /// `memory` is what all plugins together may use.
    pub fn new(folder: PathBuf, memory: u64) -> Result<Self> {
        Ok(Self { runtime: Runtime::new(memory)?, folder, compiled: Mutex::default(), offered: Mutex::default() })
    }

    /// The plugin that `NAME` or `NAME@VERSION` means now.
    pub fn find(&self, reference: &str) -> Result<Arc<Plugin>> {
        match split_reference(reference).context(BAD_NAME)? {
            (name, None) => self.find_default(name),
            (name, Some(wanted)) => self.find_version(name, wanted),
        }
    }

    /// The highest within the wanted version.
    fn find_version(&self, name: &str, wanted: &str) -> Result<Arc<Plugin>> {
        let (default, references) = (self.find_default(name), self.references());
        let kept = references.iter().flat_map(|reference| reference.strip_prefix(name)?.strip_prefix('@'));
        let mut versions: Vec<&str> = kept.chain(default.iter().map(|default| &*default.pin.version)).collect();
        versions.sort_by_key(|version| (semver::Version::parse(version).ok(), *version));
        versions.dedup();
        let Some(version) = versions.iter().rfind(|version| is_within(version, wanted)) else {
            ensure!(
                versions.is_empty(),
                "{name} has no version {wanted} in {}, only {}",
                self.folder.display(),
                versions.join(", ").escape_debug()
            );
            return default;
        };
        if let Some(default) = default.as_ref().ok().filter(|default| default.pin.version == *version) {
            return Ok(default.clone());
        }
        let file = self.file(&format!("{name}@{version}"));
        let plugin = fs::read(&file)
            .map_err(Into::into)
            .and_then(|binary| self.compile(name, binary))
            .with_context(|| file.display().to_string())?;
        ensure!(
            plugin.pin.version == *version,
            "{} says that it is version {}",
            file.display(),
            plugin.pin.version.escape_debug()
        );
        Ok(plugin)
    }

    fn find_default(&self, name: &str) -> Result<Arc<Plugin>> {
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
        self.slot(name).offer.get_or_init(|| self.find(name).map_err(|error| format!("{error:#}"))).clone()
    }

    /// The same for a status, which a slow compilation must not hold up for long. None until that is over.
    pub fn prompt_offer(self: &Arc<Self>, name: &str) -> Option<Offer> {
        let slot = self.slot(name);
        // Any other holder than the map is filling it, or has seen to that.
        if slot.offer.get().is_none() && Arc::strong_count(&slot) <= 2 {
            let (library, name) = (self.clone(), name.to_owned());
            thread::spawn(move || library.offer(&name).map(drop));
        }
        while slot.offer.get().is_none() && slot.since.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(2));
        }
        slot.offer.get().cloned()
    }

    /// Only names that there is a plugin for are remembered.
    fn slot(&self, name: &str) -> Arc<Slot> {
        let stamp =
            fs::metadata(self.file(name)).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        let new = |offer| Arc::new(Slot { offer, stamp, since: Instant::now() });
        if stamp.is_none() && weir_plugins::ALL.iter().all(|(built_in, _)| *built_in != name) {
            return new(self.find(name).map_err(|error| format!("{error:#}")).into());
        }
        let mut offered = lock(&self.offered);
        let slot = offered.entry(name.to_owned()).or_insert_with(|| new(OnceLock::new()));
        if slot.stamp != stamp {
            *slot = new(OnceLock::new());
        }
        slot.clone()
    }

    /// Puts a plugin in the folder, if it is one, under its version and as what its bare name means. No pipeline takes it
    /// until it is upgraded.
    pub fn install(&self, name: &str, binary: Vec<u8>) -> Result<Arc<Plugin>> {
        ensure!(is_plain_name(name), BAD_NAME);
        let plugin = self.compile(name, binary)?;
        fs::create_dir_all(&self.folder).with_context(|| self.folder.display().to_string())?;
        let versioned = Some(format!("{name}@{}", plugin.pin.version)).filter(|own| split_reference(own).is_some());
        for file in versioned.as_deref().into_iter().chain([name]).map(|reference| self.file(reference)) {
            write_durably(&file, &plugin.binary, 0o644).with_context(|| file.display().to_string())?;
        }
        Ok(plugin)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn is_built_in(&self, reference: &str) -> bool {
        !self.file(reference).exists()
    }

    pub fn memory(&self, pipeline: &str) -> Memory {
        self.runtime.memory(pipeline)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.wasm"))
    }

    /// Of a component that need not be in the folder.
    pub fn compile(&self, name: &str, binary: Vec<u8>) -> Result<Arc<Plugin>> {
        let is_same = |plugin: &Arc<Plugin>| plugin.pin.name == name && plugin.binary == binary;
        if let Some(plugin) = lock(&self.compiled).iter().flat_map(Weak::upgrade).find(is_same) {
            return Ok(plugin);
        }
        let plugin = Arc::new(self.runtime.load(name, binary)?);
        let mut compiled = lock(&self.compiled);
        compiled.retain(|plugin| plugin.strong_count() > 0);
        compiled.push(Arc::downgrade(&plugin));
        Ok(plugin)
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.references().into_iter().filter(|reference| !reference.contains('@')).collect()
    }

    /// Each `NAME`, and each `NAME@VERSION` that has a file.
    pub fn references(&self) -> BTreeSet<String> {
        let files = self.folder.read_dir().into_iter().flatten().flatten();
        let files = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".wasm")?.to_owned()));
        files.chain(weir_plugins::ALL.iter().map(|(name, _)| (*name).to_owned())).collect()
    }
}
