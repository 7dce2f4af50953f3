//! Work whose cost a plugin decides, done in a child process that the kernel holds to limits.
//!
//! No check of the input could bound it: a few kilobytes can make a compiler or a validator take exponential time.

use std::{
    env,
    io::{self, Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{self, Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::printable;

/// The child's first argument. The second is the chore's name.
const FLAG: &str = "--chore";
/// The child's status when its output is the message of an error.
const REFUSED: i32 = 3;

/// Whether this program can be its own child. A test that links the engine cannot, and does its chores itself.
static TAKES_CHORES: AtomicBool = AtomicBool::new(false);

pub struct Chore {
    /// What it is doing, such as `compiling it`.
    pub name: &'static str,
    pub memory: ByteSize,
    pub cpu_seconds: u64,
    pub output: ByteSize,
    pub work: fn(&[u8]) -> Result<Vec<u8>>,
}

impl Chore {
    pub fn run(&self, input: &[u8]) -> Result<Vec<u8>> {
        if !TAKES_CHORES.load(Relaxed) {
            return (self.work)(input);
        }
        let Self { name, memory, cpu_seconds, output: most, .. } = self;
        let mut child = self.command().spawn().context("starting a process")?;
        // If it ends before it has read all, its status says why.
        _ = child.stdin.take().expect("it is piped").write_all(input);
        let mut output = Vec::new();
        let read = child.stdout.take().expect("it is piped").take(most.0 + 1).read_to_end(&mut output);
        let status = child.wait()?;
        ensure!(read? as u64 <= most.0, "{name} gives over {most}");
        match (status.code(), status.signal().and_then(Signal::from_named_raw)) {
            (Some(0), _) => Ok(output),
            (Some(REFUSED), _) => bail!(printable(&String::from_utf8_lossy(&output))),
            (_, Some(Signal::XCPU)) => bail!("{name} takes over {cpu_seconds} s of CPU time"),
            (_, Some(Signal::ABORT | Signal::SEGV)) => {
                bail!("{name} takes over {memory} of memory, or nests too deeply")
            }
            _ => bail!("{name} failed with {status}"),
        }
    }

    fn command(&self) -> Command {
        // On Linux, the link still leads to this program when its file has been replaced.
        let program = env::current_exe().ok().filter(|program| program.exists());
        let mut command = Command::new(program.unwrap_or_else(|| "/proc/self/exe".into()));
        command.arg0("weir").args([FLAG, self.name]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // What the allocator has only reserved counts towards the limit.
        command.env("MIMALLOC_ARENA_RESERVE", "32MiB");
        // So Ctrl-C stops the host, and does not fail a plugin.
        command.process_group(0);
        command
    }

    /// If this process is the child for one of the chores, does it and exits.
    pub fn do_if_asked(chores: &[&Self]) {
        TAKES_CHORES.store(true, Relaxed);
        let arguments: Vec<_> = env::args_os().skip(1).collect();
        let Some(chore) = chores.iter().find(|chore| arguments == [FLAG, chore.name]) else { return };
        let (status, output) = match chore.do_here() {
            Ok(output) => (0, output),
            Err(error) => (REFUSED, format!("{error:#}").into_bytes()),
        };
        let written = io::stdout().write_all(&output).and_then(|()| io::stdout().flush());
        process::exit(if written.is_ok() { status } else { 1 });
    }

    fn do_here(&self) -> Result<Vec<u8>> {
        /// It gives way to running pipelines.
        const NICENESS: i32 = 5;
        _ = rustix::process::nice(NICENESS);
        lower(Resource::Core, 0)?;
        lower(Resource::Cpu, self.cpu_seconds)?;
        if cfg!(target_os = "linux") {
            lower(Resource::Data, self.memory.0)?;
        }
        let mut input = Vec::new();
        io::stdin().read_to_end(&mut input)?;
        (self.work)(&input)
    }
}

fn lower(resource: Resource, most: u64) -> Result<()> {
    let Rlimit { current, maximum } = getrlimit(resource);
    let current = Some(current.map_or(most, |current| current.min(most)));
    setrlimit(resource, Rlimit { current, maximum }).context("limiting a process")
}
