//! Finds the table rows for a batch: in the cache, and the rest in one round trip.

use std::{collections::HashMap, time::Duration};

use weir_core::batch::{Arena, Batch, MAX_BATCH_BYTES, Span, Stage};
use weir_io::{
    Fault, Result,
    redis::{Keys, Row, Table, Unusable},
};
use weir_wit::{Cell, change::Op};

use super::{Setting, growth::Growth, room::Seat};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Fills the columns of the operator's lookups.
///
/// A miss is retried until its record is `retry` old, or the run is. So the waits of a backlog overlap, and do not add up.
pub async fn fill(
    setting: &Setting,
    index: usize,
    batch: &mut Batch,
    growth: &mut Growth,
    seat: &mut Seat,
) -> Result<()> {
    let operator = &setting.version.plan.operators[index];
    for lookup in &operator.lookups {
        let (table, mut keys) = (&setting.version.tables[lookup.table], Keys::default());
        let mut has_key =
            |record| table.push_key(lookup.by.iter().map(|&column| batch.cell(record, column)), &mut keys);
        let have_keys: Vec<bool> = batch.live.iter().map(|&record| has_key(record)).collect();

        let mut rows = Vec::with_capacity(have_keys.len());
        table.cached(&keys, |row| rows.push(row.map(|row| place(row, &mut batch.arena))));
        let uncached: Vec<_> = keys.iter().enumerate().filter(|&(position, _)| rows[position].is_none()).collect();
        fetch(table, uncached, &mut rows, &mut batch.arena, seat).await?;
        if table.retry() > 0 {
            let now = crate::now();
            let deadline = |&record: &u32| {
                let is_gone = matches!(batch.op(record), Some(Op::Delete | Op::Truncate));
                if is_gone {
                    now
                } else {
                    batch.records[record as usize].timestamp.max(setting.started).min(now) + table.retry()
                }
            };
            let keyed = batch.live.iter().zip(&have_keys).filter(|(_, has_key)| **has_key);
            let deadlines: Vec<_> = keyed.map(|(record, _)| deadline(record)).collect();
            loop {
                let now = crate::now();
                let waits = |&(position, _): &(usize, _)| {
                    rows[position] == Some(Ok(Span::MISSING)) && now < deadlines[position]
                };
                let waiting: Vec<_> = keys.iter().enumerate().filter(waits).collect();
                if waiting.is_empty() {
                    break;
                }
                seat.make_way();
                tokio::time::sleep(RETRY_PAUSE).await;
                fetch(table, waiting, &mut rows, &mut batch.arena, seat).await?;
            }
        }
        if batch.arena.0.len() > MAX_BATCH_BYTES {
            return Err(Fault::fatal(format_args!(
                "one batch's rows from the table `{}` take over 2 GiB",
                table.name()
            )));
        }
        growth.check(batch).map_err(|why| operator.failure(", looking up rows", why))?;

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

/// Fills the rows at these positions, asking once for each key.
async fn fetch(
    table: &Table,
    wanted: Vec<(usize, &[u8])>,
    rows: &mut [Option<Result<Span, Unusable>>],
    arena: &mut Arena,
    seat: &mut Seat,
) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    seat.make_way();
    let mut by_key = HashMap::<&[u8], Vec<usize>>::new();
    wanted.into_iter().for_each(|(position, key)| by_key.entry(key).or_default().push(position));
    let (keys, positions): (Vec<_>, Vec<_>) = by_key.into_iter().unzip();
    for (row, positions) in table.fetch(&keys).await?.iter().zip(positions) {
        let row = place(row.map(|bytes| &bytes[..]), arena);
        positions.into_iter().for_each(|position| rows[position] = Some(row));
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
