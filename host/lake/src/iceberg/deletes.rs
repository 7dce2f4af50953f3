//! Position deletes, which every reader of format 2 applies. Equality deletes would need no index, but many refuse them.

use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch, StringArray};
use futures_util::{StreamExt, TryStreamExt, stream};
use iceberg::Result;

use super::index::DataFile;
use crate::{
    table::Current,
    work::Written,
    write::{FileFormat, ParquetFile},
};

const ROWS_AT_ONCE: usize = 8192;
const FILES_AT_ONCE: usize = 8;

/// Writes a file for each partition. Both the data files and their positions are in order, as the format asks.
pub async fn write(current: &Current, deleted: &[(DataFile, Vec<u32>)]) -> Result<Vec<Written>> {
    let format = Arc::new(FileFormat::for_deletes(current.layout.format.options)?);
    let mut files = Vec::new();
    for partition in deleted.chunk_by(|(one, _), (next, _)| (one.spec, &one.partition) == (next.spec, &next.partition))
    {
        files.push(write_one(current, &format, partition));
    }
    stream::iter(files).buffered(FILES_AT_ONCE).try_collect().await
}

async fn write_one(current: &Current, format: &Arc<FileFormat>, deleted: &[(DataFile, Vec<u32>)]) -> Result<Written> {
    let mut file = ParquetFile::create(current, &current.new_location("-deletes"), format).await?;
    for (data, positions) in deleted {
        for positions in positions.chunks(ROWS_AT_ONCE) {
            let locations = StringArray::from_iter_values(std::iter::repeat_n(&data.location, positions.len()));
            let positions = Int64Array::from_iter_values(positions.iter().map(|&row| row.into()));
            file.write(&RecordBatch::try_new(format.arrow.clone(), vec![Arc::new(locations), Arc::new(positions)])?)
                .await?;
        }
    }
    file.close(deleted[0].0.spec, deleted[0].0.partition.clone())?.await
}
