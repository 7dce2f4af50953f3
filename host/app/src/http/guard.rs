//! Stands before every route: keeps other sites' pages out, and checks credentials and roles.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderValue, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};

use super::{Error, Peer, Role, User, users};

const SAFETY_HEADERS: [(&str, &str); 4] = [
    ("content-security-policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Who sent a request that was let in.
#[derive(Clone)]
pub struct Caller {
    /// None if the host has no users.
    pub name: Option<String>,
    pub role: Role,
    pub address: SocketAddr,
    /// The host's URL, as the caller has it.
    pub origin: String,
}

pub(super) async fn admit(
    State(users): State<Arc<[User]>>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    // Neither the page's own files nor the probes say anything of the pipelines.
    let is_public = ["/ui", "/health"]
        .iter()
        .any(|open| path.strip_prefix(open).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')));
    // Java's own client asks for HTML too, and means Connect's answer.
    let wants_page = path == "/" && text(&request, header::ACCEPT).is_some_and(|kinds| kinds.contains("xhtml"));
    let mut response = match objection(&request, users.is_empty()) {
        Some(objection) => Error::new(403, objection).into_response(),
        None if wants_page => Redirect::to("ui/").into_response(),
        None if is_public => next.run(request).await,
        None => match identify(&users, peer, &request) {
            Ok(caller) => {
                request.extensions_mut().insert(caller);
                next.run(request).await
            }
            Err(refusal) => *refusal,
        },
    };
    for (name, value) in SAFETY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn text(request: &Request, name: impl header::AsHeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

/// With no credentials to ask for, a site whose name has been pointed at this machine is told only by that name.
fn objection(request: &Request, is_open: bool) -> Option<&'static str> {
    let host = text(request, header::HOST).unwrap_or_default();
    let is_loopback = |authority: Authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    };
    if is_open && !host.parse().is_ok_and(is_loopback) {
        return Some("the Host header must name this machine's loopback, such as localhost");
    }
    // A proxy may have changed the host, but only the browser writes this header.
    let is_foreign = match text(request, "sec-fetch-site") {
        Some("same-origin" | "none") => false,
        Some(_) => text(request, "sec-fetch-dest") != Some("document") || !request.method().is_safe(),
        None => {
            text(request, header::ORIGIN).is_some_and(|origin| origin.split_once("://").is_none_or(|own| own.1 != host))
        }
    };
    is_foreign.then_some("pages of other origins may not call this API")
}

fn identify(users: &[User], Peer { address, scheme }: Peer, request: &Request) -> Result<Caller, Box<Response>> {
    let origin = format!("{scheme}://{}", text(request, header::HOST).unwrap_or_default());
    if users.is_empty() {
        return Ok(Caller { name: None, role: Role::Admin, address, origin });
    }
    let (authorization, method, path) = (text(request, header::AUTHORIZATION), request.method(), request.uri().path());
    let Some(User { name, role, .. }) = authorization.and_then(|own| users::identify(users, own)) else {
        authorization.inspect(|_| tracing::warn!("{} sent wrong credentials", address.ip()));
        // Some tools send a password only when asked so. The page has a form, and wants no dialog of the browser's.
        let scheme = if text(request, "x-requested-with").is_some() { "Bearer" } else { "Basic" };
        let why =
            if authorization.is_some() { "these credentials are wrong" } else { "this host asks for credentials" };
        let challenge = [(header::WWW_AUTHENTICATE, format!("{scheme} realm=\"Weir\""))];
        return Err(Box::new((challenge, Error::new(401, why)).into_response()));
    };
    if *role == Role::ReadOnly && !method.is_safe() {
        tracing::warn!(user = name, "{method} {path:.200} from {}: refused to a read-only user", address.ip());
        return Err(Box::new(Error::new(403, format_args!("the user {name} may only read")).into_response()));
    }
    Ok(Caller { name: Some(name.clone()), role: *role, address, origin })
}
