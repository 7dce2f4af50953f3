//! Redis: the record of offsets, lookup tables, and the tables that sinks keep.

mod address;
mod cache;
mod connection;
mod foreign;
mod invalidation;
mod ledger;
mod marks;
mod primaries;
mod rows;
mod sink;
mod table;
mod tags;

use std::{fmt, sync::Arc};

use address::Address;
pub use address::Tls;
pub use cache::Keys;
use connection::{CONNECT_TIMEOUT, Connection};
pub use ledger::{Ledger, RedisLedger, supersedes};
use redis::{Client, RedisResult};
pub use rows::{Row, Unusable};
pub use sink::{Position, RowChange, SinkTable};
pub use table::Table;
use tags::Tags;
use tokio::sync::Mutex;

use crate::{OrFault, Result};

/// Of the keys that Weir keeps for itself.
const OWN_PREFIX: &str = "weir:{";

/// A server, a cluster or a primary that sentinels watch, and a connection to it that is made again after any error.
pub struct Redis {
    address: Address,
    link: Mutex<Link>,
    tags: Tags,
}

#[derive(Default)]
struct Link {
    connection: Option<Connection>,
    /// The servers that held keys when the connection was made.
    primaries: Vec<Client>,
    /// The same if they are a cluster's, and else empty. They may outlive those in the URL.
    members: Vec<Client>,
    /// How many servers in a row could not be reached, which chooses the next.
    failures: usize,
}

impl Redis {
    /// Checks the URL. It does not connect yet.
    pub fn new(url: &str, tls: Tls) -> Result<Self> {
        Ok(Self { address: Address::parse(url, tls)?, link: Mutex::default(), tags: Tags::default() })
    }

    /// The one that a pipeline names, with the same certificates; or else this one.
    pub fn or_named(self: &Arc<Self>, url: Option<&str>) -> Result<Arc<Self>> {
        url.map_or_else(|| Ok(self.clone()), |url| Self::new(url, self.address.tls.clone()).map(Arc::new))
    }

    /// Whether the server answers at all. One that is still loading its data does.
    pub async fn probe(&self) -> Result<()> {
        let ping = self.run(async |mut connection| match redis::cmd("PING").exec_async(&mut connection).await {
            Err(error) if error.code() == Some("LOADING") => Ok(()),
            answer => answer,
        });
        tokio::time::timeout(CONNECT_TIMEOUT * (1 + self.address.servers.len() as u32), ping)
            .await
            .or_passing(format_args!("{self} does not answer"))?
    }

    /// The servers that hold keys: itself, or a cluster's primaries.
    async fn primaries(&self) -> Result<Vec<Client>> {
        let mut link = self.link.lock().await;
        match &link.connection {
            Some(Connection::Server(_)) => Ok(link.primaries.clone()),
            _ => self.open(&mut link).await.map(|_| link.primaries.clone()).or_passing(self),
        }
    }

    async fn run<T, F: Future<Output = RedisResult<T>>>(&self, commands: impl FnOnce(Connection) -> F) -> Result<T> {
        let answer = async { commands(self.connection().await?).await }.await;
        if answer.is_err() {
            self.link.lock().await.connection = None;
        }
        answer.or_passing(self)
    }

    async fn connection(&self) -> RedisResult<Connection> {
        let mut link = self.link.lock().await;
        match &link.connection {
            Some(connection) => Ok(connection.clone()),
            None => self.open(&mut link).await,
        }
    }

    /// Tries each server once, from the one that last answered.
    async fn open(&self, link: &mut Link) -> RedisResult<Connection> {
        let (servers, mut tried) = ([&self.address.servers[..], &link.members].concat(), 0);
        loop {
            match Connection::open(&self.address, &servers[link.failures % servers.len()]).await {
                Ok((connection, primaries)) => {
                    if connection.is_cluster() {
                        link.members.clone_from(&primaries);
                    }
                    (link.connection, link.primaries) = (Some(connection.clone()), primaries);
                    return Ok(connection);
                }
                Err(error) => {
                    (link.failures, tried) = (link.failures + 1, tried + 1);
                    if tried == servers.len() {
                        return Err(error);
                    }
                }
            }
        }
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(f)
    }
}
