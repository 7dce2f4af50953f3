//! A table's files, in any object store.

use std::{
    collections::{BTreeMap, HashMap},
    error::Error as _,
    ops::Range,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use iceberg::{
    Error, ErrorKind,
    io::{
        FileIO, FileIOBuilder, FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig,
        StorageFactory,
    },
};
use object_store::{ObjectStore, ObjectStoreExt, buffered::BufWriter, local::LocalFileSystem, path::Path};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use weir_io::{Fault, bounds::Bounds, objects};

/// pyiceberg's keys for a store, and `object_store`'s.
pub const KEYS: [(&str, &str); 14] = [
    ("s3.endpoint", "aws_endpoint_url_s3"),
    ("s3.region", "aws_region"),
    ("s3.access-key-id", "aws_access_key_id"),
    ("s3.secret-access-key", "aws_secret_access_key"),
    ("s3.session-token", "aws_session_token"),
    ("s3.force-virtual-addressing", "aws_virtual_hosted_style_request"),
    ("client.region", "aws_default_region"),
    ("gcs.oauth2.token", "google_bearer_token"),
    ("adls.account-name", "azure_storage_account_name"),
    ("adls.account-key", "azure_storage_account_key"),
    ("adls.sas-token", "azure_storage_sas_token"),
    ("adls.tenant-id", "azure_storage_tenant_id"),
    ("adls.client-id", "azure_storage_client_id"),
    ("adls.client-secret", "azure_storage_client_secret"),
];
/// A file is sent in parts of this size, so many at once.
const PART: (usize, usize) = (8 << 20, 2);
/// The most that an unfinished file holds of what it was given.
pub const UPLOAD_BYTES: usize = PART.0 * (PART.1 + 1);

/// The `iceberg` crate asks that it can be serialized. It never is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Warehouse {
    #[serde(skip)]
    options: Arc<BTreeMap<&'static str, String>>,
    /// By their URL.
    #[serde(skip)]
    stores: Arc<Mutex<HashMap<String, Arc<dyn ObjectStore>>>>,
    #[serde(skip)]
    bounds: Bounds,
}

/// Without its secrets.
impl std::fmt::Debug for Warehouse {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Warehouse")
    }
}

impl Warehouse {
    pub fn within(bounds: &Bounds) -> Self {
        Self { bounds: bounds.clone(), ..Self::default() }
    }

    /// With these settings in place of its own. If they are the same, it keeps its connections.
    pub fn with(&self, settings: &BTreeMap<String, String>) -> Self {
        let options = KEYS.iter().filter_map(|&(key, own)| Some((own, settings.get(key)?.clone()))).collect();
        if options == *self.options {
            self.clone()
        } else {
            Self { options: Arc::new(options), ..Self::within(&self.bounds) }
        }
    }

    pub fn io(&self) -> FileIO {
        FileIOBuilder::new(Arc::new(self.clone())).build()
    }

    /// Iceberg's locations look like URLs, but nothing in them is escaped.
    pub fn find(&self, location: &str) -> iceberg::Result<Object> {
        let local = || ("", location.strip_prefix("file:").unwrap_or(location).trim_start_matches('/'));
        let (url, path) = objects::remote(location).unwrap_or_else(local);
        let invalid = |why: String| Error::new(ErrorKind::DataInvalid, why);
        let allow = |location: &str| self.bounds.check(location).map_err(|fault| invalid(fault.to_string()));
        allow(&format!("{url}/{}", path.trim_start_matches('/')))?;
        // Requests that the host's own credentials sign go only where it allows.
        let has_keys = ["aws_access_key_id", "aws_secret_access_key"].iter().all(|key| self.options.contains_key(key));
        self.options.get("aws_endpoint_url_s3").filter(|_| !has_keys).map_or(Ok(()), |endpoint| allow(endpoint))?;
        let mut stores = self.stores.lock().expect("no holder panics");
        if !stores.contains_key(url) {
            let store = match url {
                "" => Arc::new(LocalFileSystem::new().with_fsync(true)),
                _ => objects::connect(url, &self.options).map_err(|fault| invalid(fault.to_string()))?,
            };
            stores.insert(url.to_owned(), store);
        }
        Ok(Object { store: stores[url].clone(), path: Path::parse(path).map_err(|why| invalid(why.to_string()))? })
    }
}

/// Sorts an error of the `iceberg` crate's, after words on what was being done.
pub trait Sorted<T> {
    fn sorted(self, doing: impl std::fmt::Display) -> weir_io::Result<T>;
}

impl<T, E: Into<Error>> Sorted<T> for Result<T, E> {
    fn sorted(self, doing: impl std::fmt::Display) -> weir_io::Result<T> {
        self.map_err(|error| {
            let error: Error = error.into();
            let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
            match causes.find_map(|cause| cause.downcast_ref::<object_store::Error>()) {
                Some(cause) if is_refusal(cause) => Fault::fatal(format_args!("{doing}: {cause}")),
                Some(cause) => Fault::passing(format_args!("{doing}: {cause}")),
                None => {
                    let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
                    Fault::fatal(format_args!("{doing}: {}{cause}", error.message()))
                }
            }
        })
    }
}

/// Whether no wait will mend it.
fn is_refusal(error: &object_store::Error) -> bool {
    use std::io::ErrorKind::{NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    match error {
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => true,
        object_store::Error::Generic { store: "LocalFileSystem", source } => {
            let cause = source.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
            cause.is_some_and(|cause| matches!(cause.kind(), NotADirectory | PermissionDenied | ReadOnlyFilesystem))
        }
        _ => false,
    }
}

pub fn failed(error: object_store::Error) -> Error {
    Error::new(ErrorKind::Unexpected, "the store failed").with_source(error)
}

pub struct Object {
    pub store: Arc<dyn ObjectStore>,
    pub path: Path,
}

struct Upload {
    writer: BufWriter,
    size: u64,
}

#[async_trait]
impl FileRead for Object {
    async fn read(&self, range: Range<u64>) -> iceberg::Result<Bytes> {
        self.store.get_range(&self.path, range).await.map_err(failed)
    }
}

#[async_trait]
impl FileWrite for Upload {
    async fn write(&mut self, bytes: Bytes) -> iceberg::Result<()> {
        self.size += bytes.len() as u64;
        self.writer.put(bytes).await.map_err(failed)
    }

    async fn close(&mut self) -> iceberg::Result<FileMetadata> {
        let of_store = |error: std::io::Error| {
            error
                .downcast()
                .unwrap_or_else(|other| object_store::Error::Generic { store: "upload", source: other.into() })
        };
        self.writer.shutdown().await.map_err(of_store).map_err(failed)?;
        Ok(FileMetadata { size: self.size })
    }
}

#[typetag::serde]
impl StorageFactory for Warehouse {
    fn build(&self, _: &StorageConfig) -> iceberg::Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde]
impl Storage for Warehouse {
    async fn exists(&self, location: &str) -> iceberg::Result<bool> {
        let Object { store, path } = self.find(location)?;
        match store.head(&path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => found.map(|_| true).map_err(failed),
        }
    }

    async fn metadata(&self, location: &str) -> iceberg::Result<FileMetadata> {
        let Object { store, path } = self.find(location)?;
        Ok(FileMetadata { size: store.head(&path).await.map_err(failed)?.size })
    }

    async fn read(&self, location: &str) -> iceberg::Result<Bytes> {
        let Object { store, path } = self.find(location)?;
        async { store.get(&path).await?.bytes().await }.await.map_err(failed)
    }

    async fn reader(&self, location: &str) -> iceberg::Result<Box<dyn FileRead>> {
        Ok(Box::new(self.find(location)?))
    }

    async fn write(&self, location: &str, bytes: Bytes) -> iceberg::Result<()> {
        let Object { store, path } = self.find(location)?;
        match store.put(&path, bytes.into()).await {
            Err(missing @ object_store::Error::NotFound { .. }) => {
                Err(Error::new(ErrorKind::DataInvalid, format!("the bucket of {location} does not exist: {missing}")))
            }
            written => written.map(drop).map_err(failed),
        }
    }

    async fn writer(&self, location: &str) -> iceberg::Result<Box<dyn FileWrite>> {
        let Object { store, path } = self.find(location)?;
        let writer = BufWriter::with_capacity(store, path, PART.0).with_max_concurrency(PART.1);
        Ok(Box::new(Upload { writer, size: 0 }))
    }

    async fn delete(&self, location: &str) -> iceberg::Result<()> {
        let Object { store, path } = self.find(location)?;
        store.delete(&path).await.map_err(failed)
    }

    async fn delete_prefix(&self, _: &str) -> iceberg::Result<()> {
        Err(Error::new(ErrorKind::FeatureUnsupported, "Weir deletes no data"))
    }

    async fn delete_stream(&self, _: BoxStream<'static, String>) -> iceberg::Result<()> {
        self.delete_prefix("").await
    }

    fn new_input(&self, location: &str) -> iceberg::Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), location.to_owned()))
    }

    fn new_output(&self, location: &str) -> iceberg::Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), location.to_owned()))
    }
}
