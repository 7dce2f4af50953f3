//! The log, on standard error, at a level that can change.

use std::sync::{Mutex, OnceLock};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Registry, fmt, prelude::*, reload};
use weir_core::Millis;
use weir_engine::lock;

use crate::summary::AboveBar;

static FILTER: OnceLock<reload::Handle<LevelFilter, Registry>> = OnceLock::new();
static CHANGED: Mutex<Option<Millis>> = Mutex::new(None);

pub fn start(level: LevelFilter) {
    let (filter, handle) = reload::Layer::new(level);
    tracing_subscriber::registry().with(filter).with(fmt::layer().with_target(false).with_writer(|| AboveBar)).init();
    FILTER.get_or_init(|| handle);
}

/// The level, and when it was last set.
pub fn level() -> (LevelFilter, Option<Millis>) {
    (LevelFilter::current(), *lock(&CHANGED))
}

pub fn set_level(level: LevelFilter) {
    _ = FILTER.wait().reload(level);
    *lock(&CHANGED) = Some(weir_engine::now());
}
