//! Runs plugins within limits on memory and time. No other crate names wasmtime.

mod guest;
mod instance;
mod limits;
mod runtime;
mod wasi;

pub use instance::{Instance, Piece, PluginError};
pub use limits::Memory;
pub use runtime::{Plugin, Runtime};

#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
mod bindings {
    // A link, since a packaged crate has only its own folder.
    wasmtime::component::bindgen!({ path: "plugin.wit", imports: { default: trappable } });
}
