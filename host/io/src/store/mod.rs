//! One pipeline's folder in the state store. `docs/storage.md` has the layout.

mod cleanup;
mod savepoints;
mod state_files;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use object_store::{
    Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload, local::LocalFileSystem, memory::InMemory, path::Path,
};
pub use state_files::StateWriter;
use weir_core::{
    checkpoint::{CheckpointId, Manifest, sha256},
    plugin::PluginPin,
};

use crate::{Fault, OrFault, Result};

const TASK: &str = "task-0";
const GENERATIONS: &str = "generations";
const MANIFESTS: &str = "manifests";
const RESTORE_POINTS: &str = "restore-points";
const STATE: &str = "state";

#[derive(Clone)]
pub struct StateStore {
    objects: Arc<dyn ObjectStore>,
    pipeline: Path,
    /// The pipeline's folder, if the store is on this machine.
    local: Option<PathBuf>,
    /// For messages.
    name: Arc<str>,
    kept: Arc<Mutex<cleanup::Kept>>,
}

/// The folder that `--state` names.
pub fn folder_of(location: &str) -> Result<PathBuf> {
    match location.split_once("://") {
        None => Ok(location.into()),
        Some(("file", _)) => (url::Url::parse(location).ok().and_then(|url| url.to_file_path().ok()))
            .ok_or_else(|| Fault::fatal(format_args!("--state {location} does not name a folder"))),
        Some((scheme, _)) => Err(Fault::fatal(format_args!("--state is a folder; {scheme}:// is not supported"))),
    }
}

impl StateStore {
    /// Opens a folder or a `file://` URL.
    pub fn open(location: &str, pipeline: &str) -> Result<Self> {
        Self::in_folder(&folder_of(location)?, pipeline, "the state store")
    }

    fn in_folder(folder: &std::path::Path, pipeline: &str, what: &str) -> Result<Self> {
        let name = format!("{what} {}", folder.display());
        std::fs::create_dir_all(folder).or_fatal(&name)?;
        let objects = Arc::new(LocalFileSystem::new_with_prefix(folder).or_fatal(&name)?.with_fsync(true));
        let local = Some(folder.join(pipeline));
        Ok(Self { objects, pipeline: pipeline.into(), local, name: name.into(), kept: Arc::default() })
    }

    pub fn in_memory() -> Self {
        Self {
            objects: Arc::new(InMemory::new()),
            pipeline: "pipeline".into(),
            local: None,
            name: "memory".into(),
            kept: Arc::default(),
        }
    }

    /// The random name that tells this store from others that hold a pipeline of the same name.
    pub async fn deployment(&self) -> Result<Option<String>> {
        let bytes = self.get(&self.pipeline.clone().join("deployment")).await?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned()))
    }

    pub async fn ensure_deployment(&self) -> Result<String> {
        let name = format!("{:032x}\n", fastrand::u128(..));
        self.create(&self.pipeline.clone().join("deployment"), name.into()).await?;
        self.deployment().await?.ok_or_else(|| Fault::passing(format_args!("{} lost a file", self.name)))
    }

    /// Claims the next generation, which is above `floor`. A host that recovers passes its own, and gets None if
    /// another has followed it.
    pub async fn claim_generation(&self, own: Option<u64>, floor: u64) -> Result<Option<u64>> {
        loop {
            let last = self.list(GENERATIONS).await?.iter().flat_map(|name| name.parse()).max().unwrap_or(0);
            if own.is_some_and(|own| last > own) {
                return Ok(None);
            }
            let next = last.max(own.unwrap_or(floor)) + 1;
            if self.create(&self.path(GENERATIONS, &format!("{next:010}")), PutPayload::new()).await? {
                return Ok(Some(next));
            }
        }
    }

    pub async fn put_plugin(&self, pin: &PluginPin, binary: &[u8]) -> Result<()> {
        if self.get(&self.plugin_path(pin)).await?.is_none_or(|stored| stored != binary) {
            self.put(&self.plugin_path(pin), binary.to_vec().into()).await?;
        }
        Ok(())
    }

    pub async fn plugin(&self, pin: &PluginPin) -> Result<Vec<u8>> {
        let path = self.plugin_path(pin);
        let whole = self.get(&path).await?.filter(|binary| sha256(binary) == pin.sha256);
        whole.map(Vec::from).ok_or_else(|| self.damaged(&path))
    }

    pub async fn put_manifest(&self, id: CheckpointId, bytes: Vec<u8>) -> Result<()> {
        self.put(&self.path(MANIFESTS, &format!("{id}.json")), bytes.into()).await
    }

    pub async fn manifest(&self, id: CheckpointId) -> Result<Option<Vec<u8>>> {
        Ok(self.get(&self.path(MANIFESTS, &format!("{id}.json"))).await?.map(Vec::from))
    }

    /// The newest readable manifest that is wanted, committed or not.
    pub async fn newest_manifest(&self, wanted: impl Fn(&Manifest) -> bool) -> Result<Option<Manifest>> {
        for id in self.list(MANIFESTS).await?.iter().rev().flat_map(|name| name.strip_suffix(".json")?.parse().ok()) {
            let manifest = self.manifest(id).await?.and_then(|bytes| Manifest::decode(&bytes).ok());
            if let Some(manifest) = manifest.filter(&wanted) {
                return Ok(Some(manifest));
            }
        }
        Ok(None)
    }

    fn plugin_path(&self, pin: &PluginPin) -> Path {
        self.pipeline.clone().join("plugins").join(format!("{}.wasm", pin.sha256))
    }

    fn folder(&self, folder: &str) -> Path {
        self.pipeline.clone().join(TASK).join(folder)
    }

    fn path(&self, folder: &str, name: &str) -> Path {
        self.folder(folder).join(name)
    }

    /// The names in a folder, sorted.
    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.objects.list_with_delimiter(Some(&self.folder(folder))).await.or_passing(&self.name)?;
        let mut names: Vec<_> =
            listing.objects.iter().flat_map(|file| file.location.filename()).map(Into::into).collect();
        names.sort();
        Ok(names)
    }

    async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match async { self.objects.get(path).await?.bytes().await }.await {
            Err(Error::NotFound { .. }) => Ok(None),
            read => read.map(Some).or_passing(&self.name),
        }
    }

    async fn put(&self, path: &Path, payload: PutPayload) -> Result<()> {
        self.objects.put(path, payload).await.map(drop).or_passing(&self.name)
    }

    /// False if the file exists.
    async fn create(&self, path: &Path, payload: PutPayload) -> Result<bool> {
        match self.objects.put_opts(path, payload, PutMode::Create.into()).await {
            Err(Error::AlreadyExists { .. }) => Ok(false),
            created => created.map(|_| true).or_passing(&self.name),
        }
    }

    fn damaged(&self, path: &Path) -> Fault {
        Fault::fatal(format_args!("{path} in {} is missing or damaged. Restore it from a backup", self.name))
    }
}
