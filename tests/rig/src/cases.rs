//! The folders in `tests/cases`. Each has a `pipeline.yaml`, an `input.jsonl` and an `expected.jsonl`. It may
//! have `dead-letters.txt`, with a line number and a reason on each line, and a table `NAME.json`.

use std::{fs, path::PathBuf};

use anyhow::Result;

use crate::root;

pub struct Case {
    pub folder: PathBuf,
}

impl Case {
    pub fn all() -> Result<Vec<Self>> {
        let folders = root().join("tests/cases").read_dir()?.map(|entry| Ok(Self { folder: entry?.path() }));
        folders.collect()
    }

    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().display().to_string()
    }

    /// No lines if there is no such file.
    pub fn lines(&self, file: &str) -> Vec<String> {
        fs::read_to_string(self.folder.join(file)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// The name and the file of each table.
    pub fn tables(&self) -> impl Iterator<Item = (String, PathBuf)> {
        let files = self.folder.read_dir().into_iter().flatten().flatten();
        files.filter_map(|file| Some((file.file_name().to_str()?.strip_suffix(".json")?.to_owned(), file.path())))
    }
}
