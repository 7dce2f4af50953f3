//! The chunks of all shards, packed into a few files for each checkpoint.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;
use object_store::{Error, ObjectStoreExt, path::Path};
use tokio::{
    sync::{Mutex, Semaphore},
    task::JoinSet,
};
use weir_core::{
    chain::ChunkRef,
    checkpoint::{CheckpointId, Manifest, check_format},
};

use super::{STATE, StateStore, files::in_time};
use crate::{OrFault, Result};

const FILE_FORMAT: u32 = 1;
/// Starts each file, and the format follows it.
const NAME: &[u8] = b"WEIRSTAT";
const HEADER_BYTES: u64 = 12;
const FILE_BYTES: u64 = 16 << 20;
/// How many files may wait for the store before snapshots must. On a slow line so many would each run out of time, so
/// after a failure it is one, and then one more after each checkpoint of several files.
pub(super) const UPLOADS: usize = 8;

/// Writes one checkpoint's state, behind the stream.
pub struct StateWriter {
    store: StateStore,
    checkpoint: CheckpointId,
    room: Arc<Semaphore>,
    open: Mutex<OpenFile>,
}

#[derive(Default)]
struct OpenFile {
    number: u32,
    chunks: Vec<Bytes>,
    bytes: u64,
    uploads: JoinSet<Result<()>>,
}

impl StateWriter {
    pub fn new(store: StateStore, checkpoint: CheckpointId) -> Self {
        let room = Arc::new(Semaphore::new(store.uploads.load(Relaxed)));
        Self { store, checkpoint, room, open: Mutex::default() }
    }

    pub fn checkpoint(&self) -> CheckpointId {
        self.checkpoint
    }

    /// Says where the chunk will be once [`finish`](Self::finish) has returned.
    pub async fn append(&self, chunk: Bytes) -> ChunkRef {
        let (len, crc32) = (chunk.len() as u32, crc32fast::hash(&chunk));
        let mut open = self.open.lock().await;
        let place = ChunkRef { file: open.number, offset: HEADER_BYTES + open.bytes, len, crc32 };
        open.bytes += u64::from(len);
        open.chunks.push(chunk);
        if open.bytes >= FILE_BYTES {
            self.upload(&mut open).await;
        }
        place
    }

    /// Returns when every chunk is durable.
    pub async fn finish(&self) -> Result<()> {
        let mut open = self.open.lock().await;
        if !open.chunks.is_empty() {
            self.upload(&mut open).await;
        }
        while let Some(upload) = open.uploads.join_next().await {
            upload.or_passing("writing state")?.inspect_err(|_| self.store.uploads.store(1, Relaxed))?;
        }
        if open.number > 1 {
            self.store.uploads.store(UPLOADS.min(self.store.uploads.load(Relaxed) + 1), Relaxed);
        }
        Ok(())
    }

    async fn upload(&self, open: &mut OpenFile) {
        let room = self.room.clone().acquire_owned().await;
        let (store, path) = (self.store.clone(), self.store.state_path(self.checkpoint, open.number));
        let header = Bytes::from([NAME, &FILE_FORMAT.to_le_bytes()].concat());
        let payload = [header].into_iter().chain(open.chunks.drain(..)).collect();
        open.uploads.spawn(async move {
            let _room = room;
            store.put(&path, payload).await
        });
        (open.number, open.bytes) = (open.number + 1, 0);
    }
}

impl StateStore {
    pub async fn chunk(&self, checkpoint: CheckpointId, chunk: ChunkRef) -> Result<Bytes> {
        let path = self.state_path(checkpoint, chunk.file);
        match in_time(self.objects.get_range(&path, chunk.offset..chunk.offset + u64::from(chunk.len))).await {
            Ok(bytes) if crc32fast::hash(&bytes) == chunk.crc32 => Ok(bytes),
            Ok(_) | Err(Error::NotFound { .. }) => Err(self.damaged(&path)),
            Err(_) if in_time(self.objects.head(&path)).await.is_ok_and(|file| file.size <= chunk.offset) => {
                Err(self.damaged(&path))
            }
            Err(error) => Err(error).or_passing(&self.name),
        }
    }

    /// Refuses a checkpoint whose latest state file is newer; a Weir that wrote that one has read the others. Damage is
    /// left for [`chunk`](Self::chunk) to find.
    pub async fn check_state_format(&self, manifest: &Manifest) -> Result<()> {
        let Some(path) = manifest.state_files().pop_last().map(|(id, file)| self.state_path(id, file)) else {
            return Ok(());
        };
        let header = in_time(self.objects.get_range(&path, 0..HEADER_BYTES)).await.unwrap_or_default();
        let format = header.strip_prefix(NAME).and_then(|format| format.try_into().ok()).map_or(0, u32::from_le_bytes);
        check_format(format, FILE_FORMAT).or_fatal(format_args!("{path} in {}", self.name))
    }

    fn state_path(&self, checkpoint: CheckpointId, file: u32) -> Path {
        self.path(STATE, &file_name(checkpoint, file))
    }
}

pub(super) fn file_name(checkpoint: CheckpointId, file: u32) -> String {
    format!("{checkpoint}.{file}.state")
}
