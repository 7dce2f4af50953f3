//! Weir's data and decisions. Nothing here does I/O or reads a clock, so all of it can be tested exactly.

pub mod assignment;
pub mod batch;
pub mod chain;
pub mod checkpoint;
pub mod field;
pub mod flood;
pub mod format;
pub mod pace;
pub mod packet;
pub mod pipeline;
pub mod plugin;
pub mod positions;
pub mod recovery;
pub mod replay;
pub mod savepoint;
pub mod schema;
pub mod sink;
pub mod spelling;
pub mod table;
pub mod tally;
pub mod tasks;
pub mod time;

pub use weir_wit::{END_OF_TIME, Millis};

/// Starts each line of a message that has a record's contents in it. The log leaves those lines out.
pub const QUOTE: &str = "\n  > ";
