//! Updates from which Postgres has left out large values that did not change.
//!
//! They wait until all files are closed. Then each file that has such values is read once, for those rows and columns alone.

use std::{collections::BTreeMap, sync::Arc};

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow_select::{filter::filter_record_batch, interleave::interleave};
use futures_util::TryStreamExt;
use hashbrown::HashMap;
use iceberg::{Error, ErrorKind, Result, arrow::ArrowFileReader};
use parquet::arrow::{
    ParquetRecordBatchStreamBuilder, ProjectionMask,
    arrow_reader::{ArrowReaderOptions, RowSelection},
    async_reader::ParquetRecordBatchStream,
};

use crate::{rows::Packed, table::Current};

const WAITING_BYTES: usize = 32 << 20;
/// The values are large.
const ROWS_AT_ONCE: usize = 128;

/// One of the batches that wait, and a row in it.
type Waiting = (usize, usize);

#[derive(Default)]
pub struct Patches {
    rows: Vec<RecordBatch>,
    bytes: usize,
    by_key: HashMap<Packed, Patch>,
}

struct Patch {
    row: Waiting,
    /// Each column that it lacks, and the earlier patch that has it. With None it is in the base.
    fills: Vec<(usize, Option<Waiting>)>,
    /// The file and the position of its key's last whole row.
    base: (Arc<str>, u32),
}

impl Patches {
    pub fn has(&self, key: &Packed) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn is_full(&self) -> bool {
        self.bytes > WAITING_BYTES
    }

    /// Keeps the rows that are patches. Gives the others, and where those that were kept are.
    pub fn split(
        &mut self,
        rows: RecordBatch,
        is_patch: Vec<bool>,
    ) -> Result<(RecordBatch, impl Iterator<Item = Waiting> + use<>)> {
        let batch = self.rows.len();
        let places = (0..).map(move |row| (batch, row));
        if !is_patch.contains(&true) {
            return Ok((rows, places));
        }
        let is_whole: BooleanArray = is_patch.iter().map(|is_patch| Some(!is_patch)).collect();
        self.rows.push(filter_record_batch(&rows, &is_patch.into())?);
        self.bytes += self.rows[batch].get_array_memory_size() + self.rows[batch].num_rows() * 2 * size_of::<Patch>();
        Ok((filter_record_batch(&rows, &is_whole)?, places))
    }

    /// There is a `base`, or else an earlier patch.
    pub fn add(&mut self, key: Packed, row: Waiting, lacking: Vec<usize>, base: Option<(Arc<str>, u32)>) {
        let earlier = self.by_key.remove(&key);
        let source = |column: usize| {
            let earlier = earlier.as_ref()?;
            earlier.fills.iter().find(|fill| fill.0 == column).map_or(Some(earlier.row), |fill| fill.1)
        };
        let fills = lacking.into_iter().map(|column| (column, source(column))).collect();
        let base = earlier.map(|earlier| earlier.base).or(base).expect("a patch with no row to change is refused");
        self.by_key.insert(key, Patch { row, fills, base });
    }

    #[inline]
    pub fn forget(&mut self, key: &Packed) {
        if !self.by_key.is_empty() {
            self.by_key.remove(key);
        }
    }

    pub fn fill(self, current: Arc<Current>) -> Filling {
        let mut by_file = BTreeMap::<_, Vec<_>>::new();
        self.by_key
            .into_iter()
            .for_each(|(key, patch)| by_file.entry(patch.base.0.clone()).or_default().push((key, patch)));
        Filling { current, rows: self.rows, by_file, reading: None }
    }
}

pub struct Filling {
    current: Arc<Current>,
    rows: Vec<RecordBatch>,
    by_file: BTreeMap<Arc<str>, Vec<(Packed, Patch)>>,
    reading: Option<Reading>,
}

struct Reading {
    /// By their position.
    patches: std::vec::IntoIter<(Packed, Patch)>,
    bases: ParquetRecordBatchStream<ArrowFileReader>,
    /// For each column of those, its index among the table's.
    columns: Vec<usize>,
}

impl Filling {
    /// Some rows, now whole, and their keys.
    pub async fn next(&mut self) -> Result<Option<(RecordBatch, Vec<Packed>)>> {
        if self.reading.as_ref().is_none_or(|reading| reading.patches.len() == 0) {
            let Some((location, patches)) = self.by_file.pop_first() else { return Ok(None) };
            self.reading = Some(Reading::open(&self.current, &location, patches).await?);
        }
        let Reading { patches, bases, columns } = self.reading.as_mut().expect("just opened");
        let short = || Error::new(ErrorKind::DataInvalid, "a data file has fewer rows than it had");
        let bases = bases.try_next().await?.ok_or_else(short)?;
        let (keys, patches): (Vec<_>, Vec<_>) = patches.by_ref().take(bases.num_rows()).unzip();
        let schema = self.current.layout.format.arrow.clone();
        let column = |(index, field): (usize, &arrow_schema::FieldRef)| {
            let base = columns
                .iter()
                .position(|&own| own == index)
                .map(|at| arrow_cast::cast(bases.column(at), field.data_type()));
            let base = base.transpose()?.unwrap_or_else(|| new_null_array(field.data_type(), bases.num_rows()));
            let arrays: Vec<&dyn Array> = self.rows.iter().map(|rows| &**rows.column(index)).chain([&*base]).collect();
            let source = |(row, patch): (usize, &Patch)| {
                let fill = patch.fills.iter().find(|fill| fill.0 == index);
                fill.map_or(patch.row, |fill| fill.1.unwrap_or((self.rows.len(), row)))
            };
            interleave(&arrays, &patches.iter().enumerate().map(source).collect::<Vec<_>>())
        };
        let columns =
            schema.fields().iter().enumerate().map(column).collect::<std::result::Result<Vec<ArrayRef>, _>>()?;
        Ok(Some((RecordBatch::try_new(schema, columns)?, keys)))
    }
}

impl Reading {
    async fn open(current: &Current, location: &str, mut patches: Vec<(Packed, Patch)>) -> Result<Self> {
        let input = current.table.file_io().new_input(location)?;
        let file = ArrowFileReader::new(input.metadata().await?, input.reader().await?);
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let reader = ParquetRecordBatchStreamBuilder::new_with_options(file, options).await?;

        let fields = current.layout.schema.as_struct().fields();
        let is_needed = |column: &usize| patches.iter().any(|(_, patch)| patch.fills.contains(&(*column, None)));
        let column_of = |root: &parquet::schema::types::TypePtr| {
            let info = root.get_basic_info();
            fields
                .iter()
                .position(|field| if info.has_id() { field.id == info.id() } else { field.name == info.name() })
        };
        let roots = reader.parquet_schema().root_schema().get_fields().iter().enumerate();
        let (roots, columns): (Vec<_>, _) =
            roots.filter_map(|(at, root)| Some((at, column_of(root).filter(is_needed)?))).unzip();

        patches.sort_by_key(|(_, patch)| patch.base.1);
        let rows = patches.iter().map(|(_, patch)| patch.base.1 as usize).map(|row| row..row + 1);
        let rows = RowSelection::from_consecutive_ranges(rows, reader.metadata().file_metadata().num_rows() as usize);
        let projection = ProjectionMask::roots(reader.parquet_schema(), roots);
        let bases =
            reader.with_projection(projection).with_row_selection(rows).with_batch_size(ROWS_AT_ONCE).build()?;
        Ok(Self { patches: patches.into_iter(), bases, columns })
    }
}
