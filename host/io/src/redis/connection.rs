//! One way to talk to a single server and to a cluster.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use futures_util::{FutureExt, future::try_join_all};
use redis::{
    AsyncConnectionConfig, Client, Cmd, Pipeline, RedisFuture, RedisResult, ServerError, Value,
    aio::{ConnectionLike, MultiplexedConnection},
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
};

use super::address::Address;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

pub fn config() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(RESPONSE_TIMEOUT))
}

pub async fn connect(server: &Client) -> RedisResult<MultiplexedConnection> {
    server.get_multiplexed_async_connection_with_config(&config()).await
}

/// The slots of each primary, by its host and port.
pub type Shares = BTreeMap<(String, u16), Vec<RangeInclusive<u16>>>;

/// From the reply to `CLUSTER SLOTS`.
pub fn shares(slots: &[Value]) -> RedisResult<Shares> {
    let (mut shares, number) = (Shares::new(), redis::from_redis_value_ref::<u16>);
    for range in slots.iter().filter_map(Value::as_sequence) {
        if let [first, last, primary, ..] = range
            && let Some([host, port, ..]) = primary.as_sequence()
        {
            let primary = (redis::from_redis_value_ref(host)?, number(port)?);
            shares.entry(primary).or_default().push(number(first)?..=number(last)?);
        }
    }
    Ok(shares)
}

impl Connection {
    /// To the whole cluster, if the server is part of one. It also gives the servers that hold keys.
    pub async fn open(address: &Address, server: &Client) -> RedisResult<(Self, Vec<Client>)> {
        let server = address.follow(server).await?;
        let (mut connection, info) = (connect(&server).await?, server.get_connection_info());
        let Value::Array(slots) = connection.req_packed_command(redis::cmd("CLUSTER").arg("SLOTS")).await? else {
            return Ok((Self::Server(connection), vec![server]));
        };
        let primaries = shares(&slots)?.into_keys().map(|(host, port)| address.beside(info, host, port));
        let cluster = ClusterClient::builder([info.clone()]).retries(3);
        let cluster = address.tls.certificates(info).into_iter().fold(cluster, |cluster, own| cluster.certs(own));
        let cluster = cluster.connection_timeout(CONNECT_TIMEOUT).response_timeout(RESPONSE_TIMEOUT).build()?;
        Ok((Self::Cluster(cluster.get_async_connection().await?), primaries.collect::<RedisResult<_>>()?))
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster(_))
    }

    /// In one round trip. A command's error is its reply.
    pub async fn replies(&mut self, commands: impl IntoIterator<Item = Cmd>) -> RedisResult<Vec<Value>> {
        let mut pipe = redis::pipe();
        commands.into_iter().for_each(|command| _ = pipe.add_command(command));
        pipe.ignore_errors().query_async(self).await
    }

    /// The replies to a pipeline, and to checks that run after it. In a cluster that takes a second round trip.
    pub async fn checked(&mut self, mut pipe: Pipeline, checks: &[Cmd]) -> RedisResult<(Vec<Value>, Vec<Value>)> {
        if self.is_cluster() {
            let replies = pipe.ignore_errors().query_async(self).await?;
            return Ok((replies, self.replies(checks.to_vec()).await?));
        }
        checks.iter().for_each(|check| _ = pipe.add_command(check.clone()));
        let mut replies: Vec<Value> = pipe.ignore_errors().query_async(self).await?;
        let checked = replies.split_off(replies.len() - checks.len());
        Ok((replies, checked))
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Server(server) => server.req_packed_command(command),
            Self::Cluster(cluster) => cluster.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Server(server) => server.req_packed_commands(pipeline, offset, count),
            Self::Cluster(cluster) => {
                if pipeline.is_transaction() {
                    return cluster.req_packed_commands(pipeline, offset, count);
                }
                // The client takes a pipeline for one slot only, so these go side by side, and in no order.
                let send = |command| {
                    let mut cluster = cluster.clone();
                    async move {
                        cluster
                            .req_packed_command(command)
                            .await
                            .or_else(|error| ServerError::try_from(error).map(Value::ServerError))
                    }
                };
                try_join_all(pipeline.cmd_iter().map(send)).boxed()
            }
        }
    }

    fn get_db(&self) -> i64 {
        if let Self::Server(server) = self { server.get_db() } else { 0 }
    }
}
