//! The standard plugins, built and checked in so that the host needs no Wasm toolchain. `./x plugins` builds
//! them again, and a test fails while they are older than their sources.

/// Each name, and its component.
pub const ALL: [(&str, &[u8]); 5] = [
    ("dedup", include_bytes!("../dedup.wasm")),
    ("filter", include_bytes!("../filter.wasm")),
    ("lookup", include_bytes!("../lookup.wasm")),
    ("transform", include_bytes!("../transform.wasm")),
    ("window", include_bytes!("../window.wasm")),
];
