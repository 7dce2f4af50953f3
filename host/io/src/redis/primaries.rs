//! What the servers that hold a sink's rows say of themselves.

use std::collections::{BTreeSet, HashMap};

use redis::{ErrorKind, InfoDict, RedisResult, Value};
use weir_core::checkpoint::sha256;

use super::{Connection, Redis};
use crate::{Fault, Result};

pub struct Primaries {
    /// Of a cluster. It changes with any restart, any failover, and any primary that comes or goes.
    pub history: Option<String>,
    /// Why they cannot be trusted to keep rows.
    pub eviction: Option<Fault>,
}

impl Primaries {
    pub async fn ask(redis: &Redis) -> Result<Self> {
        let ask = async |mut connection: Connection| match infos(&mut connection).await {
            Err(error) if error.code() == Some("NOPERM") => Ok(None),
            infos => infos.map(|infos| Some((infos, connection.is_cluster()))),
        };
        let (infos, is_cluster) = redis.run(ask).await?.ok_or_else(|| {
            Fault::fatal(format_args!(
                "Weir's user in {redis} has no permission for INFO, by which a sink knows that its rows are kept. Add \
                 +info to that user's ACL"
            ))
        })?;
        let histories: BTreeSet<String> = infos.iter().filter_map(|info| info.get("master_replid")).collect();
        let limited = infos.iter().filter(|info| info.get::<u64>("maxmemory").is_some_and(|bytes| bytes > 0));
        // The other policies spare a key that has no expiry.
        let policy =
            limited.filter_map(|info| info.get::<String>("maxmemory_policy")).find(|own| own.starts_with("allkeys"));
        let eviction = policy.map(|policy| {
            Fault::fatal(format_args!(
                "{redis} has maxmemory-policy {policy}, so it may evict a sink's rows, and lookups would take them for \
                 missing. Set that to noeviction or to a volatile- policy, or give the sink another `url`"
            ))
        });
        Ok(Self { history: is_cluster.then(|| format!("{:.16}", sha256(String::from_iter(histories)))), eviction })
    }
}

async fn infos(connection: &mut Connection) -> RedisResult<Vec<InfoDict>> {
    let reply = redis::cmd("INFO").query_async::<Value>(connection).await?.extract_error()?;
    if !connection.is_cluster() {
        return Ok(vec![redis::from_redis_value(reply)?]);
    }
    let infos: Vec<_> = redis::from_redis_value::<HashMap<String, InfoDict>>(reply)?.into_values().collect();
    // An error has the connection made again, to the primaries of now.
    if infos.iter().any(|info| info.get::<String>("role").is_some_and(|role| role != "master")) {
        return Err((ErrorKind::Client, "a primary has become a replica").into());
    }
    Ok(infos)
}
