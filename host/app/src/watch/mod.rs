//! Turns a run's meter into what people and their tools look at: rates, charts, a reason in words, and metrics.

mod activity;
mod diagnosis;
pub mod metrics;
mod trend;

pub use activity::{Activity, Stage};
pub use diagnosis::why_no_output;
pub use trend::{TICK, Trend};
