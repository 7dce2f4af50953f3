//! Change streams from Debezium's own engine, on a real PostgreSQL or MySQL. `tests/stored/changes` has one of each.

use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{
    broker::QUIET_JVM,
    kafka::Record,
    postgres,
    registry::Registry,
    root,
    server::{Server, free_port},
    tools,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Database {
    Postgres,
    Mysql,
    /// Without GTIDs.
    PlainMysql,
}

/// As Connect's converters write a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Converter {
    Json,
    JsonWithoutSchema,
    Avro,
}

pub struct Capture {
    /// At the end: each row's columns that are not null, as text.
    pub table: Vec<BTreeMap<String, String>>,
    schemas: Vec<String>,
    /// Each one's key and value.
    changes: Vec<[Value; 2]>,
}

impl Capture {
    pub fn stored(database: Database) -> Result<Self> {
        Self::read(&root().join(format!("tests/stored/changes/{}.jsonl", database.name())))
    }

    /// Starts the database, and runs its script. The capture is left in `target/changes`.
    pub fn make(database: Database) -> Result<Self> {
        let (sources, into) = (root().join("tests/rig/debezium"), root().join("target/changes"));
        let (jars, folder, port) =
            (tools::jars("debezium", &sources.join("pom.xml"))?, tempfile::tempdir()?.keep(), free_port()?);
        tools::javac(&jars, &sources.join("java"), &folder)?;
        let (_server, url, own) = database.start(&folder, port)?;
        let file = |name: &str| folder.join(name).display().to_string();
        let settings = format!(
            "name=capture
             topic.prefix=shop
             database.hostname=127.0.0.1
             database.port={port}
             offset.storage.file.filename={}
             offset.flush.interval.ms=0
             schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
             schema.history.internal.file.filename={}
             {own}",
            file("offsets"),
            file("history"),
        );
        fs::write(file("engine.properties"), settings)?;
        fs::create_dir_all(&into)?;
        let (mut java, capture) = (tools::jvm_tool("java")?, into.join(format!("{database:?}.jsonl").to_lowercase()));
        java.args([
            QUIET_JVM,
            "-XX:TieredStopAtLevel=1",
            "-cp",
            &format!("{}:{jars}", folder.display()),
            "Capture",
            &url,
            &file("engine.properties"),
        ]);
        tools::run(java.arg(sources.join(format!("{}.sql", database.name()))).arg(&capture))?;
        Self::read(&capture)
    }

    fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path)?;
        let (first, rest) = text.split_once('\n').context("the capture is empty")?;
        let mut first: Value = serde_json::from_str(first)?;
        Ok(Self {
            table: serde_json::from_value(first["table"].take())?,
            schemas: serde_json::from_value(first["schemas"].take())?,
            changes: rest.lines().map(serde_json::from_str).collect::<Result<_, _>>()?,
        })
    }

    /// Each row's records are in one of so many partitions.
    pub fn records(&self, converter: Converter, registry: &Registry, partitions: i32) -> Result<Vec<Record>> {
        let convert = |part: &Value| {
            let Some(payload) = part["payload"].as_str() else { return Ok(None) };
            let schema = |name: &str| &self.schemas[part[name].as_u64().unwrap_or_default() as usize];
            anyhow::Ok(Some(match converter {
                Converter::Json => format!(r#"{{"schema":{},"payload":{payload}}}"#, schema("schema")).into(),
                Converter::JsonWithoutSchema => payload.into(),
                Converter::Avro => [
                    registry.register("changes", "AVRO", schema("avro_schema")),
                    hex::decode(part["avro"].as_str().unwrap_or_default())?,
                ]
                .concat(),
            }))
        };
        let record = |[key, value]: &[Value; 2]| {
            let partition = key["payload"].to_string().bytes().map(i32::from).sum::<i32>() % partitions;
            Ok(Record { partition, key: convert(key)?, value: convert(value)?, ..Record::default() })
        };
        self.changes.iter().map(record).collect()
    }
}

impl Database {
    fn name(self) -> &'static str {
        if self == Self::Postgres { "postgres" } else { "mysql" }
    }

    /// Also gives its JDBC URL, and its connector's settings.
    fn start(self, folder: &Path, port: u16) -> Result<(Server, String, &'static str)> {
        let (data, is_root) = (folder.join("data"), folder.metadata()?.uid() == 0);
        if self == Self::Postgres {
            let server = postgres::serve(folder, port)?;
            let settings = "connector.class=io.debezium.connector.postgresql.PostgresConnector
                plugin.name=pgoutput
                database.user=postgres
                database.dbname=postgres";
            return Ok((server, format!("jdbc:postgresql://127.0.0.1:{port}/postgres?user=postgres"), settings));
        }
        let mysqld = || {
            let mut command = Command::new(tools::program_of("mysql-server", "mysqld")?);
            command
                .args(["--no-defaults", "--default-time-zone=+00:00"])
                .arg(format!("--datadir={}", data.display()))
                .args(is_root.then_some("--user=root"));
            anyhow::Ok(command)
        };
        tools::run(mysqld()?.arg("--initialize-insecure"))?;
        let gtids = format!("--gtid-mode={}", if self == Self::Mysql { "ON" } else { "OFF" });
        let flags = [
            "--bind-address=127.0.0.1",
            "--mysqlx=OFF",
            "--socket=socket",
            "--enforce-gtid-consistency=ON",
            &gtids,
            &format!("--port={port}"),
        ];
        let settings = "connector.class=io.debezium.connector.mysql.MySqlConnector
            database.server.id=7
            database.user=root
            database.include.list=shop";
        Ok((
            Server::start(mysqld()?.args(flags), folder, port)?,
            format!("jdbc:mysql://127.0.0.1:{port}/?user=root"),
            settings,
        ))
    }
}
