//! Reads times as the host reads event times. It needs the feature `times`.

pub use weir_wit::time::{Spelling, TimeUnit, check_format, zone};

use crate::{Millis, Result, anyhow};

/// Reads RFC 3339 and its usual variations, a count since 1970, or what `spelling` says.
pub fn parse(text: &str, spelling: &Spelling) -> Result<Millis> {
    let kind = if text.parse::<f64>().is_ok() { crate::Kind::Number } else { crate::Kind::Text };
    weir_wit::time::parse(weir_wit::Cell::new(kind, text.as_bytes()), spelling).map_err(|why| anyhow!("the time {why}"))
}
