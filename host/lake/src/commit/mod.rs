//! Makes a snapshot of one checkpoint's files.

pub mod chain;
mod deletes;
mod index;
mod manifests;
mod work;

use std::collections::HashMap;

use iceberg::{
    Result, TableRequirement,
    spec::{MAIN_BRANCH, Operation, Snapshot, Summary, TableMetadata, TableMetadataBuildResult},
};
pub use index::Index;
use manifests::Manifests;
use weir_core::table::{Pending, TableCommit};
pub use work::{ColumnStats, Place, Work, Written};

use crate::table::Current;

/// A snapshot whose files are all written, for the catalog to take or refuse.
pub struct Proposal {
    pub requirements: Vec<TableRequirement>,
    pub change: TableMetadataBuildResult,
    pub commit: TableCommit,
}

/// None if it would change nothing. `marker` is the property that is to name it.
pub async fn propose(
    current: &Current,
    pending: &Pending,
    work: &Work,
    marker: &str,
    index: &mut Index,
) -> Result<Option<Proposal>> {
    let (table, metadata, mut deletes) = (&current.table, current.table.metadata(), Vec::new());
    if !work.key.is_empty() {
        index.catch_up(table, &work.key).await?;
        deletes = deletes::write(current, &index.replaced_by(work)).await?;
    }
    let operation = match (work.files.is_empty(), deletes.is_empty()) {
        (true, true) => return Ok(None),
        (false, true) => Operation::Append,
        (true, false) => Operation::Delete,
        (false, false) => Operation::Overwrite,
    };
    let (list, row_ids) = Manifests { table, snapshot: pending.snapshot }.write(&work.files, &deletes).await?;
    let additional_properties =
        counts(metadata, &work.files, &deletes).into_iter().chain(pending.summary.clone()).collect();
    let snapshot = Snapshot::builder()
        .with_snapshot_id(pending.snapshot)
        .with_parent_snapshot_id(metadata.current_snapshot_id())
        .with_sequence_number(metadata.next_sequence_number())
        .with_timestamp_ms(jiff::Timestamp::now().as_millisecond().max(metadata.last_updated_ms() + 1))
        .with_manifest_list(list)
        .with_summary(Summary { operation, additional_properties })
        .with_schema_id(metadata.current_schema_id());
    let snapshot = match row_ids {
        Some(count) => snapshot.with_row_range(metadata.next_row_id(), count).build(),
        None => snapshot.build(),
    };
    let commit = chain::commit_of(metadata, &snapshot);
    let change = current.change().set_branch_snapshot(snapshot, MAIN_BRANCH)?;
    let change = change.set_properties([(marker.to_owned(), chain::mark(commit))].into())?.build()?;
    let requirements = vec![
        TableRequirement::UuidMatch { uuid: metadata.uuid() },
        TableRequirement::RefSnapshotIdMatch { r#ref: MAIN_BRANCH.into(), snapshot_id: metadata.current_snapshot_id() },
    ];
    Ok(Some(Proposal { requirements, change, commit }))
}

/// The figures that Iceberg has in each summary. A total is left out if the snapshot before lacks it.
fn counts(table: &TableMetadata, data: &[Written], deletes: &[Written]) -> HashMap<String, String> {
    let rows = |files: &[Written]| files.iter().map(|file| file.rows).sum();
    let added: [(&str, u64); 6] = [
        ("data-files", data.len() as u64),
        ("records", rows(data)),
        ("files-size", data.iter().chain(deletes).map(|file| file.bytes).sum()),
        ("delete-files", deletes.len() as u64),
        ("position-deletes", rows(deletes)),
        ("equality-deletes", 0),
    ];
    let mut counts = HashMap::from([
        ("engine-name".into(), "weir".into()),
        ("engine-version".into(), env!("CARGO_PKG_VERSION").into()),
    ]);
    for (name, count) in added {
        let total = format!("total-{name}");
        let before = table
            .current_snapshot()
            .map_or(Some(0), |parent| parent.summary().additional_properties.get(&total)?.parse::<u64>().ok());
        counts.extend(before.map(|before| (total, (before + count).to_string())));
        counts.extend((count > 0).then(|| (format!("added-{name}"), count.to_string())));
    }
    counts
}
