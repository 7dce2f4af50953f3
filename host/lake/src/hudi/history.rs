//! Moves old commits from the active timeline, which every reader and writer lists, to Hudi's history of Parquet files.

use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Int32Array, RecordBatch, StringArray};
use arrow_schema::SchemaRef;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use parquet::{
    arrow::{ArrowWriter, arrow_reader::ParquetRecordBatchReader},
    basic::Compression,
    file::properties::WriterProperties,
};
use serde::{Deserialize, Serialize};
use weir_io::{OrFault, Result};

use super::{
    folder::Folder,
    log::{Change, Entry, json},
    timeline::{self, COMMIT, Instant, Timeline},
};

const HISTORY: &str = ".hoodie/timeline/history";
/// So many files of one level become one of the next, up to the top level and these bytes.
const FAN_IN: usize = 10;
const TOP_LEVEL: u8 = 2;
const MERGED_BYTES: usize = 32 << 20;
/// A reader may still have one of these.
const MANIFESTS_KEPT: u64 = 3;
const MOST_AT_ONCE: usize = 200;

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    files: Vec<File>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    /// `FIRST_LAST_LEVEL.parquet`, with the times of its commits.
    file_name: String,
    file_len: usize,
}

/// The commits to archive, so that from `least` to `most` stay.
///
/// Readers take a data file from before the first commit for committed. So one must stay before any that is unfinished. One
/// that replaces files must stay until those are gone, which is for the engine that made it to see to.
pub fn due(timeline: &Timeline, (least, most): (usize, usize)) -> Vec<&Instant> {
    let in_the_way = timeline.0.iter().filter(|instant| instant.writes() || instant.action == "savepoint");
    let mut free = Vec::from_iter(in_the_way.take_while(|own| own.action == COMMIT && own.completed.is_some()));
    let count = free.len().saturating_sub(1).min(timeline.commits().count().saturating_sub(least));
    free.truncate(if count > most - least { count.min(MOST_AT_ONCE) } else { 0 });
    free
}

pub async fn archive(folder: &Folder, entry: &Entry, commits: &[&Instant]) -> Result<Change> {
    let (mut change, doing) = (Change::after(entry), format!("archiving the timeline of {}", folder.name));
    let version = folder.get(&format!("{HISTORY}/_version_")).await?;
    let version =
        version.map(|text| String::from_utf8_lossy(&text).trim().parse::<u64>()).transpose().or_fatal(&doing)?;
    let (mut files, next) = (manifest(folder, version).await?.files, version.map_or(1, |version| version + 1));

    let paths = Vec::from_iter(commits.iter().map(|commit| commit.path()));
    let reads = Vec::from_iter(paths.iter().map(|path| folder.read(path)));
    let rows = rows(commits, stream::iter(reads).buffered(8).try_collect().await?);
    let (mut first, last) = (commits[0].time.clone(), &commits[commits.len() - 1].time);
    let (mut level, mut bytes) = (0, parquet(rows.schema(), [Ok(rows.clone())]).or_fatal(&doing)?);
    while level < TOP_LEVEL {
        let is_peer = |file: &File| file.file_name.ends_with(&format!("_{level}.parquet"));
        let peers = Vec::from_iter(files.iter().filter(|file| is_peer(file)));
        if peers.len() + 1 < FAN_IN || peers.iter().map(|file| file.file_len).sum::<usize>() > MERGED_BYTES {
            break;
        }
        let mut parts = Vec::new();
        for file in &peers {
            parts.push(folder.read(&format!("{HISTORY}/{}", file.file_name)).await?);
        }
        // Files with other columns are left to the engine that wrote them.
        let Ok(merged) = merge(rows.schema(), parts.into_iter().chain([bytes.clone()])) else { break };
        first = peers.iter().filter_map(|file| file.file_name.split('_').next()).fold(&*first, Ord::min).to_owned();
        files.retain(|file| !is_peer(file));
        (level, bytes) = (level + 1, merged);
    }
    let file_name = format!("{first}_{last}_{level}.parquet");
    files.push(File { file_name: file_name.clone(), file_len: bytes.len() });
    change.place(format!("{HISTORY}/{file_name}"), bytes);
    change.place(format!("{HISTORY}/manifest_{next}"), json(&Manifest { files }));
    change.place(format!("{HISTORY}/_version_"), next.to_string());

    // The oldest first, so that the timeline never has a hole.
    let deletes = &mut change.steps.deletes;
    deletes.extend(
        commits.iter().flat_map(|own| [timeline::requested(&own.time), timeline::inflight(&own.time), own.path()]),
    );
    if let Some(old) = next.checked_sub(MANIFESTS_KEPT) {
        let (old_files, kept) =
            (manifest(folder, Some(old)).await?.files, manifest(folder, Some(old + 1)).await?.files);
        let unused = old_files
            .into_iter()
            .filter(|old| !kept.is_empty() && kept.iter().all(|own| own.file_name != old.file_name));
        deletes.extend(
            unused
                .map(|file| file.file_name)
                .chain([format!("manifest_{old}")])
                .map(|name| format!("{HISTORY}/{name}")),
        );
    }
    Ok(change)
}

/// Empty if there is none.
async fn manifest(folder: &Folder, version: Option<u64>) -> Result<Manifest> {
    let Some(path) = version.map(|version| format!("{HISTORY}/manifest_{version}")) else {
        return Ok(Manifest::default());
    };
    let read = folder.get(&path).await?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
    Ok(read.or_fatal(format_args!("{path} in {}", folder.name))?.unwrap_or_default())
}

fn rows(commits: &[&Instant], metadata: Vec<Bytes>) -> RecordBatch {
    let texts =
        |text: fn(&Instant) -> Option<&String>| Arc::new(StringArray::from_iter(commits.iter().map(|own| text(own))));
    let columns: [(_, ArrayRef, _); 6] = [
        ("instantTime", texts(|own| Some(&own.time)), true),
        ("completionTime", texts(|own| own.completed.as_ref()), true),
        ("action", texts(|own| Some(&own.action)), true),
        ("metadata", Arc::new(BinaryArray::from_iter_values(metadata)), true),
        ("plan", Arc::new(BinaryArray::new_null(commits.len())), true),
        ("version", Arc::new(Int32Array::from_value(1, commits.len())), false),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).expect("they are of one length")
}

fn merge(schema: SchemaRef, files: impl Iterator<Item = Bytes>) -> parquet::errors::Result<Bytes> {
    let readers = files.map(|file| ParquetRecordBatchReader::try_new(file, 16)).collect::<Result<Vec<_>, _>>()?;
    let batches =
        readers.into_iter().flatten().map(|rows| Ok(RecordBatch::try_new(schema.clone(), rows?.columns().into())?));
    parquet(schema.clone(), batches)
}

fn parquet(
    schema: SchemaRef,
    batches: impl IntoIterator<Item = parquet::errors::Result<RecordBatch>>,
) -> parquet::errors::Result<Bytes> {
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties))?;
    batches.into_iter().try_for_each(|rows| writer.write(&rows?))?;
    writer.into_inner().map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn archiving_never_changes_which_times_count_as_committed_nor_passes_what_must_stay() {
        let mut archived = 0;
        for seed in 0..500 {
            let (mut random, times) =
                (fastrand::Rng::with_seed(seed), Vec::from_iter((10..40).map(|time| time.to_string())));
            let files = |time: &String| match random.u8(..40) {
                0 => vec![format!("{time}.inflight")],
                1 => vec![format!("{time}_99.replacecommit")],
                2 => vec![format!("{time}_99.commit"), format!("{time}_99.savepoint")],
                3..8 => vec![format!("{time}_99.clean")],
                _ => vec![format!("{time}_99.commit")],
            };
            let mut names = Vec::from_iter(times.iter().flat_map(files));
            let before = Timeline::of_files(&names);
            let gone = Vec::from_iter(due(&before, (3, 5)).iter().map(|own| format!("{}_99.commit", own.time)));
            names.retain(|name| !gone.contains(name));
            let after = Timeline::of_files(&names);
            for instant in before.0.iter().filter(|instant| instant.action != "clean") {
                assert_eq!(after.is_committed(&instant.time), before.is_committed(&instant.time), "seed {seed}");
                let is_plain = instant.action == COMMIT && instant.completed.is_some();
                assert!(is_plain || gone.iter().all(|name| name[..2] < *instant.time), "seed {seed}");
            }
            assert!(after.commits().count() >= 3);
            archived += gone.len();
        }
        assert!(archived > 1000);
    }
}
