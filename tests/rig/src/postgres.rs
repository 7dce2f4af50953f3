use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{
    server::{Server, free_port},
    tools, wait_for,
};

/// Its user and its database are `postgres`, with no password.
pub struct Postgres {
    pub port: u16,
    _server: Server,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let port = free_port()?;
        Ok(Self { _server: serve(&tempfile::tempdir()?.keep(), port)?, port })
    }
}

pub(crate) fn serve(folder: &Path, port: u16) -> Result<Server> {
    let bin: PathBuf = tools::program_of("postgresql", "postgres")?.canonicalize()?.with_file_name("");
    let is_root = folder.metadata()?.uid() == 0;
    let program = |name: &str| {
        // It refuses to run as root.
        let mut command = Command::new(if is_root { "unshare".into() } else { bin.join(name) });
        command
            .args(is_root.then(|| ["--map-user=1000".into(), bin.join(name)]).into_iter().flatten())
            .arg("-D")
            .arg(folder.join("data"));
        command
    };
    tools::run(program("initdb").args([
        "--username=postgres",
        "--auth=trust",
        "--encoding=UTF8",
        "--no-locale",
        "--no-sync",
    ]))?;
    let settings =
        ["wal_level=logical", "listen_addresses=127.0.0.1", "unix_socket_directories=", &format!("port={port}")];
    let server =
        Server::start(program("postgres").args(settings.iter().flat_map(|setting| ["-c", setting])), folder, port)?;
    wait_for("PostgreSQL", || Ok(fs::read_to_string(folder.join("log"))?.contains("ready to accept").then_some(())))?;
    Ok(server)
}
