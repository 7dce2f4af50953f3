//! Calls to Confluent's Schema Registry API. Only an answer in the API's own terms counts: all else is an outage.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use percent_encoding::percent_decode_str;
use serde_json::Value;
use ureq::{
    Agent,
    http::Request,
    tls::{RootCerts, TlsConfig, TlsProvider},
};
use url::Url;

use crate::{Fault, OrFault, Result, outage::Outage};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: u64 = 16 << 20;

/// The registry's reason not to do as it was asked.
pub struct Refusal {
    pub is_not_found: bool,
    pub message: String,
}

pub struct Api {
    /// Each without its credentials, and the header that has them.
    servers: Vec<(String, Option<String>)>,
    /// How often one has failed, which chooses the next.
    failures: AtomicUsize,
    agent: Agent,
    pub outage: Outage,
}

impl Api {
    pub fn new(urls: &str, token: Option<&str>) -> Result<Self> {
        const BAD: &str = "expected a URL, such as http://localhost:8081";
        let server = |url: &str| {
            let url = if url.contains("://") { url.trim().to_owned() } else { format!("http://{}", url.trim()) };
            let mut url = Url::parse(&url)
                .ok()
                .filter(|url| ["http", "https"].contains(&url.scheme()))
                .ok_or(Fault::fatal(BAD))?;
            let login = url
                .password()
                .map(|password| percent_decode_str(&format!("{}:{password}", url.username())).collect::<Vec<_>>());
            let basic = login.map(crate::basic_login);
            _ = (url.set_password(None), url.set_username(""));
            Ok((
                url.as_str().trim_end_matches('/').to_owned(),
                token.map(|token| format!("Bearer {}", token.trim())).or(basic),
            ))
        };
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        Ok(Self {
            servers: urls.split(',').map(server).collect::<Result<_>>()?,
            failures: AtomicUsize::new(0),
            agent: config.timeout_global(Some(TIMEOUT)).tls_config(system_tls()).build().into(),
            outage: Outage::default(),
        })
    }

    /// A POST if there is a body, or else a GET. It waits out an outage.
    pub async fn call(&self, path: &str, body: Option<&Value>) -> Result<Result<Value, Refusal>> {
        self.outage.wait_out("the schema registry", || self.try_call(path, body)).await
    }

    pub async fn try_call(&self, path: &str, body: Option<&Value>) -> Result<Result<Value, Refusal>> {
        let (url, authorization) = &self.servers[self.failures.load(Relaxed) % self.servers.len()];
        let request =
            Request::builder().method(if body.is_some() { "POST" } else { "GET" }).uri(format!("{url}{path}"));
        let request = authorization.iter().fold(request, |request, value| request.header("authorization", value));
        let request = request.header("content-type", "application/vnd.schemaregistry.v1+json");
        let request =
            request.body(body.map(Value::to_string).unwrap_or_default()).or_fatal("the schema registry's settings")?;
        let (agent, url) = (self.agent.clone(), url.clone());
        let answer = tokio::task::spawn_blocking(move || send(&agent, &url, request)).await.map_err(Fault::passing)?;
        answer.inspect_err(|_| _ = self.failures.fetch_add(1, Relaxed))
    }
}

/// For an HTTP client that trusts what the system does.
pub fn system_tls() -> TlsConfig {
    TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build()
}

fn send(agent: &Agent, url: &str, request: Request<String>) -> Result<Result<Value, Refusal>> {
    let mut response = agent.run(request).or_passing(url)?;
    let body = response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec().or_passing(url)?;
    let (status, reply) = (response.status(), serde_json::from_slice::<Value>(&body).unwrap_or_default());
    let message = format!("{:.600}", reply["message"].as_str().unwrap_or_default().replace(char::is_control, " "));
    match (status.as_u16(), reply["error_code"].as_u64()) {
        (200, _) if reply["id"].is_u64() || reply["schema"].is_string() => Ok(Ok(reply)),
        (401 | 403, _) => Err(Fault::fatal(format_args!(
            "the schema registry at {url} answered {status}. Check the credentials in --schema-registry, and their rights"
        ))),
        (404, Some(40401..=40403)) => Ok(Err(Refusal { is_not_found: true, message })),
        (409 | 422, Some(_)) => Ok(Err(Refusal { is_not_found: false, message })),
        _ => Err(Fault::passing(format_args!("{url} answered {status} {message}"))),
    }
}
