//! Runs plugins within limits on memory and time. No other crate names wasmtime.

mod instance;
mod limits;
mod runtime;

pub use instance::{Instance, Piece, PluginError};
pub use limits::Memory;
pub use runtime::{Plugin, Runtime};

#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
mod bindings {
    wasmtime::component::bindgen!({ path: "../../wit/plugin.wit" });
}
