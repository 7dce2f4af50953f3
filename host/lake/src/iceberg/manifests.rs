//! A new snapshot's manifests.
//!
//! A snapshot lists all of a table's manifests, so if each commit only added one, each would take longer than the last.
//! Weir's own are merged, eight of a size into one, so that a file's entry is written a few times in its life.

use std::collections::BTreeMap;

use iceberg::{
    Error, ErrorKind, Result,
    spec::{
        DataContentType, FormatVersion, ManifestContentType, ManifestFile, ManifestListWriter, ManifestWriter,
        ManifestWriterBuilder, PartitionSpec, StructType, UNASSIGNED_SEQUENCE_NUMBER,
    },
    table::Table,
};
use uuid::Uuid;
use weir_core::checkpoint::sha256;

use crate::work::Written;

const MERGED_AT_ONCE: usize = 8;
/// One that is larger is left as it is. Merging then gives up to 8 MiB, which is Iceberg's usual size.
const LARGEST_MERGED: i64 = 1 << 20;

pub struct Manifests<'a> {
    pub table: &'a Table,
    pub snapshot: i64,
}

impl Manifests<'_> {
    /// Writes the snapshot's list. Gives its location, and in format 3 how many row ids it has taken.
    pub async fn write(&self, data: &[Written], deletes: &[Written]) -> Result<(String, Option<u64>)> {
        let (metadata, mut all) = (self.table.metadata(), Vec::new());
        for (files, content) in [(data, ManifestContentType::Data), (deletes, ManifestContentType::Deletes)] {
            let mut by_spec = BTreeMap::<_, Vec<_>>::new();
            files.iter().for_each(|file| by_spec.entry(file.spec).or_default().push(file));
            for (spec, files) in by_spec {
                all.push(self.add(spec, content, files).await?);
            }
        }
        all.extend(self.inherit().await?);

        let location = format!("{}/snap-{}-{}.avro", metadata.metadata_location()?, self.snapshot, Uuid::new_v4());
        let (file, parent, sequence) = (
            self.table.file_io().new_output(&location)?.writer().await?,
            metadata.current_snapshot_id(),
            metadata.next_sequence_number(),
        );
        let mut list = match metadata.format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(file, self.snapshot, parent),
            FormatVersion::V2 => ManifestListWriter::v2(file, self.snapshot, parent, sequence),
            FormatVersion::V3 => {
                ManifestListWriter::v3(file, self.snapshot, parent, sequence, Some(metadata.next_row_id()))
            }
        };
        list.add_manifests(all.into_iter())?;
        let row_ids = list.next_row_id().map(|next| next - metadata.next_row_id());
        list.close().await?;
        Ok((location, row_ids))
    }

    async fn add(&self, spec: i32, content: ManifestContentType, files: Vec<&Written>) -> Result<ManifestFile> {
        let (mut manifest, partition) = (self.open(spec, content)?, self.spec(spec)?.1);
        let content =
            if content == ManifestContentType::Data { DataContentType::Data } else { DataContentType::PositionDeletes };
        for file in files {
            manifest.add_file(
                file.entry(content, self.table.metadata().current_schema(), &partition)?,
                UNASSIGNED_SEQUENCE_NUMBER,
            )?;
        }
        manifest.write_manifest_file().await
    }

    /// The current snapshot's, of which some are merged.
    async fn inherit(&self) -> Result<Vec<ManifestFile>> {
        let Some(parent) = self.table.metadata().current_snapshot() else { return Ok(Vec::new()) };
        let (list, mut kept, mut alike) =
            (self.table.manifest_list_reader(parent).load().await?, Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let specs = self.table.metadata().partition_specs_iter();
        let prefixes: BTreeMap<_, _> =
            specs.filter_map(|spec| Some((spec.spec_id(), self.prefix(spec.spec_id()).ok()?))).collect();
        for manifest in list.entries().iter().filter(|own| own.has_added_files() || own.has_existing_files()).cloned() {
            let files = manifest.added_files_count.unwrap_or(0) + manifest.existing_files_count.unwrap_or(0);
            let is_own = prefixes
                .get(&manifest.partition_spec_id)
                .is_some_and(|prefix| manifest.manifest_path.starts_with(prefix));
            match files
                .checked_ilog(MERGED_AT_ONCE as u32)
                .filter(|_| is_own && manifest.manifest_length <= LARGEST_MERGED)
            {
                Some(size) => {
                    alike.entry((manifest.partition_spec_id, manifest.content as u8, size)).or_default().push(manifest)
                }
                None => kept.push(manifest),
            }
        }
        for mut manifests in alike.into_values() {
            if manifests.len() >= MERGED_AT_ONCE {
                kept.push(self.merge(manifests.split_off(manifests.len() - MERGED_AT_ONCE)).await?);
            }
            kept.extend(manifests);
        }
        Ok(kept)
    }

    async fn merge(&self, manifests: Vec<ManifestFile>) -> Result<ManifestFile> {
        let (mut merged, mut reading) = (self.open(manifests[0].partition_spec_id, manifests[0].content)?, Vec::new());
        manifests.iter().for_each(|manifest| reading.push(self.table.manifest_reader().read(manifest)));
        for manifest in futures_util::future::try_join_all(reading).await? {
            for entry in manifest.entries().iter().filter(|entry| entry.is_alive()) {
                let (snapshot, sequence) =
                    (entry.snapshot_id.unwrap_or_default(), entry.sequence_number.unwrap_or_default());
                merged.add_existing_file(
                    entry.data_file.clone(),
                    snapshot,
                    sequence,
                    entry.file_sequence_number.or(Some(sequence)),
                )?;
            }
        }
        merged.write_manifest_file().await
    }

    fn open(&self, spec: i32, content: ManifestContentType) -> Result<ManifestWriter> {
        let file = self.table.file_io().new_output(format!("{}{}.avro", self.prefix(spec)?, Uuid::new_v4()))?;
        let metadata = self.table.metadata();
        let writer = ManifestWriterBuilder::new(
            file,
            Some(self.snapshot),
            metadata.current_schema().clone(),
            self.spec(spec)?.0.clone(),
        );
        Ok(match (metadata.format_version(), content) {
            (_, ManifestContentType::Deletes) => writer.build_v2_deletes(),
            (FormatVersion::V1, _) => writer.build_v1(),
            (FormatVersion::V2, _) => writer.build_v2_data(),
            (FormatVersion::V3, _) => writer.build_v3_data(),
        })
    }

    /// How the locations of Weir's manifests start. Only those whose partitions have the same types can be merged.
    fn prefix(&self, spec: i32) -> Result<String> {
        Ok(format!(
            "{}/weir-{:.8}-",
            self.table.metadata().metadata_location()?,
            sha256(self.spec(spec)?.1.to_string())
        ))
    }

    fn spec(&self, id: i32) -> Result<(&PartitionSpec, StructType)> {
        let gone = || Error::new(ErrorKind::DataInvalid, format!("it no longer has the partition spec {id}"));
        let spec = self.table.metadata().partition_spec_by_id(id).ok_or_else(gone)?;
        Ok((spec, spec.partition_type(self.table.metadata().current_schema())?))
    }
}
