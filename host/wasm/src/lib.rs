//! Runs plugins within limits on memory and time. No other crate names wasmtime.

mod budget;
mod cache;
mod chore;
mod clock;
mod compiler;
mod footprint;
mod guest;
mod instance;
mod limits;
mod runtime;
mod sizes;
mod wasi;

pub use budget::{Claim, Memory};
pub use cache::cache_folder;
pub use chore::Chore;
pub use compiler::COMPILE;
pub use guest::printable;
pub use instance::{Instance, Piece, PluginError};
pub use runtime::{Plugin, Runtime};

#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
mod bindings {
    // A link, since a packaged crate has only its own folder.
    wasmtime::component::bindgen!({ path: "plugin.wit", imports: { default: trappable } });
}
