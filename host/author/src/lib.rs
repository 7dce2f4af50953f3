//! A plugin author's crate: making one, and building it into a component. `./x` builds the standard plugins with it too.

mod build;
mod new;
pub mod toolchain;

pub use build::{Built, build};
pub use new::{TEMPLATES, new};
