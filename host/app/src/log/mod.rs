//! The log, on standard error, as text or JSON and at a level that can change.

mod floods;
pub mod journal;
mod line;

use std::{
    io::Write,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use floods::Floods;
pub use line::{Line, without_quotes};
use tracing::{Event, Id, level_filters::LevelFilter, span::Attributes};
use tracing_subscriber::{Layer, Registry, filter::Targets, layer::Context, prelude::*, registry::LookupSpan, reload};
use weir_core::Millis;
use weir_engine::{ASKED_FOR, lock};

use crate::summary::AboveBar;

/// The target of the lines that say who changed what. No level hides them.
pub const AUDIT: &str = "audit";

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static IS_JSON: AtomicBool = AtomicBool::new(false);
/// With the time at which it was last set.
static LEVEL: Mutex<(LevelFilter, Option<Millis>)> = Mutex::new((LevelFilter::OFF, None));

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn start(level: LevelFilter, format: Format) {
    let (filter, handle) = reload::Layer::new(targets(level));
    tracing_subscriber::registry().with(filter).with(Writer(Floods::default())).init();
    FILTER.get_or_init(|| handle);
    IS_JSON.store(format == Format::Json, Relaxed);
    *lock(&LEVEL) = (level, None);
}

/// If so, nothing else may be written to standard error.
pub fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}

pub fn level() -> (LevelFilter, Option<Millis>) {
    *lock(&LEVEL)
}

pub fn set_level(level: LevelFilter) {
    _ = FILTER.wait().reload(targets(level));
    *lock(&LEVEL) = (level, Some(weir_engine::now()));
}

/// Libraries get no further than warnings: below that they may show a request, with its credentials or its records.
fn targets(level: LevelFilter) -> Targets {
    let own = [("weir", level), (ASKED_FOR, level), (AUDIT, LevelFilter::INFO)];
    Targets::new().with_default(level.min(LevelFilter::WARN)).with_targets(own)
}

struct Writer(Floods);

/// The pipeline that a span is of.
struct Within(String);

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Writer {
    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<S>) {
        let mut fields = Line::default();
        attributes.record(&mut fields);
        if let Some((span, pipeline)) = context.span(id).zip(fields.pipeline) {
            span.extensions_mut().insert(Within(pipeline));
        }
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        let mut spans = context.event_scope(event).into_iter().flatten();
        let mut line = Line::of(event, spans.find_map(|span| Some(span.extensions().get::<Within>()?.0.clone())));
        if [AUDIT, ASKED_FOR].contains(&event.metadata().target()) || self.0.admit(event.metadata(), &mut line) {
            let text = if is_json() { serde_json::to_string(&line).expect("a line is JSON") } else { line.to_string() };
            _ = AboveBar.write_all((text + "\n").as_bytes());
            journal::add(line);
        }
    }
}
