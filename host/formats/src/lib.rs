//! Between a record's bytes and the fields that operators see.

pub mod json;
mod selection;
pub mod time;

pub use selection::{Effect, Selection};
