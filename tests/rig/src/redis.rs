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
            .arg(&folder);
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
