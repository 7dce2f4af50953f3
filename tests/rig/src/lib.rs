//! What the tests, the demo and the benchmark stand on: real servers on loopback, and generated orders.
//! It shares no code with the host.

pub mod broker;
pub mod browser;
pub mod cases;
pub mod certificates;
pub mod cluster;
pub mod connect;
pub mod debezium;
pub mod disk;
pub mod encoded;
pub mod http;
pub mod hudi;
pub mod kafka;
pub mod lake;
pub mod orders;
pub mod postgres;
pub mod proxy;
pub mod redis;
pub mod registry;
pub mod secured;
mod server;
pub mod shapes;
pub mod usage;
pub mod weir;

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
pub use server::{Server, free_port};
pub use xtask::{plugins, root, tools};

/// Asks again and again until there is an answer, for up to two minutes.
pub fn wait_for<T>(what: &str, mut ask: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    loop {
        match ask()? {
            Some(answer) => return Ok(answer),
            None if started.elapsed() > Duration::from_secs(120) => bail!("gave up waiting for {what}"),
            None => thread::sleep(Duration::from_millis(10)),
        }
    }
}
