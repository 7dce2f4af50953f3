//! Makes a snapshot of one checkpoint's files.

use std::collections::HashMap;

use iceberg::{
    Result, TableRequirement,
    spec::{FormatVersion, MAIN_BRANCH, Operation, Snapshot, Summary, TableMetadata, TableMetadataBuildResult},
};
use weir_core::table::TableCommit;

use super::{Index, change, deletes, manifests::Manifests};
use crate::{chain, format::Commit, table::Current, work::Written};

/// A snapshot whose files are all written, for the catalog to take or refuse.
pub struct Proposal {
    pub requirements: Vec<TableRequirement>,
    pub change: TableMetadataBuildResult,
    pub commit: TableCommit,
}

/// None if it would change nothing.
pub async fn propose(current: &Current, commit: Commit<'_>, index: &mut Index) -> Result<Option<Proposal>> {
    let Commit { pending, work, marker, .. } = commit;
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
    let commit = commit_of(metadata, &snapshot);
    let change = change(current).set_branch_snapshot(snapshot, MAIN_BRANCH)?;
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

/// The first format has no sequence numbers.
fn commit_of(table: &TableMetadata, snapshot: &Snapshot) -> TableCommit {
    let has_sequence = table.format_version() != FormatVersion::V1;
    TableCommit {
        snapshot: snapshot.snapshot_id(),
        order: if has_sequence { snapshot.sequence_number() } else { snapshot.timestamp_ms() },
    }
}

/// Whether the current snapshot follows from a commit. Where expiry has cut the line above it, it is taken to.
pub fn descends(table: &TableMetadata, commit: TableCommit) -> bool {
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
