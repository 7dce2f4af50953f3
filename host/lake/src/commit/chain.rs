//! Where a table stands against a pipeline's chain of commits. See [`TableState`].

use iceberg::spec::{FormatVersion, Snapshot, TableMetadata};
use serde_json::json;
use weir_core::{
    checkpoint::{BadFormat, decode},
    table::{TableCommit, TableState},
};
use weir_io::lake::Astray;

const MARKER_FORMAT: u32 = 1;

#[derive(Debug, PartialEq)]
pub enum Standing {
    /// At the commit before the pending one.
    Before,
    After(TableCommit),
}

/// `pending` is a snapshot's id.
pub fn standing(table: &TableMetadata, state: &TableState, pending: Option<i64>) -> Result<Standing, Astray> {
    if state.uuid != Some(table.uuid().to_string()) {
        return Err(Astray::Dropped);
    }
    let found = marked(table, &state.marker);
    let standing = match found {
        Some(found) if Some(found.snapshot) == pending => Standing::After(found),
        _ if found == state.committed => Standing::Before,
        Some(found) if state.committed.is_none_or(|own| own.order < found.order) => return Err(Astray::Ahead),
        _ => return Err(Astray::RolledBack),
    };
    if found.is_none_or(|found| descends(table, found)) { Ok(standing) } else { Err(Astray::RolledBack) }
}

pub fn marked(table: &TableMetadata, marker: &str) -> Option<TableCommit> {
    decode(table.properties().get(marker)?.as_bytes(), MARKER_FORMAT).ok()
}

/// Refuses a newer marker of this pipeline's, which would otherwise be taken for a table that was rolled back.
pub fn check_markers(table: &TableMetadata, pipeline: &str) -> Result<(), BadFormat> {
    let is_own =
        |name: &str| name.rsplit_once('.').and_then(|(start, _)| start.strip_prefix("weir.")) == Some(pipeline);
    let mut markers = table.properties().iter().filter(|(name, _)| is_own(name));
    markers.try_for_each(|(_, marker)| {
        BadFormat::unless_damaged(decode::<TableCommit>(marker.as_bytes(), MARKER_FORMAT)).map(drop)
    })
}

/// The value of the property.
pub fn mark(commit: TableCommit) -> String {
    json!({"format": MARKER_FORMAT, "snapshot": commit.snapshot, "order": commit.order}).to_string()
}

/// The first format has no sequence numbers.
pub fn commit_of(table: &TableMetadata, snapshot: &Snapshot) -> TableCommit {
    let has_sequence = table.format_version() != FormatVersion::V1;
    TableCommit {
        snapshot: snapshot.snapshot_id(),
        order: if has_sequence { snapshot.sequence_number() } else { snapshot.timestamp_ms() },
    }
}

/// Whether the current snapshot follows from a commit. Where expiry has cut the line above it, it is taken to.
fn descends(table: &TableMetadata, commit: TableCommit) -> bool {
    let Some(oldest) = line(table).take_while(|own| own.snapshot_id() != commit.snapshot).last() else {
        return table.current_snapshot().is_some();
    };
    let is_later = commit_of(table, oldest).order > commit.order;
    match oldest.parent_snapshot_id() {
        Some(parent) => parent == commit.snapshot || is_later,
        // pyiceberg's expiry takes the parent away, and so does replacing the table.
        None => is_later && table.snapshot_by_id(commit.snapshot).is_none(),
    }
}

/// The current snapshot, and those before it that have not expired.
pub fn line(table: &TableMetadata) -> impl Iterator<Item = &Snapshot> {
    let parent = |own: &&Snapshot| Some(&**table.snapshot_by_id(own.parent_snapshot_id()?)?);
    std::iter::successors(table.current_snapshot().map(|own| &**own), parent)
}
