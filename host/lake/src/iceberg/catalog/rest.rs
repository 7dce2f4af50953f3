//! Iceberg's REST catalog. No request is sent twice here, since a commit that seems to have failed may have been made.

use std::{collections::BTreeMap, error::Error, time::Duration};

use async_trait::async_trait;
use iceberg::{
    TableCreation, TableRequirement,
    spec::{TableMetadata, TableMetadataBuildResult},
    table::Table,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method, RequestBuilder, StatusCode, redirect::Policy};
use serde::{Deserialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::{Value, json};
use url::Url;
use weir_core::table::TableSink;
use weir_io::{Fault, OrFault, Result};

use super::Catalog;
use crate::warehouse::Warehouse;

type Properties = BTreeMap<String, String>;

/// The catalog's own status for a token that has expired.
const EXPIRED: u16 = 419;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub struct Rest {
    sink: TableSink,
    client: Client,
    url: Url,
    /// The server's defaults, the sink's settings over those, and the server's overrides over both.
    settings: Properties,
    token: Option<String>,
    warehouse: Warehouse,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    defaults: Properties,
    overrides: Properties,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata_location: Option<String>,
    metadata: TableMetadata,
    config: Option<Properties>,
    storage_credentials: Option<Vec<Credentials>>,
}

#[derive(Deserialize)]
struct Credentials {
    prefix: String,
    config: Properties,
}

impl Rest {
    pub async fn connect(sink: &TableSink, url: Url, warehouse: Warehouse) -> Result<Self> {
        let client = Client::builder().connect_timeout(Duration::from_secs(5)).timeout(Duration::from_secs(60));
        let client = client.redirect(Policy::none()).build().or_fatal("HTTP")?;
        let (settings, token) = (sink.catalog.clone(), sink.catalog.get("token").cloned());
        let mut rest = Self { sink: sink.clone(), client, url, settings, token, warehouse };
        let mut url = rest.below(["config"]);
        sink.catalog.get("warehouse").inspect(|name| _ = url.query_pairs_mut().append_pair("warehouse", name));
        let Config { defaults, overrides } = rest.call(Method::GET, url, None, None).await?.unwrap_or_default();
        if let Some(uri) = overrides.get("uri") {
            rest.url = Url::parse(uri).or_fatal(rest.name())?;
        }
        rest.settings = defaults.into_iter().chain(rest.settings).chain(overrides).collect();
        Ok(rest)
    }

    fn name(&self) -> String {
        format!("the catalog {}", self.url.origin().ascii_serialization())
    }

    fn below<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("it is HTTP").pop_if_empty().push("v1").extend(path);
        url
    }

    /// Of the namespaces, or of what is below the table's.
    fn namespaces(&self, more: &[&str]) -> Url {
        let mut url = self.below([]);
        // The server has escaped it.
        self.settings
            .get("prefix")
            .inspect(|prefix| url.set_path(&format!("{}/{}", url.path(), prefix.trim_matches('/'))));
        url.path_segments_mut().expect("it is HTTP").pop_if_empty().push("namespaces");
        if !more.is_empty() {
            // A server that names its own has escaped that too.
            let separator = self.settings.get("namespace-separator").map_or("%1F", String::as_str);
            let levels = self.sink.namespace.iter().map(|level| utf8_percent_encode(level, RESERVED).to_string());
            url.set_path(&format!("{}/{}", url.path(), Vec::from_iter(levels).join(separator)));
            url.path_segments_mut().expect("it is HTTP").extend(more);
        }
        url
    }

    /// None if the answer is the status `allowed`.
    async fn call<T: DeserializeOwned>(
        &mut self,
        method: Method,
        url: Url,
        body: Option<&Value>,
        allowed: Option<StatusCode>,
    ) -> Result<Option<T>> {
        let mut may_log_in = self.settings.contains_key("credential");
        loop {
            if self.token.is_none() && std::mem::take(&mut may_log_in) {
                self.token = Some(self.log_in().await?);
            }
            let mut headers = BTreeMap::from([("x-iceberg-access-delegation".to_owned(), "vended-credentials")]);
            let given = self.settings.iter().filter_map(|(key, value)| Some((key.strip_prefix("header.")?, value)));
            headers.extend(given.map(|(name, value)| (name.to_lowercase(), &**value)));
            let request = self.client.request(method.clone(), url.clone());
            let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
            let request = self.token.iter().fold(request, RequestBuilder::bearer_auth);
            let (status, answer) = self.send(body.into_iter().fold(request, RequestBuilder::json)).await?;
            match status {
                _ if Some(status) == allowed => return Ok(None),
                _ if may_log_in && (status == StatusCode::UNAUTHORIZED || status == EXPIRED) => self.token = None,
                _ => return self.read(status, &answer).map(Some),
            }
        }
    }

    /// OAuth's client credentials flow.
    async fn log_in(&self) -> Result<String> {
        let get = |key: &str| self.settings.get(key).map(|text| &**text);
        let credential = get("credential").unwrap_or_default();
        let (id, secret) = credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
        let form = [
            ("grant_type", "client_credentials"),
            ("client_secret", secret),
            ("scope", get("scope").unwrap_or("catalog")),
        ];
        let form: Vec<_> = form.into_iter().chain(id.map(|id| ("client_id", id))).collect();
        let url = get("oauth2-server-uri").map_or_else(|| self.below(["oauth", "tokens"]).into(), str::to_owned);
        let (status, answer) = self.send(self.client.post(url).form(&form)).await?;
        let token = self.read::<Value>(status, &answer)?["access_token"].as_str().map(str::to_owned);
        token.ok_or("the answer to its `credential` has no token").or_fatal(self.name())
    }

    async fn send(&self, request: RequestBuilder) -> Result<(StatusCode, bytes::Bytes)> {
        let exchange = async {
            let response = request.send().await?;
            reqwest::Result::Ok((response.status(), response.bytes().await?))
        };
        exchange.await.map_err(|error| {
            let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
            let why = format!("{}: {}", self.name(), cause.unwrap_or(&error));
            if error.is_builder() { Fault::Fatal(why) } else { Fault::Passing(why) }
        })
    }

    fn read<T: DeserializeOwned>(&self, status: StatusCode, answer: &[u8]) -> Result<T> {
        if status.is_success() {
            return serde_json::from_slice(answer).or_fatal(format_args!("the answer of {}", self.name()));
        }
        let error = serde_json::from_slice::<Value>(answer).unwrap_or_default();
        let message = error["error"]["message"].as_str().or(error["error"].as_str()).unwrap_or_default();
        let why = format!("{} answered {status} for {}. {message:.500}", self.name(), self.sink);
        let may_pass = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
        Err(if status.is_server_error() || may_pass { Fault::Passing(why) } else { Fault::Fatal(why) })
    }
}

#[async_trait]
impl Catalog for Rest {
    async fn load(&mut self) -> Result<Option<Table>> {
        let url = self.namespaces(&["tables", &self.sink.name]);
        let Some(loaded) = self.call::<Loaded>(Method::GET, url, None, Some(StatusCode::NOT_FOUND)).await? else {
            return Ok(None);
        };
        let vended = loaded.storage_credentials.into_iter().flatten();
        let vended = vended.filter(|own| format!("{}/", loaded.metadata.location()).starts_with(&own.prefix));
        let vended = vended.max_by_key(|own| own.prefix.len()).into_iter().flat_map(|own| own.config);
        let settings = self.settings.clone().into_iter().chain(loaded.config.into_iter().flatten()).chain(vended);
        self.warehouse = self.warehouse.with(&settings.collect());
        super::table(&self.sink, loaded.metadata, loaded.metadata_location, &self.warehouse).map(Some)
    }

    async fn create(&mut self, mut table: TableCreation) -> Result<()> {
        let (exists, mut namespace) = (Some(StatusCode::CONFLICT), self.namespaces(&["tables"]));
        namespace.path_segments_mut().expect("it is HTTP").pop();
        // A user who may create tables need not be allowed to create namespaces.
        if self.call::<IgnoredAny>(Method::GET, namespace, None, Some(StatusCode::NOT_FOUND)).await?.is_none() {
            for levels in 1..=self.sink.namespace.len() {
                let body = json!({"namespace": self.sink.namespace[..levels], "properties": {}});
                self.call::<IgnoredAny>(Method::POST, self.namespaces(&[]), Some(&body), exists).await?;
            }
        }
        table.properties.insert("format-version".into(), (table.format_version as u8).to_string());
        let body = json!({
            "name": table.name,
            "schema": table.schema,
            "partition-spec": table.partition_spec,
            "properties": table.properties,
        });
        self.call::<IgnoredAny>(Method::POST, self.namespaces(&["tables"]), Some(&body), exists).await.map(drop)
    }

    async fn commit(
        &mut self,
        base: &Table,
        requirements: Vec<TableRequirement>,
        change: TableMetadataBuildResult,
    ) -> Result<Option<Table>> {
        let url = self.namespaces(&["tables", &self.sink.name]);
        let body = json!({"identifier": base.identifier(), "requirements": requirements, "updates": change.changes});
        match self.call::<Loaded>(Method::POST, url, Some(&body), Some(StatusCode::CONFLICT)).await {
            // A table that is dropped, or a commit to another branch, is not answered as a conflict.
            Err(fault @ Fault::Fatal(_)) => match self.load().await? {
                Some(now) if now.metadata_location() == base.metadata_location() => Err(fault),
                _ => Ok(None),
            },
            answer => answer?
                .map(|new| super::table(&self.sink, new.metadata, new.metadata_location, &self.warehouse))
                .transpose(),
        }
    }
}
