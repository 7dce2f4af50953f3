//! The host's side of an instance: what the `host` interface of the contract does.

use std::time::{Duration, Instant};

use wasmtime::{Result, ensure};

use crate::{
    bindings::weir::plugin::host::{Host, Level},
    clock::Clock,
    limits::MemoryLimiter,
};

pub const LONGEST_MESSAGE: usize = 2000;
const LOG_LINES_A_MINUTE: u32 = 60;
const MAX_SIDE_OUTPUTS: usize = 64;

pub struct Guest {
    label: String,
    pub memory: MemoryLimiter,
    pub clock: Clock,
    /// The last error that it logged in this call.
    pub last_error: Option<String>,
    pub side_outputs: Vec<String>,
    pub allows_no_key: bool,
    /// Whether its input is a change stream, and whether its results are.
    pub changes: (bool, bool),
    pub streams: crate::wasi::Streams,
    /// When the present minute began, and the lines logged in it.
    logged: (Instant, u32),
}

impl Guest {
    pub fn new(label: &str, memory: MemoryLimiter, clock: Clock) -> Self {
        let (last_error, side_outputs, allows_no_key, streams) = Default::default();
        Self {
            label: label.to_owned(),
            memory,
            clock,
            last_error,
            side_outputs,
            allows_no_key,
            changes: (false, false),
            streams,
            logged: (Instant::now(), 0),
        }
    }
}

impl Host for Guest {
    fn log(&mut self, level: Level, message: String) -> Result<()> {
        self.clock.check()?;
        if level == Level::Debug && !tracing::enabled!(tracing::Level::DEBUG) {
            return Ok(());
        }
        let (label, message) = (&self.label, printable(&message));
        if self.logged.0.elapsed() > Duration::from_secs(60) {
            self.logged = (Instant::now(), 0);
        }
        self.logged.1 = self.logged.1.saturating_add(1);
        match level {
            _ if self.logged.1 > LOG_LINES_A_MINUTE => {}
            Level::Debug => tracing::debug!(operator = label, "{message}"),
            Level::Info => tracing::info!(operator = label, "{message}"),
            Level::Warn => tracing::warn!(operator = label, "{message}"),
            Level::Error => tracing::error!(operator = label, "{message}"),
        }
        if level == Level::Error {
            self.last_error = Some(message);
        }
        Ok(())
    }

    fn declare_output(&mut self, name: String) -> Result<()> {
        ensure!(weir_wit::is_word(&name), "a side output's name is {}, not `{name:.40}`", weir_wit::WORD);
        ensure!(!self.side_outputs.contains(&name), "it declared the side output `{name}` twice");
        ensure!(self.side_outputs.len() < MAX_SIDE_OUTPUTS, "it declared over {MAX_SIDE_OUTPUTS} side outputs");
        self.side_outputs.push(name);
        Ok(())
    }

    fn allow_no_key(&mut self) -> Result<()> {
        self.allows_no_key = true;
        Ok(())
    }

    fn takes_changes(&mut self) -> Result<bool> {
        Ok(self.changes.0)
    }

    fn declare_changes(&mut self, changes: bool) -> Result<()> {
        self.changes.1 = changes;
        Ok(())
    }

    fn random(&mut self) -> Result<u64> {
        getrandom::u64().map_err(wasmtime::Error::msg)
    }
}

/// A plugin's words on one line, with nothing that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.chars().take(LONGEST_MESSAGE).map(|character| if character.is_control() { ' ' } else { character }).collect()
}
