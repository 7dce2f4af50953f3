//! An object store, which also sees to it that no file is lost or changed that a recovery or a rollback would need.

use std::{collections::BTreeSet, fmt};

use async_trait::async_trait;
use futures_util::{
    FutureExt, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, memory::InMemory, path::Path,
};
use weir_core::{
    checkpoint::{CheckpointId, CommitRecord, Manifest, sha256},
    savepoint::Savepoint,
};

use crate::{
    executor::Process,
    network::{Link, Server},
    world::World,
};

/// Of a write's being sent again, since the library did not get its reply.
const RETRY_RATE: f64 = 0.02;

#[derive(Default)]
pub struct Objects {
    files: InMemory,
    /// The highest generation that was ever claimed, and by whom.
    pub newest_claim: (u64, Process),
    /// The restore points that were written by the owner of the time. A replaced host's may come too late.
    promised: Vec<Path>,
}

fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("memory does not wait")
}

fn path(folder: &str, name: impl fmt::Display) -> Path {
    format!("pipeline/task-0/{folder}/{name}").into()
}

fn manifest_path(id: CheckpointId, task: Option<u32>) -> Path {
    task.map_or_else(
        || path("manifests", format_args!("{id}.json")),
        |task| format!("pipeline/tasks/{task}/manifests/{id}.json").into(),
    )
}

impl Objects {
    fn read(&self, path: &Path) -> Result<impl AsRef<[u8]> + use<>, String> {
        at_once(async { self.files.get(path).await?.bytes().await }).map_err(|_| format!("{path} is gone"))
    }

    pub fn manifest(&self, record: &CommitRecord, partition: i32) -> Result<Manifest, String> {
        let bytes = self.read(&manifest_path(record.checkpoint, (partition as u32).checked_sub(1)))?;
        let whole = Manifest::decode(bytes.as_ref()).ok().filter(|_| sha256(bytes) == record.manifest_sha256);
        whole.ok_or_else(|| format!("the manifest of {} is not the one that was committed", record.checkpoint))
    }

    /// Whether a checkpoint has all its state files and its plugins.
    pub fn check_whole(&self, manifest: &Manifest) -> Result<(), String> {
        let state =
            manifest.state_files().into_iter().map(|(id, file)| path("state", format_args!("{id}.{file}.state")));
        let plugins =
            manifest.operators.iter().map(|own| format!("pipeline/plugins/{}.wasm", own.plugin.sha256).into());
        let mut files = state.chain(plugins);
        files.try_for_each(|file| {
            self.read(&file).map(drop).map_err(|gone| format!("{gone}, which {} needs", manifest.id))
        })
    }

    /// Those that were promised.
    pub fn restore_points(&self) -> Result<Vec<Manifest>, String> {
        let read = |path| Savepoint::decode(self.read(path)?.as_ref()).map_err(|damage| damage.to_string());
        self.promised.iter().map(|path| Ok(read(path)?.manifest)).collect()
    }

    fn check_last(&self, last: &Manifest) -> Result<(), String> {
        self.read(&manifest_path(last.id, last.share.as_ref().map(|share| share.seat.task))).and(self.check_whole(last))
    }
}

#[derive(Clone)]
pub struct Client(pub Link);

impl Client {
    async fn ask<T: Send + 'static>(
        &self,
        what: String,
        effect: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let answer = self.0.call(Server::Store, what, |world| Ok(effect(world))).await;
        answer.map_err(|fault| Error::Generic { store: "model", source: fault.into() })?
    }
}

fn name(location: &Path) -> String {
    location.parts().skip(1).map(|part| format!("/{:.40}", part.as_ref())).collect()
}

#[async_trait]
impl ObjectStore for Client {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let (process, location) = (self.0.process, location.clone());
        self.ask(format!("put {}", name(&location)), move |world| {
            let file = location.filename().unwrap_or_default();
            let is_of_checkpoint = file.split('.').next().is_some_and(|id| id.parse::<CheckpointId>().is_ok());
            if is_of_checkpoint
                && !location.as_ref().contains("restore-points")
                && world.objects.read(&location).is_ok()
            {
                world.judge(Err(format!("{location} was written twice")));
            }
            let is_retried = world.chance(RETRY_RATE);
            let put = || at_once(world.objects.files.put_opts(&location, payload.clone(), options.clone()));
            let first = put()?;
            let answer = if is_retried { put() } else { Ok(first) };
            if location.as_ref().contains("task-0/generations") {
                world.objects.newest_claim = world.objects.newest_claim.max((file.parse().unwrap_or(0), process));
            }
            let is_point = location.as_ref().contains("restore-points") && file.ends_with(".json");
            let point = world
                .objects
                .read(&location)
                .ok()
                .filter(|_| is_point)
                .and_then(|own| Savepoint::decode(own.as_ref()).ok());
            // A lead looks afterwards whether its tasks have gone on meanwhile.
            let needed = || BTreeSet::from_iter(world.checker.standing().flat_map(Manifest::state_files));
            let is_divided = world.checker.last().is_some_and(|last| last.division.is_some());
            if point.is_some_and(|point| !is_divided || point.manifest.state_files().is_subset(&needed()))
                && world.objects.newest_claim.1 == process
            {
                world.objects.promised.push(location);
            }
            answer
        })
        .await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let (what, location) = (format!("get {}", name(location)), location.clone());
        self.ask(what, move |world| at_once(world.objects.files.get_opts(&location, options))).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let delete = |(location, client): (Path, Self)| async move {
            let delete = client.ask(format!("delete {}", name(&location)), |world| {
                at_once(world.objects.files.delete(&location))?;
                world.objects.promised.retain(|own| *own != location);
                let verdict = world.checker.standing().try_for_each(|last| world.objects.check_last(last));
                world.judge(verdict);
                Ok(location)
            });
            delete.await
        };
        let client = self.clone();
        locations.map_ok(move |location| (location, client.clone())).and_then(delete).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let (what, prefix) = (format!("list {}", prefix.map(name).unwrap_or_default()), prefix.cloned());
        self.ask(what, move |world| at_once(world.objects.files.list_with_delimiter(prefix.as_ref()))).await
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([unused()]).boxed()
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unused()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unused()
    }
}

fn unused<T>() -> Result<T> {
    Err(Error::NotSupported { source: "a run makes no such request".into() })
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the model")
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
