//! In a cluster, a call about a pipeline goes on to the host that leads it, with its caller's credentials.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{
    body::Bytes,
    http::{HeaderValue, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use serde::de::DeserializeOwned;
use weir_io::Fault;

use super::routes::Call;
use crate::{client, serve::Cluster};

/// On a call from another host, which is answered here or not at all.
const FORWARDED: &str = "x-weir-forwarded";
/// The answer of a host that does not lead the pipeline, or is stopping. Nothing was done.
pub const NOT_HERE: StatusCode = StatusCode::MISDIRECTED_REQUEST;
/// A lead that has died has a successor within this.
const PATIENCE: Duration = Duration::from_secs(20);
/// For a list, which must not wait for a host that is frozen.
const LIST_PATIENCE: Duration = Duration::from_secs(2);
const TURN: Duration = Duration::from_millis(100);

pub fn is_forwarded(head: &Parts) -> bool {
    head.headers.contains_key(FORWARDED)
}

/// Another host's answer. None if the call is this host's to answer.
pub fn elsewhere(call: &Call, cluster: &Arc<Cluster>, head: &Parts, body: &Bytes) -> Result<Option<Response>> {
    let (supervisor, path, started) = (&call.supervisor, head.uri.path().trim_end_matches('/'), Instant::now());
    let name = call.pipeline_name();
    if !head.method.is_safe() || path.contains("plugins") || name.is_some_and(|name| supervisor.find(name).is_none()) {
        supervisor.catch_up(cluster)?;
    }
    let creates = match head.method {
        Method::POST => ["/pipelines", "/connectors"].contains(&path),
        Method::PUT => name.is_some_and(|name| {
            [format!("/pipelines/{name}"), format!("/connectors/{name}/config")].iter().any(|own| own == path)
        }),
        _ => false,
    };
    loop {
        let host = match name.filter(|name| supervisor.find(name).is_some()) {
            Some(name) => cluster.lead_of(name),
            None if creates && !is_forwarded(head) => cluster.least_loaded(),
            None => return Ok(None),
        };
        let why = match () {
            () if host == cluster.url => return Ok(None),
            () if is_forwarded(head) => return Ok(Some(NOT_HERE.into_response())),
            () => match send(cluster, &host, head, body.clone()) {
                Sent::Answered(reply) if reply.status() != NOT_HERE => return Ok(Some(relayed(reply, &host, call))),
                Sent::Answered(_) => "is handing it over".to_owned(),
                Sent::Undelivered(why) => format!("cannot be reached: {why}"),
                Sent::Unanswered(why) if head.method.is_safe() => format!("does not answer: {why}"),
                Sent::Unanswered(why) => {
                    return Err(Fault::passing(format_args!(
                        "{host} did not answer, and may have made the change: {why}"
                    ))
                    .into());
                }
            },
        };
        if started.elapsed() > PATIENCE {
            return Err(Fault::passing(format_args!("the pipeline's host, {host}, {why}")).into());
        }
        thread::sleep(TURN);
    }
}

/// What each other host answers to the same call, for the pipelines that it leads. One that does not answer is left out.
pub fn gather<T: DeserializeOwned + Send>(cluster: &Cluster, head: &Parts) -> Vec<T> {
    let ask = |host: &String| {
        serde_json::from_slice(exchange(host, head, Bytes::new(), Some(LIST_PATIENCE)).ok()?.body()).ok()
    };
    let assignment = cluster.assignment();
    thread::scope(|scope| {
        let others = assignment.hosts.iter().filter(|&host| *host != cluster.url);
        let asked: Vec<_> = others.map(|host| scope.spawn(move || ask(host))).collect();
        asked.into_iter().filter_map(|answer| answer.join().ok()?).collect()
    })
}

type Reply = axum::http::Response<Vec<u8>>;

enum Sent {
    Answered(Reply),
    Undelivered(String),
    Unanswered(String),
}

/// A change may take long, so it is waited for as long as its host is in the cluster.
fn send(cluster: &Cluster, host: &str, head: &Parts, body: Bytes) -> Sent {
    let ((sender, answer), own, head) = (mpsc::channel(), host.to_owned(), head.clone());
    thread::spawn(move || sender.send(exchange(&own, &head, body, Some(Duration::from_secs(3600)))));
    loop {
        return match answer.recv_timeout(TURN * 10) {
            Ok(Ok(reply)) => Sent::Answered(reply),
            Ok(Err(error)) if was_not_sent(&error) => Sent::Undelivered(error.to_string()),
            Ok(Err(error)) => Sent::Unanswered(error.to_string()),
            Err(mpsc::RecvTimeoutError::Timeout) if cluster.assignment().hosts.iter().any(|own| own == host) => {
                continue;
            }
            Err(_) => Sent::Unanswered("it has left the cluster".into()),
        };
    }
}

fn was_not_sent(error: &ureq::Error) -> bool {
    match error {
        ureq::Error::Io(error) => error.kind() == std::io::ErrorKind::ConnectionRefused,
        ureq::Error::Timeout(ureq::Timeout::Connect) | ureq::Error::HostNotFound | ureq::Error::ConnectionFailed => {
            true
        }
        _ => false,
    }
}

fn exchange(host: &str, head: &Parts, body: Bytes, patience: Option<Duration>) -> Result<Reply, ureq::Error> {
    let uri = format!("{host}{}", head.uri.path_and_query().map_or("/", |own| own.as_str()));
    let mut request = axum::http::Request::builder().method(&head.method).uri(uri).header(FORWARDED, "1");
    for name in [header::AUTHORIZATION, header::CONTENT_TYPE] {
        request = head.headers.get(&name).into_iter().fold(request, |request, value| request.header(&name, value));
    }
    let (head, mut body) = client::agent(patience).run(request.body(&body[..])?)?.into_parts();
    Ok(Reply::from_parts(head, body.with_config().limit(u64::MAX).read_to_vec()?))
}

fn relayed(reply: Reply, host: &str, call: &Call) -> Response {
    let (head, body) = reply.into_parts();
    let mut response = (head.status, axum::body::Body::from(body)).into_response();
    let path = head.headers.get(header::LOCATION).and_then(|own| own.to_str().ok()?.strip_prefix(host));
    let location = path.and_then(|path| HeaderValue::try_from(format!("{}{path}", call.caller.origin)).ok());
    let kept = [(header::LOCATION, location), (header::CONTENT_TYPE, head.headers.get(header::CONTENT_TYPE).cloned())];
    response.headers_mut().extend(kept.into_iter().filter_map(|(name, value)| Some((name, value?))));
    response
}
