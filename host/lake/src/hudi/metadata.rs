//! The file that completes a commit, in Avro.

use std::{collections::BTreeMap, sync::LazyLock};

use apache_avro::{Reader, Schema, Writer, types::Value as Avro};
use serde_json::{Value, json};

use super::{config::BUCKET_INDEX, schema};

/// The fields that Weir fills. A reader takes its own schema's defaults for the others.
static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let optional = |name: &str, kind: Value| json!({"name": name, "type": ["null", kind], "default": null});
    let texts = ["fileId", "path", "partitionPath", "prevCommit"].map(|name| optional(name, json!("string")));
    let counts = [
        "numWrites",
        "numInserts",
        "numUpdateWrites",
        "numDeletes",
        "totalWriteBytes",
        "totalWriteErrors",
        "fileSizeInBytes",
    ];
    let fields = [&texts[..], &counts.map(|name| optional(name, json!("long")))].concat();
    let files = json!({"type": "array", "items": {"type": "record", "name": "HoodieWriteStat", "fields": fields}});
    let fields = [
        optional("partitionToWriteStats", json!({"type": "map", "values": files})),
        optional("compacted", json!("boolean")),
        optional("extraMetadata", json!({"type": "map", "values": "string"})),
        optional("operationType", json!("string")),
    ];
    let record = json!({"type": "record", "namespace": "org.apache.hudi.avro.model", "name": "HoodieCommitMetadata", "fields": fields});
    Schema::parse(&record).expect("it is a schema")
});

pub struct DataFile<'a> {
    /// Below the table.
    pub path: &'a str,
    pub rows: u64,
    pub bytes: u64,
}

impl DataFile<'_> {
    pub fn partition(&self) -> &str {
        self.path.rsplit_once('/').unwrap_or_default().0
    }
}

/// A commit with no files only gives the table its schema.
pub fn encode(files: &[DataFile], schema: &Value, summary: &BTreeMap<String, String>) -> Vec<u8> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for file @ &DataFile { path, rows, bytes } in files {
        let id = path.rsplit('/').next().and_then(|name| name.split('_').next());
        partitions.entry(file.partition()).or_default().push(json!({
            "fileId": id, "path": path, "partitionPath": file.partition(), "prevCommit": "null", "numWrites": rows,
            "numInserts": rows, "numUpdateWrites": 0, "numDeletes": 0, "totalWriteBytes": bytes, "totalWriteErrors": 0,
            "fileSizeInBytes": bytes,
        }));
    }
    let mut extra = json!(summary);
    extra["schema"] = schema.to_string().into();
    let operation = if files.is_empty() { "ALTER_SCHEMA" } else { "BULK_INSERT" };
    let commit = json!({"partitionToWriteStats": partitions, "compacted": false, "extraMetadata": extra, "operationType": operation});
    let mut writer = Writer::new(&SCHEMA, Vec::new());
    let written = Avro::from(commit).resolve(&SCHEMA).and_then(|commit| writer.append(commit));
    written.and_then(|_| writer.into_inner()).expect("it is as its schema has it")
}

/// The schema that a commit gives its table, if any. Refuses a table that the commit shows Weir cannot write.
pub fn schema_of(bytes: &[u8]) -> Result<Option<Value>, String> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let commit = Reader::new(bytes).and_then(|mut all| all.next().map(|commit| Value::try_from(commit?)).transpose());
    let commit = commit.map_err(|why| format!("its last commit cannot be read: {why}"))?.unwrap_or_default();
    let extra = |key: &str| commit["extraMetadata"][key].as_str().filter(|text| !text.is_empty());
    if extra("latest_schema").is_some() {
        return Err("it has `hoodie.schema.on.read.enable`, whose history of columns Weir cannot keep up".into());
    }
    // The table's own properties need not tell. Such a file's id starts with its bucket, in eight digits.
    let is_bucket = |id: &str| {
        id.starts_with("0000")
            && id.get(4..9).is_some_and(|rest| rest.trim_start_matches(|own: char| own.is_ascii_digit()) == "-")
    };
    let partitions = commit["partitionToWriteStats"].as_object().into_iter().flat_map(|all| all.values());
    let ids = Vec::from_iter(partitions.flat_map(Value::as_array).flatten().filter_map(|file| file["fileId"].as_str()));
    if !ids.is_empty() && ids.into_iter().all(is_bucket) && extra("weir.pipeline").is_none() {
        return Err(BUCKET_INDEX.into());
    }
    let only_moves_rows = ["CLUSTER", "COMPACT"].iter().any(|own| commit["operationType"] == *own);
    extra("schema").filter(|_| !only_moves_rows).map(schema::parse).transpose()
}
