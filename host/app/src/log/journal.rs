//! The latest lines of each pipeline on a host, for its page.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Mutex,
};

use weir_engine::lock;

use super::Line;

/// Of the host's own, and as many of plugins', so that a talkative plugin hides no failure.
const KEPT: usize = 200;

static JOURNALS: Mutex<BTreeMap<String, [VecDeque<Line>; 2]>> = Mutex::new(BTreeMap::new());

pub fn open(pipeline: &str) {
    lock(&JOURNALS).entry(pipeline.to_owned()).or_default();
}

pub fn close(pipeline: &str) {
    lock(&JOURNALS).remove(pipeline);
}

/// The latest first.
pub fn read(pipeline: &str) -> Vec<Line> {
    let mut lines: Vec<_> = lock(&JOURNALS).get(pipeline).into_iter().flatten().flatten().cloned().collect();
    lines.sort_by(|one, other| other.time.cmp(&one.time));
    lines
}

pub(super) fn add(line: Line) {
    let mut journals = lock(&JOURNALS);
    if let Some(journal) = line.pipeline.as_ref().and_then(|name| journals.get_mut(name)) {
        let lines = &mut journal[usize::from(line.operator.is_some())];
        lines.push_front(line);
        lines.truncate(KEPT);
    }
}
