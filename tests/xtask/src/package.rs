//! The release archive.

use std::{
    env::consts::{ARCH, OS},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{plugins, root, tools::run};

const COPIED: [&str; 9] = [
    "ARCHITECTURE.md",
    "CHANGELOG.md",
    "LICENSE",
    "README.md",
    "deploy/grafana-dashboard.json",
    "deploy/prometheus-rules.yaml",
    "deploy/weir.service",
    "docs",
    "examples",
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/weir"),
    ("fish", "share/fish/vendor_completions.d/weir.fish"),
    ("zsh", "share/zsh/site-functions/_weir"),
];

/// Packs the binary with all that goes with it, and gives the archive, which is in the folder `dist` beside it.
pub fn archive(weir: &Path) -> Result<PathBuf> {
    let (name, dist) = (format!("weir-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION")), weir.with_file_name("dist"));
    let folder = dist.join(&name);
    _ = fs::remove_dir_all(&dist);
    fs::create_dir_all(folder.join("bin"))?;
    fs::copy(weir, folder.join("bin/weir"))?;
    run(Command::new("cp").current_dir(root()).args(["-R", "--parents"]).args(COPIED).arg(&folder))?;

    let weir = |arguments: &[&str]| run(Command::new(weir).current_dir(&folder).args(arguments));
    weir(&["manual", "share/man/man1"])?;
    for (shell, file) in COMPLETIONS.map(|(shell, file)| (shell, folder.join(file))) {
        fs::create_dir_all(file.parent().expect("it is in a folder"))?;
        fs::write(file, weir(&["completions", shell])?)?;
    }

    // The examples need the SDK, and a new crate's copy stands without the workspace.
    weir(&["plugin", "new", "../sample"])?;
    ["sdk", "wit"].iter().try_for_each(|part| fs::rename(dist.join("sample/weir").join(part), folder.join(part)))?;
    fs::remove_dir_all(dist.join("sample"))?;
    for example in plugins::EXAMPLES {
        plugins::build(&[example], &folder.join("examples/plugins").join(example))?;
    }

    let archive = dist.join(format!("{name}.tar.gz"));
    let excluded = ["--exclude=__pycache__", "--exclude=python/*.wasm"];
    run(Command::new("tar")
        .current_dir(&dist)
        .args(["--owner=0", "--group=0"])
        .args(excluded)
        .arg("-czf")
        .arg(&archive)
        .arg(&name))?;
    fs::remove_dir_all(folder)?;
    Ok(archive)
}
