//! `weir completions` and `weir manual`.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

pub fn completions(mut weir: Command, shell: Shell) -> Result<()> {
    // Into memory, since it panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut weir, "weir", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn manual(weir: Command, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(weir, folder))
        .with_context(|| folder.display().to_string())
}
