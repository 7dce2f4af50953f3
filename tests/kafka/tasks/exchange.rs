//! What crosses between tasks is what one task would have had.

use std::{collections::HashMap, fs, thread::sleep, time::Duration};

use anyhow::Result;
use rdkafka::{consumer::Consumer, producer::Producer};
use serde_json::{Value, json, value::RawValue};
use weir_rig::{
    cases::Case,
    debezium::{Capture, Converter, Database},
    kafka::{self, Record},
    wait_for,
    weir::Weir,
};

use super::{ledger, sorted};
use crate::{
    changes::on_capture,
    job::{Job, KAFKA, assert_mentions},
};

#[test]
fn tasks_lose_and_repeat_nothing_through_kills_and_trim_what_they_have_read() -> Result<()> {
    let (mut ledger, mut random) = (ledger(4)?, fastrand::Rng::with_seed(4));
    for _ in 0..4 {
        let weir = ledger.job.running(&[])?;
        ledger.feed(5000)?;
        sleep(Duration::from_millis(random.u64(..400)));
        drop(weir);
    }
    ledger.feed(1000)?;
    let log = ledger.job.run_to_end()?;
    assert_mentions(&log, &["is running, in 4 tasks", "reached the end"]);
    ledger.assert_exactly_once_by_key("after the kills")?;

    let (job, consumer) = (&ledger.job, KAFKA.consumer(&format!("connect-{}", ledger.job.name), "read_committed")?);
    let mut partitions = rdkafka::TopicPartitionList::new();
    partitions.add_partition_range(&job.input, 0, 2);
    let mirrored = consumer.committed_offsets(partitions, Duration::from_secs(10))?;
    assert_eq!(
        Vec::from_iter(mirrored.elements().iter().flat_map(|own| own.offset().to_raw())),
        KAFKA.ends(&job.input)?
    );
    assert!(KAFKA.ends(&format!("weir.{}.exchange", job.name))?.iter().all(|&end| end > 0));
    assert_eq!(KAFKA.read(&format!("weir.{}.exchange", job.name))?, []);
    Ok(())
}

/// Among them: lateness, sessions, stacked windows, lookups before a key, and records that a plugin makes.
#[test]
#[ignore = "slow: ./x test --all"]
fn every_case_with_a_key_gives_its_expected_files_in_three_tasks_and_then_two() -> Result<()> {
    for case in Case::all()? {
        let (job, text) = (Job::new(1, json!([]))?, fs::read_to_string(case.folder.join("pipeline.yaml"))?);
        if !text.split("operators:").nth(1).is_some_and(|operators| operators.contains(" key: ")) {
            continue;
        }
        for (_, file) in case.tables() {
            for (key, row) in serde_json::from_slice::<HashMap<String, Box<RawValue>>>(&fs::read(file)?)? {
                job.redis.query::<()>(&["SET", &format!("product:{key}"), row.get()])?;
            }
        }
        let pipeline = (text.replace("name: case", &format!("name: {}", job.name)).replace("[input]", &job.input))
            .replace("topic: output", &format!("topic: {}", job.output));
        let input = case.lines("input.jsonl");
        let (first, rest) = input.split_at(input.len() / 2);
        for (records, flag, tasks) in [(first, "--until-end", 3), (rest, "--drain", 2)] {
            job.write(0, records)?;
            let mut command = job.command(&[flag])?;
            fs::write(job.path("pipeline.yaml"), format!("{pipeline}\ntasks: {tasks}\n"))?;
            Weir::start(&mut command)?.succeeds()?;
        }
        assert_eq!(sorted(job.results()?), sorted(case.lines("expected.jsonl")), "{}", case.name());
        let line = |dead: &Record| {
            let offset = dead.header("__connect.errors.offset").and_then(|offset| offset.parse::<usize>().ok());
            assert_eq!(offset.map(|offset| &input[offset]), Some(&dead.text()), "{}", case.name());
            format!("{} {}", offset.unwrap_or_default() + 1, dead.header("weir.reason").unwrap_or_default())
        };
        assert_eq!(
            sorted(job.dead_letters()?.iter().map(line).collect()),
            sorted(case.lines("dead-letters.txt")),
            "{}",
            case.name()
        );
    }
    Ok(())
}

/// A derived schema grows with what its task has seen, so it is left out, and so are the nulls that it brings.
fn without_schema(text: String) -> String {
    fn prune(json: &mut Value) {
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(prune);
        }
    }
    let payload = text.parse::<Value>().ok().and_then(|mut json| Some(json.get_mut("payload")?.take()));
    payload.map_or(text, |mut payload| {
        prune(&mut payload);
        payload.to_string()
    })
}

/// Runs the job on its input with one task, and under another name with three. `format` is the sink's.
fn assert_as_on_one_task(job: &mut Job, format: Option<&str>) -> Result<usize> {
    let mut outcomes = Vec::new();
    for tasks in [1, 3] {
        job.rename(&tasks.to_string());
        job.pipeline["tasks"] = tasks.into();
        format.inspect(|&format| job.pipeline["sinks"][0]["kafka"]["format"] = format.into());
        job.start(&["--drain"])?.succeeds()?;
        let is_of_run = |name: &str| name.ends_with("connector.name") || name.ends_with("task.id");
        let shown = |mut record: Record| {
            record.headers.retain(|(name, _)| !is_of_run(name));
            format!(
                "{:?} {} {:?}",
                record.key.as_deref().map(String::from_utf8_lossy),
                without_schema(record.text()),
                record.headers
            )
        };
        let written = KAFKA.read(&job.output)?.into_iter().map(|record| (record.timestamp, shown(record)));
        outcomes.push((sorted(written.collect()), sorted(job.dead_letters()?.into_iter().map(shown).collect())));
    }
    assert_eq!(outcomes[0], outcomes[1]);
    Ok(outcomes[0].0.len())
}

#[test]
fn edits_keys_headers_and_dead_letters_cross_as_they_are() -> Result<()> {
    let steps =
        json!([{"copy": {"name": "$key"}}, {"set": {"$header.seen": "yes", "deep.tag": "t"}}, {"drop": ["secret"]}]);
    let mut job = Job::new(
        2,
        json!([
            {"id": "shape", "plugin": "transform", "config": {"steps": steps}},
            {"id": "unique", "plugin": "dedup", "key": ["$key", "deep.tag", "$header.seen", "n"], "config": {"ttl": "1d"}},
            {"id": "product", "plugin": "lookup", "config": {"table": "products", "by": "n", "into": "product"}},
            {"id": "total", "plugin": "running-total", "key": ["product.kind", "$offset", "$partition"], "config": {"ttl": "1d"}},
            {"id": "again", "plugin": "dedup", "key": ["running.total", "name"], "config": {"ttl": "1d"}},
        ]),
    )?;
    job.pipeline["tables"] = json!({"products": {"key": "product:{}"}});
    (0..40).try_for_each(|n| {
        job.redis.query::<()>(&["HSET", &format!("product:{n}"), "kind", &format!("k\"{}", n % 7)])
    })?;
    let record = |n: i32| {
        let amount = if n % 9 == 0 { json!("none") } else { json!(n) };
        let value = json!({"n": n % 50, "name": format!("né{}", n % 50), "secret": 1, "amount": amount});
        let headers = vec![("from".into(), Some(n.to_string().into())), ("empty".into(), None)];
        Record {
            headers,
            key: Some(b"old".into()),
            timestamp: Some(1_800_000_000 + i64::from(n)),
            ..Record::new(n % 2, value)
        }
    };
    KAFKA.write(&job.input, (0..200).map(record).chain([Record::new(0, "{broken")]))?;
    assert_eq!(assert_as_on_one_task(&mut job, None)?, 44);
    Ok(())
}

#[test]
fn a_change_stream_crosses_with_its_schemas_its_envelopes_and_its_changed_operations() -> Result<()> {
    let operators = json!([
        {"id": "some", "plugin": "filter", "config": {"where": "name <> 'changed'"}},
        {"id": "mark", "plugin": "transform", "config": {"steps": [{"copy": {"id": "big"}}]}},
        {"id": "newest", "plugin": "dedup", "key": "$key.id", "config": {"ttl": "1d"}},
    ]);
    for (converter, edits) in [(Converter::Json, true), (Converter::Avro, true), (Converter::Avro, false)] {
        let operators = if edits { operators.clone() } else { json!([operators[2]]) };
        let mut job = on_capture(&Capture::stored(Database::Postgres)?, converter, 1, operators)?;
        assert!(assert_as_on_one_task(&mut job, edits.then_some("debezium-json"))? > 5);
    }
    Ok(())
}

#[test]
fn a_window_waits_for_the_slowest_task_and_an_idle_one_holds_nothing_back() -> Result<()> {
    let config = json!({"tumbling": "10s", "aggregates": {"n": "count"}});
    let mut job = Job::new(2, json!([{"id": "count", "plugin": "window", "key": "k", "config": config}]))?;
    job.pipeline["source"]["time"] = json!({"field": "t", "unit": "s", "delay": "0s", "idle": "1h"});
    job.pipeline["tasks"] = 3.into();
    let at = |times: &'static [u32]| times.iter().flat_map(|t| (0..8).map(move |k| json!({"k": k, "t": t})));
    let mut weir = job.running(&[])?;
    job.write(0, at(&[1, 25]))?;
    job.write(1, at(&[2]))?;
    job.catch_up(&mut weir)?;
    sleep(Duration::from_secs(1));
    assert_eq!(job.results()?, [""; 0]);

    // It is late for the first partition, whatever the other has read, and in time for the second.
    job.write(0, at(&[3]))?;
    job.write(1, at(&[4, 12]))?;
    assert!(job.until_results(&mut weir, 8)?.iter().all(|result| result.ends_with(r#""n":3}"#)));
    weir.stop()?;
    assert_eq!(Vec::from_iter(job.reasons()?.into_iter().map(|(reason, _)| reason)), ["late"; 8]);

    job.pipeline["source"]["time"]["idle"] = "1s".into();
    job.until_results(&mut job.running(&[])?, 16).map(drop)
}

#[test]
fn a_source_that_is_partitioned_by_the_key_needs_no_exchange_and_a_false_claim_stops_it() -> Result<()> {
    let mut job =
        Job::new(4, json!([{"id": "total", "plugin": "running-total", "key": "k", "config": {"ttl": "forever"}}]))?;
    job.pipeline["source"]["partitioned_by"] = json!({"key": "k", "partitions": 5});
    job.refuses(&[], &["partitioned_by", "has 4 partitions, not 5"])?;
    job.pipeline["source"]["partitioned_by"] = json!({"key": "k", "partitions": 4, "partitioner": "crc32"});
    job.pipeline["tasks"] = 5.into();
    job.refuses(&[], &["there is work for at most 4"])?;

    // With no partition, librdkafka chooses one by the key.
    let keyed = |k: u32| Record { key: Some(k.to_string().into()), ..Record::new(-1, json!({"k": k, "amount": 1})) };
    for tasks in [3, 1, 4] {
        job.pipeline["tasks"] = tasks.into();
        KAFKA.write(&job.input, (0..20).map(keyed))?;
        job.run_to_end()?;
    }
    let totals =
        |total: u32| job.results().map(|all| all.iter().filter(|own| own.ends_with(&format!(":{total}}}}}"))).count());
    assert_eq!([totals(1)?, totals(2)?, totals(3)?], [20; 3]);
    assert_eq!(KAFKA.partitions(&format!("weir.{}.exchange", job.name))?, 0);
    let state = weir_rig::tools::run(job.weir().args(["state", &job.name, "total", "7"]))?;
    assert_mentions(&state, &["3"]);

    (0..2).try_for_each(|partition| job.write(partition, [json!({"k": "both", "amount": 1})]))?;
    job.refuses(&["--until-end"], &["`source.partitioned_by` does not hold", "belongs in partition"]).map(drop)
}

#[test]
fn a_record_that_a_plugin_fails_on_in_another_task_is_named_and_can_be_set_aside() -> Result<()> {
    let mut job =
        Job::new(1, json!([{"id": "total", "plugin": "running-total-v2", "key": "k", "config": {"ttl": "1d"}}]))?;
    job.pipeline["tasks"] = 4.into();
    job.write(0, (0..8).map(|k| json!({"k": k, "amount": 1})))?;
    job.run_to_end()?;
    // Whichever tasks their keys have.
    job.write(0, (0..4).map(|k| json!({"k": k, "amount": 1, "poison": true})))?;
    let mut flags = vec!["--until-end".to_owned()];
    for _ in 0..4 {
        let log = job.refuses(&Vec::from_iter(flags.iter().map(|flag| &**flag)), &["poisoned", "--dead-letter"])?;
        flags.push(format!("--dead-letter={}", log.trim_end().rsplit(' ').next().unwrap_or_default()));
    }
    job.start(&Vec::from_iter(flags.iter().map(|flag| &**flag)))?.succeeds()?;
    assert_eq!((job.results()?.len(), job.reasons()?.len()), (8, 4));
    Ok(())
}

#[test]
fn an_exchange_topic_that_has_lost_records_stops_the_pipeline_until_it_is_reset() -> Result<()> {
    let mut ledger = ledger(2)?;
    let (mut weir, exchange) = (ledger.job.running(&[])?, format!("weir.{}.exchange", ledger.job.name));
    // An open transaction hides what the tasks send each other from now on.
    let open = KAFKA.transaction(&format!("{exchange}-open"))?;
    kafka::send(&open, &exchange, [Record::new(0, "held"), Record::new(1, "held")])?;
    ledger.feed(100)?;
    ledger.job.catch_up(&mut weir)?;
    drop(weir);
    open.abort_transaction(Duration::from_secs(10))?;
    let (job, cut) = (&mut ledger.job, wait_for("its end", || Ok(KAFKA.ends(&exchange)?.first().copied()))?);

    let command = |job: &Job, arguments: &[&str]| Weir::start(job.weir().args(arguments).arg(&job.name));
    assert_mentions(&command(job, &["savepoint"])?.fails()?, &["records between its tasks"]);
    let key = std::mem::replace(&mut job.pipeline["operators"][0]["id"], "other".into());
    job.refuses(&["--drop-state=unique"], &["records between its tasks", "Run the earlier file"])?;
    job.pipeline["operators"][0]["id"] = key;
    KAFKA.delete_records(&exchange, 0, cut)?;
    job.refuses(&[], &[&format!("{exchange}:0 lacks records"), "reset the offsets"])?;

    command(job, &["offsets", "--reset", "--yes"])?.succeeds()?;
    let before = job.results()?.len();
    let log = job.run_to_end()?;
    assert_mentions(&log, &["100 read", &format!("= {} written", job.results()?.len() - before)]);
    Ok(())
}
