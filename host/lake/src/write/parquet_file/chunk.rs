//! One row group's part of a column of integers or text that is in no list or map, compressed with zstd.
//!
//! Most columns are such, and `parquet`'s general encoder takes about twice as long over them. The pages are the kind that
//! every reader knows: version 1, with a dictionary until that is full, and then plain.

use arrow_array::Array;
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_data::ArrayData;
use bytes::Bytes;
use parquet::{
    basic::{Compression, Encoding, LogicalType, PageType, Type as Physical, ZstdLevel},
    column::{
        page::{CompressedPage, Page, PageWriter},
        writer::ColumnCloseResult,
    },
    errors::Result,
    file::{
        metadata::{ColumnChunkMetaData, PageEncodingStats},
        writer::{SerializedPageWriter, TrackedWrite},
    },
    schema::types::{ColumnDescPtr, ColumnDescriptor},
};
use weir_wit::short;
use zstd::bulk::Compressor;

use super::{bounds::Bounds, dictionary::Dictionary, runs};

/// Past these a page ends, and past those bytes a dictionary takes no more.
const PAGE_ROWS: usize = 20_000;
const PAGE_BYTES: usize = 1 << 20;
/// Those limits are checked after so many rows.
const STRIDE: usize = 1024;
const PAGE_HEADER_BYTES: usize = 40;

pub struct Chunk {
    column: ColumnDescPtr,
    dictionary: Dictionary,
    /// The dictionary is full.
    is_plain: bool,
    page: OpenPage,
    pages: Vec<CompressedPage>,
    page_bytes: usize,
    bounds: Bounds,
    nulls: u64,
}

#[derive(Default)]
struct OpenPage {
    rows: usize,
    /// For each row up to the last null, how many of the optional fields on its path are there.
    levels: Vec<u32>,
    indexes: Vec<u32>,
    plain: Vec<u8>,
}

impl Chunk {
    pub fn suits(column: &ColumnDescriptor) -> bool {
        let is_text = column.logical_type_ref() == Some(&LogicalType::String);
        let is_integer = match column.physical_type() {
            Physical::FIXED_LEN_BYTE_ARRAY => (1..=18).contains(&column.type_precision()),
            other => matches!(other, Physical::INT32 | Physical::INT64),
        };
        column.max_rep_level() == 0 && (is_text || is_integer)
    }

    pub fn new(column: ColumnDescPtr) -> Self {
        let (dictionary, page, bounds) = Default::default();
        Self { column, dictionary, is_plain: false, page, pages: Vec::new(), page_bytes: 0, bounds, nulls: 0 }
    }

    /// For a column whose values all differ.
    pub fn without_dictionary(column: ColumnDescPtr) -> Self {
        Self { is_plain: true, ..Self::new(column) }
    }

    /// `path` has the nulls of each optional field from the top down to this one.
    pub fn write(&mut self, values: &dyn Array, path: &[Option<&NullBuffer>], zstd: &mut Compressor) -> Result<()> {
        let (data, has_nulls) = (values.to_data(), path.iter().flatten().any(|nulls| nulls.null_count() > 0));
        let mut present = Vec::new();
        for start in (0..values.len()).step_by(STRIDE) {
            let rows = start..values.len().min(start + STRIDE);
            self.page.rows += rows.len();
            if has_nulls {
                present.clear();
                self.page.levels.resize(self.page.rows - rows.len(), path.len() as u32);
                for row in rows.clone() {
                    let level = path.iter().take_while(|nulls| nulls.is_none_or(|nulls| nulls.is_valid(row))).count();
                    self.page.levels.push(level as u32);
                    present.extend((level == path.len()).then_some(row));
                }
                self.nulls += (rows.len() - present.len()) as u64;
                self.add(&data, present.iter().copied());
            } else {
                self.add(&data, rows);
            }
            let fills_dictionary = !self.is_plain && self.dictionary.plain.len() >= PAGE_BYTES;
            if self.page.rows >= PAGE_ROWS || self.page.plain.len() >= PAGE_BYTES || fills_dictionary {
                self.end_page(zstd)?;
            }
            if fills_dictionary {
                self.dictionary.end();
                self.is_plain = true;
            }
        }
        Ok(())
    }

    fn add(&mut self, values: &ArrayData, rows: impl Iterator<Item = usize>) {
        fn at<T: ArrowNativeType>(values: &ArrayData) -> impl Fn(usize) -> T {
            let values = values.buffer::<T>(0);
            |row| values[row]
        }
        match values.data_type().primitive_width() {
            // One of Hudi's own columns, which has the same text in each row.
            _ if let [only] = values.child_data() => {
                self.add_texts([only.buffers()[1].as_slice()].into_iter());
                let index = self.page.indexes.pop().expect("one value fills no dictionary");
                self.page.indexes.extend(rows.map(|_| index));
            }
            Some(4) => self.add_integers(rows.map(at::<i32>(values)).map(i64::from)),
            Some(8) => self.add_integers(rows.map(at::<i64>(values))),
            // A decimal of so few digits that 64 bits hold it.
            Some(_) => self.add_integers(rows.map(at::<i128>(values)).map(|number| number as i64)),
            None => {
                let (start, bytes) = (at::<i32>(values), values.buffers()[1].as_slice());
                self.add_texts(rows.map(|row| &bytes[start(row) as usize..start(row + 1) as usize]));
            }
        }
    }

    fn add_integers(&mut self, numbers: impl Iterator<Item = i64>) {
        let numbers = Vec::from_iter(numbers);
        self.bounds.add_integers(&numbers);
        let (physical, width) = (self.column.physical_type(), self.column.type_length() as usize);
        let write = |number: i64, out: &mut Vec<u8>| match physical {
            Physical::INT64 => out.extend_from_slice(&number.to_le_bytes()),
            Physical::INT32 => out.extend_from_slice(&(number as i32).to_le_bytes()),
            _ => short::append(out, &number.to_be_bytes()[8 - width..]),
        };
        if self.is_plain {
            return numbers.into_iter().for_each(|number| write(number, &mut self.page.plain));
        }
        self.dictionary.index_integers(&numbers, write, &mut self.page.indexes);
    }

    fn add_texts<'a>(&mut self, texts: impl Iterator<Item = &'a [u8]>) {
        let mut write = |text: &[u8], out: &mut Vec<u8>| {
            self.bounds.add_text(text);
            out.extend_from_slice(&(text.len() as u32).to_le_bytes());
            short::append(out, text);
        };
        if self.is_plain {
            return texts.for_each(|text| write(text, &mut self.page.plain));
        }
        self.dictionary.index_texts(&Vec::from_iter(texts), write, &mut self.page.indexes);
    }

    fn end_page(&mut self, zstd: &mut Compressor) -> Result<()> {
        let (page, most, mut bytes) = (&mut self.page, self.column.max_def_level() as u32, Vec::new());
        if most > 0 {
            page.levels.resize(page.rows, most);
            let mut levels = Vec::new();
            runs::encode(&page.levels, runs::width(most), &mut levels);
            bytes.extend((levels.len() as u32).to_le_bytes().into_iter().chain(levels));
        }
        if self.is_plain {
            bytes.extend_from_slice(&page.plain);
        } else {
            let width = runs::width(self.dictionary.len().saturating_sub(1));
            bytes.push(width as u8);
            runs::encode(&page.indexes, width, &mut bytes);
        }
        let ended = Page::DataPage {
            buf: compress(&bytes, zstd)?,
            num_values: std::mem::take(&mut page.rows) as u32,
            encoding: if self.is_plain { Encoding::PLAIN } else { Encoding::RLE_DICTIONARY },
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        page.levels.clear();
        page.indexes.clear();
        page.plain.clear();
        self.page_bytes += ended.buffer().len();
        self.pages.push(CompressedPage::new(ended, bytes.len()));
        Ok(())
    }

    /// At most what it would take in the file.
    pub fn size(&self) -> usize {
        let index_bits = self.page.indexes.len() * runs::width(self.dictionary.len()) as usize;
        self.page_bytes + self.dictionary.plain.len() + self.page.plain.len() + index_bits / 8
    }

    pub fn memory(&self) -> usize {
        let page = &self.page;
        let open = page.plain.capacity() + 4 * (page.indexes.capacity() + page.levels.capacity());
        self.page_bytes + self.dictionary.memory() + open
    }

    /// Its pages, and what the footer says of them. A text's bounds are cut to `longest` bytes.
    pub fn close(
        mut self,
        (zstd, level): (&mut Compressor, ZstdLevel),
        longest: Option<usize>,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        if self.page.rows > 0 {
            self.end_page(zstd)?;
        }
        let (len, plain) = (self.dictionary.len(), self.dictionary.plain);
        let buf = compress(&plain, zstd)?;
        let dictionary = Page::DictionaryPage { buf, num_values: len, encoding: Encoding::PLAIN, is_sorted: false };
        let room = self.page_bytes + dictionary.buffer().len() + (self.pages.len() + 1) * PAGE_HEADER_BYTES;
        let (mut sink, mut kinds) = (TrackedWrite::new(Vec::with_capacity(room)), Vec::<PageEncodingStats>::new());
        let (mut rows, mut uncompressed, mut data_start) = (0, 0, None);
        for page in [CompressedPage::new(dictionary, plain.len())].into_iter().chain(self.pages) {
            let (page_type, encoding) = (page.page_type(), page.encoding());
            match kinds.last_mut().filter(|kind| (kind.page_type, kind.encoding) == (page_type, encoding)) {
                Some(kind) => kind.count += 1,
                None => kinds.push(PageEncodingStats { page_type, encoding, count: 1 }),
            }
            let written = SerializedPageWriter::new(&mut sink).write_page(page)?;
            uncompressed += written.uncompressed_size as i64;
            if page_type == PageType::DATA_PAGE {
                (rows, data_start) = (rows + u64::from(written.num_values), data_start.or(Some(written.offset as i64)));
            }
        }
        let bytes = sink.into_inner()?;
        let metadata = ColumnChunkMetaData::builder(self.column.clone())
            .set_compression(Compression::ZSTD(level))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_page_encoding_stats(kinds)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed)
            .set_num_values(rows as i64)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(data_start.unwrap_or_default())
            .set_statistics(self.bounds.into_statistics(&self.column, self.nulls, longest))
            .build()?;
        let (bytes_written, bloom_filter, column_index, offset_index) = (bytes.len() as u64, None, None, None);
        let closed =
            ColumnCloseResult { bytes_written, rows_written: rows, metadata, bloom_filter, column_index, offset_index };
        Ok((bytes.into(), closed))
    }
}

fn compress(bytes: &[u8], zstd: &mut Compressor) -> Result<Bytes> {
    // Without the room that it might have needed.
    Ok(zstd.compress(bytes)?.into_boxed_slice().into())
}
