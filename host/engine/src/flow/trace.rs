//! Notes what an operator did to each record, for `weir try --trace`.

use std::collections::HashSet;

use weir_core::batch::{Batch, Sighting};
use weir_formats::json::edit::Editor;

/// A batch before an operator.
pub struct Before {
    live: Vec<u32>,
    aside: usize,
}

impl Before {
    pub fn of(batch: &Batch) -> Self {
        Self { live: batch.live.clone(), aside: batch.aside.len() }
    }

    pub fn compare(self, operator: usize, batch: &mut Batch) {
        let (left, mut editor) = ([&batch.live, &batch.aside[self.aside..]].concat(), Editor::default());
        let known: HashSet<_> = left.iter().copied().chain(batch.dead_letters.iter().map(|dead| dead.record)).collect();
        let removed = self.live.into_iter().filter(|record| !known.contains(record));
        batch.sightings.extend(removed.map(|record| Sighting { operator, record, after: None, op: None }));
        for record in left {
            // On a copy, so that an edit which cannot be made is a dead letter where it would be untraced.
            let untouched = batch.records[record as usize];
            let form = batch.form(record).copied();
            _ = editor.apply(batch, record).and_then(|()| weir_formats::unpack(batch, record));
            form.inspect(|&form| *batch.form_mut(record) = form);
            let after = Some(std::mem::replace(&mut batch.records[record as usize], untouched));
            batch.sightings.push(Sighting { operator, record, after, op: form.and_then(|form| form.op) });
        }
    }
}
