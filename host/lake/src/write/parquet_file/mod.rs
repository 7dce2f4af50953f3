//! One Parquet file on its way to the warehouse, and what a manifest says of it.

mod bounds;
mod chunk;
mod dictionary;
mod row_group;
mod runs;

use std::sync::Arc;

use arrow_array::RecordBatch;
use iceberg::{
    Result,
    arrow::schema_to_arrow_schema,
    io::FileWrite,
    metadata_columns::{delete_file_path_field, delete_file_pos_field},
    spec::{Datum, PrimitiveType, Schema, SchemaRef},
};
use parquet::{
    arrow::{
        ArrowSchemaConverter, ArrowWriter,
        arrow_writer::{ArrowRowGroupWriterFactory, ArrowWriterOptions},
    },
    basic::{Compression, GzipLevel, LogicalType, Type as Physical, ZstdLevel},
    file::{
        metadata::{ColumnChunkMetaData, ParquetMetaData},
        properties::{EnabledStatistics, WriterProperties},
        writer::SerializedFileWriter,
    },
    schema::types::{PrimitiveTypeBuilder, SchemaDescriptor, Type, TypePtr},
};
use serde_bytes::ByteBuf;
use weir_core::table::TableSink;

use self::row_group::RowGroup;
use crate::{
    hudi,
    rows::Packed,
    table::Current,
    warehouse::UPLOAD_BYTES,
    work::{ColumnStats, Written},
};

/// A row group is in memory until it is whole.
const ROW_GROUP_BYTES: usize = 32 << 20;
const ROW_GROUP_ROWS: usize = 4 << 20;
/// About what an open file takes however small it is, and what its footer takes for each column of a row group.
const OVERHEAD: (usize, usize) = (32 << 10, 1 << 10);

/// From a table's properties.
#[derive(Clone, Copy, PartialEq)]
pub struct Options {
    compression: Compression,
    pub target_bytes: usize,
    row_group_bytes: usize,
}

impl Options {
    pub fn read<'a>(
        sink: &TableSink,
        property: impl Fn(&str) -> Option<&'a String>,
    ) -> std::result::Result<Self, String> {
        let number = |key: &str, default: usize| match property(key) {
            Some(text) => text
                .trim()
                .parse()
                .ok()
                .filter(|&number| number > 0)
                .ok_or(format!("`{key}` is `{text}`, but must be a number above zero")),
            None => Ok(default),
        };
        let (codec, target) = match sink.hudi {
            Some(_) => (hudi::CODEC, (hudi::FILE_SIZE, 120 << 20)),
            None => ("write.parquet.compression-codec", ("write.target-file-size-bytes", 512 << 20)),
        };
        let level = |default| number("write.parquet.compression-level", default);
        let compression = match &*property(codec).map_or("zstd".into(), |name| name.trim().to_lowercase()) {
            "zstd" => ZstdLevel::try_new(level(1)? as i32).map(Compression::ZSTD),
            "gzip" => GzipLevel::try_new(level(6)? as u32).map(Compression::GZIP),
            "snappy" => Ok(Compression::SNAPPY),
            "lz4" | "lz4_raw" => Ok(Compression::LZ4_RAW),
            "brotli" => Ok(Compression::BROTLI(Default::default())),
            "uncompressed" => Ok(Compression::UNCOMPRESSED),
            other => {
                return Err(format!(
                    "`{codec}` is `{other}`, but must be zstd, snappy, gzip, lz4, brotli or uncompressed"
                ));
            }
        };
        if property("encryption.key-id").is_some() {
            return Err("it is encrypted, which Weir cannot write".into());
        }
        Ok(Self {
            compression: compression.map_err(|error| error.to_string())?,
            // A row's position in its file has 32 bits.
            target_bytes: number(target.0, target.1)?.min(2 << 30),
            row_group_bytes: number("write.parquet.row-group-size-bytes", ROW_GROUP_BYTES)?.min(ROW_GROUP_BYTES),
        })
    }
}

pub struct FileFormat {
    pub options: Options,
    pub arrow: arrow_schema::SchemaRef,
    schema: SchemaRef,
    parquet: SchemaDescriptor,
    properties: WriterProperties,
    /// See [`RowGroup::new`].
    twin: Option<usize>,
}

impl FileFormat {
    pub fn for_rows(schema: &SchemaRef, options: Options) -> Result<Self> {
        Self::new(schema, schema_to_arrow_schema(schema)?, options, |leaf| mark_uuid(leaf, schema))
    }

    /// With Hudi's own columns first.
    pub fn for_hudi(schema: &SchemaRef, options: Options, keys: &hudi::Keys) -> Result<Self> {
        let format = Self::new(schema, hudi::with_meta_columns(&schema_to_arrow_schema(schema)?), options, as_in_avro)?;
        Ok(Self { twin: keys.made_up_column(), ..format })
    }

    /// `leaf` gives the type that a column has in place of Arrow's choice, if any.
    fn new(
        schema: &SchemaRef,
        arrow: arrow_schema::Schema,
        options: Options,
        leaf: impl Fn(&Type) -> Result<Option<Type>>,
    ) -> Result<Self> {
        let parquet =
            SchemaDescriptor::new(with_leaves(&ArrowSchemaConverter::new().convert(&arrow)?.root_schema_ptr(), &leaf)?);
        let properties = WriterProperties::builder().set_compression(options.compression);
        // Rows are not sorted, so an index of pages would rule none out.
        let properties =
            properties.set_statistics_enabled(EnabledStatistics::Chunk).set_offset_index_disabled(true).build();
        Ok(Self { options, arrow: Arc::new(arrow), schema: schema.clone(), parquet, properties, twin: None })
    }

    /// Readers tell by a path's bounds which files the deletes are for, so those are kept whole.
    pub fn for_deletes(options: Options) -> Result<Self> {
        let schema = Schema::builder().with_fields([delete_file_path_field().clone(), delete_file_pos_field().clone()]);
        let format = Self::for_rows(&Arc::new(schema.build()?), options)?;
        Ok(Self {
            properties: format.properties.clone().into_builder().set_statistics_truncate_length(None).build(),
            ..format
        })
    }

    /// Those that are not nested.
    pub fn columns(&self) -> usize {
        self.parquet.num_columns().max(1)
    }
}

fn with_leaves(node: &TypePtr, leaf: &impl Fn(&Type) -> Result<Option<Type>>) -> Result<TypePtr> {
    let Type::GroupType { basic_info, fields } = &**node else {
        return Ok(leaf(node)?.map_or_else(|| node.clone(), Arc::new));
    };
    let fields = fields.iter().map(|field| with_leaves(field, leaf)).collect::<Result<_>>()?;
    Ok(Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields }))
}

fn as_fixed(leaf: &Type, length: usize, meaning: LogicalType) -> PrimitiveTypeBuilder<'_> {
    let info = leaf.get_basic_info();
    let fixed = Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY).with_length(length as i32);
    fixed.with_logical_type(Some(meaning)).with_repetition(info.repetition()).with_id(info.has_id().then(|| info.id()))
}

/// To Arrow a UUID is any 16 bytes.
fn mark_uuid(leaf: &Type, schema: &Schema) -> Result<Option<Type>> {
    let kind = schema.field_by_id(leaf.get_basic_info().id()).and_then(|field| field.field_type.as_primitive_type());
    Ok((kind == Some(&PrimitiveType::Uuid)).then(|| as_fixed(leaf, 16, LogicalType::Uuid).build()).transpose()?)
}

/// Hudi's writers read a file as Avro, in which no decimal is an integer.
fn as_in_avro(leaf: &Type) -> Result<Option<Type>> {
    let Some(meaning @ &LogicalType::Decimal { scale, precision }) = leaf.get_basic_info().logical_type_ref() else {
        return Ok(None);
    };
    let fixed = as_fixed(leaf, hudi::decimal_bytes(precision as u32), meaning.clone());
    Ok(Some(fixed.with_precision(precision).with_scale(scale).build()?))
}

pub struct ParquetFile {
    location: String,
    format: Arc<FileFormat>,
    encoded: SerializedFileWriter<Vec<u8>>,
    encoders: ArrowRowGroupWriterFactory,
    row_group: Option<RowGroup>,
    upload: Box<dyn FileWrite>,
    rows: usize,
}

impl ParquetFile {
    pub async fn create(current: &Current, location: &str, format: &Arc<FileFormat>) -> Result<Self> {
        let options = ArrowWriterOptions::new()
            .with_properties(format.properties.clone())
            .with_parquet_schema(format.parquet.clone());
        let options = options.with_skip_arrow_metadata(true);
        let (encoded, encoders) =
            ArrowWriter::try_new_with_options(Vec::new(), format.arrow.clone(), options)?.into_serialized_writer()?;
        let (location, format) = (location.to_owned(), format.clone());
        let upload = current.table.file_io().new_output(&location)?.writer().await?;
        Ok(Self { location, format, encoded, encoders, row_group: None, upload, rows: 0 })
    }

    pub async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let group = match &mut self.row_group {
            Some(group) => group,
            none => none.insert(RowGroup::new(&self.encoded, &self.encoders, self.format.twin)?),
        };
        group.write(rows)?;
        self.rows += rows.num_rows();
        let is_whole = group.rows >= ROW_GROUP_ROWS || group.size() >= self.format.options.row_group_bytes;
        if is_whole { self.end_row_group().await } else { Ok(()) }
    }

    pub async fn end_row_group(&mut self) -> Result<()> {
        self.row_group.take().map(|group| group.append_to(&mut self.encoded)).transpose()?;
        let mut bytes = std::mem::take(self.encoded.inner_mut());
        bytes.shrink_to_fit();
        if bytes.is_empty() { Ok(()) } else { self.upload.write(bytes.into()).await }
    }

    /// About what it would be if it ended now. A row counts for at least a byte, so that its position stays small.
    pub fn size(&self) -> usize {
        (self.encoded.bytes_written() + self.row_group.as_ref().map_or(0, RowGroup::size)).max(self.rows)
    }

    pub fn memory(&self) -> usize {
        let footer = self.encoded.flushed_row_groups().len() * self.format.columns() * OVERHEAD.1;
        OVERHEAD.0 + footer + self.row_group_memory() + self.encoded.bytes_written().min(UPLOAD_BYTES)
    }

    pub fn row_group_memory(&self) -> usize {
        self.row_group.as_ref().map_or(0, RowGroup::memory)
    }

    /// Encodes what is left. The result sends that.
    pub fn close(
        mut self,
        spec: i32,
        partition: Packed,
    ) -> Result<impl Future<Output = Result<Written>> + Send + use<>> {
        self.row_group.take().map(|group| group.append_to(&mut self.encoded)).transpose()?;
        let footer = self.encoded.finish()?;
        let rest = std::mem::take(self.encoded.inner_mut());
        let starts = footer.row_groups().iter().map(|group| group.column(0).byte_range().0 as i64).collect();
        let columns = (0..self.format.parquet.num_columns())
            .filter_map(|index| stats(&footer, index, &self.format.schema))
            .collect();
        let (location, rows, mut upload) = (self.location, self.rows as u64, self.upload);
        Ok(async move {
            upload.write(rest.into()).await?;
            Ok(Written {
                bytes: upload.close().await?.size,
                location,
                spec,
                partition,
                rows,
                row_groups: starts,
                columns,
            })
        })
    }
}

/// None for a column in a list or a map, of which readers use none, and for one of Hudi's own.
fn stats(footer: &ParquetMetaData, index: usize, schema: &Schema) -> Option<ColumnStats> {
    let column =
        Some(footer.file_metadata().schema_descr().column(index)).filter(|column| column.max_rep_level() == 0)?;
    let id = Some(column.self_type().get_basic_info()).filter(|info| info.has_id())?.id();
    let kind = schema.field_by_id(id)?.field_type.as_primitive_type()?;
    let chunks = || footer.row_groups().iter().map(|group| group.column(index));
    let nulls = |chunk: &ColumnChunkMetaData| chunk.statistics()?.null_count_opt();
    let datum = |bytes: &[u8]| {
        // Parquet has a small decimal as an integer, with its lowest byte first.
        let is_reversed =
            matches!(kind, PrimitiveType::Decimal { .. }) && column.physical_type() != Physical::FIXED_LEN_BYTE_ARRAY;
        let bytes: Vec<u8> = if is_reversed { bytes.iter().rev().copied().collect() } else { bytes.into() };
        Datum::try_from_bytes(&bytes, kind.clone()).ok().filter(|datum| !datum.is_nan())
    };
    let bounds = |chunk: &ColumnChunkMetaData| {
        datum(chunk.statistics()?.min_bytes_opt()?).zip(datum(chunk.statistics()?.max_bytes_opt()?))
    };
    let all: Option<Vec<_>> =
        chunks().filter(|chunk| nulls(chunk) != Some(chunk.num_values() as u64)).map(bounds).collect();
    let widest = all.into_iter().flatten().reduce(|(low, high), (lower, higher)| {
        (if lower < low { lower } else { low }, if higher > high { higher } else { high })
    });
    let bytes = |datum: Datum| datum.to_bytes().ok().map(|bytes| ByteBuf::from(bytes.into_vec()));
    Some(ColumnStats {
        id,
        bytes: chunks().map(|chunk| chunk.compressed_size() as u64).sum(),
        nulls: chunks().map(nulls).sum(),
        bounds: widest.and_then(|(low, high)| bytes(low).zip(bytes(high))),
    })
}
