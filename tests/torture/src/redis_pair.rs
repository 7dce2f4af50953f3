//! A Redis primary, its replica and a sentinel.

use anyhow::{Context, Result};
use weir_rig::{certificates::Certificates, redis::Redis};

pub struct RedisPair {
    nodes: [Redis; 2],
    pub sentinel: Redis,
    certificates: Certificates,
}

impl RedisPair {
    pub fn start() -> Result<Self> {
        let certificates = Certificates::new()?;
        let start = || Redis::start_secured("redis-server", &certificates);
        let nodes = [start()?, start()?];
        nodes[1].follow(&nodes[0])?;
        Ok(Self { sentinel: Redis::start_sentinel(&nodes[0], &certificates)?, nodes, certificates })
    }

    /// For a host.
    pub fn variables(&self) -> [(&'static str, String); 4] {
        let (sentinel, file) = (self.sentinel.tls_address(), |name| self.certificates.file(name));
        [
            (
                "WEIR_REDIS",
                format!("rediss+sentinel://{sentinel}/main?sentinel_username=weir&sentinel_password=watchword"),
            ),
            ("WEIR_REDIS_CA", file("ca.pem")),
            ("WEIR_REDIS_CERT", file("client.pem")),
            ("WEIR_REDIS_KEY", file("client.key")),
        ]
    }

    /// The one that the sentinel names.
    pub fn primary(&self) -> Result<&Redis> {
        let address = self.sentinel.query::<Vec<String>>(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"])?.join(":");
        self.nodes.iter().find(|node| node.tls_address() == address).context("the sentinel names a stranger")
    }

    pub fn has_replica(&self) -> Result<bool> {
        Ok(self.primary()?.query::<String>(&["INFO", "replication"])?.contains("state=online"))
    }

    /// How far a pipeline has come in each partition. It is empty after a flush.
    pub fn offsets(&self, pipeline: &str) -> Result<Vec<u64>> {
        self.primary()?.query(&["HVALS", &format!("weir:{{{pipeline}}}:offsets")])
    }
}
