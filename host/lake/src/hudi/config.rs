//! A table's `hoodie.properties`.

use std::collections::HashMap;

use iceberg::{
    TableCreation,
    spec::{Schema, Transform, UnboundPartitionSpec},
};
use jiff::tz::TimeZone;
use weir_core::table::TableSink;

use super::schema::avro_schema;
use crate::schema::position;

pub const FILE: &str = ".hoodie/hoodie.properties";
pub const NAME: &str = "hoodie.table.name";
pub const DATABASE: &str = "hoodie.database.name";
pub const HIVE_STYLE: &str = "hoodie.datasource.write.hive_style_partitioning";
pub const ENCODES: &str = "hoodie.datasource.write.partitionpath.urlencode";
pub const CREATE_SCHEMA: &str = "hoodie.table.create.schema";
pub const CHECKSUM: &str = "hoodie.table.checksum";
pub const KEY_FIELDS: &str = "hoodie.table.recordkey.fields";
const PARTITION_FIELDS: &str = "hoodie.table.partition.fields";
const GENERATOR: &str = "hoodie.table.keygenerator.type";
const VERSION: &str = "hoodie.table.version";
const FIRST_VERSION: &str = "hoodie.table.initial.version";
const ZONE: &str = "hoodie.table.timeline.timezone";

/// Each with the only value that Weir can write under, which is Hudi's default, and what another would mean.
const FIXED: [(&str, &str, &str); 12] = [
    ("hoodie.table.type", "COPY_ON_WRITE", "it is not copy-on-write"),
    ("hoodie.table.metadata.partitions", "", METADATA_TABLE),
    ("hoodie.table.metadata.partitions.inflight", "", METADATA_TABLE),
    ("hoodie.table.format", "native", "it has another format's metadata too"),
    ("hoodie.table.base.file.format", "PARQUET", "its files are not Parquet"),
    ("hoodie.table.multiple.base.file.formats.enable", "false", "its files are not all Parquet"),
    ("hoodie.populate.meta.fields", "true", "it lacks Hudi's meta columns"),
    ("hoodie.datasource.write.drop.partition.columns", "false", "its files lack their partition columns"),
    ("hoodie.partition.metafile.use.base.format", "false", "its partitions are marked in Parquet"),
    ("hoodie.bootstrap.base.path", "", "it is bootstrapped from another table"),
    ("hoodie.timeline.path", "timeline", "its timeline is in an unusual place"),
    ("hoodie.timeline.history.path", "history", "its timeline is in an unusual place"),
];
const METADATA_TABLE: &str = "it has a metadata table, which Weir cannot keep up, so readers would miss its rows. Give every \
                              other writer `hoodie.metadata.enable=false`: their next write then removes it";
pub const BUCKET_INDEX: &str = "it has a bucket index, in which a row must be in the file of its key's bucket";

#[derive(Clone)]
pub struct Config(pub HashMap<String, String>);

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        java_properties::read(bytes).map(Self).map_err(|why| format!("{FILE} cannot be read: {why}"))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        java_properties::write(&mut bytes, &self.0).expect("a Vec takes all");
        bytes
    }

    pub fn for_new(sink: &TableSink, table: &TableCreation) -> Self {
        let columns = table.schema.as_struct().fields();
        let key = sink.key.iter().filter_map(|name| Some(&*columns[position(columns, name)?].name)).collect::<Vec<_>>();
        let parts = table.partition_spec.as_ref().map_or(&[][..], |spec| spec.fields());
        let generator = match (parts.len(), key.len()) {
            (0, _) => "NON_PARTITION",
            (1, 0 | 1) => "SIMPLE",
            _ => "COMPLEX",
        };
        let parts = Vec::from_iter(parts.iter().filter_map(|part| table.schema.name_by_field_id(part.source_id)));
        let (key, parts) = (key.join(","), parts.join(","));
        let given = |key: &str, default| sink.properties.get(key).map_or(default, |own| own.trim());
        let (name, database) = (given(NAME, &sink.name), given(DATABASE, ""));
        let (checksum, schema) = (
            crc32fast::hash(format!("{database}.{name}").as_bytes()).to_string(),
            avro_schema(&table.schema).to_string(),
        );
        let own = [
            (NAME, name),
            (DATABASE, database),
            (CHECKSUM, &checksum),
            (VERSION, "9"),
            (FIRST_VERSION, "9"),
            ("hoodie.timeline.layout.version", "2"),
            (ZONE, "UTC"),
            ("hoodie.record.merge.mode", "COMMIT_TIME_ORDERING"),
            (CREATE_SCHEMA, &schema),
            (KEY_FIELDS, &key),
            (PARTITION_FIELDS, &parts),
            (GENERATOR, generator),
            (HIVE_STYLE, "true"),
            (ENCODES, "true"),
        ];
        let all = own.into_iter().chain(FIXED.map(|(key, value, _)| (key, value)));
        Self(all.filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// Empty if it is not set.
    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", |value| value.trim())
    }

    pub fn list(&self, key: &str) -> Vec<&str> {
        self.get(key).split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
    }

    pub fn zone(&self) -> TimeZone {
        if self.get(ZONE).eq_ignore_ascii_case("UTC") { TimeZone::UTC } else { TimeZone::system() }
    }

    /// Refuses a table that appending files would not keep correct.
    pub fn check(&self) -> Result<(), String> {
        if !["8", "9"].contains(&self.get(VERSION)) {
            let version = Some(self.get(VERSION)).filter(|version| !version.is_empty()).unwrap_or("0");
            return Err(format!(
                "it has table version {version}, and Weir writes versions 8 and 9, of Hudi 1.0 to 1.2"
            ));
        }
        let differs =
            |(key, value, _): &(&str, &str, _)| !["", value].iter().any(|own| own.eq_ignore_ascii_case(self.get(key)));
        if let Some((key, _, meaning)) = FIXED.into_iter().find(differs) {
            return Err(format!("`{key}` is `{}`: {meaning}", self.get(key)));
        }
        if ["hoodie.index.type", "index.type"].iter().any(|key| self.get(key).eq_ignore_ascii_case("BUCKET")) {
            return Err(BUCKET_INDEX.into());
        }
        Ok(())
    }

    /// Such as `SIMPLE`, however the table spells it.
    fn generator(&self) -> String {
        let class = self.get("hoodie.table.keygenerator.class");
        let named =
            class.strip_prefix("org.apache.hudi.keygen.").map_or(class.into(), |own| own.replace("KeyGenerator", ""));
        let name = if named.is_empty() { self.get(GENERATOR) } else { &named }.to_uppercase().replace('_', "");
        match name.trim_end_matches("AVRO") {
            "" if self.list(PARTITION_FIELDS).is_empty() => "NONPARTITION",
            "" if self.list(PARTITION_FIELDS).len() > 1 || self.list(KEY_FIELDS).len() > 1 => "COMPLEX",
            "" => "SIMPLE",
            "NONPARTITIONED" => "NONPARTITION",
            other => other,
        }
        .into()
    }

    /// Whether a record key has its fields' names in it.
    pub fn names_keys(&self) -> Result<bool, String> {
        let (generator, fields) = (self.generator(), self.list(KEY_FIELDS).len());
        match &*generator {
            "COMPLEX" if fields == 1 && self.get(FIRST_VERSION) != "9" => {
                Err("it has a complex key of one field, which releases of Hudi before 1.1 spell in two ways".into())
            }
            "NONPARTITION" | "SIMPLE" | "COMPLEX" => Ok(fields > 1 || generator == "COMPLEX"),
            other => Err(format!("its keys are made by the generator {other}, which Weir does not have")),
        }
    }

    pub fn partitions(&self, schema: &Schema) -> Result<UnboundPartitionSpec, String> {
        let (mut spec, columns) = (UnboundPartitionSpec::builder(), schema.as_struct().fields());
        for name in self.list(PARTITION_FIELDS) {
            let index =
                position(columns, name).ok_or(format!("its partition field `{name}` is no top-level column"))?;
            let added = spec.add_partition_field(columns[index].id, &columns[index].name, Transform::Identity);
            spec = added.map_err(|error| error.message().to_owned())?;
        }
        Ok(spec.build())
    }
}
