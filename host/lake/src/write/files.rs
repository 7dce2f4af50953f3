//! An open file for each partition, in bounded memory.
//!
//! An encoder takes memory for each column, so only a few busy partitions have one at work. The rows of the others wait
//! in their batches, and are then written one partition at a time. A row's place is fixed as soon as it comes.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::{interleave::interleave_record_batch, take::take_record_batch};
use hashbrown::HashMap;
use iceberg::{Error, ErrorKind, Result};
use tokio::task::JoinSet;

use super::ParquetFile;
use crate::{
    hudi::Stamp,
    rows::Packed,
    table::Current,
    work::{Place, Written},
};

/// Of the batches in which rows wait, and of the open files.
const WAITING_BYTES: usize = 48 << 20;
const OPEN_BYTES: usize = 128 << 20;
/// The most column encoders that are kept at work, and the most partitions that share them.
const ENCODERS: (usize, usize) = (128, 8);
/// So many rows in one batch make a partition busy.
const BUSY_ROWS: usize = 64;
const CLOSING_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Files {
    /// The time of the Hudi commit that they are for.
    pub instant: Option<Arc<str>>,
    /// By their number.
    locations: Vec<Arc<str>>,
    open: HashMap<Packed, Open>,
    /// How many of those are busy.
    busy: usize,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    closing: JoinSet<Result<(u32, Written)>>,
    closed: Vec<(u32, Written)>,
}

struct Open {
    /// Of its next row.
    next: Place,
    /// None until it has rows that no longer wait.
    file: Option<Box<ParquetFile>>,
    stamp: Option<Stamp>,
    is_busy: bool,
    /// A batch, and a row in it.
    waiting: Vec<(usize, usize)>,
}

impl Open {
    fn memory(&self) -> usize {
        self.file.as_ref().map_or(0, |file| file.memory())
    }
}

impl Files {
    pub fn location(&self, file: u32) -> Arc<str> {
        self.locations[file as usize].clone()
    }

    /// Gives the place of each row.
    pub async fn append(&mut self, current: &Current, rows: RecordBatch) -> Result<Vec<Place>> {
        let (groups, mut places) = (group(current, &rows)?, vec![Place::default(); rows.num_rows()]);
        let (format, bytes, mut is_kept) = (&current.layout.format, rows.get_array_memory_size(), false);
        let most_busy = (ENCODERS.0 / format.columns()).clamp(1, ENCODERS.1);
        for (partition, members) in groups {
            let open = self.open.entry(partition.clone()).or_insert_with(|| {
                let next = Place { file: self.locations.len() as u32, row: 0 };
                let hudi = current.layout.hudi.as_ref().zip(self.instant.as_deref());
                let stamp = hudi.map(|(keys, instant)| Stamp::new(keys, instant, next.file, &partition));
                let location = |stamp: &Stamp| stamp.staged_location(current.table.metadata().location());
                self.locations.push(stamp.as_ref().map_or_else(|| current.new_location(""), location).into());
                Open { next, file: None, stamp, is_busy: false, waiting: Vec::new() }
            });
            for &row in &members {
                places[row as usize] = open.next;
                open.next.row += 1;
            }
            let is_all = members.len() == rows.num_rows();
            if !open.is_busy && self.busy < most_busy && (is_all || members.len() >= BUSY_ROWS) {
                (open.is_busy, self.busy) = (true, self.busy + 1);
            }
            if open.is_busy && open.waiting.is_empty() {
                let own = if is_all { rows.clone() } else { take_record_batch(&rows, &UInt32Array::from(members))? };
                self.write(current, &partition, own).await?;
                continue;
            }
            if !std::mem::replace(&mut is_kept, true) {
                self.waiting_bytes += bytes + rows.num_rows() * size_of::<(usize, usize)>();
                self.waiting.push(rows.clone());
            }
            open.waiting.extend(members.into_iter().map(|row| (self.waiting.len() - 1, row as usize)));
            if open.is_busy || open.waiting.len() * bytes / rows.num_rows() >= format.options.target_bytes {
                self.write_waiting(current, &partition).await?;
            }
        }
        self.make_room(current).await.map(|()| places)
    }

    async fn make_room(&mut self, current: &Current) -> Result<()> {
        let mut memory: usize = self.open.values().map(Open::memory).sum();
        if self.waiting_bytes > WAITING_BYTES {
            let waiting = self.open.iter().filter(|(_, open)| !open.waiting.is_empty());
            for partition in waiting.map(|(partition, _)| partition.clone()).collect::<Vec<_>>() {
                let memory_of = |files: &Self| files.open.get(&partition).map_or(0, Open::memory);
                memory -= memory_of(self);
                self.write_waiting(current, &partition).await?;
                if memory + memory_of(self) > OPEN_BYTES {
                    self.close(current, &partition).await?;
                }
                memory += memory_of(self);
            }
            (self.waiting, self.waiting_bytes) = Default::default();
        }
        while memory > OPEN_BYTES
            && let Some((largest, open)) = self.open.iter_mut().max_by_key(|(_, open)| open.memory())
        {
            let (largest, before) = (largest.clone(), open.memory());
            match open.file.as_mut().filter(|file| file.row_group_memory() > before / 2) {
                Some(file) => file.end_row_group().await?,
                None => self.close(current, &largest).await?,
            }
            memory = memory - before + self.open.get(&largest).map_or(0, Open::memory);
        }
        Ok(())
    }

    /// Unless the partition is busy, as a row group of their own.
    async fn write_waiting(&mut self, current: &Current, partition: &Packed) -> Result<()> {
        let rows = self.open.get_mut(partition).map(|open| std::mem::take(&mut open.waiting)).unwrap_or_default();
        if rows.is_empty() {
            return Ok(());
        }
        // Only the batches that have some, since the work grows with all that are given.
        let (mut batches, mut last) = (Vec::new(), None);
        let renumber = |(batch, row): (usize, usize)| {
            batches.extend((last.replace(batch) != Some(batch)).then(|| &self.waiting[batch]));
            (batches.len() - 1, row)
        };
        let rows: Vec<_> = rows.into_iter().map(renumber).collect();
        let rows = interleave_record_batch(&batches, &rows)?;
        self.write(current, partition, rows).await
    }

    async fn write(&mut self, current: &Current, partition: &Packed, rows: RecordBatch) -> Result<()> {
        let (open, format) = (self.open.get_mut(partition).expect("it is open"), &current.layout.format);
        let file = match &mut open.file {
            Some(file) => file,
            none => none.insert(Box::new(
                ParquetFile::create(current, &self.locations[open.next.file as usize], format).await?,
            )),
        };
        let rows = match &mut open.stamp {
            Some(stamp) => stamp.add_to(&rows, &format.arrow)?,
            None => rows,
        };
        file.write(&rows).await?;
        if !open.is_busy {
            file.end_row_group().await?;
        }
        if file.size() >= format.options.target_bytes { self.finish(current, partition).await } else { Ok(()) }
    }

    async fn close(&mut self, current: &Current, partition: &Packed) -> Result<()> {
        self.write_waiting(current, partition).await?;
        self.finish(current, partition).await
    }

    /// None of its rows wait.
    async fn finish(&mut self, current: &Current, partition: &Packed) -> Result<()> {
        let Some(Open { next, file: Some(file), is_busy, .. }) = self.open.remove(partition) else { return Ok(()) };
        self.busy -= usize::from(is_busy);
        let upload = file.close(current.layout.spec.spec_id(), partition.clone())?;
        self.closing.spawn(async move { Ok((next.file, upload.await?)) });
        self.wait_until(CLOSING_AT_ONCE).await
    }

    async fn wait_until(&mut self, closing: usize) -> Result<()> {
        while self.closing.len() > closing
            && let Some(closed) = self.closing.join_next().await
        {
            self.closed.push(closed.map_err(|error| Error::new(ErrorKind::Unexpected, error.to_string()))??);
        }
        Ok(())
    }

    /// Returns when all rows are durable.
    pub async fn close_all(&mut self, current: &Current) -> Result<()> {
        for partition in self.open.keys().cloned().collect::<Vec<_>>() {
            self.close(current, &partition).await?;
        }
        (self.waiting, self.waiting_bytes) = Default::default();
        self.wait_until(0).await
    }

    /// By their number, once all are closed.
    pub fn written(mut self) -> Vec<Written> {
        self.closed.sort_by_key(|&(number, _)| number);
        self.closed.into_iter().map(|(_, written)| written).collect()
    }
}

/// Each partition's rows.
fn group(current: &Current, rows: &RecordBatch) -> Result<Vec<(Packed, Vec<u32>)>> {
    let all = 0..rows.num_rows() as u32;
    if all.is_empty() || current.layout.spec.fields().is_empty() {
        return Ok(Vec::from_iter((!all.is_empty()).then(|| (Packed::default(), all.collect()))));
    }
    let (mut partitions, mut groups) = (current.layout.partitions(rows)?, HashMap::<_, Vec<_>>::new());
    all.for_each(|row| groups.entry(partitions.pack(row as usize)).or_default().push(row));
    Ok(groups.into_iter().collect())
}
