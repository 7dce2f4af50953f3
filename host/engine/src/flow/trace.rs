//! Notes what an operator did to each record, for `weir try --trace`.

use std::collections::HashSet;

use weir_core::batch::{Batch, Record, Sighting};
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
        let left = [&batch.live, &batch.aside[self.aside..]].concat();
        let known: HashSet<_> = left.iter().copied().chain(batch.dead_letters.iter().map(|dead| dead.record)).collect();
        let removed = self.live.into_iter().filter(|record| !known.contains(record));
        batch.sightings.extend(removed.map(|record| Sighting { operator, record, after: None, op: None }));
        for record in left {
            let after = Some(as_it_stands(batch, record));
            batch.sightings.push(Sighting { operator, record, after, op: batch.op(record) });
        }
    }
}

/// A copy of a record with its edits made and its value as JSON. So an edit which cannot be made is a dead letter where
/// it would be if nobody looked.
pub fn as_it_stands(batch: &mut Batch, record: u32) -> Record {
    let (untouched, form) = (batch.records[record as usize], batch.form(record).copied());
    _ = Editor::default().apply(batch, record).and_then(|()| weir_formats::unpack(batch, record));
    form.inspect(|&form| *batch.form_mut(record) = form);
    std::mem::replace(&mut batch.records[record as usize], untouched)
}
