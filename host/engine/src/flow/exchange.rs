//! Routes a batch's rows to shards. Only the columns that a plugin reads are copied; records stay put.

use weir_core::batch::{Batch, Span};
use weir_wit::{Kind, batch::BatchWriter, key};
use xxhash_rust::xxh3::xxh3_64;

use crate::plan::OperatorPlan;

/// Makes each live record's key, and chooses its shard by it. Stored state rests on this choice: it never changes.
pub fn assign_shards(operator: &OperatorPlan, batch: &mut Batch) {
    let (Some((fields, column)), Some(shards)) = (&operator.key, operator.meaning.shards) else { return };
    let (live, base) = (std::mem::take(&mut batch.live), batch.arena.0.len());
    let mut keys = Vec::with_capacity(live.len() * 32);
    for &record in &live {
        let (start, fields) = (keys.len(), &fields[batch.topic_of(record)]);
        let identity = key::write(&mut keys, fields.iter().map(|&field| batch.cell(record, field)));
        batch.records[record as usize].shard = (xxh3_64(&keys[start..][..identity]) >> 32) as u32 % shards;
        batch.set_cell(record, *column, Span::new(Kind::Bytes, base + start, keys.len() - start));
    }
    batch.arena.0.extend_from_slice(&keys);
    batch.live = live;
}

/// The live records of each shard, in their order.
pub struct Routes {
    rows: Vec<u32>,
    ends: Vec<u32>,
}

impl Routes {
    pub fn new(batch: &Batch, shards: usize) -> Self {
        let shard_of = |record: u32| batch.records[record as usize].shard as usize;
        let (mut rows, mut ends, mut start) = (vec![0; batch.live.len()], vec![0; shards], 0);
        batch.live.iter().for_each(|&record| ends[shard_of(record)] += 1);
        ends.iter_mut().for_each(|count| start += std::mem::replace(count, start));
        for &record in &batch.live {
            let end = &mut ends[shard_of(record)];
            rows[*end as usize] = record;
            *end += 1;
        }
        Self { rows, ends }
    }

    pub fn rows(&self, shard: usize) -> &[u32] {
        let start = shard.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.rows[start as usize..self.ends[shard] as usize]
    }
}

/// Writes the rows as the plugin is to see them.
pub fn pack(operator: &OperatorPlan, batch: &Batch, rows: &[u32], buffer: &mut Vec<u8>) {
    let mut writer = BatchWriter::new(buffer, rows.len(), operator.input.len(), operator.needs.time);
    for (row, &record) in rows.iter().enumerate() {
        if operator.needs.time {
            writer.set_times(row, batch.times[record as usize]);
        }
        let cells = batch.row(record);
        for (column, &source) in operator.input.iter().enumerate() {
            writer.set(column, row, batch.arena.get(cells[source]));
        }
    }
}

/// Where the rows came from, for a message.
pub fn describe(batch: &Batch, rows: &[u32]) -> String {
    match [rows[0], rows[rows.len() - 1]].map(|record| batch.place_of(record)) {
        [Some(only), _] if rows.len() == 1 => format!("on the record of {only}"),
        [Some(first), Some(last)] => format!("on one of {} records, from {first} to {last}", rows.len()),
        _ => "on the results of an earlier operator".into(),
    }
}
