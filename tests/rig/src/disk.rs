//! A small file system that can really be filled: a tmpfs in a user namespace, which takes no privileges.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

const HOLDER: &str = r#"mount -t tmpfs -o size=16m small "$0" && echo && read -r _"#;

pub struct SmallDisk {
    /// The namespace lasts until its input closes.
    holder: Child,
    filler: PathBuf,
}

impl SmallDisk {
    /// At an absolute path, where only the programs of [`Self::command`] see it.
    pub fn mount(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-c", HOLDER]).arg(folder);
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("starting unshare")?;
        let mounted = holder.stdout.take().expect("it is piped").read_exact(&mut [0]);
        let disk = Self { filler: format!("/proc/{}/root{}/filler", holder.id(), folder.display()).into(), holder };
        mounted.context("a disk that can be filled needs user namespaces, which this system does not allow")?;
        Ok(disk)
    }

    /// The program keeps the process id, and starts in `/`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--user", "--mount", "--preserve-credentials", "--target", &self.holder.id().to_string()]);
        nsenter.arg(program);
        nsenter
    }

    /// Takes all the space that is free now.
    pub fn fill(&self) -> Result<()> {
        let copied = io::copy(&mut io::repeat(0), &mut File::options().create(true).append(true).open(&self.filler)?);
        ensure!(copied.as_ref().is_err_and(|error| error.kind() == ErrorKind::StorageFull), "filling: {copied:?}");
        Ok(())
    }

    pub fn free(&self) -> Result<()> {
        Ok(fs::remove_file(&self.filler)?)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // This closes its input first.
        _ = self.holder.wait();
    }
}
