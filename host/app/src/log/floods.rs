//! Keeps any one kind of line from filling the log.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use tracing::{Metadata, callsite::Identifier};
use weir_engine::lock;

use super::Line;

const PERIOD: Duration = Duration::from_secs(60);
const LINES_A_PERIOD: u32 = 100;

/// The place in Weir that writes a line, and its pipeline and operator.
type Kind = (Identifier, Option<String>, Option<String>);

/// For each kind, when its period began and its lines since.
#[derive(Default)]
pub struct Floods(Mutex<HashMap<Kind, (Instant, u32)>>);

impl Floods {
    /// The last line that is let in says so.
    pub fn admit(&self, metadata: &Metadata, line: &mut Line) -> bool {
        let (mut kinds, kind) = (lock(&self.0), (metadata.callsite(), line.pipeline.clone(), line.operator.clone()));
        if kinds.get(&kind).is_none_or(|(began, _)| began.elapsed() > PERIOD) {
            kinds.retain(|_, (began, _)| began.elapsed() <= PERIOD);
        }
        let (_, count) = kinds.entry(kind).or_insert((Instant::now(), 0));
        *count = count.saturating_add(1);
        if *count == LINES_A_PERIOD {
            line.message += " (more lines like this are left out for up to a minute)";
        }
        *count <= LINES_A_PERIOD
    }
}
