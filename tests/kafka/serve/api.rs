//! What the API itself lets in and gives out.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{http, plugins};

use super::{Host, column, dedup, total};
use crate::job::{Job, assert_mentions};

#[test]
fn a_file_is_a_connector_whose_config_makes_the_same_pipeline() -> Result<()> {
    let window = json!({"id": "w", "plugin": "window", "key": ["k", "$topic"], "config": {"tumbling": "5m", "aggregates": {"z": "count", "a": "sum(n)"}}});
    let mut job = Job::new(1, json!([dedup("id"), window]))?;
    job.pipeline["source"]["time"] = json!({"delay": "1m"});
    job.write(0, [json!({"id": 1, "k": 1, "n": 1})])?;
    let (host, path) = (Host::running(&job, &[])?, format!("/connectors/{}", job.name));
    let config = host.get(&format!("{path}/config"))?;
    assert_eq!(
        [&config["topics"], &config["operators"], &config["operators.unique.config.ttl"]],
        [&job.input, "unique,w", "1d"]
    );

    host.ask(&["delete", &job.name])?;
    assert_eq!(host.call(&format!("PUT {path}/config"), config)?.status, 201);
    host.until_state(&job.name, "RUNNING")?;
    assert_mentions(&host.apply(&job, &["--dry-run"])?, &["no operator or setting changes"]);
    let refused = host.call(&format!("PATCH {path}/config"), json!({"operators.w.config.tumbling": "1h"}))?;
    assert_eq!(refused.status, 400);
    assert_mentions(&refused.body.to_string(), &["operators.w", "holds state"]);
    Ok(())
}

#[test]
fn connects_error_keys_mean_what_they_mean_there() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    let (host, path) = (Host::start(&job, &[])?, format!("/connectors/{}", job.name));
    let config = json!({
        "connector.class": "filter", "where": "n > 1", "tasks.max": 4, "topics.regex": format!("{}\\.i.", job.name),
        "sinks.kafka.topic": job.output, "checkpoint.interval": "50ms", "errors.tolerance": "none",
    });
    job.write(0, [r#"{"n":1}"#, "broken", r#"{"n":2}"#])?;
    assert_eq!(host.call(&format!("PUT {path}/config"), config)?.status, 201);
    assert_mentions(&host.until_state(&job.name, "FAILED")?["error"].to_string(), &["offset 1"]);

    let bad = format!("{}.bad", job.name);
    let tolerant =
        json!({"errors.tolerance": "all", "errors.deadletterqueue.topic.name": bad, "errors.log.enable": true});
    assert_eq!(host.call(&format!("PATCH {path}/config"), tolerant)?.status, 200);
    host.catch_up(&job)?;
    assert_eq!((job.results()?, crate::job::KAFKA.read(&bad)?[0].text()), (vec![r#"{"n":2}"#.into()], "broken".into()));
    let log = host.weir.log();
    assert!(log.rsplit_once("is a dead letter (decode)").is_some_and(|(_, later)| !later.contains("broken")), "{log}");
    Ok(())
}

#[test]
fn a_pipeline_gets_only_the_secrets_that_are_offered_and_shows_none() -> Result<()> {
    let mut job = Job::new(1, json!([total()]))?;
    let host = Host::of(&job, job.weir().envs([("WEIR_ALLOW_ENV", "TTL"), ("TTL", "31337 hours"), ("OTHER", "1d")]))?;
    fs::write(job.path("secret"), "1d")?;
    for (ttl, said) in [("${env:OTHER}", "--allow-env OTHER"), ("${file:secret}", "--allow-file")] {
        job.pipeline["operators"][0]["config"]["ttl"] = json!(ttl);
        host.save(&job)?.refuses(&["apply", "pipeline.yaml"], &[said])?;
    }
    job.redis.query::<()>(&["ACL", "SETUSER", "reader", "on", ">hunter2", "~*", "+@all"])?;
    job.pipeline["tables"] =
        json!({"row": {"key": "row:{}", "redis": format!("redis://reader:hunter2@127.0.0.1:{}", job.redis.port)}});
    job.pipeline["operators"][0]["config"]["ttl"] = json!("${env:TTL}");
    let mut said = host.apply(&job, &[])?;

    // A config that is sent back as it was shown keeps its password.
    let path = format!("/connectors/{}/config", job.name);
    let mut config = host.get(&path)?;
    config["checkpoint.interval"] = json!("60ms");
    said += &host.call(&format!("PUT {path}"), config)?.body.to_string();
    job.write(0, [json!({"k": 1, "amount": 1})])?;
    host.catch_up(&job)?;
    assert!(fs::read_to_string(job.path(&format!("weir-state/@serve/{}.json", job.name)))?.contains("hunter2"));
    said += &format!("{}{}", host.get("/connectors?expand=info&expand=status")?, host.get("/pipelines")?);
    said += &host.weir.stop()?;
    assert!(said.contains("${env:TTL}") && !said.contains("hunter2") && !said.contains("31337 hours"), "{said}");
    Ok(())
}

#[test]
fn an_upload_must_be_a_plugin_and_a_name_is_never_a_path() -> Result<()> {
    let job = Job::new(1, json!([total()]))?;
    fs::create_dir(job.path("own"))?;
    let (host, binary) =
        (Host::start(&job, &["--plugins=own"])?, fs::read(plugins::for_tests().join("running-total.wasm"))?);
    let upload = |name, binary: &[u8]| {
        anyhow::Ok(http::send(&host.url, &format!("PUT /plugins/{name}"), &[], binary.into())?.status)
    };
    assert_eq!([upload("..%2Foutside", &binary)?, upload("running-total", &binary[..1000])?], [400, 400]);
    assert!(job.path("own").read_dir()?.next().is_none() && !job.path("outside.wasm").exists());
    assert_eq!(upload("running-total", &binary)?, 200);
    assert_mentions(&column(&host.get("/connector-plugins")?, "/class").to_string(), &["running-total", "dedup"]);
    host.apply(&job, &[])?;

    let config = json!({"connector.class": "pipeline", "topics": job.input, "sinks.kafka.topic": job.output});
    for name in ["../outside", "..", "@serve", "a/b", ""] {
        assert_eq!(host.call("POST /connectors", json!({"name": name, "config": config}))?.status, 400, "{name}");
    }
    let route = format!("DELETE /pipelines/{}/savepoints/..%2F..%2F..%2Fown", job.name);
    assert_eq!(host.call(&route, Value::Null)?.status, 400);
    assert!(!job.path("outside").exists() && job.path("own").exists());
    Ok(())
}

#[test]
fn the_openapi_document_is_whole() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    let document = Host::start(&job, &[])?.get("/openapi.json")?;
    let text = document.to_string();
    let references: Vec<_> = text.split(r##""$ref":"#"##).skip(1).flat_map(|rest| rest.split('"').next()).collect();
    assert!(references.len() > 50 && references.iter().all(|pointer| document.pointer(pointer).is_some()));
    for (path, method) in
        [("/pipelines/{name}/rollback", "post"), ("/plugins/{plugin}", "put"), ("/connectors/{name}/offsets", "patch")]
    {
        assert!(document["paths"][path][method]["requestBody"].is_object(), "{path}");
    }
    Ok(())
}
