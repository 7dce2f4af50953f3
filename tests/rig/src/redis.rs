use std::{collections::HashMap, fs, process::Command};

use anyhow::Result;

use crate::{
    certificates::Certificates,
    server::{Server, free_port},
    tools, wait_for,
};

pub struct Redis {
    /// Without TLS, for the test itself.
    pub port: u16,
    tls_port: Option<u16>,
    pub server: Server,
}

impl Redis {
    pub fn start() -> Result<Self> {
        Self::start_on(free_port()?)
    }

    pub fn start_on(port: u16) -> Result<Self> {
        Self::start_with("redis-server", port, None, "")
    }

    /// With one more port, which takes TLS and asks for a client certificate. `program` may be `valkey-server`.
    pub fn start_secured(program: &str, certificates: &Certificates) -> Result<Self> {
        Self::start_with(program, free_port()?, Some(certificates), "")
    }

    /// The only one to watch this primary, which it calls `main`. Its user `weir` has the password `watchword`.
    pub fn start_sentinel(primary: &Self, certificates: &Certificates) -> Result<Self> {
        let settings = format!(
            "sentinel monitor main {} 1
             sentinel down-after-milliseconds main 2000
             sentinel failover-timeout main 5000
             user weir on >watchword +sentinel|get-master-addr-by-name",
            primary.tls_address().replace(':', " ")
        );
        let sentinel = Self::start_with("redis-server", free_port()?, Some(certificates), &settings)?;
        sentinel.query::<()>(&["SENTINEL", "DEBUG", "info-period", "200", "publish-period", "200"])?;
        Ok(sentinel)
    }

    /// Of a sentinel.
    pub fn await_replica(&self) -> Result<()> {
        let replicas = || self.query::<Vec<HashMap<String, String>>>(&["SENTINEL", "REPLICAS", "main"]);
        wait_for("a replica", || Ok(replicas()?.iter().any(|own| own["master-link-status"] == "ok").then_some(())))
    }

    /// Makes it a replica, and waits until it is in step.
    pub fn follow(&self, primary: &Self) -> Result<()> {
        self.query::<()>(&[&["REPLICAOF"][..], &primary.tls_address().split(':').collect::<Vec<_>>()].concat())?;
        wait_for("the copy", || Ok(self.query::<String>(&["INFO"])?.contains("master_link_status:up").then_some(())))
    }

    /// Three primaries, each with a third of the slots.
    pub fn start_cluster(certificates: Option<&Certificates>) -> Result<Vec<Self>> {
        let mut nodes = Vec::new();
        for slots in [["0", "5460"], ["5461", "10922"], ["10923", "16383"]] {
            let bus = free_port()?.to_string();
            let node = Self::start_with(
                "redis-server",
                free_port()?,
                certificates,
                &format!("cluster-enabled yes\ncluster-port {bus}"),
            )?;
            node.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1]])?;
            nodes.iter().try_for_each(|other: &Self| {
                other.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &node.port.to_string(), &bus])
            })?;
            nodes.push(node);
        }
        let is_ready = |node: &Self| {
            node.query::<String>(&["CLUSTER", "INFO"]).is_ok_and(|info| info.contains("cluster_state:ok"))
        };
        wait_for("the cluster", || Ok(nodes.iter().all(is_ready).then_some(())))?;
        Ok(nodes)
    }

    fn start_with(program: &str, port: u16, certificates: Option<&Certificates>, more: &str) -> Result<Self> {
        let (mut command, folder) = (Command::new(tools::program(program)?), tempfile::tempdir()?.keep());
        let mut settings = format!(
            "bind 127.0.0.1
             port {port}
             dir {}
             save \"\"
             enable-debug-command local
             repl-diskless-sync-delay 0
             {more}",
            folder.display()
        );
        let tls_port = certificates.map(|_| free_port()).transpose()?;
        if let Some((own, port)) = certificates.zip(tls_port) {
            let [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map(|name| own.file(name));
            settings += &format!(
                "\ntls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-replication yes"
            );
        }
        fs::write(folder.join("redis.conf"), settings)?;
        command.arg(folder.join("redis.conf")).args(more.starts_with("sentinel").then_some("--sentinel"));
        Ok(Self { server: Server::start(&command, &folder, port)?, port, tls_port })
    }

    pub fn tls_address(&self) -> String {
        format!("127.0.0.1:{}", self.tls_port.expect("it was started with certificates"))
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> Result<redis::Connection> {
        Ok(redis::Client::open(self.url())?.get_connection()?)
    }

    /// Sends one command, in a cluster to the node that has its key.
    pub fn query<T: redis::FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        let command = redis::Cmd::new().arg(words).take();
        let answer = command.query(&mut self.connect()?);
        match answer.as_ref().err().and_then(redis::RedisError::redirect_node) {
            Some((node, _)) => {
                Ok(command.query(&mut redis::Client::open(format!("redis://{node}"))?.get_connection()?)?)
            }
            None => Ok(answer?),
        }
    }
}

impl Redis {
    /// Adds a replica to the cluster of these primaries, for the first of them, and waits until it is in step.
    pub fn start_replica(primaries: &[&Self]) -> Result<Self> {
        let bus = free_port()?.to_string();
        let replica =
            Self::start_with("redis-server", free_port()?, None, &format!("cluster-enabled yes\ncluster-port {bus}"))?;
        for primary in primaries {
            primary.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &replica.port.to_string(), &bus])?;
        }
        let id: String = primaries[0].query(&["CLUSTER", "MYID"])?;
        wait_for("the meeting", || Ok(replica.query::<()>(&["CLUSTER", "REPLICATE", &id]).ok()))?;
        wait_for("the copy", || {
            Ok(replica.query::<String>(&["INFO"])?.contains("master_link_status:up").then_some(()))
        })?;
        Ok(replica)
    }
}
