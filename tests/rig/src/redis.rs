use std::process::Command;

use anyhow::Result;

use crate::{
    server::{Server, free_port},
    tools,
};

pub struct Redis {
    pub port: u16,
    _server: Server,
}

impl Redis {
    pub fn start() -> Result<Self> {
        Self::start_on(free_port()?)
    }

    pub fn start_on(port: u16) -> Result<Self> {
        Self::start_with(port, &[])
    }

    /// Three primaries, each with a third of the slots.
    pub fn start_cluster() -> Result<Vec<Self>> {
        let mut nodes = Vec::new();
        for slots in [["0", "5460"], ["5461", "10922"], ["10923", "16383"]] {
            let bus = free_port()?.to_string();
            let node = Self::start_with(free_port()?, &["--cluster-enabled", "yes", "--cluster-port", &bus])?;
            node.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1]])?;
            nodes.iter().try_for_each(|other: &Self| {
                other.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &node.port.to_string(), &bus])
            })?;
            nodes.push(node);
        }
        let is_ready = |node: &Self| {
            node.query::<String>(&["CLUSTER", "INFO"]).is_ok_and(|info| info.contains("cluster_state:ok"))
        };
        crate::wait_for("the cluster", || Ok(nodes.iter().all(is_ready).then_some(())))?;
        Ok(nodes)
    }

    fn start_with(port: u16, options: &[&str]) -> Result<Self> {
        let (mut command, folder) = (Command::new(tools::program("redis-server")?), tempfile::tempdir()?.keep());
        command
            .args([
                "--bind",
                "127.0.0.1",
                "--port",
                &port.to_string(),
                "--save",
                "",
                "--enable-debug-command",
                "local",
                "--dir",
            ])
            .arg(&folder)
            .args(options);
        Ok(Self { _server: Server::start(&command, &folder, port)?, port })
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> Result<redis::Connection> {
        Ok(redis::Client::open(self.url())?.get_connection()?)
    }

    /// Sends one command.
    pub fn query<T: redis::FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        Ok(redis::Cmd::new().arg(words).query(&mut self.connect()?)?)
    }
}
