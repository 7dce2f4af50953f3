//! Keeps other sites' pages out. The API has no credentials, so only this machine's own programs may use it.

use std::net::IpAddr;

use axum::http::{HeaderMap, header, uri::Authority};

/// Why a request is not served.
pub fn objection(headers: &HeaderMap) -> Option<&'static str> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST).unwrap_or_default();
    let is_loopback = |authority: Authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    };
    if !host.parse().is_ok_and(is_loopback) {
        return Some("the Host header must name this machine's loopback, such as localhost");
    }
    text(header::ORIGIN)
        .filter(|origin| origin.strip_prefix("http://") != Some(host))
        .map(|_| "pages of other origins may not call this API")
}
