//! Tables in a real Redis.

use anyhow::Result;
use serde_json::json;
use weir_rig::redis::Redis;

use crate::job::Job;

fn looking_up(table: serde_json::Value) -> Result<Job> {
    let mut job = Job::new(1, json!([{"id": "row", "plugin": "lookup", "config": {"table": "row", "by": "k"}}]))?;
    job.pipeline["tables"] = json!({"row": table});
    Ok(job)
}

fn write(job: &Job, keys: &[&str]) -> Result<()> {
    job.write(0, keys.iter().map(|key| json!({"k": key})))
}

fn rows(job: &Job) -> Result<Vec<String>> {
    Ok(job
        .results()?
        .iter()
        .flat_map(|result| Some(result.split_once(r#""row":"#)?.1.strip_suffix('}')?.to_owned()))
        .collect())
}

#[test]
fn a_row_is_a_hash_a_json_string_or_plain_text() -> Result<()> {
    let job = looking_up(json!({"key": "t[1]:{}"}))?;
    job.redis.query::<()>(&["HSET", "t[1]:hash", "a", "1", "b", "\"q\""])?;
    job.redis.query::<()>(&[
        "MSET",
        "t[1]:json",
        "{\n \"a\": [1.10, \" \"]\n}",
        "t[1]:text",
        "007",
        "t[1]:half",
        "{oops",
    ])?;
    job.redis.query::<()>(&["RPUSH", "t[1]:list", "x"])?;
    write(&job, &["none"])?;
    job.run_to_end()?;
    write(&job, &["hash", "json", "text", "half", "list", "none\r\nFLUSHALL"])?;
    job.run_to_end()?;
    assert_eq!(
        rows(&job)?,
        ["null", r#"{"a":"1","b":"\"q\""}"#, r#"{"a":[1.10," "]}"#, r#""007""#, r#""{oops""#, "null"]
    );
    assert_eq!(job.reasons()?, [("rejected".into(), r#"{"k":"list"}"#.into())]);
    Ok(())
}

#[test]
fn a_row_that_is_added_later_is_found_soon_though_redis_does_not_say_so() -> Result<()> {
    let job = looking_up(json!({"key": "row:{}", "allow_empty": true}))?;
    job.redis.query::<()>(&["ACL", "SETUSER", "default", "-client|tracking"])?;
    let mut weir = job.running(&[])?;
    write(&job, &["a"])?;
    job.catch_up(&mut weir)?;
    job.redis.query::<()>(&["SET", "row:a", "new"])?;
    std::thread::sleep(std::time::Duration::from_millis(1100));
    write(&job, &["a"])?;
    job.catch_up(&mut weir)?;
    assert_eq!(rows(&job)?, ["null", "\"new\""]);
    Ok(())
}

#[test]
fn a_redis_that_is_empty_flushed_down_or_slow_is_waited_for_and_never_a_miss() -> Result<()> {
    // The pattern also fits Weir's own keys, which are no rows.
    let mut job = looking_up(json!({"key": "{}"}))?;
    let mut weir = job.running(&[])?;
    let mut waits = 0;
    let mut expect_wait = |job: &Job, weir: &mut weir_rig::weir::Weir, key| {
        waits += 1;
        write(job, &[key])?;
        weir_rig::wait_for("the wait", || {
            Ok((weir.log().matches("waiting for the table `row`").count() == waits).then_some(()))
        })
    };
    for key in ["empty", "flushed"] {
        expect_wait(&job, &mut weir, key)?;
        job.redis.query::<()>(&["SET", key, key])?;
        job.catch_up(&mut weir)?;
        job.redis.query::<()>(&["FLUSHALL"])?;
    }

    let port = std::mem::replace(&mut job.redis, Redis::start()?).port;
    expect_wait(&job, &mut weir, "down")?;
    job.redis = Redis::start_on(port)?;
    job.redis.query::<()>(&["MSET", "down", "down", "slow", "slow"])?;
    job.catch_up(&mut weir)?;

    job.redis.query::<()>(&["CLIENT", "PAUSE", "1500"])?;
    write(&job, &["slow", "really missing"])?;
    job.catch_up(&mut weir)?;
    assert_eq!(rows(&job)?, ["\"empty\"", "\"flushed\"", "\"down\"", "\"slow\"", "null"]);
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_redis_that_is_slower_than_the_time_out_is_waited_for() -> Result<()> {
    let (tables, mut job) = (Redis::start()?, looking_up(json!({"key": "row:{}"}))?);
    job.pipeline["tables"]["row"]["redis"] = tables.url().into();
    tables.query::<()>(&["SET", "row:slow", "slow"])?;
    let mut weir = job.running(&[])?;
    tables.query::<()>(&["CLIENT", "PAUSE", "13000"])?;
    write(&job, &["slow"])?;
    weir.until_logged("waiting for the table `row`")?;
    job.catch_up(&mut weir)?;
    assert_eq!((rows(&job)?, job.reasons()?), (vec!["\"slow\"".into()], vec![]));
    Ok(())
}

#[test]
fn a_redis_that_is_loading_its_data_is_waited_for() -> Result<()> {
    let (tables, filler) = (Redis::start()?, "x".repeat(1000));
    let mut job = looking_up(json!({"key": "row:{}", "redis": tables.url()}))?;
    job.pipeline["tables"]["row"]["cache"] = json!({"size": "1KiB"});
    let mut connection = tables.connect()?;
    (0..300).try_for_each(|key| redis::cmd("SET").arg(format!("row:{key}")).arg(&filler).exec(&mut connection))?;
    let mut weir = job.running(&[])?;
    tables.query::<()>(&[
        "CONFIG",
        "SET",
        "key-load-delay",
        "10000",
        "loading-process-events-interval-bytes",
        "1024",
        "rdbcompression",
        "no",
    ])?;
    let reload = std::thread::spawn(move || redis::cmd("DEBUG").arg("RELOAD").exec(&mut connection));
    weir.until("the loading", || Ok(tables.query::<()>(&["GET", "row:0"]).err().map(drop)))?;
    job.write(0, (0..300).map(|key| json!({"k": key})))?;
    weir.until_logged("loading")?;
    reload.join().expect("no panic")?;
    job.catch_up(&mut weir)?;
    assert_eq!(rows(&job)?, vec![format!("\"{filler}\""); 300]);
    Ok(())
}

#[test]
fn a_cached_row_is_dropped_when_redis_says_that_it_has_changed() -> Result<()> {
    let job = looking_up(json!({"key": "row:{}:v", "allow_empty": true, "cache": {"ttl": "1h", "miss_ttl": "1h"}}))?;
    let mut weir = job.running(&[])?;
    let mut look = || write(&job, &["a"]).and_then(|()| job.catch_up(&mut weir));
    look()?;
    weir_rig::wait_for("tracking", || {
        Ok(job.redis.query::<String>(&["INFO"])?.contains("tracking_clients:1").then_some(()))
    })?;
    for command in
        [&["SET", "row:a:v", "one"][..], &["SET", "row:a:v", "two"], &["FLUSHALL"], &["SET", "row:a:v", "three"]]
    {
        job.redis.query::<()>(command)?;
        look()?;
        look()?;
    }
    assert_eq!(rows(&job)?.join(" "), r#"null "one" "one" "two" "two" null null "three" "three""#);
    Ok(())
}

#[test]
fn a_miss_is_retried_for_a_while_and_the_records_after_it_wait() -> Result<()> {
    let job = looking_up(json!({"key": "row:{}", "retry": "6s"}))?;
    job.redis.query::<()>(&["SET", "row:there", "there"])?;
    let mut weir = job.running(&[])?;
    write(&job, &["later", "never", "there"])?;
    let misses = || {
        anyhow::Ok(
            job.redis
                .query::<String>(&["INFO", "stats"])?
                .lines()
                .find_map(|line| line.strip_prefix("keyspace_misses:")?.parse::<u32>().ok()),
        )
    };
    weir.until("some retries", || Ok(misses()?.filter(|&misses| misses > 20)))?;
    job.redis.query::<()>(&["SET", "row:later", "later"])?;
    job.catch_up(&mut weir)?;
    assert_eq!(rows(&job)?, ["\"later\"", "null", "\"there\""]);
    Ok(())
}
