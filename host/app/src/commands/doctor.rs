//! `weir doctor`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, ensure};

use crate::{
    doctor::{Finding, Verdict, examine},
    files::PipelineFile,
    settings::Settings,
};

#[derive(clap::Args)]
pub struct Args {
    /// Also check this pipeline's topics, ACLs, tables and plugins. It may be running
    pipeline: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(settings: &Settings, Args { pipeline, json }: Args) -> Result<()> {
    let file = pipeline.as_deref().map(PipelineFile::read).transpose()?;
    let findings = examine(&settings.host()?, file.as_ref());
    super::print(json, &findings, |findings, out| findings.iter().try_for_each(|own| describe(own, out)))?;
    let failed = findings.iter().filter(|finding| finding.verdict == Verdict::Failed).count();
    ensure!(failed == 0, "{failed} of {} checks failed", findings.len());
    Ok(())
}

fn describe(Finding { check, verdict, found, mend }: &Finding, out: &mut dyn Write) -> io::Result<()> {
    let mark = match verdict {
        Verdict::Ok => "ok",
        Verdict::Warning => "WARNING",
        Verdict::Failed => "FAILED",
    };
    writeln!(out, "{mark:8}{check:14}{}", found.replace('\n', &format!("\n{:22}", "")))?;
    mend.iter().try_for_each(|mend| writeln!(out, "{:22}To mend it: {mend}", ""))
}
