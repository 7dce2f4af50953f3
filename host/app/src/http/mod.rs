//! Takes connections, and decides who may ask what. What is asked is the business of `api`.

mod guard;
mod users;

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs},
    path::{Path, PathBuf},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{
    Extension, Json, Router,
    http::StatusCode,
    middleware,
    response::{IntoResponse, Response},
};
pub use guard::Caller;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use openssl::ssl::{Ssl, SslAcceptor, SslFiletype, SslMethod};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::Semaphore,
    time::timeout,
};
use tokio_openssl::SslStream;
pub use users::{Role, User};

/// Pipelines need file descriptors too.
const MOST_CONNECTIONS: usize = 512;
/// For a handshake, and for a request's head. It also ends an idle connection.
const PATIENCE: Duration = Duration::from_secs(30);

/// Who is let in, and how.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Access")]
pub struct AccessFlags {
    /// A YAML list of users, each with a name, a password or a token, and the role admin or read-only
    #[arg(long, env = "WEIR_USERS", value_name = "FILE")]
    pub users: Option<PathBuf>,
    /// The certificate chain for HTTPS, as PEM
    #[arg(long, env = "WEIR_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, env = "WEIR_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// Listen off loopback without TLS, since a proxy or a service mesh provides it
    #[arg(long, env = "WEIR_PLAIN_HTTP")]
    pub plain_http: bool,
}

impl AccessFlags {
    pub fn or(self, file: &Self) -> Self {
        Self {
            users: self.users.or(file.users.clone()),
            tls_cert: self.tls_cert.or(file.tls_cert.clone()),
            tls_key: self.tls_key.or(file.tls_key.clone()),
            plain_http: self.plain_http || file.plain_http,
        }
    }
}

pub struct Server {
    listener: TcpListener,
    pub address: SocketAddr,
    tls: Option<SslAcceptor>,
    /// Empty if no credentials are asked for.
    users: Vec<User>,
}

/// The far end of a connection.
#[derive(Clone, Copy)]
struct Peer {
    address: SocketAddr,
    scheme: &'static str,
}

impl Server {
    pub fn bind(listen: &str, flags: AccessFlags) -> Result<Self> {
        let users = flags.users.as_deref().map(users::read).transpose()?.unwrap_or_default();
        ensure!(flags.tls_cert.is_some() == flags.tls_key.is_some(), "--tls-cert and --tls-key go together");
        let tls = flags.tls_cert.zip(flags.tls_key).map(|(cert, key)| acceptor(&cert, &key)).transpose()?;
        let addresses: Vec<_> = listen.to_socket_addrs().with_context(|| format!("--listen {listen}"))?.collect();
        if addresses.iter().any(|address| !address.ip().is_loopback()) {
            ensure!(!users.is_empty(), "--listen {listen}: without --users, Weir listens only on loopback");
            ensure!(
                tls.is_some() || flags.plain_http,
                "--listen {listen}: passwords would cross the network in the clear. Give --tls-cert and --tls-key; or \
                 --plain-http, if a proxy provides TLS"
            );
        }
        let listener = TcpListener::bind(&*addresses).with_context(|| format!("listening on {listen}"))?;
        listener.set_nonblocking(true)?;
        Ok(Self { address: listener.local_addr()?, listener, tls, users })
    }

    fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// For a client on this machine.
    pub fn url(&self) -> String {
        let ip = if self.address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { self.address.ip() };
        format!("{}://{}", self.scheme(), SocketAddr::new(ip, self.address.port()))
    }

    /// For other hosts.
    pub fn advertised(&self, given: Option<&str>) -> Result<String> {
        let Some(given) = given.map(str::trim) else {
            let problem = "other hosts cannot tell this one's address from --listen: give it with --advertise";
            return (!self.address.ip().is_unspecified()).then(|| self.url()).context(problem);
        };
        let text = if given.contains("://") { given.to_owned() } else { format!("{}://{given}", self.scheme()) };
        let is_bare = |url: &url::Url| {
            ["http", "https"].contains(&url.scheme()) && url.path() == "/" && url.username().is_empty()
        };
        let url = url::Url::parse(&text)
            .ok()
            .filter(is_bare)
            .context("--advertise takes HOST:PORT, or a URL with no path")?;
        Ok(url.origin().ascii_serialization())
    }

    /// Serves until the process ends, on a thread of its own, so that no pipeline's I/O holds an answer up.
    pub fn start(self, router: Router) -> Result<()> {
        let (scheme, Self { listener, address, tls, users }) = (self.scheme(), self);
        let router = router.layer(middleware::from_fn_with_state(Arc::<[User]>::from(users), guard::admit));
        let runtime = tokio::runtime::Builder::new_current_thread().thread_name("api").enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let accept = async move {
            static ROOM: Semaphore = Semaphore::const_new(MOST_CONNECTIONS);
            loop {
                let (room, Ok((stream, address))) = (ROOM.acquire().await, listener.accept().await) else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let (router, tls) = (router.clone(), tls.clone());
                _ = stream.set_nodelay(true);
                tokio::spawn(async move {
                    let (_room, peer) = (room, Peer { address, scheme });
                    match tls {
                        None => converse(stream, router, peer).await,
                        Some(tls) => match timeout(PATIENCE, handshake(&tls, stream)).await {
                            Ok(Ok(stream)) => converse(stream, router, peer).await,
                            _ => tracing::debug!("{address} did not complete a TLS handshake"),
                        },
                    }
                });
            }
        };
        std::thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(accept))?;
        tracing::info!("listening on {scheme}://{address}");
        Ok(())
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, peer: Peer) {
    let service = TowerToHyperService::new(Router::new().fallback_service(router).layer(Extension(peer)));
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(64 << 10);
    _ = http.serve_connection(TokioIo::new(stream), service).await;
}

fn acceptor(cert: &Path, key: &Path) -> Result<SslAcceptor> {
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    tls.set_certificate_chain_file(cert).with_context(|| format!("--tls-cert {}", cert.display()))?;
    let keyed = tls.set_private_key_file(key, SslFiletype::PEM).and_then(|()| tls.check_private_key());
    keyed.with_context(|| format!("--tls-key {}", key.display()))?;
    Ok(tls.build())
}

async fn handshake(tls: &SslAcceptor, stream: TcpStream) -> Result<SslStream<TcpStream>> {
    let mut stream = SslStream::new(Ssl::new(tls.context())?, stream)?;
    Pin::new(&mut stream).accept().await?;
    Ok(stream)
}

#[derive(Serialize, JsonSchema)]
pub struct Error {
    pub error_code: u16,
    pub message: String,
    /// Of a mistake in a pipeline file, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u64>,
}

impl Error {
    pub fn new(error_code: u16, message: impl std::fmt::Display) -> Self {
        Self { error_code, message: format!("{message:#}"), line: None, column: None }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(self.error_code).expect("a valid code"), Json(self)).into_response()
    }
}
