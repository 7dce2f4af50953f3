//! What a host tells of its pipelines: status, state, samples, the log and metrics.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    process::{Command, Stdio},
};

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{http, kafka, kafka::Record, root, tools, wait_for, weir::Weir};

use super::{Host, column, dedup, total};
use crate::job::{Job, KAFKA, assert_mentions};

fn says(host: &Host, job: &Job, words: &[&str]) -> Result<()> {
    let said = || host.ask(&["status", &job.name]);
    let waited = wait_for("the words", || said().map(|said| words.iter().all(|own| said.contains(own)).then_some(())));
    waited.or_else(|_| said().map(|said| assert_mentions(&said, words)))
}

#[test]
fn status_says_why_there_is_no_output() -> Result<()> {
    let filter = json!({"id": "big", "plugin": "filter", "config": {"where": "n > 1"}});
    let lookup = json!({"id": "row", "plugin": "lookup", "config": {"table": "row", "by": "n"}});
    let window = json!({"id": "sums", "plugin": "window", "config": {"tumbling": "1h", "aggregates": {"n": "count"}}});
    let mut job = Job::new(2, json!([filter, lookup, window]))?;
    job.pipeline["tables"] = json!({"row": {"key": "row:{}"}});
    job.pipeline["dead_letters"] = json!({"tolerate": "all"});
    let host = Host::running(&job, &[])?;
    says(&host, &job, &["No output", "No record has come from", &job.input])?;

    let producer = KAFKA.transaction(&job.name)?;
    kafka::send(&producer, &job.input, [Record::new(0, "not JSON")])?;
    says(&host, &job, &[&format!("{}:0 has records that cannot be read", job.input), "transaction open"])?;
    rdkafka::producer::Producer::commit_transaction(&producer, kafka::WAIT)?;
    says(&host, &job, &["The source made dead letters of all 1 records (1 decode)", "weir dlq"])?;
    job.write(0, [json!({"n": 1})])?;
    says(&host, &job, &["`big` has taken 1 records and let none out"])?;
    job.write(0, [json!({"n": 2})])?;
    says(&host, &job, &["waiting for the table `row`", "Load the table"])?;
    job.redis.query::<()>(&["SET", "row:2", "x"])?;
    says(
        &host,
        &job,
        &["`sums` has taken 1 records", &format!("it waits for {}:1, which has had no record", job.input)],
    )?;
    job.write(1, [json!({"n": 2})])?;
    says(&host, &job, &[&format!("held back by {}:0", job.input), "STAGE", "PARTITION"])?;
    host.ask(&["pause", &job.name])?;
    says(&host, &job, &["It is paused", "weir resume"])?;

    let mut watching = Weir::start(&mut host.client(&["status", "--watch"]))?;
    watching.until_logged("PAUSED")?;
    host.ask(&["resume", &job.name])?;
    watching.until_logged("RUNNING")
}

#[test]
fn one_keys_state_is_shown_live_or_from_a_savepoint() -> Result<()> {
    let top = json!({"id": "top", "plugin": "dedup", "key": ["k", "id"], "config": {"ttl": "1d"}});
    let (job, order) = (Job::new(1, json!([top, total()]))?, |id, k: Value| json!({"id": id, "k": k, "amount": 2}));
    job.write(0, (0..200).map(|id| order(id, json!(id % 50 - 1))).chain([order(0, json!("a/b&c=ü"))]))?;
    let (host, name) = (Host::running(&job, &[])?, &*job.name);
    let saved = host.json(&["savepoint", name])?;
    job.write(0, [order(200, json!(-1))])?;
    host.catch_up(&job)?;
    let amount = |arguments: &[&str]| {
        anyhow::Ok(column(&host.json(&[&["state", name, "total"], arguments].concat())?["entries"], "/value/amount/0"))
    };
    assert_eq!([amount(&["-1"])?, amount(&["a/b&c=ü"])?, amount(&["50"])?], [json!([10]), json!([2]), json!([])]);
    for savepoint in ["id", "path"].map(|part| saved[part].as_str().unwrap_or_default()) {
        assert_eq!(amount(&["-1", "--savepoint", savepoint])?, json!([8]));
    }
    assert!(host.json(&["state", name, "top", "2", "3"])?["entries"][0]["expires"].is_string());
    host.refuses(&["state", name, "top", "2"], &["is [k, id]"])?;
    host.refuses(&["state", name, "totl", "2"], &["did you mean `total`"])?;
    host.weir.stop()?;
    assert_mentions(&tools::run(job.weir().args(["state", name, "total", "-1"]))?, &["totals", r#""amount":[10,0]"#]);
    Ok(())
}

#[test]
fn maps_and_lists_are_shown_as_a_model_has_them_and_a_plugins_log_is_no_flood() -> Result<()> {
    let job = Job::new(1, json!([{"id": "basket", "plugin": "basket", "key": "k"}]))?;
    let (host, mut random) = (Host::running(&job, &[])?, fastrand::Rng::with_seed(3));
    let mut model = vec![(BTreeMap::new(), Vec::new()); 12];
    for _ in 0..6 {
        let changes = (0..400).map(|_| {
            let (key, item, count) = (random.usize(..12), "ab".repeat(random.usize(..6)), random.u32(..3));
            model[key].0.insert(item.clone(), count);
            model[key].1.push(item.clone());
            json!({"k": (key > 0).then_some(key), "item": item, "count": count})
        });
        job.write(0, changes)?;
        host.catch_up(&job)?;
    }
    for (key, (counts, history)) in model.iter().enumerate() {
        let counts = counts.iter().filter(|&(_, &count)| count > 0).map(|(item, count)| json!(["counts", item, count]));
        let expected = counts.chain(history.iter().enumerate().map(|(place, item)| json!(["history", place, item])));
        let shown = host.json(&["state", &job.name, "basket", &json!((key > 0).then_some(key)).to_string()])?;
        let shown = shown["entries"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|own| json!([own["state"], own["item"], own["value"]]));
        assert_eq!(Value::from_iter(shown), Value::from_iter(expected), "{key}");
    }
    let lines = host.get(&format!("/pipelines/{}/log", job.name))?.to_string();
    assert_eq!(
        (lines.matches(r#""operator":"basket""#).count(), host.weir.log().matches(" basket: ").count()),
        (100, 100)
    );
    assert_mentions(&lines, &["more lines like this are left out", "is running"]);
    Ok(())
}

#[test]
fn a_sample_shows_records_before_and_after_and_changes_none() -> Result<()> {
    let job = Job::new(1, json!([dedup("id"), total()]))?;
    let (host, path) = (Host::running(&job, &[])?, format!("/pipelines/{}/sample", job.name));
    assert_eq!(host.get(&path)?, json!([]));
    let order = r#"{"id":1,"k":1,"amount":5}"#;
    job.write(0, [order, order, "{}"])?;
    host.catch_up(&job)?;
    let sample = host.get(&path)?;
    let of = |id: &str| {
        Value::from_iter(sample.as_array().into_iter().flatten().filter(|own| own["operator"] == id).cloned())
    };
    let totalled = r#"{"id":1,"k":1,"amount":5,"running":{"total":5}}"#;
    assert_eq!(column(&of("unique"), "/after/value"), json!([null, null, order]));
    assert_mentions(&of("unique")[0]["dead_letter"].to_string(), &["rejected"]);
    assert_eq!(
        [column(&of("total"), "/before/value"), column(&of("total"), "/after/value")],
        [json!([order]), json!([totalled])]
    );
    assert_eq!(job.results()?, [totalled]);
    Ok(())
}

#[test]
fn the_log_has_no_record_contents_and_a_terminal_gets_no_commands() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    job.pipeline["dead_letters"] = json!({"tolerate": "none"});
    let host = Host::running(&job, &[])?;
    job.write(0, ["card 4111 \x1b[2J\u{9b}2J\nERROR forged"])?;
    assert_mentions(&host.until_state(&job.name, "FAILED")?["error"].to_string(), &["card 4111"]);
    let shown = host.ask(&["status", &job.name])?;
    assert!(shown.contains("card 4111") && !shown.contains(['\x1b', '\u{9b}']), "{shown}");
    let log = host.weir.log() + &host.get(&format!("/pipelines/{}/log", job.name))?.to_string();
    assert!(log.contains("it has failed") && log.contains("source.format") && !log.contains("4111"), "{log}");
    Ok(())
}

#[test]
fn a_file_that_is_edited_from_its_masked_text_keeps_its_passwords() -> Result<()> {
    let mut job = Job::new(1, json!([]))?;
    job.redis.query::<()>(&["ACL", "SETUSER", "reader", "on", ">hunter2", "~*", "+@all"])?;
    job.pipeline["tables"] =
        json!({"row": {"key": "row:{}", "redis": format!("redis://reader:hunter2@127.0.0.1:{}", job.redis.port)}});
    let (host, path) = (Host::running(&job, &[])?, format!("/pipelines/{}", job.name));
    let shown = host.get(&format!("{path}/file"))?["file"].as_str().unwrap_or_default().to_owned();
    assert!(shown.contains("reader:***@"), "{shown}");
    assert_eq!(
        host.call(&format!("PUT {path}"), json!({"file": shown.replace("50ms", "60ms")}))?.body["outcome"],
        "restarted"
    );
    let moved = host.call(&format!("PUT {path}"), json!({"file": shown.replace("127.0.0.1", "localhost")}))?;
    assert_mentions(&moved.body.to_string(), &["write the password again"]);
    assert!(fs::read_to_string(job.path(&format!("weir-state/@serve/{}.json", job.name)))?.contains("hunter2"));
    Ok(())
}

fn scrape(url: &str) -> Result<String> {
    let text = http::call(url, "GET /metrics", &Value::Null)?.body.as_str().unwrap_or_default().to_owned();
    let mut promtool = Command::new(tools::promtool()?).args(["check", "metrics"]).stdin(Stdio::piped()).spawn()?;
    promtool.stdin.take().expect("it is piped").write_all(text.as_bytes())?;
    assert!(promtool.wait()?.success(), "{text}");
    Ok(text)
}

#[test]
fn promtool_accepts_the_metrics_and_the_rules_and_dashboard_use_only_those() -> Result<()> {
    let job = Job::new(
        1,
        json!([dedup("id"), {"id": "odd", "plugin": "running-total", "key": "id", "config": {"ttl": "1d"}}]),
    )?;
    fs::create_dir(job.path("own"))?;
    fs::write(job.path("own/running-total.wasm"), weir_rig::plugins::with_version("running-total", "\"\\\n}{")?)?;
    job.write(0, [json!({"id": 1, "amount": 1}), json!({"id": 1, "amount": 1}), json!({})])?;
    let host = Host::running(&job, &["--plugins=own"])?;
    let (metrics, of) = (scrape(&host.url)?, format!("{{pipeline=\"{}\"", job.name));
    for line in [
        format!("weir_pipeline_state{of},state=\"running\"}} 1"),
        format!("weir_records_read_total{of}}} 3"),
        format!("weir_records_written_total{of}}} 1"),
        format!("weir_dead_letters_total{of},reason=\"rejected\"}} 1"),
        format!("weir_operator_records_removed_total{of},operator=\"unique\"}} 1"),
        format!("weir_partition_lag_records{of},topic=\"{}\",partition=\"0\"}} 0", job.input),
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line}\n{metrics}");
    }

    let dashboard: Value = serde_json::from_slice(&fs::read(root().join("deploy/grafana-dashboard.json"))?)?;
    let panels = dashboard["panels"].as_array().into_iter().flatten();
    let queries =
        panels.flat_map(|panel| panel["targets"].as_array().into_iter().flatten()).flat_map(|own| own["expr"].as_str());
    let rules = queries
        .enumerate()
        .map(|(index, query)| json!({"record": format!("q{index}"), "expr": query.replace("$__rate_interval", "1m")}));
    fs::write(
        job.path("queries.yaml"),
        json!({"groups": [{"name": "all", "rules": Value::from_iter(rules)}]}).to_string(),
    )?;
    let promtool = || anyhow::Ok(Command::new(tools::promtool()?));
    for file in [job.path("queries.yaml"), root().join("deploy/prometheus-rules.yaml")] {
        tools::run(promtool()?.args(["check", "rules"]).arg(&file))?;
        let text = fs::read_to_string(file)?;
        let names: Vec<_> = text
            .split(|own: char| !own.is_alphanumeric() && own != '_')
            .filter(|word| word.starts_with("weir_"))
            .collect();
        assert!(names.len() > 8 && names.iter().all(|name| metrics.contains(&format!("\n{name}{{"))), "{names:?}");
    }
    tools::run(promtool()?.args(["test", "rules"]).arg(root().join("tests/kafka/serve/alerts.yaml"))).map(drop)
}

#[test]
fn a_run_can_serve_metrics_and_probes() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    job.write(0, [1, 2])?;
    let mut weir = job.running(&["--listen=127.0.0.1:0"])?;
    let url = weir.url()?;
    job.catch_up(&mut weir)?;
    assert_mentions(
        &scrape(&url)?,
        &[&format!("weir_records_written_total{{pipeline=\"{}\"}} 2", job.name), "process_resident_memory_bytes"],
    );
    let status = |path| anyhow::Ok(http::call(&url, &format!("GET {path}"), &Value::Null)?.status);
    assert_eq!([status("/health/ready")?, status("/health/live")?, status("/pipelines")?], [200, 200, 404]);
    Ok(())
}
