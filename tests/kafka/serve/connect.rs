//! Kafka Connect's API: beside Kafka's own worker, and under a client that was written for that.

use std::{collections::BTreeSet, process::Command};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_rig::{connect::Worker, http, tools, wait_for};

use super::{Host, column};
use crate::job::{Job, KAFKA};

fn config(job: &Job, class: &str) -> Value {
    json!({"connector.class": class, "topics": job.input, "tasks.max": "1", "key": "$value", "ttl": "1d",
           "sinks.kafka.topic": job.output, "checkpoint.interval": "50ms"})
}

/// The path and type of each part, except within a config, and states in full. A null has no type.
fn shape(value: &Value, path: &str, parts: &mut BTreeSet<String>) {
    parts.insert(path.to_owned());
    match value {
        Value::Object(members) if members.contains_key("connector.class") => {
            _ = parts.insert(format!("{path}: config"))
        }
        Value::Object(members) => {
            members.iter().for_each(|(name, value)| shape(value, &format!("{path}.{name}"), parts))
        }
        Value::Array(items) => items.iter().for_each(|item| shape(item, &format!("{path}[]"), parts)),
        Value::String(state) if path.ends_with(".state") => _ = parts.insert(format!("{path}: {state}")),
        Value::String(_) => _ = parts.insert(format!("{path}: text")),
        Value::Number(_) => _ = parts.insert(format!("{path}: number")),
        Value::Bool(_) => _ = parts.insert(format!("{path}: flag")),
        Value::Null => {}
    }
}

/// What one server answers to the same story: for each request its status, and the shape of its reply.
fn story(url: &str, job: &Job, class: &str) -> Result<Vec<(String, u16, BTreeSet<String>)>> {
    let fill = |route: &str| {
        route.replace("/C", &format!("/connectors/{}", job.name)).replace("/P", &format!("/connector-plugins/{class}"))
    };
    let until = |route: &str, holds: &dyn Fn(&Value) -> bool| {
        wait_for(route, || Ok(holds(&http::call(url, &fill(route), &Value::Null)?.body).then_some(())))
            .context(url.to_owned())
    };
    let settle = |state: &str| {
        let tasks = if state == "STOPPED" { json!([]) } else { json!([state]) };
        until("GET /C/status", &|status| {
            status["connector"]["state"] == state && column(&status["tasks"], "/state") == tasks
        })
    };
    let mut answers = Vec::new();
    let mut ask = |requests: &[(&str, &Value)]| {
        for &(route, body) in requests {
            // A worker answers 409 while it rebalances.
            let is_settled =
                |reply: &http::Reply| reply.status != 409 || reply.body.to_string().contains("already exists");
            let reply = wait_for(route, || Ok(Some(http::call(url, &fill(route), body)?).filter(is_settled)))?;
            let mut parts = BTreeSet::from_iter(
                reply.location.map(|location| location.replace(url, "").replace(&job.name, "NAME")),
            );
            shape(&serde_json::from_str(&reply.body.to_string().replace(&job.name, "NAME"))?, "", &mut parts);
            answers.push((format!("{route} {body}"), reply.status, parts));
        }
        anyhow::Ok(())
    };
    let (none, config) = (&Value::Null, &config(job, class));
    let with = |key: &str, value: Value| {
        let mut config = config.clone();
        config[key] = value;
        config
    };
    let (create, named) = (&json!({"name": job.name, "config": config}), &with("name", json!(job.name)));
    let offsets = &json!({"offsets": [{"partition": {"kafka_topic": job.input, "kafka_partition": 0}, "offset": {"kafka_offset": 1}}]});
    let of_a_connector = [
        "GET /C",
        "GET /C/config",
        "GET /C/status",
        "GET /C/tasks",
        "GET /C/tasks/0/status",
        "GET /C/tasks/9/status",
        "GET /C/topics",
        "GET /C/offsets",
        "GET /connectors",
        "GET /connectors?expand=status&expand=info",
        "GET /connectors?expand=status",
    ]
    .map(|route| (route, none));
    let orders = [
        "PUT /C/pause",
        "PUT /C/resume",
        "PUT /C/stop",
        "POST /C/restart",
        "POST /C/tasks/0/restart",
        "PUT /C/topics/reset",
        "DELETE /C/offsets",
        "DELETE /C",
    ];

    ask(&[("GET /", none), ("GET /health", none), ("GET /nowhere", none), ("DELETE /connectors", none)])?;
    ask(&of_a_connector)?;
    ask(&orders.map(|route| (route, none)))?;
    ask(&[
        ("PATCH /C/config", &json!({"ttl": "2d"})),
        ("PATCH /C/offsets", offsets),
        ("GET /connector-plugins", none),
        ("GET /connector-plugins?connectorsOnly=false", none),
        ("GET /P/config", none),
        ("GET /connector-plugins/nothing/config", none),
        ("PUT /P/config/validate", named),
        ("PUT /P/config/validate", &with("tasks.max", json!("many"))),
        ("PUT /P/config/validate", &with("connector.class", json!("other"))),
        ("PUT /admin/loggers/root", &json!({})),
        ("PUT /admin/loggers/root", &json!({"level": "LOUD"})),
        ("PUT /admin/loggers/root?scope=cluster", &json!({"level": "INFO"})),
        ("GET /admin/loggers/nothing", none),
        ("PUT /C/config", &with("name", json!("other"))),
        ("PUT /C/config", &with("tasks.max", json!("0"))),
        ("PUT /C/config", &with("topics.regex", json!("both"))),
        ("POST /connectors", &json!({"name": job.name, "config": {"connector.class": class, "topics": job.input}})),
        ("POST /connectors", create),
    ])?;
    settle("RUNNING")?;
    job.write(0, [1, 2])?;
    until("GET /C/offsets", &|offsets| column(&offsets["offsets"], "/offset/kafka_offset") == json!([2]))?;
    ask(&of_a_connector)?;
    ask(&[
        ("POST /connectors", create),
        ("PATCH /C/offsets", offsets),
        ("DELETE /C/offsets", none),
        ("PUT /C/topics/reset", none),
    ])?;
    for request in [
        ("PUT /C/config", &with("ttl", json!("2d"))),
        ("PATCH /C/config", &json!({"ttl": "3d", "tasks.max": null})),
        ("POST /C/restart", none),
        ("POST /C/restart?includeTasks=true", none),
        ("POST /C/restart?onlyFailed=true", none),
        ("POST /C/tasks/0/restart", none),
        ("POST /C/tasks/9/restart", none),
    ] {
        ask(&[request]).and_then(|()| settle("RUNNING"))?;
    }
    for (route, state) in [("PUT /C/pause", "PAUSED"), ("PUT /C/resume", "RUNNING"), ("PUT /C/stop", "STOPPED")] {
        ask(&[(route, none)]).and_then(|()| settle(state))?;
        ask(&of_a_connector[..6])?;
    }
    ask(&[("PATCH /C/offsets", &json!({"offsets": []})), ("PATCH /C/offsets", offsets), ("GET /C/offsets", none)])?;
    ask(&[("DELETE /C/offsets", none), ("GET /C/offsets", none), ("DELETE /C", none)])?;
    until("GET /C", &|error| error["error_code"] == 404)?;
    ask(&[("POST /connectors", &json!({"name": job.name, "config": config, "initial_state": "STOPPED"}))])?;
    settle("STOPPED")?;
    ask(&[("DELETE /C", none)])?;
    until("GET /C", &|error| error["error_code"] == 404)?;
    ask(&[("PUT /C/config", config)])?;
    Ok(answers)
}

#[test]
fn kafkas_own_worker_gives_the_same_status_codes_and_shapes() -> Result<()> {
    let (their_job, job) = (Job::new(1, json!([]))?, Job::new(1, json!([]))?);
    let theirs = story(&Worker::start(&KAFKA)?.url, &their_job, "Discard")?;
    let ours = story(&Host::start(&job, &[])?.url, &job, "dedup")?;
    let mut differences = Vec::new();
    for ((_, expected, their_parts), (request, status, parts)) in theirs.iter().zip(&ours) {
        let differing = their_parts.symmetric_difference(parts).filter(|part| {
            // Connect 3's name for `order_in_group`; and a worker answers a creation before it has made the task.
            !part.contains(".order") || part.contains("order_in_group")
        });
        let differing: Vec<_> = differing.filter(|part| *status != 201 || !part.starts_with(".tasks[]")).collect();
        if status != expected || !differing.is_empty() {
            differences.push(format!("{request}: {status}, not {expected}; {differing:?}"));
        }
    }
    assert!(differences.is_empty() && ours.len() == theirs.len(), "{}", differences.join("\n"));
    Ok(())
}

#[test]
fn kafka_connect_py_drives_every_call_that_it_has() -> Result<()> {
    const CALL: &str = "import json, sys; from kafka_connect import KafkaConnect as K
print(json.dumps(getattr(K(sys.argv[1]), sys.argv[2])(*json.loads(sys.argv[3]))))";
    const METHODS: &str =
        "from kafka_connect import KafkaConnect as K; print(*(name for name in vars(K) if name[0] != '_'))";
    let (job, python) = (Job::new(1, json!([]))?, tools::python_with("kafka-connect-py==1.0.0")?);
    let (host, name, mut called) = (Host::start(&job, &[])?, &job.name, BTreeSet::new());
    let mut call = |method: &'static str, arguments: Value| -> Result<Value> {
        called.insert(method);
        let mut command = Command::new(&python);
        command.env("no_proxy", "127.0.0.1").args(["-c", CALL, &host.url, method, &arguments.to_string()]);
        Ok(serde_json::from_str(&tools::run(&mut command)?)?)
    };
    let mut config = config(&job, "dedup");
    config["name"] = json!(name);

    assert!(call("get_cluster_info", json!([]))?["kafka_cluster_id"].is_string());
    assert!(call("list_connector_plugins", json!([]))?.to_string().contains(r#""class":"dedup""#));
    assert_eq!(call("validate_connector_config", json!(["dedup", config]))?["error_count"], 0);
    assert_eq!(call("create_connector", json!([{"name": name, "config": config}]))?["config"], config);
    job.write(0, [1, 1, 2])?;
    host.catch_up(&job)?;
    config["ttl"] = json!("2d");
    assert_eq!(call("update_connector", json!([name, config]))?["config"], config);
    assert_eq!(call("get_connector_config", json!([name]))?, config);
    assert_eq!(call("get_connector", json!([name]))?["type"], "sink");
    assert_eq!(call("get_connector_status", json!([name]))?["connector"]["state"], "RUNNING");
    assert_eq!(call("list_connectors", json!([null, "job-", "running"]))?, json!([name]));
    assert_eq!(call("list_connector_tasks", json!([name]))?[0]["id"], json!({"connector": name, "task": 0}));
    assert_eq!(call("get_connector_task_status", json!([name, 0]))?["state"], "RUNNING");
    assert_eq!(call("list_connector_topics", json!([name]))?[name]["topics"], json!([job.input]));
    call("reset_connector_topics", json!([name]))?;
    assert_eq!(call("list_connector_topics", json!([name]))?[name]["topics"], json!([]));
    for (method, arguments, state) in [
        ("restart_connector", json!([name, true]), "RUNNING"),
        ("restart_connector_task", json!([name, 0]), "RUNNING"),
        ("restart_all_connectors", json!([]), "RUNNING"),
        ("pause_connector", json!([name]), "PAUSED"),
        ("resume_connector", json!([name]), "RUNNING"),
        ("stop_connector", json!([name]), "STOPPED"),
        ("pause_all_connectors", json!([]), "PAUSED"),
        ("stop_all_connectors", json!([]), "STOPPED"),
        ("resume_all_connectors", json!([]), "RUNNING"),
    ] {
        call(method, arguments).and_then(|_| host.until_state(name, state))?;
    }
    job.write(0, [2, 3])?;
    host.catch_up(&job)?;
    assert_eq!(job.results()?, ["1", "2", "3"]);
    call("delete_connector", json!([name]))?;
    call("update_connector", json!([name, config]))?;
    call("delete_all_connectors", json!([]))?;
    assert_eq!(call("list_connectors", json!([]))?, json!([]));
    assert_eq!(called, tools::run(Command::new(&python).args(["-c", METHODS]))?.split_whitespace().collect());
    Ok(())
}
