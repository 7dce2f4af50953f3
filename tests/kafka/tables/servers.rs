//! Catalogs and stores that are servers, and a year of flights.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{
        Arc, Barrier,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{
    hudi::{Hudi, Spark},
    kafka::Record,
    lake::{self, Hdfs, Lake, RestCatalog, S3, Table},
    postgres::Postgres,
    proxy::{Verdict, contains},
    tools,
};

use super::{by_id, columns::every_type, ids, job, kill_at_random, messages, upserts::Model, write_ids};
use crate::{
    job::{Job, KAFKA, Ledger, assert_mentions},
    serve::Host,
};

#[test]
#[ignore = "slow: ./x test --all"]
fn a_years_flights_land_once_each_in_both_formats_through_twenty_kills() -> Result<()> {
    let dedup = json!({"id": "unique", "plugin": "dedup", "key": ["carrier", "flight", "origin", "scheduled"], "config": {"ttl": "2d"}});
    let (mut job, flights, mut random) =
        (Job::new(3, json!([dedup]))?, lake::flights()?, fastrand::Rng::with_seed(2013));
    let lake = Lake::in_folder(&job.path("lake"));
    job.pipeline["source"]["time"] = json!({"field": "scheduled", "delay": "1h"});
    let (hudi, by) = (Hudi::at(&job.path("flights")), |fields: Value| json!({"partition_by": fields}));
    job.pipeline["sinks"] =
        json!([lake.sink(by(json!(["month(scheduled)", "origin"]))), hudi.sink(by(json!("origin")))]);
    // One in fifty comes again, a little later.
    let (flights, mut stream) = (Vec::from_iter(flights.lines()), Vec::new());
    for index in 0..flights.len() {
        let repeat = (random.u8(..50) == 0).then(|| flights[index.saturating_sub(random.usize(..150))]);
        stream.extend([flights[index]].into_iter().chain(repeat).map(|flight| Record::new(index as i32 % 3, flight)));
    }
    for part in stream.chunks(stream.len().div_ceil(20)) {
        kill_at_random(&job, &mut random, || KAFKA.write(&job.input, part.to_vec()))?;
    }
    job.run_to_end()?;
    let sorted = |rows: Vec<Value>| {
        let columns = ["carrier", "flight", "origin", "scheduled", "tailnum", "dest", "dep_delay", "distance"];
        let mut rows: Vec<_> = rows.iter().map(|row| columns.map(|column| row[column].to_string()).join(" ")).collect();
        rows.sort();
        rows
    };
    let expected = sorted(flights.into_iter().map(serde_json::from_str).collect::<Result<_, _>>()?);
    let mut spark = Spark::start()?;
    let time = "date_format(scheduled, \"yyyy-MM-dd'T'HH:mm:ss'Z'\") AS scheduled";
    let columns = format!("carrier, flight, origin, {time}, tailnum, dest, dep_delay, distance");
    for (reader, rows) in [
        ("pyiceberg", sorted(lake.rows()?)),
        ("Hudi's snapshot", sorted(hudi.rows()?)),
        ("Hudi's increments", sorted(hudi.increments()?)),
        ("Spark's snapshot", sorted(spark.select(&columns, &hudi, "")?)),
        ("Spark's increments", sorted(spark.changes(&columns, &hudi)?)),
    ] {
        let differs = rows.iter().zip(&expected).find(|(row, expected)| row != expected);
        assert_eq!((rows.len(), expected.len(), differs), (336_776, 336_776, None), "{reader}");
    }
    assert_eq!(messages(&job)?, [""; 0]);
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_rest_catalog_takes_each_commit_once_though_answers_are_lost_it_is_away_or_a_zombie_commits() -> Result<()> {
    let (rest, (mut job, _)) = (RestCatalog::start()?, job(json!({}))?);
    job.pipeline["sinks"] = rest.through_proxy().sink(json!({}));
    job.pipeline["sinks"]["iceberg"]["catalog"]["credential"] = "weir:hunter2-secret".into();
    job.variables.push(("WEIR_ALLOW_LOCATION", std::env::temp_dir().display().to_string()));
    let mut host = Host::start(&job, &[])?;
    host.apply(&job, &[])?;
    let once = |verdict: Box<dyn Fn() -> Verdict + Send + Sync>| {
        let is_armed = AtomicBool::new(true);
        rest.proxy.rule(move |request| {
            if contains(request, "add-snapshot") && is_armed.swap(false, SeqCst) { verdict() } else { Verdict::Pass }
        })
    };
    let lost_answer = once(Box::new(|| Verdict::LoseReply(Box::new(|| ()))));
    write_ids(&job, 0..10)?;
    host.weir.until_logged("waiting to commit to the table shop.orders")?;
    job.catch_up(&mut host.weir)?;
    drop(lost_answer);

    let away = rest.proxy.rule(|_| Verdict::LoseRequest);
    write_ids(&job, 10..20)?;
    let status = host.until_state(&job.name, "RESTARTING")?;
    assert_mentions(
        &status["error"].to_string(),
        &["the table shop.orders", &format!("the catalog http://{}", rest.proxy.address)],
    );
    rest.lake.ask("append", json!([{"id": -1}]))?;
    drop(away);
    job.write(0, [json!({"id": 20, "new": {"field": 1}})])?;
    host.until(&job.name, |status| status["state"] == "RUNNING" && status["read"] == 21)?;
    let shown = host.get(&format!("/connectors/{}/config", job.name))?.to_string() + &host.weir.stop()?;
    let stored =
        tools::run(std::process::Command::new("grep").args(["-rl", "-e", "hunter2"]).arg(job.path("weir-state")))?;
    assert!(!shown.contains("hunter2") && stored.lines().all(|file| file.contains("@serve")), "{shown}\n{stored}");

    // A host stalls with its commit on the wire, and that arrives after its successor's.
    let (zombie, meeting) = (job.running(&[])?, Arc::new(Barrier::new(2)));
    let stalled = meeting.clone();
    let _stall = once(Box::new(move || {
        stalled.wait();
        stalled.wait();
        Verdict::Pass
    }));
    write_ids(&job, 21..30)?;
    meeting.wait();
    let mut successor = job.running(&[])?;
    write_ids(&job, 30..40)?;
    job.catch_up(&mut successor)?;
    meeting.wait();
    assert_mentions(&zombie.fails()?, &["another host has taken this pipeline over"]);
    write_ids(&job, 40..50)?;
    job.catch_up(&mut successor)?;
    assert_eq!(
        (ids(rest.lake.rows()?), ids(rest.lake.java("rows")?)),
        (Vec::from_iter(-1..50), Vec::from_iter(-1..50))
    );
    rest.lake.ask("drop", Value::Null)?;
    write_ids(&job, 50..51)?;
    assert_mentions(&successor.fails()?, &["has been dropped"]);
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn java_reads_every_type_in_every_format_and_merged_manifests() -> Result<()> {
    let rest = RestCatalog::start()?;
    for version in 1..=3 {
        let ((mut settings, mut rows), (mut job, _)) = (every_type(), job(json!({}))?);
        settings["properties"] = json!({"format-version": version});
        if version == 3 {
            settings["schema"]["fine"] = "timestamptz_ns".into();
            rows.iter_mut().for_each(|row| row["fine"] = "2027-01-02T10:00:00.123456789Z".into());
        }
        job.pipeline["sinks"] = rest.lake.sink(settings);
        let (mut weir, rows) = (job.running(&[])?, Vec::from_iter(rows.iter().cycle().take(12).cloned()));
        for row in &rows {
            job.write(0, [row])?;
            job.catch_up(&mut weir)?;
        }
        assert_eq!(by_id(rest.lake.java("rows")?), by_id(rows), "format {version}");
        rest.lake.ask("drop", Value::Null)?;
    }
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_rest_catalog_gets_a_namespace_within_another() -> Result<()> {
    let (rest, (mut job, _)) = (RestCatalog::start()?, job(json!({}))?);
    job.pipeline["sinks"] = rest.lake.sink(json!({}));
    job.pipeline["sinks"]["iceberg"]["table"] = "europe.shop.orders".into();
    for part in [0..5, 5..10] {
        write_ids(&job, part)?;
        job.run_to_end()?;
    }
    let rows = rest.lake.pyiceberg_on("europe.shop.orders", "rows", Value::Null)?;
    assert_eq!(ids(serde_json::from_value(rows)?), Vec::from_iter(0..10));
    Ok(())
}

/// Upserts through kills, with the state and a savepoint below this URL.
fn upsert_with_state_at(url: &str, variables: Vec<(&'static str, String)>, lake: &Lake) -> Result<Model> {
    let ((mut job, _), mut model, mut random) = (job(json!({}))?, Model::new(3), fastrand::Rng::with_seed(3));
    job.variables = [variables, vec![("WEIR_STATE", format!("{url}/state"))]].concat();
    job.pipeline["source"]["format"] = "debezium-json".into();
    job.pipeline["sinks"] = lake.sink(json!({"key": "id", "partition_by": "part"}));
    for _ in 0..3 {
        kill_at_random(&job, &mut random, || job.write(0, model.changes(1000)))?;
    }
    job.run_to_end()?;
    let savepoint = |words: &[&str]| tools::run(job.weir().arg("savepoint").args(words));
    let taken = savepoint(&[&job.name])?;
    assert!(taken.starts_with(&format!("{url}/state/{}/savepoints/", job.name)), "{taken}");
    assert_mentions(&savepoint(&["list", &job.name])?, &[taken.trim()]);
    job.write(0, model.changes(1000))?;
    job.start(&["--until-end", "--state", &format!("{url}/moved/"), "--from-savepoint", taken.trim()])?.succeeds()?;
    savepoint(&["delete", taken.trim()])?;
    assert!(savepoint(&["inspect", taken.trim()]).is_err_and(|error| error.to_string().contains("is not a savepoint")));
    assert_eq!(messages(&job)?, [""; 0]);
    Ok(model)
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_table_its_state_and_a_savepoint_are_on_hdfs() -> Result<()> {
    let (hdfs, folder) = (Hdfs::start()?, tempfile::tempdir()?);
    let mut lake = Lake::in_folder(folder.path());
    lake.catalog["warehouse"] = format!("{}/tables", hdfs.url).into();
    let model = upsert_with_state_at(&hdfs.url, Vec::new(), &lake)?;
    assert_eq!(by_id(lake.java("rows")?), model.rows());
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_table_its_state_and_a_savepoint_are_on_s3_with_the_catalog_in_postgres() -> Result<()> {
    let (s3, postgres) = (S3::start()?, Postgres::start()?);
    let uri = format!("postgresql+psycopg2://postgres@127.0.0.1:{}/postgres", postgres.port);
    let lake = s3.warehouse_for(Lake { catalog: json!({"type": "sql", "name": "lake", "uri": uri}) });
    let model = upsert_with_state_at("s3://lake", S3::variables(&s3.proxy.address), &lake)?;
    assert_eq!(by_id(lake.rows()?), model.rows());

    lake.ask("drop", Value::Null)?;

    let (mut job, _) = job(json!({}))?;
    job.pipeline["sinks"] = lake.sink(json!({"schema": {"id": "long"}}));
    job.variables.push(("WEIR_ALLOW_LOCATION", "s3://lake".into()));
    let host = Host::running(&job, &[])?;
    let away = s3.proxy.rule(|_| Verdict::LoseRequest);
    write_ids(&job, 0..10)?;
    assert_mentions(&host.until_state(&job.name, "RESTARTING")?["error"].to_string(), &["the table shop.orders"]);
    drop(away);
    host.until(&job.name, |status| status["state"] == "RUNNING" && status["read"] == 10)?;
    host.weir.stop()?;
    assert_eq!(ids(lake.rows()?), Vec::from_iter(0..10));

    job.pipeline["sinks"]["iceberg"]["catalog"]["s3.secret-access-key"] = "a-wrong-guess".into();
    assert!(!job.refuses(&["--until-end"], &["the table shop.orders", "403"])?.contains("a-wrong-guess"));
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_host_with_state_on_s3_makes_two_requests_a_checkpoint_and_waits_out_an_outage() -> Result<()> {
    let (s3, mut ledger) = (S3::start()?, Ledger::new()?);
    ledger.job.variables = [S3::variables(&s3.proxy.address), vec![("WEIR_STATE", "s3://lake/state".into())]].concat();
    ledger.job.pipeline["shards"] = 256.into();
    ledger.feed(2000)?;
    let (host, name) = (Host::running(&ledger.job, &[])?, ledger.job.name.clone());
    let sequence =
        || anyhow::Ok(host.status(&name)?["checkpoint"].as_str().unwrap_or_default()[11..].parse::<usize>()?);
    let (requests, before) = (Arc::new(AtomicUsize::new(0)), sequence()?);
    let counted = requests.clone();
    let _count = s3.proxy.rule(move |request| {
        counted.fetch_add(usize::from(contains(request, " HTTP/1.1\r\n")), SeqCst);
        Verdict::Pass
    });
    for _ in 0..20 {
        ledger.feed(500)?;
        host.until(&name, |status| {
            status["read"] == json!(KAFKA.ends(&ledger.job.input).unwrap_or_default().iter().sum::<i64>())
        })?;
    }
    // And one clean-up, if a minute has passed.
    let (requests, checkpoints) = (requests.load(SeqCst), sequence()? - before);
    assert!(checkpoints >= 20 && requests <= 2 * checkpoints + 8, "{requests} requests for {checkpoints} checkpoints");

    let away = s3.proxy.rule(|_| Verdict::LoseRequest);
    ledger.feed(500)?;
    assert_mentions(&host.until_state(&name, "RESTARTING")?["error"].to_string(), &["the state store s3://lake/state"]);
    // A claim whose answer is lost is not taken for another host's.
    let is_armed = AtomicBool::new(true);
    let _lost_claim =
        s3.proxy.rule(move |request| match request.starts_with(b"PUT") && contains(request, "/generations/") {
            true if is_armed.swap(false, SeqCst) => Verdict::LoseReply(Box::new(|| ())),
            _ => Verdict::Pass,
        });
    drop(away);
    host.until_state(&name, "RUNNING")?;
    drop(host);

    // Another host finds the pipeline in the store.
    ledger.feed(500)?;
    let mut host = Host::start(&ledger.job, &[])?;
    ledger.job.catch_up(&mut host.weir)?;
    ledger.assert_exactly_once("on S3")
}

#[test]
#[ignore = "slow: ./x test --all"]
fn of_two_hosts_on_one_object_store_the_later_has_the_pipelines_and_the_earlier_changes_nothing() -> Result<()> {
    let (s3, mut ledger) = (S3::start()?, Ledger::new()?);
    ledger.job.variables = [S3::variables(&s3.proxy.address), vec![("WEIR_STATE", "s3://lake/state".into())]].concat();
    ledger.feed(1000)?;
    let (earlier, name) = (Host::running(&ledger.job, &[])?, ledger.job.name.clone());
    // As on another machine, where the lock in the cache is not seen. It spells the store otherwise.
    let later = Host::start(&ledger.job, &["--state=s3a://lake/state"])?;
    assert_mentions(&earlier.until_state(&name, "FAILED")?["error"].to_string(), &["taken this pipeline over"]);
    for command in ["stop", "resume", "delete"] {
        earlier.refuses(&[command, &name], &["another `weir serve` has taken"])?;
    }
    ledger.feed(1000)?;
    later.catch_up(&ledger.job)?;
    later.weir.stop()?;
    ledger.assert_exactly_once("with two hosts")
}

/// No S3 server at hand lacks it, so this one is a stand-in: it has no listing, one answer to any read, and takes any write.
#[test]
fn a_store_that_ignores_create_if_absent_is_refused_by_name() -> Result<()> {
    let (listener, mut job) = (TcpListener::bind("127.0.0.1:0")?, Job::new(1, json!([]))?);
    job.variables = S3::variables(&listener.local_addr()?.to_string());
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let mut reader = BufReader::new(&connection);
            let head: Vec<_> =
                reader.by_ref().lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            _ = reader.read_exact(&mut vec![0; length.unwrap_or(0)]);
            let headers = "connection: close\r\netag: \"1\"\r\nlast-modified: Sat, 02 Jan 2027 10:00:00 GMT\r\ncontent-length: 19";
            _ = write!(connection, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n<ListBucketResult/>");
        }
    });
    job.refuses(&["--state", "s3://old/state"], &["the state store s3://old/state has no create-if-absent"])?;
    job.refuses(&["--state", "ftp://old/state"], &["no store for ftp://"]).map(drop)
}
