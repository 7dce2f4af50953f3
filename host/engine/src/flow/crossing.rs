//! A cut between tasks: records whose key is another task's leave in packets, and those from other tasks come in.

use weir_core::{
    batch::{Batch, Stage},
    format::Format,
    packet::{Changes, Packer, Unpacker, expanded_size},
    tasks::Seat,
    time::Notice,
};
use weir_formats::{
    Decoder, Selection,
    json::{Habits, edit::Editor},
};
use weir_io::{Fault, Result};
use weir_wit::Kind;

use super::{Setting, intake, schemas};
use crate::Plan;

/// Packets for one cut, in the order in which they were read.
#[derive(Default)]
pub struct Arrivals {
    pub cut: usize,
    packets: Vec<Vec<u8>>,
    /// That their records will take.
    pub bytes: usize,
    pub records: usize,
    /// Each with its task.
    pub notices: Vec<(u32, Notice)>,
}

impl Arrivals {
    pub fn at(cut: usize) -> Self {
        Self { cut, ..Self::default() }
    }

    pub fn push(&mut self, packet: &[u8], records: usize) {
        self.packets.push(packet.into());
        self.bytes += expanded_size(packet);
        self.records += records;
    }
}

fn ids(plan: &Plan) -> Vec<&str> {
    plan.operators.iter().map(|operator| &*operator.spec.id).collect()
}

/// Takes the records of other tasks' shards out of the batch. `notices` hold before the batch and after it.
pub fn depart(plan: &Plan, seat: Seat, (index, cut): (usize, usize), batch: &mut Batch, notices: (Notice, Notice)) {
    let (ids, room) = (ids(plan), batch.live.len() * 512 / seat.tasks as usize);
    let (mut packers, mut packets) =
        (Vec::from_iter((0..seat.tasks).map(|_| None)), std::mem::take(&mut batch.packets));
    let mut live = std::mem::take(&mut batch.live);
    live.retain(|&record| {
        let to = batch.shards[record as usize] % seat.tasks;
        if to != seat.task {
            let packer = packers[to as usize].get_or_insert_with(|| Packer::new(to, cut as u8, notices.0, room));
            match packer.add(batch, record, &ids, &mut packets) {
                true => batch.departed += 1,
                false => {
                    let why = "with its changes it is over 64 MiB, and cannot go to its key's task";
                    batch.reject(record, Stage::Operator(index as u16), "too-large", why);
                }
            }
        }
        to == seat.task
    });
    packers.into_iter().flatten().for_each(|packer| packer.finish(notices.1, &mut packets));
    (batch.live, batch.packets) = (live, packets);
}

/// Numbers the shards of the records that are left among the task's own.
pub fn stay(seat: Seat, batch: &mut Batch) -> Result<()> {
    for &record in &batch.live {
        let shard = &mut batch.shards[record as usize];
        if !seat.has_shard(*shard) {
            return Err(Fault::fatal("a record's key changed on its way between tasks; please report this"));
        }
        *shard /= seat.tasks;
    }
    Ok(())
}

/// The records, as they were when they left their tasks before the operator at `index`.
pub async fn arrive(
    setting: &Setting,
    index: usize,
    Arrivals { cut, bytes, packets, records, .. }: Arrivals,
) -> Result<Batch> {
    let (plan, mut batch) = (&*setting.version.plan, Batch::default());
    batch.arena.0.reserve(bytes + records * 192);
    batch.records.reserve(records);
    let (ids, topic_of) = (ids(plan), |name: &str| plan.pipeline.source_index(name));
    let mut unpacker = Unpacker { topic_of: &topic_of, ids: &ids, partitions: Vec::new(), changes: Vec::new() };
    for packet in packets {
        unpacker.read(&mut batch, &packet).ok_or_else(|| Fault::fatal("a packet from another task is damaged"))?;
    }
    (batch.partitions, batch.arrived) = (unpacker.partitions.into(), Some((cut, batch.records.len())));
    let times = std::mem::take(&mut batch.times);
    intake::prepare(plan, &mut batch);
    if plan.timed {
        batch.times = times;
    }
    schemas::attach(setting, &mut batch).await?;
    let selection = index.checked_sub(1).map_or(&plan.source, |before| &plan.operators[before].downstream);
    restore(plan, selection, Stage::Operator(index as u16), &mut batch, unpacker.changes);
    intake::set_aside(&setting.set_aside, Stage::Operator(index as u16), &mut batch);
    Ok(batch)
}

/// Decodes each record again, for the fields that are still to be read, and makes its changes.
fn restore(plan: &Plan, selection: &Selection, stage: Stage, batch: &mut Batch, changes: Vec<Changes>) {
    let (mut decoder, mut habits, mut editor) = (Decoder::new(selection), Habits::default(), Editor::default());
    let effects: Vec<_> = batch.paths.iter().map(|path| selection.effect_of(path)).collect();
    let mut changes = changes.into_iter().peekable();
    let mut restore = |batch: &mut Batch, index: u32| {
        let record = &mut batch.records[index as usize];
        if record.maker.is_some() {
            let format = if record.value.kind() == Kind::Json { Format::Json } else { Format::Raw };
            selection.decode(batch, index, format, &mut habits)?;
        } else {
            let topic = &plan.pipeline.source.topics[batch.topic_of(index)];
            decoder.decode(batch, index, topic)?;
        }
        while changes.next_if(|earlier| earlier.record < index).is_some() {}
        let Some(Changes { carries_state, value, envelope, op, edits, .. }) =
            changes.next_if(|own| own.record == index)
        else {
            return Ok(());
        };
        batch.records[index as usize].carries_state = carries_state;
        if let Some(value) = value {
            batch.records[index as usize].value = value;
            selection.read_again(batch, index, &mut habits)?;
        }
        if let Some((key, headers)) = envelope {
            batch.set_envelope(index, key, headers);
        }
        if op.is_some() {
            batch.form_mut(index).op = op;
        }
        if envelope.is_some() || op.is_some() {
            selection.read_envelope(batch, index, &mut habits);
        }
        batch.records[index as usize].last_edit = edits.clone().last();
        for edit in edits {
            let (effect, value) = (effects[batch.edits[edit as usize].path as usize], batch.edits[edit as usize].value);
            if effect.needs_encoding() {
                return editor.apply(batch, index).and_then(|()| selection.read_again(batch, index, &mut habits));
            }
            effect.apply(batch, index, value, &mut habits)?;
        }
        Ok(())
    };
    batch.sift(stage, |batch, index| restore(batch, index).map_err(|why| ("decode", why)));
}
