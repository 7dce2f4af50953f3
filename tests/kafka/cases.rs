use std::{collections::HashMap, fs};

use anyhow::Result;
use serde_json::{json, value::RawValue};
use weir_rig::{cases::Case, weir::Weir};

use crate::job::Job;

/// Among them: daylight saving, session gaps, times before 1970, lateness, TTLs, missing keys and large numbers.
#[test]
#[ignore = "slow: ./x test --all"]
fn every_case_gives_its_expected_files_through_kafka_with_a_restart() -> Result<()> {
    for case in Case::all()? {
        let job = Job::new(1, json!([]))?;
        for (_, file) in case.tables() {
            for (key, row) in serde_json::from_slice::<HashMap<String, Box<RawValue>>>(&fs::read(file)?)? {
                job.redis.query::<()>(&["SET", &format!("product:{key}"), row.get()])?;
            }
        }
        let pipeline = fs::read_to_string(case.folder.join("pipeline.yaml"))?
            .replace("name: case", &format!("name: {}", job.name))
            .replace("[input]", &job.input)
            .replace("topic: output", &format!("topic: {}", job.output));
        let input = case.lines("input.jsonl");
        let (first, rest) = input.split_at(input.len() / 2);
        for (records, flag) in [(first, "--until-end"), (rest, "--drain")] {
            job.write(0, records)?;
            let mut command = job.command(&[flag])?;
            fs::write(job.path("pipeline.yaml"), &pipeline)?;
            Weir::start(&mut command)?.succeeds()?;
        }

        assert_eq!(job.results()?, case.lines("expected.jsonl"), "{}", case.name());
        let mut dead_letters = Vec::new();
        for dead in job.dead_letters()? {
            let offset: usize = dead.header("__connect.errors.offset").unwrap_or_default().parse()?;
            assert_eq!(dead.text(), input[offset], "{}", case.name());
            dead_letters.push(format!("{} {}", offset + 1, dead.header("weir.reason").unwrap_or_default()));
        }
        assert_eq!(dead_letters, case.lines("dead-letters.txt"), "{}", case.name());
    }
    Ok(())
}
