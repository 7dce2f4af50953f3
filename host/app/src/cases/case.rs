//! Finds cases, and reads their input.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use weir_core::{
    Millis,
    batch::Partition,
    format::Format,
    pipeline::{self, Pipeline},
};
use weir_engine::{
    Plan,
    offline::{Step, Version},
};

use crate::{
    files::PipelineFile,
    offline::{self, Lines, envelope, tables},
};

const INPUT: &str = "input.jsonl";
/// Of records whose event time is their Kafka timestamp, until the input gives one: 2026-01-01T00:00:00Z.
const FIRST_TIMESTAMP: Millis = 1_767_225_600_000;

pub struct Case {
    pub name: String,
    pub folder: PathBuf,
    pub file: PipelineFile,
    pub steps: Vec<Step>,
    /// How many steps come before its `$upgrade` line.
    pub upgrade_at: Option<usize>,
    /// The plugin's folder, which has the pipeline file and the tables that the case lacks.
    root: PathBuf,
}

impl Case {
    /// The folder itself if it has input, and then each folder in its `cases`.
    pub fn all(root: &Path) -> Result<Vec<Self>> {
        let mut folders = Vec::new();
        for entry in root.join("cases").read_dir().into_iter().flatten() {
            folders.extend(Some(entry?.path()).filter(|folder| folder.is_dir()));
        }
        folders.sort();
        let name = |folder: &Path| folder.file_name().unwrap_or_default().display().to_string();
        let own = root.join(INPUT).exists().then(|| (".".to_owned(), root.to_owned()));
        let all = own.into_iter().chain(folders.into_iter().map(|folder| (name(&folder), folder)));
        let cases = all.map(|(name, folder)| Self::read(name, folder, root)).collect::<Result<Vec<_>>>()?;
        ensure!(!cases.is_empty(), "{} has no case: expected {INPUT} there, or cases/NAME/{INPUT}", root.display());
        Ok(cases)
    }

    fn read(name: String, folder: PathBuf, root: &Path) -> Result<Self> {
        let file = PipelineFile::read(&find(&folder, root, "pipeline.yaml").unwrap_or(folder.join("pipeline.yaml")))?;
        let (steps, upgrade_at) = read_input(&file.pipeline, &folder.join(INPUT))?;
        Ok(Self { name, folder, file, steps, upgrade_at, root: root.to_owned() })
    }

    pub fn marks_upgrade(&self) -> bool {
        self.upgrade_at.is_some()
    }

    /// The pipeline for the earlier plugin, if that needs its own.
    pub fn old_file(&self) -> Result<Option<PipelineFile>> {
        find(&self.folder, &self.root, "old-pipeline.yaml").map(|path| PipelineFile::read(&path)).transpose()
    }

    pub fn partitions(&self) -> Arc<[Partition]> {
        offline::partitions(&self.file.pipeline, 0..self.file.pipeline.source.topics.len())
    }

    pub fn with_tables(&self, plan: Plan) -> Result<Version> {
        let lacking = |table: &pipeline::Table| {
            bail!("the pipeline looks up the table `{0}`: add {0}.json, a JSON object of key -> row", table.name)
        };
        tables::version(plan, |name| find(&self.folder, &self.root, &format!("{name}.json")), lacking)
    }
}

fn find(folder: &Path, root: &Path, name: &str) -> Option<PathBuf> {
    [folder, root].into_iter().map(|folder| folder.join(name)).find(|file| file.exists())
}

/// Every record gets a timestamp, so that all runs see the same.
fn read_input(pipeline: &Pipeline, path: &Path) -> Result<(Vec<Step>, Option<usize>)> {
    let (mut lines, mut line, now) =
        (Lines::open(path, pipeline.source.topics[0].format != Format::Raw)?, Vec::new(), weir_engine::now());
    let (mut steps, mut upgrade_at, mut given) = (Vec::new(), None, None);
    while lines.read(&mut line)? {
        let Some(mut step) = envelope::parse(pipeline, 0, lines.number, &line).with_context(|| lines.place())? else {
            ensure!(upgrade_at.replace(steps.len()).is_none(), "{}: a case has one upgrade at most", lines.place());
            continue;
        };
        if let Step::Record(record) = &mut step {
            let has_own_time = pipeline.source.topics[record.origin.partition as usize].time.field.is_some();
            given = record.timestamp.or(given);
            record.timestamp.get_or_insert(if has_own_time { now } else { given.unwrap_or(FIRST_TIMESTAMP) });
        }
        steps.push(step);
    }
    Ok((steps, upgrade_at))
}
