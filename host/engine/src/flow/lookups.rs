//! Finds the table rows for a batch: in the cache, and the rest in one round trip.

use std::collections::HashMap;

use weir_core::batch::{Arena, Batch, MAX_BATCH_BYTES, Span, Stage};
use weir_io::{
    Fault, Result,
    redis::{Keys, Row, Unusable},
};
use weir_wit::Cell;

use super::{Setting, room::Seat};

/// Fills the columns of the operator's lookups.
pub async fn fill(setting: &Setting, index: usize, batch: &mut Batch, seat: &mut Seat) -> Result<()> {
    for lookup in &setting.version.plan.operators[index].lookups {
        let (table, mut keys) = (&setting.version.tables[lookup.table], Keys::default());
        let mut has_key =
            |record| table.push_key(lookup.by.iter().map(|&column| batch.cell(record, column)), &mut keys);
        let have_keys: Vec<bool> = batch.live.iter().map(|&record| has_key(record)).collect();

        let mut rows = Vec::with_capacity(have_keys.len());
        table.cached(&keys, |row| rows.push(row.map(|row| place(row, &mut batch.arena))));
        let mut wanted = HashMap::<&[u8], Vec<usize>>::new();
        for (position, key) in keys.iter().enumerate().filter(|&(position, _)| rows[position].is_none()) {
            wanted.entry(key).or_default().push(position);
        }
        if !wanted.is_empty() {
            seat.make_way();
            let (keys, positions): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
            for (row, positions) in table.fetch(&keys).await.iter().zip(positions) {
                let row = place(row.map(|bytes| &bytes[..]), &mut batch.arena);
                positions.into_iter().for_each(|position| rows[position] = Some(row));
            }
        }
        if batch.arena.0.len() > MAX_BATCH_BYTES {
            return Err(Fault::fatal(format_args!(
                "one batch's rows from the table `{}` take over 2 GiB",
                table.name()
            )));
        }

        let (mut have_keys, mut rows) = (have_keys.into_iter(), rows.into_iter().flatten());
        batch.sift(Stage::Operator(index as u16), |batch, record| {
            let row =
                have_keys.next().filter(|&has_key| has_key).and_then(|_| rows.next()).unwrap_or(Ok(Span::MISSING));
            let row = row.map_err(|what| ("rejected", format!("its row in the table `{}` is {what}", table.name())))?;
            batch.set_cell(record, lookup.column, row);
            Ok(())
        });
    }
    Ok(())
}

#[inline]
fn place(row: Row<&[u8]>, arena: &mut Arena) -> Result<Span, Unusable> {
    match row {
        Row::Found(kind, bytes) if arena.0.len() <= MAX_BATCH_BYTES => Ok(arena.push(Cell::new(kind, bytes))),
        Row::Found(..) | Row::Missing => Ok(Span::MISSING),
        Row::Unusable(what) => Err(what),
    }
}
