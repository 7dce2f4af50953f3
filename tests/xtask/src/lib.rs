//! Tools and plugin builds, for `./x` and the tests alike. It links no Kafka client, so that `./x` starts quickly.

pub mod package;
pub mod plugins;
pub mod tools;

use std::path::Path;

/// The checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is in tests/xtask")
}
