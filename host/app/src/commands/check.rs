use std::{io::Write, path::PathBuf};

use anyhow::Result;
use weir_engine::Plan;

use crate::{files::PipelineFile, settings::Settings};

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline file
    pipeline: PathBuf,
}

pub fn run(settings: &Settings, args: Args) -> Result<()> {
    let file = PipelineFile::read(&args.pipeline)?;
    let Plan { pipeline, operators, .. } = file.plan(&settings.library()?)?;
    let mut out = std::io::stdout().lock();
    writeln!(out, "{} is valid", args.pipeline.display())?;
    writeln!(out, "  from {}", pipeline.source)?;
    for operator in operators {
        let plugin = &operator.plugin.pin;
        let key: Vec<_> = operator.spec.key.first().into_iter().flatten().map(ToString::to_string).collect();
        let key = if key.is_empty() { String::new() } else { format!(", by {}", key.join(", ")) };
        writeln!(out, "  {}: {} {}{key}", operator.spec.id, plugin.name, plugin.version.escape_debug())?;
    }
    Ok(writeln!(out, "  to {}; dead letters to {}", pipeline.describe_sinks(), pipeline.dead_letters.topic)?)
}
