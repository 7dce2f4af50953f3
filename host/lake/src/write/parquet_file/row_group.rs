//! The rows of a Parquet file that are still in memory, each field with the quickest encoder that suits it.

use arrow_array::{Array, RecordBatch, cast::AsArray};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field};
use parquet::{
    arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves},
    basic::{Compression, ZstdLevel},
    column::writer::ColumnCloseResult,
    errors::Result,
    file::{metadata::ColumnChunkMetaData, writer::SerializedFileWriter},
    schema::types::ColumnDescPtr,
};
use zstd::bulk::Compressor;

use super::chunk::Chunk;

pub struct RowGroup {
    /// For each top-level field.
    fields: Vec<Leaves>,
    zstd: (Compressor<'static>, ZstdLevel),
    pub rows: usize,
}

enum Leaves {
    Own(Vec<Chunk>),
    General(Vec<ArrowColumnWriter>),
    /// It has the values of the column before it, and so gets a copy of its pages.
    Twin(ColumnDescPtr),
}

impl RowGroup {
    /// `twin` is a column of text that repeats the one before it, and in which no two rows have the same.
    pub fn new(
        file: &SerializedFileWriter<Vec<u8>>,
        factory: &ArrowRowGroupWriterFactory,
        twin: Option<usize>,
    ) -> Result<Self> {
        let schema = file.schema_descr();
        let level = match file.properties().compression(schema.column(0).path()) {
            Compression::ZSTD(level) => Some(level),
            _ => None,
        };
        let (mut fields, mut general) = (Vec::new(), Vec::new());
        let is_of_one_field = |&a: &usize, &b: &usize| schema.get_column_root_idx(a) == schema.get_column_root_idx(b);
        for leaves in Vec::from_iter(0..schema.num_columns()).chunk_by(is_of_one_field) {
            if level.is_some() && twin == Some(leaves[0]) {
                fields.pop();
                let first = Leaves::Own(vec![Chunk::without_dictionary(schema.column(leaves[0] - 1))]);
                fields.extend([first, Leaves::Twin(schema.column(leaves[0]))]);
                continue;
            }
            if level.is_some() && leaves.iter().all(|&leaf| Chunk::suits(&schema.column(leaf))) {
                fields.push(Leaves::Own(leaves.iter().map(|&leaf| Chunk::new(schema.column(leaf))).collect()));
                continue;
            }
            if general.is_empty() {
                general.extend(factory.create_column_writers(file.flushed_row_groups().len())?.into_iter().map(Some));
            }
            fields.push(Leaves::General(leaves.iter().filter_map(|&leaf| general[leaf].take()).collect()));
        }
        let level = level.unwrap_or_default();
        Ok(Self { fields, zstd: (Compressor::new(level.compression_level())?, level), rows: 0 })
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        for ((leaves, field), values) in self.fields.iter_mut().zip(rows.schema_ref().fields()).zip(rows.columns()) {
            match leaves {
                Leaves::Own(chunks) => write_own(&mut chunks.iter_mut(), field, values, &[], &mut self.zstd.0)?,
                Leaves::General(writers) => {
                    let mut leaves = writers.iter_mut().zip(compute_leaves(field, values)?);
                    leaves.try_for_each(|(writer, leaf)| writer.write(&leaf))?;
                }
                Leaves::Twin(_) => {}
            }
        }
        self.rows += rows.num_rows();
        Ok(())
    }

    /// About what it would take in the file.
    pub fn size(&self) -> usize {
        self.sum(Chunk::size, ArrowColumnWriter::get_estimated_total_bytes)
    }

    pub fn memory(&self) -> usize {
        self.sum(Chunk::memory, ArrowColumnWriter::memory_size)
    }

    fn sum(&self, own: fn(&Chunk) -> usize, general: fn(&ArrowColumnWriter) -> usize) -> usize {
        let of_field = |leaves: &Leaves| match leaves {
            Leaves::Own(chunks) => chunks.iter().map(own).sum::<usize>(),
            Leaves::General(writers) => writers.iter().map(general).sum(),
            Leaves::Twin(_) => 0,
        };
        self.fields.iter().map(of_field).sum()
    }

    pub fn append_to(mut self, file: &mut SerializedFileWriter<Vec<u8>>) -> Result<()> {
        let longest_bound = file.properties().statistics_truncate_length();
        file.inner_mut().reserve(self.size());
        let (mut group, mut last) = (file.next_row_group()?, None);
        for leaves in self.fields {
            match leaves {
                Leaves::Own(chunks) => chunks.into_iter().try_for_each(|chunk| {
                    let (bytes, closed) = chunk.close((&mut self.zstd.0, self.zstd.1), longest_bound)?;
                    let (bytes, closed) = last.insert((bytes, closed));
                    group.append_column(bytes, closed.clone())
                })?,
                Leaves::Twin(column) => {
                    let (bytes, closed) = last.take().expect("it follows its twin");
                    group.append_column(
                        &bytes,
                        ColumnCloseResult { metadata: of_twin(&closed.metadata, column)?, ..closed },
                    )?;
                }
                Leaves::General(writers) => {
                    writers.into_iter().try_for_each(|writer| writer.close()?.append_to_row_group(&mut group))?;
                }
            }
        }
        group.close().map(drop)
    }
}

fn of_twin(first: &ColumnChunkMetaData, column: ColumnDescPtr) -> Result<ColumnChunkMetaData> {
    let twin = ColumnChunkMetaData::builder(column)
        .set_compression(first.compression())
        .set_encodings_mask(*first.encodings_mask())
        .set_total_compressed_size(first.compressed_size())
        .set_total_uncompressed_size(first.uncompressed_size())
        .set_num_values(first.num_values())
        .set_dictionary_page_offset(first.dictionary_page_offset())
        .set_data_page_offset(first.data_page_offset());
    first.statistics().into_iter().fold(twin, |twin, own| twin.set_statistics(own.clone())).build()
}

/// `above` has the nulls of each optional struct that the field is in.
fn write_own<'a>(
    chunks: &mut impl Iterator<Item = &'a mut Chunk>,
    field: &Field,
    values: &dyn Array,
    above: &[Option<&NullBuffer>],
    zstd: &mut Compressor,
) -> Result<()> {
    let path = Vec::from_iter(above.iter().copied().chain(field.is_nullable().then(|| values.nulls())));
    let DataType::Struct(fields) = field.data_type() else {
        return chunks.next().expect("each leaf has a chunk").write(values, &path, zstd);
    };
    let mut children = fields.iter().zip(values.as_struct().columns());
    children.try_for_each(|(field, values)| write_own(chunks, field, values, &path, zstd))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{
        ArrayRef, BooleanArray, Date32Array, Decimal128Array, Int64Array, StringArray, StructArray,
        TimestampMicrosecondArray,
    };
    use bytes::Bytes;
    use fastrand::Rng;
    use parquet::{
        arrow::{
            ArrowSchemaConverter, ArrowWriter, arrow_reader::ParquetRecordBatchReaderBuilder,
            arrow_writer::ArrowWriterOptions,
        },
        file::properties::WriterProperties,
        schema::types::SchemaDescriptor,
    };

    use super::{
        super::{as_in_avro, with_leaves},
        *,
    };

    /// In stretches, with none, some or all of them null.
    fn numbers(random: &mut Rng, rows: usize) -> Vec<Option<i64>> {
        let (bits, nulls) = ([0, 1, 9, 17, 62][random.usize(..5)], [0, 0, 1, 128, 256][random.usize(..5)]);
        let (longest, mut numbers) = ([1, 1, 20, 3000][random.usize(..4)], Vec::new());
        while numbers.len() < rows {
            let number = (random.u16(..256) >= nulls).then(|| random.i64(-(1 << bits)..1 << bits));
            numbers.resize(rows.min(numbers.len() + random.usize(1..=longest)), number);
        }
        numbers
    }

    fn table(random: &mut Rng, rows: usize) -> RecordBatch {
        let start = ["", "\0", "a fixed start, ", &"é".repeat(31), &"z".repeat(70)][random.usize(..5)].to_owned();
        let mut column = || numbers(random, rows).into_iter();
        let text =
            |number: Option<i64>| number.map(|number| format!("{start}{}", number.to_string().trim_matches('0')));
        let decimals = Decimal128Array::from_iter(column().map(|number| number.map(|own| (own % 1_000_000).into())));
        let inner: [(_, ArrayRef, _); 2] = [
            ("text", Arc::new(StringArray::from_iter(column().map(text))), true),
            ("required", Arc::new(Int64Array::from_iter_values(column().map(Option::unwrap_or_default))), false),
        ];
        let (fields, inner, _) =
            StructArray::from(RecordBatch::try_from_iter_with_nullable(inner).unwrap()).into_parts();
        let nested = StructArray::new(fields, inner, Some(column().map(|number| number.is_some()).collect()));
        let columns: [(_, ArrayRef, _); 6] = [
            ("text", Arc::new(StringArray::from_iter(column().map(text))), true),
            ("flag", Arc::new(BooleanArray::from_iter(column().map(|number| number.map(|own| own > 0)))), true),
            ("nested", Arc::new(nested), true),
            ("date", Arc::new(Date32Array::from_iter(column().map(|number| number.map(|own| own as i32)))), true),
            ("time", Arc::new(TimestampMicrosecondArray::from_iter(column())), true),
            ("decimal", Arc::new(decimals.with_precision_and_scale(7, 2).unwrap()), true),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    }

    #[test]
    fn a_file_reads_back_whole_with_the_statistics_that_the_general_encoder_gives() -> Result<()> {
        for (seed, rows) in (0..).zip([1, 7, 503, 505, 2500].repeat(8).into_iter().chain([21_000, 45_000, 140_000])) {
            let table = table(&mut Rng::with_seed(seed), rows);
            let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
            let properties = properties.set_offset_index_disabled(true).build();
            // Every other one has its decimals as Hudi does.
            let schema = ArrowSchemaConverter::new().convert(&table.schema())?.root_schema_ptr();
            let schema = if seed % 2 == 0 { schema } else { with_leaves(&schema, &as_in_avro).unwrap() };
            let options = ArrowWriterOptions::new()
                .with_properties(properties)
                .with_parquet_schema(SchemaDescriptor::new(schema));
            let writer = || ArrowWriter::try_new_with_options(Vec::new(), table.schema(), options.clone());
            let ((mut file, factory), mut general) = (writer()?.into_serialized_writer()?, writer()?);
            let mut group = RowGroup::new(&file, &factory, None)?;
            group.write(&table.slice(0, rows / 3))?;
            group.write(&table.slice(rows / 3, rows - rows / 3))?;
            group.append_to(&mut file)?;
            general.write(&table)?;

            let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file.into_inner()?))?;
            let expected = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(general.into_inner()?))?;
            let [own, general] = [&reader, &expected].map(|reader| reader.metadata().row_group(0).columns());
            own.iter().zip(general).for_each(|(own, general)| assert_eq!(own.statistics(), general.statistics()));
            assert!(reader.with_batch_size(rows).build()?.next().transpose()? == Some(table), "seed {seed}");
        }
        Ok(())
    }
}
