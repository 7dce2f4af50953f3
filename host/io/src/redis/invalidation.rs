//! Drops cached rows when Redis says that they have changed. Where it cannot say, rows still expire by their TTL.

use std::{
    sync::{Arc, RwLock, Weak},
    time::Duration,
};

use redis::{Client, ProtocolVersion, PushInfo, PushKind, RedisResult, aio::MultiplexedConnection};

use super::{Redis, cache::Cache, connection};

const CHECK: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(5);

/// What stands before and after a table's keys in Redis.
pub type Affixes = (String, String);

/// Lasts as long as the cache.
pub async fn follow(redis: Arc<Redis>, cache: Weak<RwLock<Cache>>, affixes: Affixes) {
    while cache.strong_count() > 0 {
        let listen = async {
            let mut connections = Vec::new();
            for server in redis.primaries().await.ok()? {
                connections.push(track(&server, cache.clone(), affixes.clone()).await.ok()?);
            }
            // Anything may have changed while nothing listened.
            cache.upgrade()?.write().expect("no holder panics").forget_all();
            while cache.strong_count() > 0 {
                tokio::time::sleep(CHECK).await;
                for connection in &mut connections {
                    redis::cmd("PING").exec_async(connection).await.ok()?;
                }
            }
            Some(())
        };
        if listen.await.is_none() {
            tracing::debug!("{redis} does not say which rows change");
            tokio::time::sleep(RETRY).await;
        }
    }
}

async fn track(
    server: &Client,
    cache: Weak<RwLock<Cache>>,
    (prefix, suffix): Affixes,
) -> RedisResult<MultiplexedConnection> {
    let mut tracking = redis::cmd("CLIENT");
    tracking.arg(&["TRACKING", "ON", "BCAST"]).arg((!prefix.is_empty()).then_some(("PREFIX", &prefix)));
    let forget = move |push: PushInfo| {
        let Some(cache) = cache.upgrade().filter(|_| push.kind == PushKind::Invalidate) else { return Ok::<_, ()>(()) };
        let mut cache = cache.write().expect("no holder panics");
        // A flush names no keys.
        match push
            .data
            .first()
            .and_then(|keys| redis::from_redis_value_ref::<Option<Vec<Vec<u8>>>>(keys).ok())
            .flatten()
        {
            Some(keys) => keys
                .iter()
                .filter_map(|key| key.strip_prefix(prefix.as_bytes())?.strip_suffix(suffix.as_bytes()))
                .for_each(|key| cache.forget(key)),
            None => cache.forget_all(),
        }
        Ok(())
    };
    let info = server.get_connection_info().clone();
    let pushing = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    let (client, config) =
        (Client::open(info.set_redis_settings(pushing))?, connection::config().set_push_sender(forget));
    let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
    tracking.exec_async(&mut connection).await.map(|()| connection)
}
