//! A server for the part of Confluent's Schema Registry API that serializers use. It keeps schemas as they are sent, and
//! does not judge their compatibility.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// It stops when it is dropped.
pub struct Registry {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Each id is one more than its place.
    schemas: Vec<Value>,
    /// The place of each version's schema.
    subjects: HashMap<String, Vec<usize>>,
    /// What every request must have in its `Authorization`.
    pub authorization: Option<String>,
    /// Answers every request with this status, as a proxy in front of a registry that is down does.
    pub outage: Option<u16>,
    /// Refuses any new version of a subject as incompatible.
    pub is_frozen: bool,
}

impl Registry {
    pub fn start() -> Result<Self> {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0")?, Arc::<Mutex<State>>::default());
        let (url, shared) = (format!("http://{}", listener.local_addr()?), Arc::downgrade(&state));
        thread::spawn(move || {
            for (connection, state) in
                listener.incoming().flatten().map_while(|connection| Some((connection, shared.upgrade()?)))
            {
                thread::spawn(move || serve(connection, &state));
            }
        });
        Ok(Self { url, state })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    /// Gives the bytes that go in front of a record in it. `kind` is `AVRO` or `PROTOBUF`.
    pub fn register(&self, subject: &str, kind: &str, schema: &str) -> Vec<u8> {
        let id = self.state().add(subject, &json!({"schema": schema, "schemaType": kind})) as u32 + 1;
        [&[0][..], &id.to_be_bytes(), if kind == "PROTOBUF" { &[0][..] } else { &[] }].concat()
    }

    /// The text of each.
    pub fn versions(&self, subject: &str) -> Vec<String> {
        let state = self.state();
        let places = state.subjects.get(subject).into_iter().flatten();
        places.map(|&place| state.schemas[place]["schema"].as_str().unwrap_or_default().to_owned()).collect()
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.state = Arc::default();
        _ = TcpStream::connect(self.url.trim_start_matches("http://"));
    }
}

fn serve(mut connection: TcpStream, state: &Mutex<State>) -> Result<()> {
    let mut reader = BufReader::new(connection.try_clone()?);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect();
    let header = |name: &str| {
        head.iter().find_map(|line| {
            line.split_once(": ").filter(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
        })
    };
    let mut body = vec![0; header("content-length").unwrap_or("0").parse()?];
    reader.read_exact(&mut body)?;
    let target = head.first().and_then(|line| line.split([' ', '?']).nth(1)).context("no request")?;
    let mut state = state.lock().expect("no holder panics");
    let (status, reply) = match state.outage {
        Some(status) => (status, "<html>no server</html>".to_owned()),
        None if state.authorization.as_deref().is_some_and(|wanted| header("authorization") != Some(wanted)) => {
            (401, refusal(401).to_string())
        }
        None => match state.answer(target, &serde_json::from_slice(&body).unwrap_or_default()) {
            Ok(reply) => (200, reply.to_string()),
            Err(code) => (if code > 999 { code / 100 } else { code }, refusal(code).to_string()),
        },
    };
    Ok(write!(
        connection,
        "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{reply}",
        reply.len()
    )?)
}

fn refusal(code: u16) -> Value {
    json!({"error_code": code, "message": if code == 409 { "incompatible with an earlier schema" } else { "refused" }})
}

impl State {
    /// The error is the API's code.
    fn answer(&mut self, path: &str, body: &Value) -> Result<Value, u16> {
        let parts: Vec<String> = path.split('/').skip(1).map(|part| part.replace("%2F", "/")).collect();
        match Vec::from_iter(parts.iter().map(|part| &**part))[..] {
            ["schemas", kind @ ("ids" | "guids"), id] => {
                let id =
                    usize::from_str_radix(id.rsplit('-').next().unwrap_or(id), if kind == "ids" { 10 } else { 16 });
                self.describe(id.ok().and_then(|id| id.checked_sub(1)).ok_or(40403_u16)?).ok_or(40403)
            }
            ["subjects", subject] => {
                let versions = self.subjects.get(subject).ok_or(40401_u16)?;
                self.version(
                    subject,
                    versions.iter().position(|&place| self.schemas[place] == essence(body)).ok_or(40403_u16)?,
                )
            }
            ["subjects", subject, "versions"] if self.is_frozen && self.subjects.contains_key(subject) => Err(409),
            ["subjects", subject, "versions"] => {
                let place = self.add(subject, body);
                self.describe(place).ok_or(500)
            }
            ["subjects", subject, "versions", version] => {
                let latest = self.subjects.get(subject).ok_or(40401_u16)?.len();
                self.version(subject, version.parse().unwrap_or(latest) - 1)
            }
            _ => Err(404),
        }
    }

    fn add(&mut self, subject: &str, body: &Value) -> usize {
        let place = self.schemas.iter().position(|own| *own == essence(body)).unwrap_or_else(|| {
            self.schemas.push(essence(body));
            self.schemas.len() - 1
        });
        let versions = self.subjects.entry(subject.to_owned()).or_default();
        versions.extend((!versions.contains(&place)).then_some(place));
        place
    }

    fn version(&self, subject: &str, index: usize) -> Result<Value, u16> {
        let mut reply = self.subjects[subject].get(index).and_then(|&place| self.describe(place)).ok_or(40402_u16)?;
        (reply["subject"], reply["version"]) = (json!(subject), json!(index + 1));
        Ok(reply)
    }

    fn describe(&self, place: usize) -> Option<Value> {
        let mut reply = self.schemas.get(place)?.clone();
        (reply["id"], reply["guid"]) = (json!(place + 1), json!(format!("5eed0000-0000-4000-8000-{:012x}", place + 1)));
        Some(reply)
    }
}

/// What makes two schemas the same.
fn essence(body: &Value) -> Value {
    let references = body["references"].as_array().cloned().unwrap_or_default();
    json!({"schema": body["schema"], "schemaType": body["schemaType"].as_str().unwrap_or("AVRO"), "references": references})
}
