//! What a Redis URL names, and how that leads to the server to talk to.

use std::{fmt, fs, path::Path};

use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisConnectionInfo,
    RedisResult, TlsCertificates, Value,
};

use super::connection::connect;
use crate::{Fault, OrFault, Result};

const BAD: &str = "expected a Redis URL, such as redis://localhost:6379 or redis+sentinel://HOST:26379,HOST:26379/NAME";
const SENTINEL_PORT: u16 = 26379;

/// For `rediss://`. By default the system's authorities are trusted, and Weir shows no certificate.
#[derive(Clone, Default)]
pub struct Tls(Option<TlsCertificates>);

impl Tls {
    /// Of PEM files: the authorities, and Weir's certificate with its key.
    pub fn read(authorities: Option<&Path>, own: Option<(&Path, &Path)>) -> Result<Self> {
        let read = |file: &Path| fs::read(file).or_fatal(file.display());
        let own = own.map(|(cert, key)| Ok(ClientTlsConfig { client_cert: read(cert)?, client_key: read(key)? }));
        Ok(Self(Some(TlsCertificates { root_cert: authorities.map(read).transpose()?, client_tls: own.transpose()? })))
    }

    pub(super) fn certificates(&self, server: &ConnectionInfo) -> Option<TlsCertificates> {
        self.0.clone().filter(|_| matches!(server.addr(), ConnectionAddr::TcpTls { .. }))
    }

    fn client(&self, server: ConnectionInfo) -> RedisResult<Client> {
        let no_delay = server.tcp_settings().clone().set_nodelay(true);
        match (self.certificates(&server), server.set_tcp_settings(no_delay)) {
            (Some(certificates), server) => Client::build_with_tls(server, certificates),
            (None, server) => Client::open(server),
        }
    }
}

pub struct Address {
    /// One server, some of a cluster's, or the sentinels.
    pub servers: Vec<Client>,
    /// What the sentinels call the primary, and how to log in to it.
    watched: Option<(String, RedisConnectionInfo)>,
    pub tls: Tls,
}

impl Address {
    pub fn parse(url: &str, tls: Tls) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("redis", url.trim()));
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let (hosts, scheme) = (hosts.split(',').map(str::trim), scheme.to_lowercase());
        let read = |url: String| url.into_connection_info().or_fatal(BAD);
        let client = |server: Result<ConnectionInfo>| tls.client(server?).or_fatal("the certificates for Redis");
        let Some(scheme) = scheme.strip_suffix("+sentinel") else {
            let servers = hosts.map(|host| client(read(format!("{scheme}://{login}{host}{rest}"))));
            return Ok(Self { servers: servers.collect::<Result<_>>()?, watched: None, tls });
        };

        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut path = path.split('/').filter(|part| !part.is_empty());
        let (name, database) = (path.next().ok_or(Fault::fatal(BAD))?, path.next().unwrap_or("0"));
        let primary = read(format!("redis://{login}primary/{database}"))?.redis_settings().clone();
        let mut own = RedisConnectionInfo::default();
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            own = match &*key {
                "sentinel_username" => own.set_username(value),
                "sentinel_password" => own.set_password(value),
                _ => return Err(Fault::fatal("after its `?` the URL takes sentinel_username and sentinel_password")),
            };
        }
        let sentinel = |host: &str| {
            let port = if host.ends_with(']') || !host.contains(':') { format!(":{SENTINEL_PORT}") } else { "".into() };
            client(read(format!("{scheme}://{host}{port}")).map(|server| server.set_redis_settings(own.clone())))
        };
        Ok(Self { servers: hosts.map(sentinel).collect::<Result<_>>()?, watched: Some((name.into(), primary)), tls })
    }

    /// Another server, with the login and the TLS of this one.
    pub fn beside(&self, known: &ConnectionInfo, host: String, port: u16) -> RedisResult<Client> {
        self.tls.client(known.clone().set_addr(match known.addr() {
            ConnectionAddr::TcpTls { .. } => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            _ => ConnectionAddr::Tcp(host, port),
        }))
    }

    /// The server itself, or if it is a sentinel the primary that it names.
    pub async fn follow(&self, server: &Client) -> RedisResult<Client> {
        let Some((name, login)) = &self.watched else { return Ok(server.clone()) };
        let question = redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(name).take();
        let answer: Option<(String, u16)> = question.query_async(&mut connect(server).await?).await?;
        let (host, port) = answer.ok_or((ErrorKind::Client, "the sentinel watches no primary of that name"))?;
        let primary =
            self.beside(&server.get_connection_info().clone().set_redis_settings(login.clone()), host, port)?;
        // A sentinel may not have heard of a failover yet. Unlike ROLE, this needs no right of its own.
        let about: std::collections::HashMap<String, Value> =
            redis::cmd("HELLO").query_async(&mut connect(&primary).await?).await?;
        let is_primary = about.get("role") == Some(&Value::BulkString(b"master".into()));
        is_primary.then_some(primary).ok_or((ErrorKind::Client, "the sentinel names a server that is a replica").into())
    }
}

/// Never with a password.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let servers: Vec<_> = self.servers.iter().map(|own| own.get_connection_info().addr().to_string()).collect();
        match &self.watched {
            Some((name, _)) => write!(f, "Redis `{name}` of the sentinels at {}", servers.join(",")),
            None => write!(f, "Redis at {}", servers.join(",")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_name_several_servers_or_sentinels_and_shows_no_password() {
        let shown = |url| Address::parse(url, Tls::default()).map(|address| address.to_string());
        assert_eq!(shown("cache").unwrap(), "Redis at cache:6379");
        assert_eq!(shown("rediss://me:p%40ss,word@a:1, [::1]:2/0").unwrap(), "Redis at a:1,::1:2");
        let watched = "Redis+Sentinel://:hidden@a,b:2/main/3?sentinel_password=hidden";
        assert_eq!(shown(watched).unwrap(), "Redis `main` of the sentinels at a:26379,b:2");
        for bad in ["redis+sentinel://:hidden@a", "redis+sentinel://a/main?password=hidden", "http://:hidden@a"] {
            assert!(!shown(bad).unwrap_err().to_string().contains("hidden"));
        }
    }
}
