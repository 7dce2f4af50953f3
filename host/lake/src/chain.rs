//! Where a table stands against a pipeline's chain of commits. See [`TableState`].

use iceberg::spec::TableMetadata;
use serde_json::json;
use weir_core::{
    checkpoint::{BadFormat, decode},
    table::{TableCommit, TableState},
};
use weir_io::lake::Astray;

use crate::format::TableFormat;

const MARKER_FORMAT: u32 = 1;

#[derive(Debug, PartialEq)]
pub enum Standing {
    /// At the commit before the pending one.
    Before,
    After(TableCommit),
}

/// `pending` is a snapshot's id.
pub fn standing(
    format: &dyn TableFormat,
    table: &TableMetadata,
    state: &TableState,
    pending: Option<i64>,
) -> Result<Standing, Astray> {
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
    if found.is_none_or(|found| format.descends(table, found)) { Ok(standing) } else { Err(Astray::RolledBack) }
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
