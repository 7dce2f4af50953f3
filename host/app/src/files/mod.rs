//! Reads the YAML files that users write, and reports a mistake at its line.

mod document;
mod pipeline;
mod secrets;
mod setting;

use std::path::Path;

pub use document::Document;
pub use setting::Setting;
use weir_core::pipeline::{Mistake, Pipeline};
use weir_engine::{Error, Library, Plan};

pub type Result<T> = std::result::Result<T, Mistake>;

pub struct PipelineFile {
    pub pipeline: Pipeline,
    document: Document,
}

impl PipelineFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let document = Document::read(path)?;
        Ok(Self { pipeline: document.parse(|root| pipeline::read(root, &document))?, document })
    }

    /// With the plugins that are in the library now.
    pub fn plan(&self, library: &Library) -> anyhow::Result<Plan> {
        Plan::new(&self.pipeline, |operator| library.find(&operator.plugin))
            .map_err(|mistake| self.document.explain(&mistake))
    }

    pub fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::Mistake(mistake) => self.document.explain(&mistake),
            Error::Fault(fault) => anyhow::Error::msg(self.document.secrets.hide(&fault.to_string())),
        }
    }
}
