//! Schemas from a registry, and into it.

mod http;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
pub use http::system_tls;
use http::{Api, Refusal};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use weir_core::{
    format::{Framing, Language, SchemaText},
    schema::Schema,
};
use weir_formats::{
    frame::{self, SchemaId},
    schema::{self, Message},
};

use crate::{Fault, Result};

const MOST_CACHED: usize = 10_000;
/// For so long a frame that has no schema is taken to have none.
const MISS_TTL: Duration = Duration::from_secs(5);
/// Of one schema, with those of the ones that it refers to.
pub const MOST_REFERENCES: usize = 200;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A schema, or why a record that names it is bad.
pub type Found = Result<Arc<Schema>, String>;

pub struct Registry {
    api: Api,
    /// By frame.
    known: Mutex<HashMap<Frame, (Found, Instant)>>,
}

type Frame = (Vec<u8>, Language);

impl Registry {
    /// `urls` are separated by commas. It does not connect yet.
    pub fn new(urls: &str, token: Option<&str>) -> Result<Self> {
        Ok(Self { api: Api::new(urls, token)?, known: Mutex::default() })
    }

    /// Why calls to it are waiting, if they are.
    pub fn outage(&self) -> Option<String> {
        self.api.outage.reason()
    }

    /// Whether it answers, and takes the credentials.
    pub async fn probe(&self) -> Result<()> {
        self.api.try_call("/schemas/ids/1", None).await.map(drop)
    }

    /// The schema that a record's frame names.
    pub async fn schema(&self, frame: &[u8], language: Language) -> Result<Found> {
        let (key, known) = ((frame.to_vec(), language), || self.known.lock().expect("no holder panics"));
        if let Some((found, _)) = known().get(&key).filter(|(found, since)| found.is_ok() || since.elapsed() < MISS_TTL)
        {
            return Ok(found.clone());
        }
        let found = self.fetch(frame, language).await?.map(Arc::new);
        let mut known = known();
        if known.len() >= MOST_CACHED {
            known.clear();
        }
        // Batches that raced for it then share one.
        let earlier = known.get(&key).map(|(earlier, _)| earlier.clone()).filter(Found::is_ok);
        Ok(known.entry(key).insert_entry((earlier.unwrap_or(found), Instant::now())).get().0.clone())
    }

    async fn fetch(&self, frame: &[u8], language: Language) -> Result<Result<Schema, String>> {
        let Some((id, indexes)) = frame::parse(frame) else {
            return Ok(Err("its header with the schema's id is damaged".into()));
        };
        let kind = if matches!(id, SchemaId::Number(_)) { "ids" } else { "guids" };
        let reply = match self.api.call(&format!("/schemas/{kind}/{id}?{}", query(language)), None).await? {
            Ok(reply) => reply,
            Err(Refusal { is_not_found: true, .. }) => return Ok(Err(format!("the registry has no schema {id}"))),
            Err(Refusal { message, .. }) => return Ok(Err(format!("the registry refuses its schema {id}: {message}"))),
        };
        match (type_of(&reply), indexes) {
            (own, _) if own != type_name(language) && own != "JSON" => {
                Ok(Err(format!("its schema {id} is of the type {own}: set its format to `{}`", own.to_lowercase())))
            }
            ("JSON", _) => Ok(Err(format!("its schema {id} is a JSON Schema, which Weir does not read"))),
            (_, None) if language == Language::Protobuf => Ok(Err("its message indexes are damaged".into())),
            (_, indexes) => {
                let text = self.text(&reply, language, &mut 0).await?;
                let parsed = schema::parse(language, text, Message::At(&indexes.unwrap_or_default()));
                Ok(parsed.map_err(|why| format!("its schema {id} cannot be used: {why}")))
            }
        }
    }

    /// A reply's schema, with all that it refers to.
    fn text<'a>(
        &'a self,
        reply: &'a Value,
        language: Language,
        count: &'a mut usize,
    ) -> BoxFuture<'a, Result<SchemaText>> {
        async move {
            let mut text =
                SchemaText { text: reply["schema"].as_str().unwrap_or_default().to_owned(), ..Default::default() };
            for reference in reply["references"].as_array().into_iter().flatten() {
                let [name, subject] =
                    ["name", "subject"].map(|key| reference[key].as_str().unwrap_or_default().to_owned());
                let version = reference["version"].as_i64().unwrap_or(-1);
                *count += 1;
                if *count > MOST_REFERENCES {
                    return Err(Fault::fatal(format_args!(
                        "a schema has over {MOST_REFERENCES} references, among them {subject:?}"
                    )));
                }
                let path = format!("{}/versions/{version}?deleted=true&{}", subject_path(&subject), query(language));
                let lost = |_| {
                    Fault::fatal(format_args!(
                        "a schema refers to version {version} of {subject:?}, which the registry lacks"
                    ))
                };
                let reply = self.api.call(&path, None).await?.map_err(lost)?;
                text.imports.push(SchemaText {
                    name,
                    registered: Some((subject, version)),
                    ..self.text(&reply, language, count).await?
                });
            }
            Ok(text)
        }
        .boxed()
    }

    /// The subject's latest schema, if it has one that Weir can use. Of Protobuf, the message of this name or else the first.
    pub async fn latest(&self, subject: &str, language: Language, message: Option<&str>) -> Result<Option<Schema>> {
        let reply =
            self.api.call(&format!("{}/versions/latest?{}", subject_path(subject), query(language)), None).await?;
        let Some(reply) = reply.ok().filter(|reply| type_of(reply) == type_name(language)) else { return Ok(None) };
        let text = self.text(&reply, language, &mut 0).await?;
        let mut choices = message.map(Message::Named).into_iter().chain([Message::At(&[0])]);
        Ok(choices.find_map(|message| schema::parse(language, text.clone(), message).ok()))
    }

    /// Gives the frame for the schema's records. The inner error is the registry's refusal.
    pub async fn register(&self, subject: &str, schema: &Schema, framing: Framing) -> Result<Result<Vec<u8>, String>> {
        let reply = match self.post(subject, &schema.text, schema.language, false).await? {
            Ok(reply) => reply,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let guid = reply["guid"].as_str().and_then(|guid| u128::from_str_radix(&guid.replace('-', ""), 16).ok());
        let id = guid.filter(|_| framing == Framing::Header).map(|guid| SchemaId::Guid(guid.to_be_bytes()));
        let id = id.or_else(|| Some(SchemaId::Number(reply["id"].as_u64()?.try_into().ok()?)));
        Ok(id.map(|id| frame::write(&id, &schema.indexes)).ok_or_else(|| "it gave no id".into()))
    }

    /// Finds the schema in the subject, or else adds it: finding takes no right to write. Imports get subjects of their names.
    fn post<'a>(
        &'a self,
        subject: &'a str,
        text: &'a SchemaText,
        language: Language,
        needs_version: bool,
    ) -> BoxFuture<'a, Result<Result<Value, String>>> {
        async move {
            let mut references = Vec::new();
            for import in &text.imports {
                let (subject, version) = match &import.registered {
                    Some((subject, version)) => (subject, json!(version)),
                    None => match self.post(&import.name, import, language, true).await? {
                        Ok(reply) => (&import.name, reply["version"].clone()),
                        refused => return Ok(refused),
                    },
                };
                references.push(json!({"name": import.name, "subject": subject, "version": version}));
            }
            let (path, body) = (
                subject_path(subject),
                json!({"schema": text.text, "schemaType": type_name(language), "references": references}),
            );
            let mut reply = self.api.call(&path, Some(&body)).await?;
            if reply.is_err() {
                reply = self.api.call(&format!("{path}/versions"), Some(&body)).await?;
            }
            if needs_version && reply.as_ref().is_ok_and(|reply| reply["version"].is_null()) {
                reply = self.api.call(&path, Some(&body)).await?;
            }
            Ok(reply.map_err(|refusal| refusal.message))
        }
        .boxed()
    }
}

fn subject_path(subject: &str) -> String {
    format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED))
}

/// A descriptor needs no parsing. A registry that does not know the parameter gives text.
fn query(language: Language) -> &'static str {
    if language == Language::Protobuf { "format=serialized" } else { "" }
}

fn type_name(language: Language) -> &'static str {
    if language == Language::Protobuf { "PROTOBUF" } else { "AVRO" }
}

fn type_of(reply: &Value) -> &'static str {
    ["PROTOBUF", "JSON"].into_iter().find(|&name| reply["schemaType"] == name).unwrap_or("AVRO")
}
