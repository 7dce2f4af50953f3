use std::{
    fs::{self, File},
    io::Write,
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{wait_for, weir::signal};

/// Runs the server, and again for each line of its own input, until that closes, which happens however this process
/// ends. Then it kills the server and removes its folder.
const KEEPER: &str = r#"trap '' INT TERM; run() { "$@" & echo $! >"$0/pid"; wait $!; : >"$0/ended"; }
run "$@" & while read -r _; do run "$@" & done
[ -e "$0/ended" ] || kill -9 "$(cat "$0/pid")"; wait; rm -rf "$0""#;

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// A server on loopback. Dropping it kills it.
pub struct Server {
    keeper: Child,
    folder: PathBuf,
    port: u16,
}

impl Server {
    /// Returns once the port is open. The folder is the server's from now on.
    pub fn start(program: &Command, folder: &Path, port: u16) -> Result<Self> {
        let (log, mut keeper) = (File::create(folder.join("log"))?, Command::new("sh"));
        keeper.args(["-c", KEEPER]).arg(folder).arg(program.get_program()).args(program.get_args());
        let keeper = keeper.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn()?;
        let server = Self { keeper, folder: folder.to_owned(), port };
        server.await_port().with_context(|| format!("{} did not start", program.get_program().display()))?;
        Ok(server)
    }

    pub fn await_port(&self) -> Result<()> {
        let is_open = || self.ensure_running().map(|()| TcpStream::connect(("127.0.0.1", self.port)).ok().map(drop));
        wait_for("its port", is_open)
    }

    pub fn ensure_running(&self) -> Result<()> {
        ensure!(!self.has_ended(), "a server ended:\n{}", self.log());
        Ok(())
    }

    pub fn signal(&self, name: &str) -> Result<()> {
        self.ensure_running()?;
        signal(self.id()?, name)
    }

    /// With SIGKILL. Its files stay.
    pub fn kill(&self) -> Result<()> {
        self.signal("KILL")?;
        wait_for("the server to end", || Ok(self.has_ended().then_some(())))
    }

    /// After a kill. It does not wait for the port.
    pub fn restart(&self) -> Result<()> {
        ["ended", "pid"].iter().try_for_each(|name| fs::remove_file(self.folder.join(name)))?;
        writeln!(self.keeper.stdin.as_ref().expect("it is piped"))?;
        self.id().map(drop)
    }

    pub fn id(&self) -> Result<u32> {
        let read = || fs::read_to_string(self.folder.join("pid")).ok()?.strip_suffix('\n')?.parse().ok();
        wait_for("the server's process", || Ok(read()))
    }

    fn has_ended(&self) -> bool {
        self.folder.join("ended").exists()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its input first.
        _ = self.keeper.wait();
    }
}
