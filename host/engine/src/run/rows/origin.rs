//! Notices that a Redis sink's topic has lost rows. Redis may have lost all too, so the state store has what to compare.

use std::sync::Mutex;

use serde_json::{Value, json};
use tokio::runtime::Handle;
use weir_core::checkpoint::{self, Offset, sha256};
use weir_io::{Fault, OrFault, Result, store::StateStore};

use crate::lock;

const FORMAT: u32 = 1;

pub struct Origin {
    store: StateStore,
    topic: String,
    accept_loss: Vec<String>,
    /// The topic's id and its first offset, as the store has them. None until that is read.
    known: Mutex<Option<(String, Offset)>>,
}

impl Origin {
    pub fn new(store: StateStore, topic: String, accept_loss: Vec<String>) -> Self {
        Self { store, topic, accept_loss, known: Mutex::default() }
    }

    /// Fails if the topic is not the one that the rows were written to.
    pub fn check_id(&self, id: &str) -> Result<()> {
        match self.read()? {
            Some((known, _)) if known == id => return Ok(()),
            Some((known, _)) => self.accept("was deleted and created again", &known)?,
            None => {}
        }
        self.write(id, Offset(0))
    }

    /// Fails if the topic has been cut. For a table that needs what lay before `first`.
    pub fn check_first(&self, id: &str, first: Offset) -> Result<()> {
        if self.read()?.is_some_and(|(_, known)| known >= first) {
            return Ok(());
        }
        self.accept(&format!("was cut at offset {first}"), &first.to_string())?;
        self.write(id, first)
    }

    fn accept(&self, what: &str, place: &str) -> Result<()> {
        let (topic, token) = (&self.topic, format!("{}@{place}", self.topic));
        if !self.accept_loss.contains(&token) {
            return Err(Fault::fatal(format_args!(
                "the topic {topic} {what}, so it lacks rows of its Redis sink. To go on without them, run or resume \
                 with --accept-loss {token}. To make them again from the source, reset the pipeline's offsets first"
            )));
        }
        tracing::warn!("the topic {topic} {what}; going on without those rows");
        Ok(())
    }

    fn file(&self) -> String {
        format!("rows-{:.16}.json", sha256(&self.topic))
    }

    fn read(&self) -> Result<Option<(String, Offset)>> {
        let mut known = lock(&self.known);
        if known.is_none()
            && let Some(bytes) = Handle::current().block_on(self.store.read(&self.file()))?
        {
            let file = format!("{} in {}", self.file(), self.store.location());
            let origin: Value = checkpoint::decode(&bytes, FORMAT).or_fatal(&file)?;
            let (id, first) =
                origin["topic_id"].as_str().zip(origin["first"].as_i64()).ok_or("it is damaged").or_fatal(file)?;
            *known = Some((id.to_owned(), Offset(first)));
        }
        Ok(known.clone())
    }

    fn write(&self, id: &str, first: Offset) -> Result<()> {
        let text = json!({"format": FORMAT, "topic": self.topic, "topic_id": id, "first": first.0}).to_string();
        Handle::current().block_on(self.store.write(&self.file(), text.into()))?;
        *lock(&self.known) = Some((id.to_owned(), first));
        Ok(())
    }
}
