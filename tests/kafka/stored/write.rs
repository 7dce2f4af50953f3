//! Makes fixtures of what this build stores.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde_json::json;
use weir_core::checkpoint::MANIFEST_FORMAT;
use weir_rig::{root, tools};

use super::{
    files::{self, stored},
    fixture::{Fixture, INPUTS, Start, lines},
    resume::assert_goes_on,
    servers::{self, COMMIT},
    tasks::{TASKS, Tasks},
};
use crate::{
    job::{Job, KAFKA},
    serve::Host,
    tables::commits::crash_owing,
};

fn write(pipeline: &str, base: &Path) -> Result<Fixture> {
    let mut job = Job::new(1, json!([]))?;
    job.rename("stored");
    let text = fs::read_to_string(stored().join(pipeline).join("pipeline.yaml"))?;
    job.pipeline = serde_saphyr::from_str(&text.replace("NAME", &job.name).replace("INPUT", &job.input))?;
    fs::create_dir(job.path("lake"))?;
    let [before, owed, after] = INPUTS.map(|file| lines(pipeline, file));
    job.write(0, before)?;
    let is_divided = job.pipeline.get("tasks").is_some();
    if is_divided {
        job.run_to_end()?;
    } else if owed.is_empty() {
        Host::running(&job, &[])?.weir.stop()?;
    } else {
        job.run_to_end()?;
        crash_owing(&job, || job.write(0, owed))?;
    }
    tools::run(job.weir().args(["savepoint", &job.name, "--to=savepoint"]))?;
    let tasks = is_divided.then(|| Tasks::capture(&job, after)).transpose()?;

    let (mut files, name) = (files::read(job.folder.path())?, format!("{pipeline}/format-{MANIFEST_FORMAT}"));
    files.retain(|path, _| path != "pipeline.yaml" && !path.ends_with("@serve/address"));
    files.extend(servers::capture(&job)?);
    files.extend(tasks.map(|tasks| serde_json::to_vec(&tasks)).transpose()?.map(|json| (TASKS.into(), json)));
    files::pack(files, base, &name)?;
    KAFKA.delete_topic(&job.input)?;
    Fixture::below(base, &name)
}

#[test]
#[ignore = "slow: ./x test --all"]
fn new_fixtures_go_on_and_their_output_needs_the_state_of_each_operator() -> Result<()> {
    for pipeline in ["tasks", "aggregates", "appends", "upserts", "windows"] {
        let fixture = write(pipeline, &root().join("target/stored"))?;
        [Start::Checkpoint, Start::Savepoint].into_iter().try_for_each(|start| assert_goes_on(&fixture, start))?;
        if fixture.tasks()?.is_some() {
            // Its state is in the tasks' manifests.
            continue;
        }

        let last = format!("/manifests/{}.json", fixture.json(COMMIT)?["checkpoint"].as_str().context("no id")?);
        let path = fixture.files.keys().find(|path| path.ends_with(&last)).context("no manifest")?;
        for operator in fixture.json(path)?["operators"].as_array().context("no operators")? {
            let mut forgetful = fixture.clone();
            forgetful.replace(path, &operator["shards"].to_string(), "{}")?;
            let job = forgetful.install(Start::Checkpoint)?;
            job.start(&["--drain"])?.succeeds()?;
            assert_ne!(job.results()?, lines(pipeline, "expected.jsonl"), "{pipeline}: {}", operator["id"]);
        }
    }
    Ok(())
}
