//! A store's folder as whole files.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{Error, ObjectStoreExt, PutMode, PutPayload, path::Path};

use super::StateStore;
use crate::{Fault, OrFault, Result};

/// HDFS's client would wait for ever. This is longer than an object store's client takes to give up.
const PATIENCE: Duration = Duration::from_secs(120);

/// A request's outcome, or an error once it has taken too long.
pub(super) async fn in_time<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let silence = |_| Err(Error::Generic { store: "request", source: format!("no answer in {PATIENCE:?}").into() });
    tokio::time::timeout(PATIENCE, request).await.unwrap_or_else(silence)
}

impl StateStore {
    /// The names of the files at the top of the folder, sorted.
    pub async fn names(&self) -> Result<Vec<String>> {
        self.names_in(&self.pipeline).await
    }

    pub async fn read(&self, name: &str) -> Result<Option<Bytes>> {
        self.get(&self.file(name)).await
    }

    pub async fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.put(&self.file(name), bytes.into()).await
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        self.delete(vec![self.file(name)]).await
    }

    /// Does once all that a pipeline does to its store, and leaves no file.
    pub async fn try_out(&self) -> Result<()> {
        let name = format!("{:032x}", self.claimant);
        self.create(&self.file(&name), "first".into()).await?;
        let used = async {
            let is_exclusive = !self.create(&self.file(&name), "second".into()).await?;
            is_exclusive.then_some(()).ok_or_else(|| self.cannot_create())?;
            self.names().await.and(self.read(&name).await)
        };
        used.await.and(self.remove(&name).await)?;
        _ = self.local.as_ref().map(std::fs::remove_dir);
        Ok(())
    }

    pub(super) fn file(&self, name: &str) -> Path {
        self.pipeline.clone().join(name)
    }

    pub(super) async fn names_in(&self, folder: &Path) -> Result<Vec<String>> {
        let listing = in_time(self.objects.list_with_delimiter(Some(folder))).await.or_passing(&self.name)?;
        let mut names: Vec<_> =
            listing.objects.iter().flat_map(|file| file.location.filename()).map(Into::into).collect();
        names.sort();
        Ok(names)
    }

    /// Every file below a folder.
    pub(super) async fn below(&self, folder: &Path) -> Result<Vec<Path>> {
        in_time(self.objects.list(Some(folder)).map_ok(|file| file.location).try_collect()).await.or_passing(&self.name)
    }

    pub(super) async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match in_time(async { self.objects.get(path).await?.bytes().await }).await {
            Err(Error::NotFound { .. }) => Ok(None),
            read => read.map(Some).or_passing(&self.name),
        }
    }

    pub(super) async fn put(&self, path: &Path, payload: PutPayload) -> Result<()> {
        in_time(self.objects.put(path, payload)).await.map(drop).or_passing(&self.name)
    }

    /// False if the file exists.
    pub(super) async fn create(&self, path: &Path, payload: PutPayload) -> Result<bool> {
        match in_time(self.objects.put_opts(path, payload, PutMode::Create.into())).await {
            Err(Error::AlreadyExists { .. }) => Ok(false),
            Err(Error::NotImplemented { .. } | Error::NotSupported { .. }) => Err(self.cannot_create()),
            created => created.map(|_| true).or_passing(format_args!("{}, asked for create-if-absent", self.name)),
        }
    }

    pub(super) fn cannot_create(&self) -> Fault {
        Fault::fatal(format_args!(
            "{} has no create-if-absent (for S3, `If-None-Match` on a PUT). Without it two hosts could both take a \
             pipeline for their own",
            self.name
        ))
    }

    /// In one request where the store can. A file that is not there is no error.
    pub(super) async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut outcomes = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = in_time(async { outcomes.next().await.transpose() }).await.transpose() {
            if !matches!(outcome, Err(Error::NotFound { .. })) {
                outcome.or_passing(&self.name)?;
            }
        }
        Ok(())
    }
}
