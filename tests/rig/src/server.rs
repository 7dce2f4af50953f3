use std::{
    fs::{self, File},
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::wait_for;

/// Runs the server until its own input closes, which happens however this process ends. Then it kills the server
/// and removes its folder.
const KEEPER: &str = r#"trap '' INT; { "$@" & echo $! >"$0/pid"; wait $!; : >"$0/ended"; } & read -r _
kill -9 "$(cat "$0/pid")"; wait; rm -rf "$0""#;

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// A server on loopback. Dropping it kills it.
pub struct Server(Child);

impl Server {
    /// Returns once the port is open. The folder is the server's from now on.
    pub fn start(program: &Command, folder: &Path, port: u16) -> Result<Self> {
        let (log, mut keeper) = (File::create(folder.join("log"))?, Command::new("sh"));
        keeper.args(["-c", KEEPER]).arg(folder).arg(program.get_program()).args(program.get_args());
        let server = Self(keeper.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn()?);
        let is_open = || {
            ensure!(!folder.join("ended").exists(), "it ended");
            Ok(TcpStream::connect(("127.0.0.1", port)).ok().map(drop))
        };
        wait_for("its port", is_open).with_context(|| {
            format!(
                "{} did not start:\n{}",
                program.get_program().display(),
                fs::read_to_string(folder.join("log")).unwrap_or_default()
            )
        })?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its input first.
        _ = self.0.wait();
    }
}
