//! Finds the table rows for a batch: in the cache, and the rest in one round trip.

use std::{collections::HashMap, time::Instant};

use weir_core::batch::{Arena, Batch, MAX_BATCH_BYTES, Span, Stage};
use weir_io::{Fault, Result, redis::Row};
use weir_wit::Cell;

use super::Setting;

/// A row in the batch's arena, or what is wrong with it.
type Placed = std::result::Result<Span, &'static str>;

/// Fills the columns of the operator's lookups.
pub async fn fill(setting: &Setting, index: usize, batch: &mut Batch, now: Instant) -> Result<()> {
    for lookup in &setting.plan.operators[index].lookups {
        let table = &setting.tables[lookup.table];
        let (mut key, mut placed) = (Vec::new(), Vec::<Placed>::with_capacity(batch.live.len()));
        // For each key that is not cached, its positions in `placed`.
        let mut wanted = HashMap::<Vec<u8>, Vec<usize>>::new();
        for &record in &batch.live {
            let has_key = table.write_key(lookup.by.iter().map(|&column| batch.cell(record, column)), &mut key);
            placed.push(match has_key.then(|| table.cached(&key, now)) {
                Some(Some(row)) => place(&row, &mut batch.arena)?,
                Some(None) => {
                    wanted.entry(key.clone()).or_default().push(placed.len());
                    Ok(Span::MISSING)
                }
                None => Ok(Span::MISSING),
            });
        }
        if !wanted.is_empty() {
            let (keys, positions): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
            for (row, positions) in table.fetch(&keys).await.iter().zip(positions) {
                let row = place(row, &mut batch.arena)?;
                positions.into_iter().for_each(|position| placed[position] = row);
            }
        }
        let mut placed = placed.into_iter();
        batch.sift(Stage::Operator(index as u16), |batch, record| {
            let row = placed.next().expect("one for each live record");
            let row = row.map_err(|what| ("rejected", format!("its row in the table `{}` is {what}", table.name())))?;
            batch.set_cell(record, lookup.column, row);
            Ok(())
        });
    }
    Ok(())
}

#[inline]
fn place(row: &Row, arena: &mut Arena) -> Result<Placed> {
    Ok(match row {
        _ if arena.0.len() > MAX_BATCH_BYTES => {
            return Err(Fault::fatal("one batch's table rows take more than 2 GiB"));
        }
        Row::Missing => Ok(Span::MISSING),
        Row::Found(kind, bytes) => Ok(arena.push(Cell::new(*kind, bytes))),
        Row::Unusable(what) => Err(what),
    })
}
