//! Each block of Rust in the authors' pages is a test.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/plugins.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/sdk.md")]
struct Sdk;
