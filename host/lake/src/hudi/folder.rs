//! The files of one table, by their paths below it.

use bytes::Bytes;
use object_store::{Error, ObjectStoreExt, PutMode};
use weir_io::{Fault, OrFault, Result, objects};

use crate::warehouse::{Object, Sorted, Warehouse, failed};

#[derive(Clone)]
pub struct Folder {
    pub warehouse: Warehouse,
    pub location: String,
    /// The table's, for messages.
    pub name: String,
}

#[derive(Default)]
pub struct Listing {
    pub files: Vec<String>,
    pub folders: Vec<String>,
}

impl Folder {
    pub fn location_of(&self, path: &str) -> String {
        format!("{}/{path}", self.location)
    }

    fn find(&self, path: &str) -> Result<Object> {
        self.warehouse.find(&self.location_of(path)).sorted(&self.name)
    }

    fn if_found<T>(&self, outcome: object_store::Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(failed).sorted(&self.name),
        }
    }

    pub async fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.changed_at(path).await?.is_some())
    }

    /// In seconds since 1970.
    pub async fn changed_at(&self, path: &str) -> Result<Option<i64>> {
        let Object { store, path } = self.find(path)?;
        Ok(self.if_found(store.head(&path).await)?.map(|file| file.last_modified.timestamp()))
    }

    pub async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let Object { store, path } = self.find(path)?;
        self.if_found(async { store.get(&path).await?.bytes().await }.await)
    }

    /// For a file that has just been listed or named.
    pub async fn read(&self, path: &str) -> Result<Bytes> {
        self.get(path).await?.ok_or("it has gone").or_passing(format_args!("{path} in {}", self.name))
    }

    pub async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.write(path, bytes, PutMode::Overwrite).await.map(drop)
    }

    /// False if the file exists. After a lost answer, that can be this call's own work.
    pub async fn create(&self, path: &str, bytes: Bytes) -> Result<bool> {
        self.write(path, bytes, PutMode::Create).await
    }

    async fn write(&self, path: &str, bytes: Bytes, mode: PutMode) -> Result<bool> {
        let Object { store, path } = self.find(path)?;
        match store.put_opts(&path, bytes.into(), mode.into()).await {
            Err(Error::AlreadyExists { .. }) => Ok(false),
            // Where the store has buckets. Elsewhere another writer has swept the file's folder away.
            Err(missing @ Error::NotFound { .. }) if self.location.starts_with("s3") => {
                Err(Fault::fatal(format_args!("the bucket of {} does not exist: {missing}", self.name)))
            }
            written => written.map(|_| true).map_err(failed).sorted(&self.name),
        }
    }

    /// False if there is nothing at `from`.
    pub async fn rename(&self, from: &str, to: &str) -> Result<bool> {
        let Object { store, path } = self.find(from)?;
        match store.rename(&path, &self.find(to)?.path).await {
            // HDFS has other errors for that.
            Err(_) if !self.exists(from).await? => Ok(false),
            renamed => renamed.map(|()| true).map_err(failed).sorted(&self.name),
        }
    }

    /// A file that is not there is no error.
    pub async fn delete(&self, path: &str) -> Result<()> {
        let Object { store, path } = self.find(path)?;
        self.if_found(store.delete(&path).await).map(drop)
    }

    /// The names in a folder.
    pub async fn list(&self, folder: &str) -> Result<Listing> {
        let Object { store, path } = self.find(folder)?;
        let name = |path: &object_store::path::Path| path.filename().map(str::to_owned);
        Ok(self.if_found(store.list_with_delimiter(Some(&path)).await)?.map_or_default(|all| Listing {
            files: all.objects.iter().filter_map(|file| name(&file.location)).collect(),
            folders: all.common_prefixes.iter().filter_map(name).collect(),
        }))
    }

    /// With all that is in it.
    pub async fn remove(&self, folder: &str) -> Result<()> {
        let location = self.location_of(folder);
        // A local listing leaves out unfinished uploads.
        if objects::remote(&location).is_none() {
            self.find(folder)?;
            return match std::fs::remove_dir_all(location) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
                removed => removed.or_passing(format_args!("removing {folder} in {}", self.name)),
            };
        }
        let Listing { files, folders } = self.list(folder).await?;
        for file in files {
            self.delete(&format!("{folder}/{file}")).await?;
        }
        for inner in folders {
            Box::pin(self.remove(&format!("{folder}/{inner}"))).await?;
        }
        // Only HDFS keeps an empty folder.
        _ = self.delete(folder).await;
        Ok(())
    }
}
