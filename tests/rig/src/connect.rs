//! Apache Kafka's own Connect worker, with the connector class `Discard`.

use std::fs;

use anyhow::Result;
use serde_json::Value;

use crate::{
    broker::QUIET_JVM,
    http,
    kafka::Kafka,
    root,
    server::{Server, free_port},
    tools, wait_for,
};

pub struct Worker {
    pub url: String,
    _server: Server,
}

impl Worker {
    pub fn start(kafka: &Kafka) -> Result<Self> {
        let (jars, folder, port) = (tools::kafka_jars()?, tempfile::tempdir()?.keep(), free_port()?);
        let (classes, settings) = (folder.join("classes"), folder.join("worker.properties"));
        tools::javac(&jars, &root().join("tests/rig/connect"), &classes)?;
        fs::create_dir_all(classes.join("META-INF/services"))?;
        fs::write(classes.join("META-INF/services/org.apache.kafka.connect.sink.SinkConnector"), "Discard")?;
        let url = format!("http://127.0.0.1:{port}");
        let storage =
            |kind| format!("{kind}.storage.topic=worker-{port}.{kind}\n{kind}.storage.replication.factor=1\n");
        let properties = format!(
            "bootstrap.servers={}
             group.id=worker-{port}
             listeners={url}
             plugin.discovery=service_load
             key.converter=org.apache.kafka.connect.storage.StringConverter
             value.converter=org.apache.kafka.connect.storage.StringConverter
             offset.flush.interval.ms=200
             offset.storage.partitions=1
             status.storage.partitions=1
             {}",
            kafka.address,
            ["config", "offset", "status"].map(storage).concat()
        );
        fs::write(&settings, properties)?;
        let mut java = tools::jvm_tool("java")?;
        java.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", QUIET_JVM, "-cp", &format!("{}:{jars}", classes.display())]);
        let server =
            Server::start(java.arg("org.apache.kafka.connect.cli.ConnectDistributed").arg(settings), &folder, port)?;
        wait_for("the worker", || {
            Ok(http::call(&url, "GET /health", &Value::Null).ok().filter(|reply| reply.status == 200))
        })?;
        Ok(Self { url, _server: server })
    }
}
