//! What a checkpoint stores of a commit that is still to be made, as MessagePack arrays. The order of fields is the format.

use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, Schema, StructType};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use weir_core::{checkpoint::check_format, table::WORK_FORMAT};

use crate::rows::Packed;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub files: Vec<Written>,
    /// The ids of the key's columns. Empty to append.
    pub key: Vec<i32>,
    /// Each key that has changed, and its row among those files. None if it has none now.
    ///
    /// The rows that they replace are looked up only at the commit, since until then another engine can move them.
    pub latest: Vec<(Packed, Option<Place>)>,
    /// Rows of those files that later ones have replaced.
    pub replaced: Vec<Place>,
    /// Only for Hudi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instant: Option<Begun>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Begun {
    /// That of the commit, which each file and row has.
    pub time: String,
    /// In Avro's JSON. It has all of the files' columns.
    pub schema: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub file: u32,
    pub row: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub location: String,
    pub spec: i32,
    pub partition: Packed,
    pub rows: u64,
    pub bytes: u64,
    /// Where each starts.
    pub row_groups: Vec<i64>,
    pub columns: Vec<ColumnStats>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnStats {
    pub id: i32,
    pub bytes: u64,
    pub nulls: Option<u64>,
    /// In Iceberg's binary form.
    pub bounds: Option<(ByteBuf, ByteBuf)>,
}

impl Work {
    pub fn encode(&self) -> Vec<u8> {
        rmp_serde::to_vec(self).expect("a Vec takes all")
    }

    pub fn decode(format: u32, bytes: &[u8]) -> Result<Self, String> {
        check_format(format, WORK_FORMAT).map_err(|newer| newer.to_string())?;
        rmp_serde::from_slice(bytes).map_err(|error| format!("it is damaged: {error}"))
    }
}

impl Written {
    /// With the types that its columns and its partition have now.
    pub fn entry(
        &self,
        content: DataContentType,
        schema: &Schema,
        partition: &StructType,
    ) -> iceberg::Result<DataFile> {
        let bound = |column: &ColumnStats, bytes: &[u8]| {
            let field =
                schema.field_by_id(column.id).or(iceberg::metadata_columns::get_metadata_field(column.id).ok())?;
            Some((column.id, Datum::try_from_bytes(bytes, field.field_type.as_primitive_type()?.clone()).ok()?))
        };
        let columns = || self.columns.iter();
        let file = DataFileBuilder::default()
            .content(content)
            .file_path(self.location.clone())
            .file_format(DataFileFormat::Parquet)
            .partition_spec_id(self.spec)
            .partition(self.partition.to_partition(partition)?)
            .record_count(self.rows)
            .file_size_in_bytes(self.bytes)
            .split_offsets(Some(self.row_groups.clone()))
            .column_sizes(columns().map(|column| (column.id, column.bytes)).collect())
            .value_counts(columns().map(|column| (column.id, self.rows)).collect())
            .null_value_counts(columns().filter_map(|column| Some((column.id, column.nulls?))).collect())
            .lower_bounds(columns().filter_map(|column| bound(column, &column.bounds.as_ref()?.0)).collect())
            .upper_bounds(columns().filter_map(|column| bound(column, &column.bounds.as_ref()?.1)).collect())
            .build();
        Ok(file.expect("every field is set"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read_and_a_later_one_is_refused() {
        let stored = b"\x94\x91\x97\xa1f\x00\xc4\x01\x00\x02\x09\x91\x04\x91\x94\x01\x05\x00\x92\xc4\x01a\xc4\x01b\
                       \x91\x01\x92\x92\xc4\x02\x02a\x92\x00\x01\x92\xc4\x02\x02c\xc0\x91\x92\x00\x00";
        let packed = |bytes: &[u8]| Packed(bytes.into());
        let column =
            ColumnStats { id: 1, bytes: 5, nulls: Some(0), bounds: Some((ByteBuf::from("a"), ByteBuf::from("b"))) };
        let file = Written {
            location: "f".into(),
            spec: 0,
            partition: packed(&[0]),
            rows: 2,
            bytes: 9,
            row_groups: vec![4],
            columns: vec![column],
        };
        let latest = vec![(packed(b"\x02a"), Some(Place { file: 0, row: 1 })), (packed(b"\x02c"), None)];
        assert_eq!(
            Work::decode(1, stored),
            Ok(Work { files: vec![file], key: vec![1], latest, replaced: vec![Place::default()], instant: None })
        );
        assert!(Work::decode(2, stored).is_err_and(|why| why.contains("newer Weir")));
    }
}
