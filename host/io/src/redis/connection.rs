//! One way to talk to a single server and to a cluster.

use std::{collections::BTreeSet, time::Duration};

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

impl Connection {
    /// To the whole cluster, if the server is part of one. It also gives the servers that hold keys.
    pub async fn open(address: &Address, server: &Client) -> RedisResult<(Self, Vec<Client>)> {
        let server = address.follow(server).await?;
        let (mut connection, info) = (connect(&server).await?, server.get_connection_info());
        let Value::Array(slots) = connection.req_packed_command(redis::cmd("CLUSTER").arg("SLOTS")).await? else {
            return Ok((Self::Server(connection), vec![server]));
        };
        let mut primaries = BTreeSet::new();
        for range in slots.iter().filter_map(Value::as_sequence) {
            if let Some([host, port, ..]) = range.get(2).and_then(Value::as_sequence) {
                primaries.insert((redis::from_redis_value_ref::<String>(host)?, redis::from_redis_value_ref(port)?));
            }
        }
        let primaries = primaries.into_iter().map(|(host, port)| address.beside(info, host, port));
        let cluster = ClusterClient::builder([info.clone()]).retries(3);
        let cluster = address.tls.certificates(info).into_iter().fold(cluster, |cluster, own| cluster.certs(own));
        let cluster = cluster.connection_timeout(CONNECT_TIMEOUT).response_timeout(RESPONSE_TIMEOUT).build()?;
        Ok((Self::Cluster(cluster.get_async_connection().await?), primaries.collect::<RedisResult<_>>()?))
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
