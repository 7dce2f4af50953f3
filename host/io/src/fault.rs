use std::fmt::Display;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// An error, sorted by what the caller should do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// Waiting may mend it: recover from the last commit, and try again.
    #[error("{0}")]
    Passing(String),
    /// Someone has to act: stop, and say why.
    #[error("{0}")]
    Fatal(String),
}

impl Fault {
    pub fn passing(message: impl Display) -> Self {
        Self::Passing(format!("{message:#}"))
    }

    pub fn fatal(message: impl Display) -> Self {
        Self::Fatal(format!("{message:#}"))
    }
}

/// Turns any error into a [`Fault`], after words on what was being done.
pub trait OrFault<T> {
    fn or_passing(self, doing: impl Display) -> Result<T>;
    fn or_fatal(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> OrFault<T> for Result<T, E> {
    fn or_passing(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Fault::Passing(format!("{doing}: {error:#}")))
    }

    fn or_fatal(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Fault::Fatal(format!("{doing}: {error:#}")))
    }
}
