//! How a command reaches a pipeline: through a host's API, or where no host has it, in its state store.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use ureq::{Agent, http::Request};
use weir_core::pipeline::is_plain_name;
use weir_engine::{Host, Stored};

use crate::{
    serve::{Address, Registry},
    settings::Settings,
};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8083";

/// The flags of every client.
#[derive(clap::Args)]
pub struct ClientFlags {
    /// The host [default: the one that serves the state store, or else http://127.0.0.1:8083]
    #[arg(long, global = true, env = "WEIR_URL")]
    url: Option<String>,
    /// A bearer token for it
    #[arg(long, global = true, env = "WEIR_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Or a user's name and password
    #[arg(long, global = true, env = "WEIR_LOGIN", hide_env_values = true, value_name = "NAME:PASSWORD")]
    login: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

pub struct Client {
    url: String,
    authorization: Option<String>,
    agent: Agent,
}

/// One pipeline, for a command that also works with no host.
pub struct Reach {
    name: String,
    way: Way,
}

enum Way {
    Api(Client),
    Store(Host),
}

/// For a command line.
pub fn name(text: &str) -> Result<String> {
    is_plain_name(text).then(|| text.to_owned()).context("a pipeline's name has only letters, digits, `.`, `_` and `-`")
}

/// A folder or a URL, for a host, which has its own working folder.
pub fn absolute(location: String) -> Result<String> {
    Ok(if location.contains("://") { location } else { std::path::absolute(location)?.display().to_string() })
}

/// For calls to a host, each of which may take so long.
pub fn agent(patience: Option<Duration>) -> Agent {
    let config = Agent::config_builder().tls_config(weir_io::registry::system_tls()).http_status_as_error(false);
    config.proxy(None).timeout_connect(Some(Duration::from_secs(5))).timeout_global(patience).build().into()
}

impl ClientFlags {
    pub fn client(&self, settings: &Settings) -> Result<Client> {
        let url = self.url.clone().or(Address::of(&settings.state)?.live()).unwrap_or(DEFAULT_ADDRESS.into());
        let url = format!("{}{}", if url.contains("://") { "" } else { "http://" }, url.trim().trim_end_matches('/'));
        let basic = self.login.as_ref().map(weir_io::basic_login);
        let authorization = self.token.as_ref().map(|token| format!("Bearer {}", token.trim())).or(basic);
        Ok(Client { url, authorization, agent: agent(None) })
    }

    /// The host, if `--url` names one.
    pub fn named_client(&self, settings: &Settings) -> Result<Option<Client>> {
        self.url.as_ref().map(|_| self.client(settings)).transpose()
    }

    pub fn reach(&self, settings: &Settings, name: &str) -> Result<Reach> {
        let is_listed = || Registry::of(&settings.state, settings.workers()?.io())?.has(name);
        let is_served = self.url.is_some() || Address::of(&settings.state)?.live().is_some() && is_listed()?;
        let is_here = settings.names_state || weir_io::store::folder_of(&settings.state)?.join(name).exists();
        let way = if is_here && !is_served { Way::Store(settings.host()?) } else { Way::Api(self.client(settings)?) };
        Ok(Reach { name: name.to_owned(), way })
    }

    /// Prints a reply as JSON, or else in words.
    pub fn print<T: Serialize>(
        &self,
        reply: &T,
        in_words: impl FnOnce(&T, &mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        crate::commands::print(self.json, reply, in_words)
    }
}

impl Client {
    /// A request of `()` has no body.
    pub fn call<T: DeserializeOwned>(&self, method: &str, path: &str, request: &impl Serialize) -> Result<T> {
        let body = Some(serde_json::to_vec(request)?).filter(|body| body != b"null");
        self.send(method, path, "application/json", body.unwrap_or_default())
    }

    pub fn send<T: DeserializeOwned>(&self, method: &str, path: &str, content_type: &str, body: Vec<u8>) -> Result<T> {
        let url = &self.url;
        let request =
            Request::builder().method(method).uri(format!("{url}{path}")).header("content-type", content_type);
        let request = self.authorization.iter().fold(request, |request, value| request.header("authorization", value));
        let mut response = self.agent.run(request.body(body).context("--url")?).map_err(|error| match error {
            ureq::Error::NativeTls(why) => {
                anyhow!(
                    "{url} cannot be trusted: {why}. SSL_CERT_FILE may name the authority that signed its certificate"
                )
            }
            other => anyhow!("no answer from {url}. Start a host with `weir serve`, or pass --url, with https:// if it has TLS: {other}"),
        })?;
        let body = response.body_mut().with_config().limit(u64::MAX).read_to_vec()?;
        let (status, body) = (response.status(), if body.is_empty() { b"null" } else { &*body });
        let foreign = || format!("{url} answered {status}, but not as a Weir host would");
        if !status.is_success() {
            let advice = if status == 401 { ". Give --token or --login, or WEIR_TOKEN or WEIR_LOGIN" } else { "" };
            bail!(
                "{}{advice}",
                serde_json::from_slice::<Value>(body).unwrap_or_default()["message"].as_str().with_context(foreign)?
            );
        }
        serde_json::from_slice(body).with_context(foreign)
    }
}

impl Reach {
    /// `path` is below the pipeline's own. `direct` does the same with no host.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        request: &impl Serialize,
        direct: impl FnOnce(&Stored) -> Result<T>,
    ) -> Result<T> {
        match &self.way {
            Way::Api(client) => client.call(method, &format!("/pipelines/{}/{path}", self.name), request),
            Way::Store(host) => direct(&Stored::of(host, &self.name)?),
        }
    }

    pub fn is_served(&self) -> bool {
        matches!(self.way, Way::Api(_))
    }
}
