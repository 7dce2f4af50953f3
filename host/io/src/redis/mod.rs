//! Redis: the record of offsets, lookup tables, and the tables that sinks keep.

mod cache;
mod connection;
mod foreign;
mod invalidation;
mod ledger;
mod rows;
mod sink;
mod table;

use std::fmt;

pub use cache::Keys;
use connection::{CONNECT_TIMEOUT, Connection};
pub use ledger::Ledger;
use redis::{Client, IntoConnectionInfo, RedisResult};
pub use rows::{Row, Unusable};
pub use sink::{RowChange, SinkTable};
pub use table::Table;
use tokio::sync::Mutex;

use crate::{OrFault, Result};

/// Of the keys that Weir keeps for itself.
const OWN_PREFIX: &str = "weir:{";

/// A server or a cluster, and a connection to it that is made again after any error.
pub struct Redis {
    client: Client,
    connection: Mutex<Option<Connection>>,
}

impl Redis {
    /// Checks the URL. It does not connect yet.
    pub fn new(url: &str) -> Result<Self> {
        const BAD: &str = "expected a Redis URL, such as redis://localhost:6379";
        let url = if url.contains("://") { url.to_owned() } else { format!("redis://{url}") };
        let info = url.into_connection_info().or_fatal(BAD)?;
        let no_delay = info.tcp_settings().clone().set_nodelay(true);
        Ok(Self { client: Client::open(info.set_tcp_settings(no_delay)).or_fatal(BAD)?, connection: Mutex::default() })
    }

    /// Whether the server answers at all. One that is still loading its data does.
    pub async fn probe(&self) -> Result<()> {
        let ping = self.run(async |mut connection| match redis::cmd("PING").exec_async(&mut connection).await {
            Err(error) if error.code() == Some("LOADING") => Ok(()),
            answer => answer,
        });
        tokio::time::timeout(CONNECT_TIMEOUT * 2, ping).await.or_passing(format_args!("{self} does not answer"))?
    }

    /// The servers that hold keys: itself, or a cluster's primaries.
    async fn primaries(&self) -> Result<Vec<Client>> {
        self.run(async |connection| connection.primaries(&self.client).await).await
    }

    async fn run<T, F: Future<Output = RedisResult<T>>>(&self, commands: impl FnOnce(Connection) -> F) -> Result<T> {
        let answer = async { commands(self.connection().await?).await }.await;
        if answer.is_err() {
            self.connection.lock().await.take();
        }
        answer.or_passing(self)
    }

    async fn connection(&self) -> RedisResult<Connection> {
        let mut connection = self.connection.lock().await;
        if let Some(connection) = &*connection {
            return Ok(connection.clone());
        }
        Ok(connection.insert(Connection::open(&self.client).await?).clone())
    }
}

/// Never with the password.
impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Redis at {}", self.client.get_connection_info().addr())
    }
}
