//! Reads the pipelines and settings that users write, and reports a mistake at its line or key.

mod document;
pub mod flat;
mod formats;
mod pipeline;
mod secrets;
mod setting;
mod sinks;
mod tables;

use std::{path::Path, sync::Arc};

pub use document::{Document, Explained, read_text};
use flat::Flat;
pub use pipeline::{LONGEST_NAME, start};
use secrets::MASK;
pub use secrets::{Access, Grants, mask};
use serde::{Deserialize, Serialize};
pub use setting::Setting;
use weir_core::pipeline::{Mistake, Pipeline};
use weir_engine::{Error, Library, Plan, Plugin};
use weir_io::Fault;

pub type Result<T> = std::result::Result<T, Mistake>;

/// A pipeline as it was sent to a host.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    File {
        name: String,
        text: String,
    },
    /// Of a connector.
    Config(Flat),
}

impl Definition {
    fn document(&self, access: Access) -> anyhow::Result<Document> {
        match self {
            Self::File { name, text } => Document::new(name.clone(), text, access),
            Self::Config(config) => Document::new("the config".into(), &self.source()?, access)
                .map_err(|error| flat::explain(config, error)),
        }
    }

    /// As a file, with any passwords that are written out in it.
    fn source(&self) -> anyhow::Result<String> {
        match self {
            Self::File { text, .. } => Ok(text.clone()),
            Self::Config(config) => Ok(format!("{:#}\n", flat::to_tree(config)?)),
        }
    }

    /// For a file that was edited from this one's [`text`](Self::text): a masked line that is as it was gets its
    /// password back.
    pub fn unmask(&self, edited: &str) -> anyhow::Result<String> {
        let (shown, source) = (self.text().unwrap_or_default(), self.source()?);
        // A secret of several lines is masked as one, and then no line can be told from its place.
        let is_aligned = shown.lines().count() == source.lines().count();
        let pairs = shown.lines().zip(source.lines()).filter(|(shown, own)| shown.contains(MASK) && shown != own);
        let (mut masked, mut unmasked, mut stray) = (Vec::from_iter(pairs), String::new(), None);
        for (number, line) in (1..).zip(edited.split_inclusive('\n')) {
            let bare = line.trim_end_matches(['\r', '\n']);
            match masked.iter().position(|(shown, _)| *shown == bare).filter(|_| is_aligned) {
                Some(place) => unmasked.extend([masked.remove(place).1, &line[bare.len()..]]),
                None => {
                    stray = stray.or((bare.contains(MASK) && !source.contains(bare)).then_some(number));
                    unmasked.push_str(line);
                }
            }
        }
        match stray.filter(|_| masked.iter().any(|(_, own)| !edited.contains(own))) {
            Some(number) => anyhow::bail!("line {number} has changed, and is masked: write the password again"),
            None => Ok(unmasked),
        }
    }

    /// As checkpoints have it.
    pub fn text(&self) -> Option<String> {
        self.document(Access::Unresolved).ok().map(|document| document.text)
    }

    /// With any passwords that are written out in it.
    pub fn to_config(&self) -> anyhow::Result<Flat> {
        match self {
            Self::File { .. } => Ok(flat::from_tree(&self.document(Access::Unresolved)?.root)),
            Self::Config(config) => Ok(config.clone()),
        }
    }
}

pub struct PipelineFile {
    pub pipeline: Pipeline,
    document: Document,
    /// What the document was made from, if it was no file.
    config: Option<Flat>,
}

impl PipelineFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::new(Document::read(path)?, None)
    }

    pub fn from_definition(definition: &Definition, access: Access) -> anyhow::Result<Self> {
        let config = if let Definition::Config(config) = definition { Some(config) } else { None };
        Self::new(definition.document(access)?, config)
    }

    fn new(document: Document, config: Option<&Flat>) -> anyhow::Result<Self> {
        let pipeline = document.parse(|root| pipeline::read(root, &document)).map_err(|error| at_key(config, error))?;
        Ok(Self { pipeline, document, config: config.cloned() })
    }

    /// With the plugins that are in the library now.
    pub fn plan(&self, library: &Library) -> anyhow::Result<Plan> {
        self.plan_with(|reference| library.find(reference))
    }

    pub fn plan_with(&self, find: impl Fn(&str) -> anyhow::Result<Arc<Plugin>>) -> anyhow::Result<Plan> {
        Plan::new(&self.pipeline, |operator| find(&operator.plugin)).map_err(|mistake| self.explain(mistake.into()))
    }

    pub fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::Mistake(mistake) => at_key(self.config.as_ref(), self.document.explain(&mistake)),
            Error::Fault(Fault::Passing(why)) => Fault::Passing(self.hide(&why)).into(),
            Error::Fault(Fault::Fatal(why)) => Fault::Fatal(self.hide(&why)).into(),
        }
    }

    /// The message without the pipeline's secrets.
    pub fn hide(&self, message: &str) -> String {
        self.document.secrets.hide(message)
    }
}

/// The name of the pipeline in a file, whose secrets may be another process's to read.
pub fn name_in(file_name: &str, text: &str) -> anyhow::Result<String> {
    Document::new(file_name.to_owned(), text, Access::Unresolved)?.parse(pipeline::name)
}

fn at_key(config: Option<&Flat>, error: anyhow::Error) -> anyhow::Error {
    match config {
        Some(config) => flat::explain(config, error),
        None => error,
    }
}
