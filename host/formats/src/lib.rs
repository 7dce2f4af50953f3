//! Between a record's bytes and the fields that operators see.

pub mod json;
mod selection;

pub use selection::{Effect, Selection};
