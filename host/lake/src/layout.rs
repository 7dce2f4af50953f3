//! How rows are laid out under one schema and one partition spec of a table.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, new_null_array};
use arrow_schema::DataType;
use iceberg::{
    arrow::record_batch_projector::RecordBatchProjector,
    spec::{
        FormatVersion, PartitionSpec, PartitionSpecRef, PrimitiveType, Schema, SchemaRef, TableMetadata, Transform,
        Type,
    },
    transform::create_transform_function,
};
use weir_core::{pipeline::TimeRules, table::TableSink};
use weir_formats::schema::is_name;
use weir_io::{OrFault, Result};

use crate::{
    hudi,
    rows::{Column, Packer},
    schema::{KEY_PROPERTY, position},
    warehouse::Sorted,
    write::{FileFormat, Options},
};

pub struct Layout {
    pub schema: SchemaRef,
    pub spec: PartitionSpecRef,
    pub row: Column,
    /// None unless the sink upserts.
    pub key: Option<Key>,
    /// None for an Iceberg table.
    pub hudi: Option<Arc<hudi::Keys>>,
    pub format: Arc<FileFormat>,
    /// Gives the column of each partition field.
    sources: RecordBatchProjector,
}

pub struct Key {
    /// In rising order, as the others.
    pub ids: Vec<i32>,
    /// Among the table's columns.
    indexes: Vec<usize>,
    /// For a delete, whose other fields mean nothing.
    pub alone: Column,
}

impl Layout {
    pub fn new(table: &TableMetadata, sink: &TableSink, upserts: bool, time: &TimeRules) -> Result<Self> {
        let (schema, spec) = (table.current_schema().clone(), table.default_partition_spec().clone());
        // An upsert writes deletes under the spec of whichever file has the old row.
        let specs = table.partition_specs_iter().filter(|own| upserts || **own == spec);
        specs.into_iter().try_for_each(|spec| check_spec(spec, &schema)).or_fatal(sink)?;
        let sources: Vec<i32> = active(&spec).map(|field| field.source_id).collect();
        let options = Options::read(sink, |key| table.properties().get(key)).or_fatal(sink)?;
        let hudi = sink.hudi.as_ref().map(|_| hudi::Keys::new(table).map(Arc::new)).transpose().or_fatal(sink)?;
        let format = match &hudi {
            Some(keys) => FileFormat::for_hudi(&schema, options, keys),
            None => FileFormat::for_rows(&schema, options),
        };
        Ok(Self {
            row: Column::of_row(schema.as_struct().fields(), time).sorted(sink)?,
            key: upserts.then(|| Key::new(table, &sink.key, time)).transpose().or_fatal(sink)?,
            format: Arc::new(format.sorted(sink)?),
            hudi,
            sources: RecordBatchProjector::from_iceberg_schema(schema.clone(), &sources).sorted(sink)?,
            schema,
            spec,
        })
    }

    /// Whether the table still has it.
    pub fn is_of(&self, table: &TableMetadata, sink: &TableSink) -> bool {
        (&self.schema, &self.spec) == (table.current_schema(), table.default_partition_spec())
            && Options::read(sink, |key| table.properties().get(key))
                .is_ok_and(|options| options == self.format.options)
    }

    /// Gives each row's partition.
    pub fn partitions(&self, rows: &RecordBatch) -> iceberg::Result<Packer> {
        let mut sources = self.sources.project_column(rows.columns())?.into_iter();
        let value = |field: &iceberg::spec::PartitionField| {
            let Some(mut source) = (field.transform != Transform::Void).then(|| sources.next()).flatten() else {
                return Ok(new_null_array(&DataType::Int32, rows.num_rows()));
            };
            // The crate truncates only this kind of bytes.
            if *source.data_type() == DataType::LargeBinary {
                source = arrow_cast::cast(&source, &DataType::Binary)?;
            }
            create_transform_function(&field.transform)?.transform(source)
        };
        self.spec.fields().iter().map(value).collect::<iceberg::Result<Vec<ArrayRef>>>().map(Packer::new)
    }
}

fn active(spec: &PartitionSpec) -> impl Iterator<Item = &iceberg::spec::PartitionField> {
    spec.fields().iter().filter(|field| field.transform != Transform::Void)
}

/// Refuses what the `iceberg` crate would write into a manifest, or read from one, wrongly.
pub fn check_spec(spec: &PartitionSpec, schema: &Schema) -> Result<(), String> {
    use PrimitiveType::{TimestampNs, TimestamptzNs, Uuid};
    for field in spec.fields() {
        let kind = schema.field_by_id(field.source_id).map(|source| &*source.field_type);
        let problem = match (field.transform, kind) {
            _ if !is_name(&field.name) => "has a name of other than ASCII letters, digits and `_`",
            (Transform::Unknown, _) => "has an unknown transform",
            (Transform::Identity, Some(Type::Primitive(Uuid | TimestampNs | TimestamptzNs))) => {
                "is a uuid or a timestamp in nanoseconds, with no transform"
            }
            _ => continue,
        };
        return Err(format!("the partition field `{}` {problem}, which Weir cannot write", field.name));
    }
    Ok(())
}

impl Key {
    fn new(table: &TableMetadata, given: &[String], time: &TimeRules) -> Result<Self, String> {
        if table.format_version() != FormatVersion::V2 {
            return Err(format!("it has format {}, and Weir upserts only in format v2", table.format_version()));
        }
        let (schema, columns) = (table.current_schema(), table.current_schema().as_struct().fields());
        let identifiers: Vec<String> =
            schema.identifier_field_ids().flat_map(|id| schema.name_by_field_id(id)).map(Into::into).collect();
        let noted: Vec<String> =
            table.properties().get(KEY_PROPERTY).and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default();
        let names = [given, &identifiers, &noted].into_iter().find(|names| !names.is_empty());
        let names =
            names.ok_or("it has no identifier fields to upsert by. Give the sink a `key`, or `mode: append`")?;
        let index = |name: &String| match position(columns, name) {
            Some(index)
                if columns[index].field_type.is_primitive() && !columns[index].field_type.is_floating_type() =>
            {
                Ok(index)
            }
            Some(index) => {
                Err(format!("its column `{name}` is a {}, which cannot be a key", columns[index].field_type))
            }
            None => Err(weir_core::spelling::unknown(
                "column for its key",
                name,
                columns.iter().map(|column| &*column.name),
            )),
        };
        let mut indexes = names.iter().map(index).collect::<Result<Vec<_>, _>>()?;
        indexes.sort_by_key(|&index| columns[index].id);
        indexes.dedup();
        let fields: Vec<_> = indexes.iter().map(|&index| columns[index].clone()).collect();
        let alone = Column::of_key(&fields, time).map_err(|error| error.to_string())?;
        Ok(Self { ids: fields.iter().map(|field| field.id).collect(), indexes, alone })
    }

    /// Gives each whole row's key.
    pub fn of_rows(&self, rows: &RecordBatch) -> Packer {
        Packer::new(self.indexes.iter().map(|&index| rows.column(index).clone()))
    }

    pub fn has(&self, column: usize) -> bool {
        self.indexes.contains(&column)
    }
}
