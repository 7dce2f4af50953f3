//! A row's record key and partition path, as Hudi's key generators spell them, and the columns that Hudi adds to it.

use std::{collections::BTreeMap, fmt::Write, sync::Arc};

use arrow_array::{
    Array, ArrayRef, BooleanArray, DictionaryArray, Int8Array, RecordBatch, StringArray, builder::StringBuilder,
    cast::AsArray,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::filter::filter_record_batch;
use iceberg::spec::{Datum, PrimitiveType, TableMetadata};
use uuid::Uuid;
use weir_formats::schema::Misfit;

use super::{
    config::{Config, ENCODES, HIVE_STYLE, KEY_FIELDS},
    log::STAGED,
};
use crate::{rows::Packed, schema::position};

pub const META_COLUMNS: [&str; 5] = [
    "_hoodie_commit_time",
    "_hoodie_commit_seqno",
    "_hoodie_record_key",
    "_hoodie_partition_path",
    "_hoodie_file_name",
];
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
/// Of a folder's name, in the file systems that there are.
const LONGEST_NAME: usize = 255;
/// S3 has 1,024 bytes for a file's whole path.
const LONGEST_PATH: usize = 600;

/// The columns that have one value in a file are dictionaries.
pub fn with_meta_columns(data: &Schema) -> Schema {
    let same = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    let kinds = [same.clone(), DataType::Utf8, DataType::Utf8, same.clone(), same];
    let meta = META_COLUMNS.into_iter().zip(kinds).map(|(name, kind)| Arc::new(Field::new(name, kind, true)));
    Schema::new(Vec::from_iter(meta.chain(data.fields().iter().cloned())))
}

pub struct Keys {
    /// None for keys that are made up.
    key: Vec<Part>,
    names_key: bool,
    partition: Vec<Part>,
    is_hive_style: bool,
    encodes: bool,
}

struct Part {
    name: String,
    column: usize,
    kind: PrimitiveType,
}

impl Keys {
    pub fn new(table: &TableMetadata) -> Result<Self, String> {
        use PrimitiveType::{Boolean, Date, Int, Long, String as Text};
        let (config, schema) = (Config(table.properties().clone()), table.current_schema());
        let columns = schema.as_struct().fields();
        let part = |role: &str, name: &str| {
            let column = position(columns, name).ok_or(format!("its {role} `{name}` is no top-level column"))?;
            let (name, kind) = (columns[column].name.clone(), &columns[column].field_type);
            match kind.as_primitive_type() {
                Some(kind @ (Text | Int | Long | Boolean | Date)) => Ok(Part { name, column, kind: kind.clone() }),
                _ => Err(format!("its {role} `{name}` is a {kind}, but must be a string, int, long, boolean or date")),
            }
        };
        let key = config.list(KEY_FIELDS).into_iter().map(|name| part("key", name));
        let partition =
            table.default_partition_spec().fields().iter().map(|field| part("partition field", &field.name));
        let is_on = |key| config.get(key).eq_ignore_ascii_case("true");
        Ok(Self {
            key: key.collect::<Result<_, _>>()?,
            names_key: config.names_keys()?,
            partition: partition.collect::<Result<_, _>>()?,
            is_hive_style: is_on(HIVE_STYLE),
            encodes: is_on(ENCODES),
        })
    }

    /// That of the record keys, if they are the rows' numbers in their commit again.
    pub fn made_up_column(&self) -> Option<usize> {
        self.key.is_empty().then_some(2)
    }

    fn text_partitions(&self) -> impl Iterator<Item = &Part> {
        self.partition.iter().filter(|part| part.kind == PrimitiveType::String)
    }

    pub fn can_refuse(&self) -> bool {
        !self.key.is_empty() || self.text_partitions().next().is_some()
    }

    /// Takes out the rows that have no key, or whose partition can be no folder. Gives the places that they had.
    pub fn remove_misfits(&self, rows: &mut RecordBatch) -> BTreeMap<usize, Misfit> {
        let mut misfits = BTreeMap::new();
        let is_blank = |part: &Part, row: usize| {
            let column = rows.column(part.column);
            column.is_null(row) || column.as_string_opt::<i32>().is_some_and(|texts| texts.value_length(row) == 0)
        };
        if let Some(first) = self.key.first() {
            let keyless = (0..rows.num_rows()).filter(|&row| self.key.iter().all(|part| is_blank(part, row)));
            misfits.extend(
                keyless.map(|row| (row, Misfit::new("is the record key, and is null or empty").within(&first.name))),
            );
        }
        let longest = LONGEST_PATH / self.partition.len().max(1);
        for part in self.text_partitions() {
            let is_usual = |text: &str| {
                part.name.len() + text.len() < longest.min(LONGEST_NAME)
                    && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_ ".contains(&byte))
            };
            let is_name = |name: &str| {
                (1..=LONGEST_NAME).contains(&name.len()) && !name.starts_with('.') && !name.contains(char::is_control)
            };
            for (row, text) in rows.column(part.column).as_string::<i32>().iter().enumerate() {
                let folder = text.filter(|text| !is_usual(text)).map(|text| self.folder(part, text));
                if folder.is_some_and(|folder| folder.len() > longest || !folder.split('/').all(is_name)) {
                    let problem = "is a partition's value, and is too long for a folder's name or not allowed in one";
                    misfits.insert(row, Misfit::new(problem).within(&part.name));
                }
            }
        }
        if !misfits.is_empty() {
            let kept = BooleanArray::from_iter((0..rows.num_rows()).map(|row| Some(!misfits.contains_key(&row))));
            *rows = filter_record_batch(rows, &kept).expect("it has a flag for each row");
        }
        misfits
    }

    fn folder(&self, part: &Part, value: &str) -> String {
        let mut folder = if self.is_hive_style { format!("{}=", part.name) } else { String::new() };
        for own in if value.is_empty() { NULL_PARTITION } else { value }.chars() {
            match self.encodes && (own.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(own)) {
                true => _ = write!(folder, "%{:02X}", own as u8),
                false => folder.push(own),
            }
        }
        folder
    }

    fn path(&self, partition: &Packed) -> String {
        let folder = |(part, value): (&Part, Option<&[u8]>)| {
            let number = value.and_then(|bytes| bytes.try_into().ok()).map_or(0, i64::from_le_bytes);
            let text = match (&part.kind, value) {
                (_, None) => String::new(),
                (PrimitiveType::Date, _) => Datum::date(number as i32).to_string(),
                (PrimitiveType::String, Some(bytes)) => String::from_utf8_lossy(bytes).into(),
                (PrimitiveType::Boolean, Some(bytes)) => (bytes != [0]).to_string(),
                _ => number.to_string(),
            };
            self.folder(part, &text)
        };
        Vec::from_iter(self.partition.iter().zip(partition.values()).map(folder)).join("/")
    }

    fn record_keys(&self, rows: &RecordBatch) -> iceberg::Result<ArrayRef> {
        let texts = self.key.iter().map(|part| arrow_cast::cast(rows.column(part.column), &DataType::Utf8));
        let mut texts = texts.collect::<Result<Vec<_>, _>>()?;
        if !self.names_key {
            return Ok(texts.swap_remove(0));
        }
        let (texts, mut keys) = (Vec::from_iter(texts.iter().map(|own| own.as_string::<i32>())), StringBuilder::new());
        for row in 0..rows.num_rows() {
            for (index, (part, texts)) in self.key.iter().zip(&texts).enumerate() {
                let text = match texts.value(row) {
                    _ if texts.is_null(row) => "__null__",
                    "" => "__empty__",
                    text => text,
                };
                [if index == 0 { "" } else { "," }, &part.name, ":", text]
                    .iter()
                    .for_each(|own| _ = keys.write_str(own));
            }
            keys.append_value("");
        }
        Ok(Arc::new(keys.finish()))
    }
}

/// What one file adds to its rows.
pub struct Stamp {
    keys: Arc<Keys>,
    instant: String,
    partition: String,
    file_name: String,
    /// How each row's number in the commit starts, and how many have been given.
    sequence: (String, usize),
}

impl Stamp {
    /// `number` is the file's among those of its instant.
    pub fn new(keys: &Arc<Keys>, instant: &str, number: u32, partition: &Packed) -> Self {
        Self {
            keys: keys.clone(),
            instant: instant.into(),
            partition: keys.path(partition),
            file_name: format!("{}-0_{number}-0-0_{instant}.parquet", Uuid::new_v4()),
            sequence: (format!("{instant}_{number}_"), 0),
        }
    }

    pub fn staged_location(&self, table: &str) -> String {
        let parts = [table, STAGED, &self.instant, &self.partition, &self.file_name];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("/")
    }

    /// `schema` is that of the result.
    pub fn add_to(&mut self, rows: &RecordBatch, schema: &SchemaRef) -> iceberg::Result<RecordBatch> {
        let (count, (start, given)) = (rows.num_rows(), &mut self.sequence);
        let (mut bytes, mut digits) = (Vec::with_capacity(count * (start.len() + 10)), itoa::Buffer::new());
        let ends = OffsetBuffer::from_lengths((*given..*given + count).map(|row| {
            let number = digits.format(row);
            [start, number].iter().for_each(|part| weir_wit::short::append(&mut bytes, part.as_bytes()));
            start.len() + number.len()
        }));
        *given += count;
        let sequence: ArrayRef = Arc::new(StringArray::try_new(ends, bytes.into(), None)?);
        let keys = if self.keys.key.is_empty() { sequence.clone() } else { self.keys.record_keys(rows)? };
        let zeros = Int8Array::from_value(0, count);
        let same = |text: &str| -> ArrayRef {
            Arc::new(DictionaryArray::new(zeros.clone(), Arc::new(StringArray::from_iter_values([text]))))
        };
        let meta = [same(&self.instant), sequence, keys, same(&self.partition), same(&self.file_name)];
        Ok(RecordBatch::try_new(schema.clone(), [&meta[..], rows.columns()].concat())?)
    }
}
