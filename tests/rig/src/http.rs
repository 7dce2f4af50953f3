//! Plain HTTP calls.

use anyhow::Result;
use serde_json::Value;
use ureq::{
    Agent,
    http::{HeaderMap, Request},
};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub location: Option<String>,
    pub headers: HeaderMap,
    /// Null if it is empty, and a string if it is not JSON.
    pub body: Value,
}

/// `route` is as in `GET /path`. A body of null is not sent.
pub fn call(url: &str, route: &str, body: &Value) -> Result<Reply> {
    let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
    send(url, route, &[("content-type", "application/json")], body)
}

pub fn send(url: &str, route: &str, headers: &[(&str, &str)], body: Vec<u8>) -> Result<Reply> {
    let (method, path) = route.split_once(' ').expect("a method and a path");
    let request = Request::builder().method(method).uri(format!("{url}{path}"));
    let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let agent: Agent = Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
    let mut response = agent.run(request.body(body)?)?;
    let body = response.body_mut().with_config().limit(u64::MAX).read_to_vec()?;
    Ok(Reply {
        status: response.status().as_u16(),
        location: response.headers().get("location").and_then(|value| value.to_str().ok()).map(str::to_owned),
        headers: response.headers().clone(),
        body: if body.is_empty() {
            Value::Null
        } else {
            serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into())
        },
    })
}
