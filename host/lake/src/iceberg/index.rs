//! Where each key's row is in a table. It is not stored: it is read from the files, and again from any that another engine
//! has written.

use std::sync::Arc;

use arrow_array::{cast::AsArray, types::Int64Type};
use futures_util::{StreamExt, TryStreamExt, stream};
use hashbrown::{HashMap, HashSet};
use iceberg::{Error, ErrorKind, Result, metadata_columns::RESERVED_FIELD_ID_POS, scan::FileScanTask, table::Table};

use super::snapshot;
use crate::{
    rows::{Packed, Packer},
    work::{Place, Work},
};

const FILES_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Index {
    /// The ids of the key's columns. Empty while it cannot be trusted.
    key: Vec<i32>,
    snapshot: Option<i64>,
    files: HashMap<u32, DataFile>,
    next_file: u32,
    rows: HashMap<Packed, Place>,
    /// Earlier rows of the same key, which another writer has left.
    twins: HashMap<Packed, Vec<Place>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataFile {
    pub spec: i32,
    pub partition: Packed,
    pub location: Arc<str>,
}

impl Index {
    /// Its file, and its position there.
    pub fn row_of(&self, key: &Packed) -> Option<(Arc<str>, u32)> {
        self.rows.get(key).map(|place| (self.files[&place.file].location.clone(), place.row))
    }

    /// The positions that a commit has to delete, by their file. Both are in order.
    pub fn replaced_by(&self, work: &Work) -> Vec<(DataFile, Vec<u32>)> {
        let (mut old, mut new) = (HashMap::<u32, Vec<u32>>::new(), HashMap::<u32, Vec<u32>>::new());
        let places = work
            .latest
            .iter()
            .flat_map(|(key, _)| self.rows.get(key).into_iter().chain(self.twins.get(key).into_iter().flatten()));
        places.for_each(|place| old.entry(place.file).or_default().push(place.row));
        work.replaced.iter().for_each(|place| new.entry(place.file).or_default().push(place.row));
        let old = old.into_iter().map(|(file, rows)| (self.files[&file].clone(), rows));
        let mut all: Vec<_> = old.chain(new.into_iter().map(|(file, rows)| (new_file(work, file), rows))).collect();
        all.iter_mut().for_each(|(_, rows)| rows.sort_unstable());
        all.sort();
        all
    }

    /// Follows a commit that was made on the snapshot which it had.
    pub fn apply(&mut self, work: Work, snapshot: i64) {
        let first = self.next_file;
        (0..work.files.len() as u32).for_each(|file| _ = self.add_file(new_file(&work, file)));
        for (key, place) in work.latest {
            self.twins.remove(&key);
            match place {
                Some(place) => self.rows.insert(key, Place { file: first + place.file, ..place }),
                None => self.rows.remove(&key),
            };
        }
        self.snapshot = Some(snapshot);
    }

    fn add_file(&mut self, file: DataFile) -> u32 {
        self.next_file += 1;
        self.files.insert(self.next_file - 1, file);
        self.next_file - 1
    }

    /// Brings it up to the table's current snapshot. A row that another engine has deleted can stay in it, since to delete
    /// that again does no harm.
    pub async fn catch_up(&mut self, table: &Table, key: &[i32]) -> Result<()> {
        let metadata = table.metadata();
        let is_behind = self.snapshot.is_none_or(|own| {
            snapshot::line(metadata).any(|later| later.snapshot_id() == own || later.parent_snapshot_id() == Some(own))
        });
        if self.key != key || !is_behind {
            *self = Self::default();
        }
        if self.snapshot != metadata.current_snapshot_id() {
            self.key.clear();
            let tasks: Vec<FileScanTask> =
                table.scan().select_empty().build()?.plan_files().await?.try_collect().await?;
            let unknown = self.keep_only(tasks);
            self.read(table, key, unknown).await?;
        }
        (self.key, self.snapshot) = (key.to_vec(), metadata.current_snapshot_id());
        Ok(())
    }

    /// Forgets the files that are not among these. Gives those that it does not have, oldest first.
    fn keep_only(&mut self, mut tasks: Vec<FileScanTask>) -> Vec<FileScanTask> {
        let (live, before): (HashSet<&str>, _) =
            (tasks.iter().map(FileScanTask::data_file_path).collect(), self.files.len());
        self.files.retain(|_, file| live.contains(&*file.location));
        drop(live);
        if self.files.len() < before {
            self.rows.retain(|_, place| self.files.contains_key(&place.file));
            self.twins.retain(|key, places| {
                places.retain(|place| self.files.contains_key(&place.file));
                if !self.rows.contains_key(key) {
                    self.rows.extend(places.pop().map(|place| (key.clone(), place)));
                }
                !places.is_empty()
            });
        }
        let known: HashSet<&str> = self.files.values().map(|file| &*file.location).collect();
        tasks.retain(|task| !known.contains(task.data_file_path()));
        tasks.sort_by_key(FileScanTask::data_sequence_number);
        tasks
    }

    async fn read(&mut self, table: &Table, key: &[i32], tasks: Vec<FileScanTask>) -> Result<()> {
        let (reader, mut opening) = (table.reader_builder().with_data_file_concurrency_limit(1).build(), Vec::new());
        for task in tasks {
            let (spec, partition) =
                (task.partition_spec().map_or(0, |spec| spec.spec_id()), task.partition().map(Packed::of_partition));
            let file = self.add_file(DataFile {
                spec,
                partition: partition.unwrap_or_default(),
                location: task.data_file_path().into(),
            });
            let batches = reader.clone().read(stream::iter([for_keys(table, key, &task)]).boxed())?.stream();
            opening.push(async move { (file, batches.into_future().await) });
        }
        let mut opened = stream::iter(opening).buffered(FILES_AT_ONCE);
        while let Some((file, (first, rest))) = opened.next().await {
            let mut batches = stream::iter(first).chain(rest);
            while let Some(batch) = batches.try_next().await? {
                let (positions, columns) = batch.columns().split_last().expect("the position was asked for");
                let mut keys = Packer::new(columns.iter().cloned());
                for (index, &position) in positions.as_primitive::<Int64Type>().values().iter().enumerate() {
                    let row = position
                        .try_into()
                        .map_err(|_| Error::new(ErrorKind::FeatureUnsupported, "a file has over 4 billion rows"))?;
                    if let Some(earlier) = self.rows.insert(keys.pack(index), Place { file, row }) {
                        self.twins.entry(keys.pack(index)).or_default().push(earlier);
                    }
                }
            }
        }
        Ok(())
    }
}

fn new_file(work: &Work, file: u32) -> DataFile {
    let written = &work.files[file as usize];
    DataFile { spec: written.spec, partition: written.partition.clone(), location: written.location.as_str().into() }
}

/// Reads a file's keys and positions, in the types that the table has now.
fn for_keys(table: &Table, key: &[i32], task: &FileScanTask) -> Result<FileScanTask> {
    FileScanTask::builder()
        .with_data_file_path(task.data_file_path().to_owned())
        .with_data_file_format(task.data_file_format())
        .with_file_size_in_bytes(task.file_size_in_bytes())
        .with_start(0)
        .with_length(0)
        .with_schema(table.metadata().current_schema().clone())
        .with_project_field_ids([key, &[RESERVED_FIELD_ID_POS]].concat())
        .with_deletes(task.deletes().to_vec())
        .with_partition(task.partition().cloned())
        .with_partition_spec(task.partition_spec().cloned())
        .with_name_mapping(task.name_mapping().cloned())
        .with_case_sensitive(true)
        .build()
}
