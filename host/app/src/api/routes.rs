//! Declares each call once, for both the router and the OpenAPI document.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    body::{Bytes, HttpBody, to_bytes},
    extract::{Path, Request, rejection::PathRejection},
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{MethodFilter, on},
};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use weir_core::pipeline::is_plain_name;
use weir_io::Fault;

use super::{Refusal, forward};
use crate::{
    files::Explained,
    http::{Caller, Error},
    log::AUDIT,
    serve::{Served, Supervisor},
};

/// For a body to arrive.
const PATIENCE: Duration = Duration::from_secs(120);
/// Each call has a thread, and may have a large body.
static ROOM: Semaphore = Semaphore::const_new(128);

pub struct Call {
    pub supervisor: Arc<Supervisor>,
    pub caller: Caller,
    head: Parts,
    path: HashMap<String, String>,
    query: Vec<(String, String)>,
    /// Of the reply. It starts as the first that the route declares.
    pub status: u16,
    /// The path of what was created.
    pub location: Option<String>,
    /// What the log is to say of a change, besides its path. It has no secret.
    pub note: String,
}

impl Call {
    pub fn part(&self, name: &str) -> &str {
        &self.path[name]
    }

    /// For a call whose body names the pipeline.
    pub fn concerns(&mut self, pipeline: String) {
        self.path.insert("name".into(), pipeline);
    }

    pub(super) fn pipeline_name(&self) -> Option<&str> {
        self.path.get("name").map(|name| &**name)
    }

    /// Something of every pipeline, by name. In a cluster it is each lead's word, which `items` takes from its reply to
    /// the same call.
    pub fn each_pipeline<T, Reply: DeserializeOwned + Send>(
        &self,
        view: impl Fn(&Served) -> Result<T>,
        items: impl Fn(Reply) -> Vec<(String, T)>,
    ) -> Result<BTreeMap<String, T>> {
        let (supervisor, is_forwarded) = (&self.supervisor, forward::is_forwarded(&self.head));
        let others =
            supervisor.surroundings.cluster().filter(|_| !is_forwarded).map(|own| forward::gather(own, &self.head));
        let mut all: BTreeMap<_, _> = others.into_iter().flatten().flat_map(items).collect();
        for served in if is_forwarded { supervisor.own() } else { supervisor.all() } {
            if !all.contains_key(&served.name) {
                all.insert(served.name.clone(), view(&served)?);
            }
        }
        Ok(all)
    }

    pub fn pipeline(&self) -> Result<Arc<Served>> {
        self.supervisor.get(self.part("name"))
    }

    pub fn query(&self, name: &str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(own, _)| own == name).map(|(_, value)| &**value)
    }

    fn respond(&self, reply: Vec<u8>) -> Response {
        let location = self.location.as_ref().map(|path| [(header::LOCATION, format!("{}{path}", self.caller.origin))]);
        let status = StatusCode::from_u16(self.status).expect("a valid code");
        match &*reply {
            b"null" => (status, location, ()).into_response(),
            _ => (status, location, [(header::CONTENT_TYPE, "application/json")], reply).into_response(),
        }
    }

    fn audit(&self, status: StatusCode) {
        let head = &self.head;
        let pipeline = self.path.get("name").filter(|name| is_plain_name(name));
        let (user, from) = (self.caller.name.as_deref().unwrap_or("anonymous"), self.caller.address.ip());
        let note = if self.note.is_empty() { String::new() } else { format!(" ({:.2000})", self.note) };
        tracing::info!(target: AUDIT, pipeline, user, "{} {} from {from}: {status}{note}", head.method, head.uri.path());
    }

    pub fn flag(&self, name: &str) -> bool {
        self.query(name).any(|value| value.eq_ignore_ascii_case("true"))
    }
}

/// A request's body.
pub trait Input: Sized + 'static {
    const MOST_BYTES: usize = 4 << 20;

    fn read(body: Bytes) -> Result<Self>;

    fn describe(schemas: &mut SchemaGenerator) -> Option<Value>;
}

impl Input for () {
    fn read(_: Bytes) -> Result<()> {
        Ok(())
    }

    fn describe(_: &mut SchemaGenerator) -> Option<Value> {
        None
    }
}

/// No body stands for `{}`.
impl<T: DeserializeOwned + JsonSchema + 'static> Input for Json<T> {
    fn read(body: Bytes) -> Result<Self> {
        let body = if body.trim_ascii().is_empty() { b"{}" } else { weir_formats::json::without_bom(&body) };
        serde_json::from_slice(body).map(Json).context("the request's body")
    }

    fn describe(schemas: &mut SchemaGenerator) -> Option<Value> {
        Some(json!({"application/json": {"schema": schemas.subschema_for::<T>()}}))
    }
}

pub struct Wasm(pub Bytes);

impl Input for Wasm {
    const MOST_BYTES: usize = 64 << 20;

    fn read(body: Bytes) -> Result<Self> {
        Ok(Self(body))
    }

    fn describe(_: &mut SchemaGenerator) -> Option<Value> {
        Some(json!({"application/wasm": {}}))
    }
}

pub struct Routes {
    supervisor: Arc<Supervisor>,
    router: Router,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Routes {
    pub fn new(supervisor: Arc<Supervisor>) -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { supervisor, router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    /// `route` is as in `GET /things/{name}?one&other`. The handler may block. A reply that is null has no body.
    pub fn add<I: Input, O: Serialize + JsonSchema + 'static>(
        &mut self,
        route: &str,
        statuses: &'static [u16],
        summary: &str,
        handler: fn(&mut Call, I) -> Result<O>,
    ) {
        let (method, path) = route.split_once(' ').expect("a method and a path");
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        self.paths[path][method.to_lowercase()] = self.describe::<I, O>(path, query, statuses, summary);
        let supervisor = self.supervisor.clone();
        let serve = move |parts, request| answer(supervisor.clone(), statuses[0], parts, request, handler);
        self.route(method.parse().expect("a method"), path, serve);
    }

    /// Also with a slash at its end, as some clients send it.
    fn route<T: 'static>(&mut self, method: Method, path: &str, serve: impl axum::handler::Handler<T, ()>) {
        let serve = on(MethodFilter::try_from(method).expect("a common method"), serve);
        let slashed = (path != "/").then(|| format!("{path}/"));
        for path in [path].into_iter().chain(slashed.as_deref()) {
            self.router = std::mem::take(&mut self.router).route(path, serve.clone());
        }
    }

    fn describe<I: Input, O: JsonSchema>(&mut self, path: &str, query: &str, statuses: &[u16], summary: &str) -> Value {
        let parameter =
            |name, place| json!({"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}});
        let parts =
            path.split('/').filter_map(|part| Some(parameter(part.strip_prefix('{')?.strip_suffix('}')?, "path")));
        let query = query.split('&').filter(|name| !name.is_empty()).map(|name| parameter(name, "query"));
        let mut operation = json!({"summary": summary, "parameters": parts.chain(query).collect::<Value>()});
        if let Some(content) = I::describe(&mut self.schemas) {
            operation["requestBody"] = json!({"content": content});
        }
        let [reply, error] = [self.schemas.subschema_for::<O>(), self.schemas.subschema_for::<Error>()];
        let content = |schema| json!({"application/json": {"schema": schema}});
        for &status in statuses {
            let response = &mut operation["responses"][status.to_string()];
            response["description"] =
                StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).into();
            if status != 204 && reply.get("type") != Some(&json!("null")) {
                response["content"] = content(&reply);
            }
        }
        operation["responses"]["default"] = json!({"description": "An error", "content": content(&error)});
        operation
    }

    pub fn finish(mut self) -> Router {
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "Weir", "version": env!("CARGO_PKG_VERSION")},
            "paths": self.paths.take(),
            "components": {"schemas": self.schemas.take_definitions(true)},
        });
        self.route(Method::GET, "/openapi.json", move || std::future::ready(Json(document.clone())));
        let router = self.router.fallback(async || Error::new(404, "there is no such path; /openapi.json lists them"));
        router.method_not_allowed_fallback(async || Error::new(405, "this path does not take that method"))
    }
}

async fn answer<I: Input, O: Serialize + 'static>(
    supervisor: Arc<Supervisor>,
    status: u16,
    parts: Result<Path<HashMap<String, String>>, PathRejection>,
    request: Request,
    handler: fn(&mut Call, I) -> Result<O>,
) -> Result<Response, Error> {
    let (mut head, body) = request.into_parts();
    let Path(path) = parts.map_err(|_| Error::new(400, "the path is not UTF-8"))?;
    if !head.method.is_safe() && supervisor.surroundings.is_closing() {
        let status = if forward::is_forwarded(&head) { forward::NOT_HERE.as_u16() } else { 503 };
        return Err(Error::new(status, "the host is stopping"));
    }
    let room = ROOM.try_acquire().map_err(|_| Error::new(429, "too many calls are being served"))?;
    let too_large = || {
        Error::new(413, format_args!("the body is cut short, or larger than the limit of {} MiB", I::MOST_BYTES >> 20))
    };
    if body.size_hint().lower() > I::MOST_BYTES as u64 {
        return Err(too_large());
    }
    let body = tokio::time::timeout(PATIENCE, to_bytes(body, I::MOST_BYTES)).await;
    let body = body.map_err(|_| Error::new(408, "the body took too long"))?.map_err(|_| too_large())?;
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let caller = head.extensions.remove().expect("the guard has let it in");
    let mut call = Call { supervisor, caller, head, path, query, status, location: None, note: String::new() };
    // This runs to its end even if the caller hangs up, so each change is logged.
    let handled = tokio::task::spawn_blocking(move || {
        let _room = room;
        let cluster = call.supervisor.surroundings.cluster();
        let elsewhere = cluster.map_or(Ok(None), |cluster| forward::elsewhere(&call, cluster, &call.head, &body));
        let response = elsewhere.transpose().unwrap_or_else(|| {
            let reply = serde_json::to_vec(&handler(&mut call, I::read(body)?)?)?;
            Ok(call.respond(reply))
        });
        let response = response.unwrap_or_else(|failure| refusal(failure).into_response());
        if !call.head.method.is_safe() {
            call.audit(response.status());
        }
        response
    });
    handled.await.map_err(|_| Error::new(500, "Weir itself failed; please report the panic in its log"))
}

fn refusal(failure: anyhow::Error) -> Error {
    let status = match (failure.downcast_ref(), failure.downcast_ref()) {
        (Some(Refusal::NotFound(_)), _) => 404,
        (Some(Refusal::Conflict(_)), _) => 409,
        (Some(Refusal::Busy(_)), _) => 429,
        (None, Some(Fault::Passing(_))) => 503,
        (None, _) => 400,
    };
    let (line, column) = failure.downcast_ref().and_then(|explained: &Explained| explained.place).unzip();
    Error { line, column, ..Error::new(status, failure) }
}
