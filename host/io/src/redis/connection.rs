//! One way to talk to a single server and to a cluster.

use std::time::Duration;

use futures_util::{FutureExt, future::try_join_all};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, Pipeline, RedisFuture, RedisResult, ServerError, Value,
    aio::{ConnectionLike, MultiplexedConnection},
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
};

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

impl Connection {
    /// To the whole cluster, if the server says that it is part of one.
    pub async fn open(client: &Client) -> RedisResult<Self> {
        let mut server = client.get_multiplexed_async_connection_with_config(&config()).await?;
        let info = server.req_packed_command(redis::cmd("INFO").arg("cluster")).await?;
        if !redis::from_redis_value::<String>(info).is_ok_and(|info| info.contains("cluster_enabled:1")) {
            return Ok(Self::Server(server));
        }
        let cluster = ClusterClient::builder([client.get_connection_info().clone()]).retries(3);
        let cluster = cluster.connection_timeout(CONNECT_TIMEOUT).response_timeout(RESPONSE_TIMEOUT).build()?;
        cluster.get_async_connection().await.map(Self::Cluster)
    }

    pub async fn primaries(self, client: &Client) -> RedisResult<Vec<Client>> {
        let (Self::Cluster(mut cluster), info) = (self, client.get_connection_info()) else {
            return Ok(vec![client.clone()]);
        };
        let mut addresses = Vec::new();
        for range in redis::cmd("CLUSTER").arg("SLOTS").query_async::<Vec<Vec<Value>>>(&mut cluster).await? {
            if let Some([host, port, ..]) = range.get(2).and_then(Value::as_sequence) {
                addresses.push((redis::from_redis_value_ref::<String>(host)?, redis::from_redis_value_ref(port)?));
            }
        }
        addresses.sort();
        addresses.dedup();
        addresses
            .into_iter()
            .map(|(host, port)| Client::open(info.clone().set_addr(ConnectionAddr::Tcp(host, port))))
            .collect()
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
