//! One pipeline's folder in the state store. `docs/storage.md` has the layout.

mod cleanup;
mod files;
mod generations;
mod savepoints;
mod state_files;

use std::{
    fs::{DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::{Arc, Mutex, atomic::AtomicUsize},
    time::Duration,
};

use object_store::{ObjectStore, local::LocalFileSystem, memory::InMemory, path::Path};
pub use state_files::StateWriter;
use weir_core::{
    checkpoint::{BadFormat, CheckpointId, Manifest, sha256},
    plugin::PluginPin,
    tasks::Seat,
};

use crate::{Fault, OrFault, Result, objects};

/// The pipeline's own folder, which also has every task's state files.
const OWN: &str = "task-0";
const DEPLOYMENT: &str = "deployment";
const DELIVERED: &str = "delivered";
const PLUGINS: &str = "plugins";
const GENERATIONS: &str = "generations";
const MANIFESTS: &str = "manifests";
const RESTORE_POINTS: &str = "restore-points";
const STATE: &str = "state";

/// An object store bills each request, so its clean-ups are at least this far apart.
const REMOTE_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct StateStore {
    objects: Arc<dyn ObjectStore>,
    pipeline: Path,
    /// Some if its manifests and generations are a task's.
    seat: Option<Seat>,
    /// The pipeline's folder, if the store is on this machine.
    local: Option<PathBuf>,
    /// The same as a path or a URL.
    location: Arc<str>,
    /// For messages.
    name: Arc<str>,
    /// What it writes in the generations that it claims.
    claimant: u128,
    clean_up_pause: Duration,
    kept: Arc<Mutex<cleanup::Kept>>,
    /// See [`UPLOADS`](state_files::UPLOADS).
    uploads: Arc<AtomicUsize>,
}

/// The folder that a path or a `file://` URL names.
pub fn folder_of(location: &str) -> Result<PathBuf> {
    if !location.contains("://") {
        return Ok(location.into());
    }
    (url::Url::parse(location).ok().and_then(|url| url.to_file_path().ok()))
        .ok_or_else(|| Fault::fatal(format_args!("{location} does not name a folder")))
}

/// State has records' keys and values, so a new folder is for this user alone. It survives a loss of power.
fn create_folder(folder: &std::path::Path) -> std::io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let new = folder.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    folder.ancestors().skip(1).take(new).try_for_each(|parent| File::open(parent)?.sync_all())
}

impl StateStore {
    /// `location` is a folder or a URL.
    pub fn open(location: &str, pipeline: &str) -> Result<Self> {
        Self::at(location, Some(pipeline), "the state store")
    }

    fn at(location: &str, pipeline: Option<&str>, what: &str) -> Result<Self> {
        let name = format!("{what} {location}");
        let (objects, mut path, local): (Arc<dyn ObjectStore>, _, _) = match objects::remote(location) {
            Some((url, path)) => {
                (objects::connect(url, &Default::default())?, Path::parse(path).or_fatal(&name)?, None)
            }
            None => {
                let mut folder = folder_of(location)?;
                create_folder(&folder).or_fatal(&name)?;
                let objects = LocalFileSystem::new_with_prefix(&folder).or_fatal(&name)?.with_fsync(true);
                folder.extend(pipeline);
                (Arc::new(objects), Path::default(), Some(folder))
            }
        };
        path.extend(pipeline);
        let location = match &local {
            Some(folder) => folder.display().to_string(),
            None => [location.trim_end_matches('/')].into_iter().chain(pipeline).collect::<Vec<_>>().join("/"),
        };
        let store = Self::over(objects, if local.is_some() { Duration::ZERO } else { REMOTE_PAUSE });
        Ok(Self { pipeline: path, local, location: location.into(), name: name.into(), ..store })
    }

    pub fn in_memory() -> Self {
        Self::over(Arc::new(InMemory::new()), Duration::ZERO)
    }

    /// In any store, with clean-ups at least so far apart.
    pub fn over(objects: Arc<dyn ObjectStore>, clean_up_pause: Duration) -> Self {
        Self {
            objects,
            clean_up_pause,
            pipeline: "pipeline".into(),
            seat: None,
            local: None,
            location: "memory".into(),
            name: "memory".into(),
            claimant: fastrand::u128(..),
            kept: Arc::default(),
            uploads: Arc::new(state_files::UPLOADS.into()),
        }
    }

    pub fn of_task(&self, seat: Seat) -> Self {
        Self { seat: Some(seat), claimant: fastrand::u128(..), kept: Arc::default(), ..self.clone() }
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    /// None for an object store.
    pub fn local_folder(&self) -> Option<&std::path::Path> {
        self.local.as_deref()
    }

    /// The random name that tells this store from others that hold a pipeline of the same name.
    pub async fn deployment(&self) -> Result<Option<String>> {
        Ok(self.read(DEPLOYMENT).await?.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned()))
    }

    pub async fn ensure_deployment(&self) -> Result<String> {
        if self.deployment().await?.is_none() {
            self.create(&self.file(DEPLOYMENT), format!("{:032x}\n", fastrand::u128(..)).into()).await?;
        }
        self.deployment().await?.ok_or_else(|| Fault::passing(format_args!("{} lost a file", self.name)))
    }

    /// The last checkpoint that every sink is known to have had all of.
    pub async fn delivered(&self) -> Result<Option<CheckpointId>> {
        Ok(self.get(&self.folder(DELIVERED)).await?.and_then(|id| String::from_utf8_lossy(&id).parse().ok()))
    }

    pub async fn put_delivered(&self, id: CheckpointId) -> Result<()> {
        self.put(&self.folder(DELIVERED), id.to_string().into()).await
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

    /// None if it is missing or damaged.
    pub async fn readable_manifest(&self, id: CheckpointId) -> Result<Option<Manifest>> {
        let Some(bytes) = self.manifest(id).await? else { return Ok(None) };
        BadFormat::unless_damaged(Manifest::decode(&bytes)).or_fatal(format_args!("the manifest of checkpoint {id}"))
    }

    /// The newest readable manifest that is wanted, committed or not.
    pub async fn newest_manifest(&self, wanted: impl Fn(&Manifest) -> bool) -> Result<Option<Manifest>> {
        for id in self.list(MANIFESTS).await?.iter().rev().flat_map(|name| name.strip_suffix(".json")?.parse().ok()) {
            if let Some(manifest) = self.readable_manifest(id).await?.filter(&wanted) {
                return Ok(Some(manifest));
            }
        }
        Ok(None)
    }

    fn plugin_path(&self, pin: &PluginPin) -> Path {
        self.file(PLUGINS).join(format!("{}.wasm", pin.sha256))
    }

    fn folder(&self, folder: &str) -> Path {
        self.pipeline.parts().chain(Path::from(self.way_to(folder)).parts()).collect()
    }

    /// From the pipeline's folder.
    fn way_to(&self, folder: &str) -> String {
        match self.seat.filter(|_| ![STATE, RESTORE_POINTS].contains(&folder)) {
            Some(Seat { task, .. }) => format!("tasks/{task}/{folder}"),
            None => format!("{OWN}/{folder}"),
        }
    }

    fn path(&self, folder: &str, name: &str) -> Path {
        self.folder(folder).join(name)
    }

    /// The names in a folder, sorted.
    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.names_in(&self.folder(folder)).await
    }

    fn damaged(&self, path: &Path) -> Fault {
        Fault::fatal(format_args!("{path} in {} is missing or damaged. Restore it from a backup", self.name))
    }
}
