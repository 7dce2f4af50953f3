//! `weir try --sample`.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde_json::json;
use weir_rig::{
    kafka::{self, Record},
    proxy::Verdict,
    tools,
};

use crate::job::{INIT_PRODUCER_ID, Job, KAFKA, OFFSET_COMMIT, PRODUCE, assert_mentions};

#[test]
fn a_sample_is_the_latest_committed_records_with_live_tables_and_leaves_no_trace() -> Result<()> {
    let mut job = Job::new(3, json!([{"id": "row", "plugin": "lookup", "config": {"table": "row", "by": "$key"}}]))?;
    job.pipeline["tables"] = json!({"row": {"key": "row:{}"}});
    job.redis.query::<()>(&["SET", "row:k", "R"])?;
    let record = |partition, n: i64| Record {
        key: Some(b"k".into()),
        timestamp: Some(1_767_225_600_000 + n),
        ..Record::new(partition, json!({"n": n}))
    };
    KAFKA.write(&job.input, (0..10).map(|n| record(0, n * 2)).chain([record(1, 15), Record::new(1, "{")]))?;
    let open = KAFKA.transaction(&format!("{}.writer", job.name))?;
    kafka::send(&open, &job.input, [record(0, 99)])?;

    let asked = Arc::new(Mutex::new(Vec::new()));
    let seen = asked.clone();
    let _rule = job.intercept(move |api, _| {
        seen.lock().expect("no holder panics").push(api);
        Verdict::Pass
    });
    job.command(&[])?;
    let said = tools::run(job.weir().args(["try", "pipeline.yaml", "--sample", "5"]))?;
    let results: String = [14, 15, 16, 18].map(|n| format!("{{\"n\":{n},\"row\":\"R\"}}\n")).concat();
    assert_mentions(&said, &[&results, &format!(r#""source":"{}:1@1""#, job.input), "5 read"]);

    let asked = asked.lock().expect("no holder panics");
    assert!(!asked.is_empty() && !asked.iter().any(|api| [PRODUCE, OFFSET_COMMIT, INIT_PRODUCER_ID].contains(api)));
    assert_eq!((KAFKA.partitions(&job.output)?, job.redis.query::<u32>(&["DBSIZE"])?), (0, 1));
    assert!(!job.path("weir-state").exists());
    Ok(())
}
