//! Routes a batch's rows to shards. Only the columns that a plugin reads are copied; records stay put.

use weir_core::batch::{Batch, Span, Stage};
use weir_io::{Fault, Result, kafka::partition_of};
use weir_wit::{Kind, batch::BatchWriter, key};
use xxhash_rust::xxh3::xxh3_64;

use crate::plan::OperatorPlan;

/// Stored state rests on this choice: it never changes.
#[inline]
pub fn shard_of(identity: &[u8], shards: u32) -> u32 {
    (xxh3_64(identity) >> 32) as u32 % shards
}

/// Makes each live record's key, and chooses its shard by it.
pub fn assign_shards(operator: &OperatorPlan, batch: &mut Batch) {
    let Some((fields, column)) = &operator.key else { return };
    let (live, base) = (std::mem::take(&mut batch.live), batch.arena.0.len());
    let mut keys = Vec::with_capacity(live.len() * 32);
    for &record in &live {
        let (start, of_topic) = (keys.len(), &fields[if fields.len() == 1 { 0 } else { batch.topic_of(record) }]);
        key::write(&mut keys, of_topic.iter().map(|&field| batch.cell(record, field)));
        batch.set_cell(record, *column, Span::new(Kind::Bytes, base + start, keys.len() - start));
    }
    batch.arena.0.extend_from_slice(&keys);
    // In a pass of its own, since reading bytes that were only just written stalls the CPU.
    if let Some(shards) = operator.meaning.shards {
        for &record in &live {
            let key = batch.cell(record, *column).bytes;
            batch.shards[record as usize] = shard_of(&key[..key.len() - fields[0].len()], shards);
        }
    }
    batch.live = live;
}

/// Where the source is said to be partitioned by the operator's key: fails at a record that is not in its key's
/// partition, since that key would have state in two shards.
pub fn check_partitions(operator: &OperatorPlan, index: usize, batch: &mut Batch) -> Result<()> {
    let Some(((fields, _), partitioning)) = operator.key.as_ref().zip(operator.meaning.partitioning) else {
        return Ok(());
    };
    let mut stray = None;
    batch.sift(Stage::Operator(index as u16), |batch, record| {
        let (key, own) = (batch.cell(record, fields[0][0]), &batch.partitions[batch.shards[record as usize] as usize]);
        if key.kind.is_null() {
            return Err(("no-key", "the field of `source.partitioned_by` is null or missing".into()));
        }
        let home = partition_of(key.bytes, partitioning);
        stray = stray.or((home != own.number).then_some((record, home)));
        Ok(())
    });
    let Some((record, home)) = stray else { return Ok(()) };
    let way_past =
        batch.address_of(record).map(|address| format!(", or set this one aside with --dead-letter {address}"));
    Err(Fault::fatal(format_args!(
        "`source.partitioned_by` does not hold: the key of {} at `{}` belongs in partition {home}. Check its `partitioner`, \
         or remove it{}",
        batch.place_of(record).unwrap_or_else(|| "a result".into()),
        operator.spec.id,
        way_past.unwrap_or_default()
    )))
}

/// The live records of each shard, in their order.
pub struct Routes {
    rows: Vec<u32>,
    ends: Vec<u32>,
    /// The shard that takes all, whatever their keys.
    only: Option<usize>,
}

impl Routes {
    pub fn new(batch: &Batch, shards: usize) -> Self {
        let shard_of = |record: u32| batch.shards[record as usize] as usize;
        let (mut rows, mut ends, mut start) = (vec![0; batch.live.len()], vec![0; shards], 0);
        batch.live.iter().for_each(|&record| ends[shard_of(record)] += 1);
        ends.iter_mut().for_each(|count| start += std::mem::replace(count, start));
        for &record in &batch.live {
            let end = &mut ends[shard_of(record)];
            rows[*end as usize] = record;
            *end += 1;
        }
        Self { rows, ends, only: None }
    }

    pub fn all_to(only: usize, batch: &Batch, shards: usize) -> Self {
        let ends = (0..shards).map(|shard| if shard < only { 0 } else { batch.live.len() as u32 }).collect();
        Self { rows: batch.live.clone(), ends, only: Some(only) }
    }

    pub fn rows(&self, shard: usize) -> &[u32] {
        let start = shard.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.rows[start as usize..self.ends[shard] as usize]
    }
}

/// About the bytes that [`pack`] writes. Columns may overlap, so these can be many times those of the records.
pub fn packed_size(operator: &OperatorPlan, batch: &Batch) -> usize {
    let of_column = |&column: &usize| {
        let sizes = batch.live.iter().map(|&record| batch.cells[record as usize * batch.width + column].size());
        batch.live.len() * size_of::<Span>() + sizes.sum::<usize>()
    };
    operator.input.iter().map(of_column).sum()
}

/// Writes each shard's rows as its plugin is to see them. One pass serves all, so the batch is read in order.
pub fn pack(operator: &OperatorPlan, batch: &Batch, routes: &Routes, buffers: &mut Vec<Vec<u8>>) {
    buffers.resize_with(buffers.len().max(routes.ends.len()), Vec::new);
    let (columns, timed) = (operator.input.len(), operator.needs.time);
    let start = |(buffer, shard)| (BatchWriter::new(buffer, routes.rows(shard).len(), columns, timed), 0);
    let mut writers: Vec<_> = buffers.iter_mut().zip(0..routes.ends.len()).map(start).collect();
    for &record in &batch.live {
        let (writer, row) = &mut writers[routes.only.unwrap_or(batch.shards[record as usize] as usize)];
        write_row(operator, batch, record, writer, *row);
        *row += 1;
    }
}

/// Writes one record as a batch of its own.
pub fn pack_one(operator: &OperatorPlan, batch: &Batch, record: u32, buffer: &mut Vec<u8>) {
    write_row(operator, batch, record, &mut BatchWriter::new(buffer, 1, operator.input.len(), operator.needs.time), 0);
}

#[inline(always)]
fn write_row(operator: &OperatorPlan, batch: &Batch, record: u32, writer: &mut BatchWriter, row: usize) {
    if operator.needs.time {
        writer.set_times(row, batch.times[record as usize]);
    }
    let cells = batch.row(record);
    for (column, &source) in operator.input.iter().enumerate() {
        writer.set(column, row, batch.arena.get(cells[source]));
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
