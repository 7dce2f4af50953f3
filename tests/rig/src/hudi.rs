//! A Hudi table as Hudi's own readers and writers see it.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    sync::Mutex,
};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    lake::{S3, Table, java_from, script},
    tools,
};

#[derive(Clone)]
pub struct Hudi {
    pub path: String,
    /// The address of the S3 server that it is on, if any.
    pub s3: Option<String>,
}

impl Hudi {
    pub fn at(folder: &Path) -> Self {
        Self { path: folder.display().to_string(), s3: None }
    }

    pub fn on_s3(address: &str) -> Self {
        Self { path: "s3://lake/hudi/orders".into(), s3: Some(address.into()) }
    }

    /// The names in a folder of a local table, in order.
    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let files = fs::read_dir(Path::new(&self.path).join(folder)).into_iter().flatten().flatten();
        let mut names = Vec::from_iter(files.map(|file| file.file_name().display().to_string()));
        names.sort();
        names
    }

    /// When each commit on the active timeline of a local table was completed, in order.
    pub fn completions(&self) -> Vec<String> {
        let completion = |name: &String| Some(name.strip_suffix(".commit")?.split_once('_')?.1.to_owned());
        let mut times = Vec::from_iter(self.names_in(".hoodie/timeline").iter().filter_map(completion));
        times.sort();
        times
    }

    /// As a consumer gets them that asks after each commit.
    pub fn increments(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.ask("increments", self.completions().into())?)?)
    }
}

impl Table for Hudi {
    fn sink(&self, mut settings: Value) -> Value {
        settings["path"] = self.path.clone().into();
        self.s3.iter().for_each(|address| settings["store"] = S3::settings(address));
        json!({"hudi": settings})
    }

    fn name(&self) -> String {
        format!("the table {}", self.path)
    }

    fn python(&self, command: &str, argument: Value) -> Result<Command> {
        let options = self.s3.as_ref().map_or(json!({}), |address| {
            json!({
                "aws_endpoint": format!("http://{address}"), "aws_allow_http": "true", "aws_region": "us-east-1",
                "aws_access_key_id": S3::KEY.0, "aws_secret_access_key": S3::KEY.1,
            })
        });
        let mut python = script(&tools::hudi_python()?, "hudi_tables.py");
        python.args([&self.path, &options.to_string(), command, &argument.to_string()]);
        Ok(python)
    }
}

/// A session of Spark SQL.
pub struct Spark {
    process: Child,
    answers: BufReader<ChildStdout>,
    folder: TempDir,
}

impl Spark {
    pub fn start() -> Result<Self> {
        static CLASS_PATH: Mutex<Option<String>> = Mutex::new(None);
        let folder = tempfile::tempdir()?;
        // As Spark's own start script does.
        let opened =
            ["java.lang", "java.lang.invoke", "java.net", "java.nio", "java.util", "sun.nio.ch", "sun.util.calendar"];
        let mut options = opened.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")).to_vec();
        options.extend([
            "-Xmx3g".into(),
            "-Duser.timezone=UTC".into(),
            format!("-Djava.io.tmpdir={}", folder.path().display()),
        ]);
        let mut java = java_from("hudi", &CLASS_PATH, &options, "Spark")?;
        java.env("SPARK_LOCAL_IP", "127.0.0.1").current_dir(&folder).stderr(File::create(folder.path().join("log"))?);
        let mut process = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self { answers: BufReader::new(process.stdout.take().expect("it is piped")), process, folder })
    }

    pub fn sql(&mut self, sql: &str) -> Result<Vec<Value>> {
        writeln!(self.process.stdin.as_ref().expect("it is piped"), "{}", sql.replace('\n', " "))?;
        let (mut line, log) =
            (String::new(), || fs::read_to_string(self.folder.path().join("log")).unwrap_or_default());
        self.answers.read_line(&mut line)?;
        match serde_json::from_str(&line).with_context(log)? {
            Value::Array(rows) => Ok(rows),
            error => bail!(
                "{sql}: {error}\n{}",
                Vec::from_iter(log().lines().filter(|own| own.contains("Exception") && !own.contains("\tat ")))
                    .join("\n")
            ),
        }
    }

    /// Of the table as it is now, with none of Hudi's own columns.
    pub fn rows(&mut self, table: &Hudi) -> Result<Vec<Value>> {
        self.select("*", table, "").map(without_meta_columns)
    }

    /// `rest` follows the `FROM`.
    pub fn select(&mut self, columns: &str, table: &Hudi, rest: &str) -> Result<Vec<Value>> {
        self.sql(&format!("CREATE OR REPLACE TEMPORARY VIEW snapshot USING hudi OPTIONS (path '{}')", table.path))?;
        self.sql(&format!("SELECT {columns} FROM snapshot {rest}"))
    }

    /// By an incremental query from the table's start.
    pub fn changes(&mut self, columns: &str, table: &Hudi) -> Result<Vec<Value>> {
        self.sql(&format!("SELECT {columns} FROM hudi_table_changes('{}', 'latest_state', 'earliest')", table.path))
    }
}

pub fn without_meta_columns(mut rows: Vec<Value>) -> Vec<Value> {
    rows.iter_mut().flat_map(Value::as_object_mut).for_each(|row| row.retain(|name, _| !name.starts_with("_hoodie_")));
    rows
}

impl Drop for Spark {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
