use std::fs;

use anyhow::Result;
use serde_json::json;
use weir_rig::{certificates::Certificates, redis::Redis, secured::Login, weir::Weir};

use crate::job::{Job, SECURED, assert_mentions};

#[test]
fn the_doctor_leaves_nothing_behind_and_a_running_pipeline_alone() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    let mut weir = job.running(&[])?;
    for pipeline in [&[][..], &["pipeline.yaml"]] {
        let said = Weir::start(job.weir().arg("doctor").args(pipeline))?.succeeds()?;
        assert_mentions(&said, &["kafka", "transactions", "keeps offsets", "create-if-absent", "built in", "registry"]);
    }
    job.write(0, [1])?;
    job.catch_up(&mut weir)?;
    assert!(!weir.stop()?.contains("WARN"));
    assert_eq!(job.redis.query::<Vec<String>>(&["KEYS", "*doctor*"])?, [""; 0]);
    assert_eq!(job.path("weir-state").read_dir()?.count(), 1);
    Ok(())
}

#[test]
fn the_doctor_says_how_to_mend_each_part() -> Result<()> {
    let (mut job, certificates) = (Job::new(1, json!([]))?, Certificates::new()?);
    job.pipeline["tables"] = json!({"empty": {"key": "none:{}", "redis": job.redis.url()}});
    job.command(&[])?;
    fs::create_dir(job.path("own"))?;
    fs::write(job.path("own/cut.wasm"), b"\0asm")?;
    fs::write(job.path("file"), "")?;
    let redis = Redis::start_secured("redis-server", &certificates)?;
    let (secure, trust) =
        (format!("--redis=rediss://{}", redis.tls_address()), format!("--redis-ca={}", certificates.file("ca.pem")));
    let (login, stranger) =
        (SECURED.flags(Login::Scram)?, format!("--redis=redis://me:hunter2@127.0.0.1:{}", redis.port));
    let with = |flags: &[String], more: &[&str]| {
        Weir::start(job.weir().args(["doctor", "pipeline.yaml"]).args(flags).args(more))
    };
    let doctors = [
        (
            with(&[], &["--plugins=own", "--state=file/below", &stranger])?,
            &["cut.wasm", "weir plugin build", "point --state", "right user and password", "load the table's rows"][..],
        ),
        (with(&login[..login.len() - 1], &[&secure])?, &["ssl.ca.location", "--redis-ca"]),
        (with(&login, &["-Xsasl.password=hunter2", &secure, &trust])?, &["sasl.password", "--redis-cert"]),
        (with(&login[..1], &[])?, &["security.protocol"]),
        (with(&[], &["-Xtransaction.timeout.ms=3600000"])?, &["transaction.max.timeout.ms"]),
    ];
    for (doctor, words) in doctors {
        let said = doctor.fails()?;
        assert_mentions(&said, words);
        assert!(!said.contains("hunter2"), "{said}");
    }
    Ok(())
}
