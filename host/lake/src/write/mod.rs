//! Writes one checkpoint's rows to files, and notes what they replace.

mod files;
mod parquet_file;
mod patches;

use std::sync::Arc;

use arrow_array::RecordBatch;
use files::Files;
use hashbrown::HashMap;
pub use parquet_file::{FileFormat, Options, ParquetFile};
use patches::Patches;

use crate::{
    hudi,
    iceberg::Index,
    rows::Packed,
    table::Current,
    work::{Begun, Place, Work},
};

/// What a record does to the row of its key.
pub enum Change {
    Put,
    /// The same, but these columns keep their values.
    Patch(Vec<usize>),
    Delete,
}

#[derive(Default)]
pub struct Writer {
    /// The table as of the last rows.
    current: Option<Arc<Current>>,
    files: Files,
    latest: Latest,
    patches: Patches,
}

#[derive(Default)]
struct Latest {
    /// Of each key that has changed. None if its row is deleted.
    places: HashMap<Packed, Option<Place>>,
    /// Rows that were written and then replaced.
    replaced: Vec<Place>,
}

impl Latest {
    fn set(&mut self, key: Packed, place: Option<Place>) {
        self.replaced.extend(self.places.insert(key, place).flatten());
    }
}

impl Writer {
    /// Whether no rows have come since the last barrier.
    pub fn is_new(&self) -> bool {
        self.current.is_none()
    }

    /// With what the table's format has answered to `begin`.
    pub fn begin(&mut self, instant: Option<Arc<str>>) {
        self.files.instant = instant;
    }

    /// Whether the key has a row. None if it has not changed since the last barrier.
    pub fn has(&self, key: &Packed) -> Option<bool> {
        if self.patches.has(key) { Some(true) } else { self.latest.places.get(key).map(Option::is_some) }
    }

    /// `rows` has one for each change but the deletes; to append, there are no changes. A patch needs a row for its
    /// key, here or in the `index`.
    pub async fn write(
        &mut self,
        current: Arc<Current>,
        rows: RecordBatch,
        changes: Vec<(Packed, Change)>,
        index: Option<&Index>,
    ) -> iceberg::Result<()> {
        if self.current.as_ref().is_some_and(|before| !Arc::ptr_eq(&before.layout, &current.layout)) {
            self.close().await?;
        }
        self.current = Some(current.clone());
        let with_rows = changes.iter().filter(|(_, change)| !matches!(change, Change::Delete));
        let is_patch: Vec<bool> = with_rows.map(|(_, change)| matches!(change, Change::Patch(_))).collect();
        let (whole, mut partial) = self.patches.split(rows, is_patch)?;
        let mut places = self.files.append(&current, whole).await?.into_iter();
        for (key, change) in changes {
            match change {
                Change::Put | Change::Delete => {
                    self.patches.forget(&key);
                    self.latest.set(key, matches!(change, Change::Put).then(|| places.next()).flatten());
                }
                Change::Patch(columns) => {
                    let base = || match self.latest.places.get(&key) {
                        Some(own) => own.map(|place| (self.files.location(place.file), place.row)),
                        None => index?.row_of(&key),
                    };
                    self.patches.add(key.clone(), partial.next().expect("each patch has a row"), columns, base());
                }
            }
        }
        if self.patches.is_full() { self.close().await } else { Ok(()) }
    }

    /// Ends all files, and then writes the patched rows, which may need them.
    async fn close(&mut self) -> iceberg::Result<()> {
        let Some(current) = self.current.clone() else { return Ok(()) };
        self.files.close_all(&current).await?;
        let mut patched = std::mem::take(&mut self.patches).fill(current.clone());
        while let Some((rows, keys)) = patched.next().await? {
            let places = self.files.append(&current, rows).await?;
            keys.into_iter().zip(places).for_each(|(key, place)| self.latest.set(key, Some(place)));
        }
        self.files.close_all(&current).await
    }

    /// None if nothing has been written.
    pub async fn finish(mut self) -> iceberg::Result<Option<Work>> {
        self.close().await?;
        let key = self.key().to_vec();
        let instant = self.files.instant.as_ref().zip(self.current).map(|(time, current)| Begun {
            time: time.to_string(),
            schema: hudi::avro_schema(&current.layout.schema).to_string(),
        });
        let (files, Latest { places, replaced }) = (self.files.written(), self.latest);
        Ok((!files.is_empty() || !places.is_empty()).then(|| Work {
            files,
            key,
            latest: places.into_iter().collect(),
            replaced,
            instant,
        }))
    }

    /// The ids of the columns by which rows have been upserted so far.
    pub fn key(&self) -> &[i32] {
        self.current.as_ref().and_then(|current| current.layout.key.as_ref()).map_or(&[], |key| &key.ids)
    }
}
