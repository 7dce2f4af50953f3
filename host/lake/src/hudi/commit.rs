//! The changes that Weir makes to a timeline, and the moving of a commit's files.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use weir_core::table::TableCommit;
use weir_io::{OrFault, Result};

use super::{
    folder::Folder,
    lock,
    log::{self, Change, Opened, STAGED},
    metadata::{self, DataFile},
    schema,
    timeline::{self, COMMIT},
    view::Seen,
};
use crate::{chain, format::Commit};

const FILES_AT_ONCE: usize = 16;

/// Puts an instant on the timeline as begun. With `beats`, other writers may look for its heartbeat.
pub fn request(change: &mut Change, time: &str, beats: bool) {
    let paths =
        beats.then(|| lock::heartbeat(time)).into_iter().chain([timeline::requested(time), timeline::inflight(time)]);
    paths.for_each(|path| change.place(path, Bytes::new()));
    change.entry.own.insert(time.into());
}

/// A commit that has only a schema, as Hudi's `ALTER TABLE` makes.
pub fn alter(seen: &Seen, change: &mut Change, schema: &Value) -> Result<()> {
    let (time, completed) = (seen.tick(change)?, seen.tick(change)?);
    request(change, &time, false);
    change.place(timeline::completed(&time, &completed, COMMIT), metadata::encode(&[], schema, &BTreeMap::new()));
    Ok(())
}

pub fn begin(seen: &Seen, opened: Opened, beats: bool) -> Result<Change> {
    let mut change = seen.change();
    // Readers would take the files of an instant before the first commit for archived, and so for committed.
    if seen.timeline.commits().next().is_none() {
        alter(seen, &mut change, &seen.schema)?;
    }
    let time = seen.tick(&mut change)?;
    request(&mut change, &time, beats);
    change.entry.open.insert(time, opened);
    Ok(change)
}

/// It also rolls back what its author had begun before, and so has left.
pub fn complete(seen: &Seen, time: &str, files: &[DataFile], files_schema: &Value, commit: &Commit) -> Result<Change> {
    let (mut change, mut schema) = (seen.change(), seen.schema.clone());
    // Another writer may have committed with a schema from before the files' columns were added.
    schema::merge(&mut schema, files_schema);
    let completed = timeline::completed(time, &seen.tick(&mut change)?, COMMIT);
    change.place(completed, metadata::encode(files, &schema, &commit.pending.summary));

    let Change { entry, steps, .. } = &mut change;
    let order = time.parse().or_fatal("the checkpoint's instant")?;
    entry.markers.insert(commit.marker.into(), chain::mark(TableCommit { snapshot: commit.pending.snapshot, order }));
    let author = entry.open.remove(time).expect("it is open").author;
    let is_left = |earlier: &String, opened: &mut Opened| **earlier < *time && author.succeeds(&opened.author);
    steps.dead = entry.open.extract_if(.., is_left).map(|(time, _)| time).collect();
    steps.needs = Some(timeline::inflight(time));
    steps.deletes.push(lock::heartbeat(time));
    Ok(change)
}

/// Moves the files into their partitions, where they count once their instant is complete. Gives one that is lost, if any.
///
/// `known` are partitions that exist, and become those of these files.
pub async fn place(
    folder: &Folder,
    time: &str,
    files: &[DataFile<'_>],
    known: &mut BTreeSet<String>,
) -> Result<Option<String>> {
    let partitions = BTreeSet::from_iter(files.iter().map(|file| file.partition().to_owned()));
    let marks = Vec::from_iter(partitions.difference(known).map(|partition| mark_partition(folder, partition, time)));
    stream::iter(marks).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
    *known = partitions;
    folder.put(&log::moving(time), log::json(&Vec::from_iter(files.iter().map(|file| file.path)))).await?;
    let moves = Vec::from_iter(files.iter().map(|file| place_one(folder, time, file.path)));
    let lost: Vec<_> = stream::iter(moves).buffer_unordered(FILES_AT_ONCE).try_collect().await?;
    Ok(lost.into_iter().flatten().next())
}

async fn place_one(folder: &Folder, time: &str, path: &str) -> Result<Option<String>> {
    let is_there = folder.rename(&format!("{STAGED}/{time}/{path}"), path).await? || folder.exists(path).await?;
    Ok((!is_there).then(|| folder.location_of(path)))
}

/// Readers tell a partition from other folders by this file.
async fn mark_partition(folder: &Folder, partition: &str, time: &str) -> Result<()> {
    let depth = partition.split_terminator('/').count();
    let path = format!("{partition}/.hoodie_partition_metadata");
    folder
        .create(path.trim_start_matches('/'), format!("commitTime={time}\npartitionDepth={depth}\n").into())
        .await
        .map(drop)
}
