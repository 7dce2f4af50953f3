//! What a divided pipeline has stored, and what its hosts tell each other. `run/lead` and `run/task` are those who act.

pub(crate) mod notes;
mod stored;

pub(crate) use stored::{Closed, SETTLING};
